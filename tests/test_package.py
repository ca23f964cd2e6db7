import subprocess
import sys

import pytest

import unity_gym_ppo


def run_python(code):
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_player_the_config_and_the_command_line_start_without_torch():
    modules = ["scenes.player", "cli.main", "config.run_config", "players.pool", "demos.loading", "run.train"]
    imports = "; ".join(f"import unity_gym_ppo.{module}" for module in modules)
    assert run_python(f"import sys; {imports}; print('torch' in sys.modules)").strip() == "False"


@pytest.mark.extras
def test_the_game_starts_before_torch_loads_and_onnx_waits_for_the_export(tmp_path):
    code = f"""
import sys
from unity_gym_ppo import train
seen = []
def note(event, arguments):
    if event == "subprocess.Popen" and "--mlagents-port" in arguments[1]:
        seen.append("torch" in sys.modules)
    elif event == "os.rename" and "configuration.yaml" in str(arguments[1]):
        seen.append("onnx" in sys.modules or "grpc" in sys.modules)
sys.addaudithook(note)
result = train({{"default_settings": {{"max_steps": 20}}}}, "player:basic", results_dir={str(tmp_path)!r})
print(len(seen) > 1, any(seen), len(result.onnx_files))
"""
    assert run_python(code).splitlines()[-1] == "True False 1"


@pytest.mark.extras
def test_importing_changes_no_global_and_touches_no_network():
    code = """
import os, sys
import stable_baselines3, torch
def settings():
    return (torch.get_num_threads(), torch.get_default_dtype(), torch.get_default_device(), torch.is_grad_enabled(),
            torch.get_rng_state().tolist(), dict(os.environ))
before, events = settings(), []
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and events.append(event))
from unity_gym_ppo import *
assert settings() == before and not events, events
assert "mlagents_envs.envs" not in sys.modules and "mlagents_envs.environment" not in sys.modules
print(UnityPPO.__name__)
"""
    assert run_python(code).strip() == "UnityPPO"


def test_every_exported_name_resolves_and_others_do_not():
    assert [getattr(unity_gym_ppo, name).__name__ for name in unity_gym_ppo.__all__] == unity_gym_ppo.__all__
    with pytest.raises(AttributeError, match="Nope"):
        _ = unity_gym_ppo.Nope
