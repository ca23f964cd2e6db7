import pytest

from unity_gym_ppo.unity import wire_player
from unity_gym_ppo.unity.launch_options import TRANSPORTS


@pytest.fixture(params=[TRANSPORTS[0], pytest.param(TRANSPORTS[1], marks=pytest.mark.extras)])
def each_transport(request, monkeypatch):
    server_class = wire_player._server_class(request.param)
    monkeypatch.setattr(wire_player, "_server_class", lambda _: server_class)
