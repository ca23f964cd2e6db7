import os
import subprocess

import pytest
from mlagents_envs.exception import UnityEnvironmentException

from tests.helpers import needs_posix
from unity_gym_ppo import UnityVecEnv
from unity_gym_ppo.unity.launcher import find_executable, process_apart


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch(0o755)


@pytest.mark.parametrize(
    ("platform", "given", "files"),
    [
        ("linux", "Game", ["Game.x86_64", "Game"]),
        ("linux", "Game.x86_64", ["Game.x86_64"]),
        ("linux", "Game.exe", ["Game.x86"]),
        ("linux", "my.app.builds/Game [v1.2]", ["my.app.builds/Game [v1.2].x86_64"]),
        ("linux", "Game", ["Game/Ball.x86_64", "Game/UnityPlayer.so"]),
        ("linux", "Game", ["Game/Ball", "Game/Ball_Data/level0", "Game/A.so"]),
        ("win32", "Game v1.2", ["Game v1.2.exe"]),
        ("win32", "Game", ["Game/Zoo.exe", "Game/UnityCrashHandler64.exe"]),
        ("win32", "Game", ["Game/My Game.exe", "Game/My Game_Data/level0", "Game/crashpad_handler.exe", "Game/A.exe"]),
        ("darwin", "Game.app", ["Game.app/Contents/MacOS/Game", "Game.app/Contents/MacOS/Another"]),
        ("darwin", "Game", ["Game.app/Contents/MacOS/UnityEnvironment", "Game.app/Contents/MacOS/.DS_Store"]),
    ],
)
def test_a_build_is_found_on_each_system(tmp_path, platform, given, files):
    make(tmp_path, *files)
    assert find_executable(tmp_path / given, platform) == tmp_path / files[0]


def test_a_missing_or_foreign_build_is_explained(tmp_path):
    with pytest.raises(UnityEnvironmentException, match=r"No Unity player found.*Game\.x86_64"):
        find_executable(tmp_path / "Game", "linux")
    make(tmp_path, "Game.exe")
    with pytest.raises(UnityEnvironmentException, match=r"Game\.exe is not a player for this system"):
        find_executable(tmp_path / "Game", "linux")


@needs_posix
def test_a_build_that_lost_its_permissions_is_explained(tmp_path):
    (tmp_path / "Game.x86_64").touch(0o644)
    with pytest.raises(UnityEnvironmentException, match="chmod"):
        find_executable(tmp_path / "Game", "linux")


def test_on_windows_the_watchdog_has_no_console_that_could_close():
    create_no_window = 0x08000000
    assert process_apart("win32")["creationflags"] & create_no_window


@pytest.mark.skipif(not subprocess._USE_POSIX_SPAWN, reason="this Python always forks")
def test_a_player_is_started_without_a_fork_which_grpc_would_warn_of(monkeypatch):
    spawned, spawn = [], os.posix_spawn
    monkeypatch.setattr(os, "posix_spawn", lambda *given, **options: spawned.append(given) or spawn(*given, **options))
    UnityVecEnv("player:toy").close()
    assert len(spawned) == 1
