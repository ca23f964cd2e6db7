import ast
import subprocess
import sys
from pathlib import Path

import pytest

import unity_gym_ppo

PACKAGE = Path(unity_gym_ppo.__file__).parent
ROOMS = [
    ["cli", "zoo"],
    ["run"],
    ["algorithms"],
    ["rewards", "export"],
    ["networks"],
    ["config", "demos"],
    ["envs"],
    ["scenes"],
    ["unity"],
]
LEVEL = {room: level for level, rooms in enumerate(ROOMS) for room in rooms}


def run_python(code):
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_imports_point_down_the_rooms():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LEVEL)
    for path in PACKAGE.glob("*/*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("unity_gym_ppo."):
                room = node.module.split(".")[1]
                assert LEVEL.get(room, len(ROOMS)) >= LEVEL[path.parent.name], f"{path} imports {node.module}"


def test_the_player_the_config_and_the_command_line_start_without_torch():
    modules = ["scenes.player", "cli.main", "config.run_config", "envs.connection", "demos.loading"]
    imports = "; ".join(f"import unity_gym_ppo.{module}" for module in modules)
    assert run_python(f"import sys; {imports}; print('torch' in sys.modules)").strip() == "False"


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
