"""What differs on Windows. `.ci/long windows` runs these under Wine."""

import errno
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from mlagents_envs.exception import UnityEnvironmentException
from stable_baselines3.common.callbacks import ConvertCallback

from tests.algorithms.test_ppo import read_scalars
from tests.helpers import IS_WINDOWS, needs_windows, quick_config, quick_model, write_build
from unity_gym_ppo import UnityVecEnv, train
from unity_gym_ppo.cli.options import command_line
from unity_gym_ppo.unity.direct_server import DirectServer
from unity_gym_ppo.unity.launcher import describe_exit

RUN, SHORT = Path("results/ppo"), quick_config(max_steps=100)
TEXTS = ["R&D", "a|b<c>d", "two words", "^caret;(x)", 'say "a&b"', "ends in \\", "", "größe"]


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*") if path.name != ".lock"}


@pytest.fixture
def hold_open(monkeypatch):
    """Elsewhere it refuses as Windows does."""
    held = []

    def refusing(function):
        def guarded(path, *rest, **options):
            if any(Path(path) == Path(file.name) for file in held):
                raise PermissionError(errno.EACCES, "The process cannot access the file")
            return function(path, *rest, **options)

        return guarded

    for name in () if IS_WINDOWS else ("rename", "unlink"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))
    yield lambda path: held.append(path.open("rb"))
    for file in held:
        file.close()


def test_force_replaces_a_run_that_tensorboard_has_open(hold_open):
    train(quick_config(max_steps=300), "scene:cue")
    hold_open(*RUN.glob("Toy/events*"))
    train(SHORT, "scene:cue", force=True)
    assert (os.listdir("results"), [path.name for path in RUN.glob("Toy/Toy-*.zip")]) == (["ppo"], ["Toy-100.zip"])
    assert len(read_scalars(RUN / "Toy")[0]["Environment/Cumulative Reward"]) == 1


def test_force_leaves_no_curve_that_tensorboard_has_opened_meanwhile(hold_open):
    train(SHORT, "scene:cue")
    (RUN / "Toy.onnx").chmod(0o444)
    watch = ConvertCallback(lambda *_: hold_open(*Path("results").glob("ppo.old-1/Toy/events*")) or True)
    train(SHORT, "scene:cue", force=True, callback=watch)
    assert [content for content in files_in("results/ppo.old-1").values() if content] == []


def test_force_moves_nothing_if_a_model_is_held_open(hold_open):
    train(SHORT, "scene:cue")
    before = files_in("results")
    hold_open(RUN / "Toy/checkpoint.zip")
    with pytest.raises(PermissionError, match=r"checkpoint\.zip is held open by another program.*as it was"):
        train(SHORT, "scene:cue", force=True)
    assert files_in("results") == before


def test_a_read_only_file_is_called_that(monkeypatch):
    model, replace = quick_model(UnityVecEnv("scene:toy")), os.replace
    model.export_onnx("Toy.onnx").chmod(0o444)

    def as_windows(source, target):  # Wine lets its root user replace one.
        if Path(target).name == "Toy.onnx":
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", as_windows)
    with pytest.raises(PermissionError, match=r"Toy\.onnx is read-only, so .* Toy\.instead-1\.onnx"):
        model.export_onnx("Toy.onnx")


def test_a_path_of_over_260_characters_trains_or_is_refused_before_training(monkeypatch):
    deep, touch = {"results_dir": str(Path("d" * (225 - len(os.getcwd()))))}, Path.touch

    def without_long_paths(path, *rest):
        if len(os.path.abspath(path)) >= 260:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory")
        touch(path, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "touch", without_long_paths)
        with pytest.raises(OSError, match=r"need paths of up to \d+ characters.*shorter --results-dir"):
            train(SHORT, "scene:cue", **deep)
    assert not list(Path().rglob("*.zip"))
    assert train(SHORT, "scene:cue", **deep).onnx_files["Toy"].is_file()
    assert max(len(str(path)) for path in Path.cwd().rglob("*")) > 260
    assert train(resume=True, set={"max_steps": 200}, **deep).models["Toy"].num_timesteps == 200


def test_exit_codes_are_explained():
    assert [describe_exit(code, "win32") for code in (3, 137, 0xC0001234)] == ["3", "137", "0xC0001234"]
    assert describe_exit(0xC0000135, "win32").startswith("0xC0000135 (a DLL is missing")
    assert "com.apple.quarantine" in describe_exit(137, "darwin")
    assert describe_exit(137, "darwin", has_connected=True) == "137"


@needs_windows
def test_a_crash_code_comes_through_the_watchdog():
    build = write_build(Path("Game"), "-c", "import ctypes; ctypes.windll.kernel32.ExitProcess(0xC0000005)")
    with pytest.raises(UnityEnvironmentException, match=r"exited with code 0xC0000005 \(it touched memory"):
        UnityVecEnv(build)


def test_a_players_child_does_not_outlive_it():
    script = (
        "import runpy, subprocess, sys; "
        "child = subprocess.Popen([sys._base_executable, '-c', 'import time; time.sleep(60)']); "
        "print(child.pid, file=open('child.txt', 'w'), flush=True); "
        "runpy.run_module('unity_gym_ppo.scenes.player', run_name='__main__')"
    )
    env = UnityVecEnv(write_build(Path("Game"), "-c", script, "basic"))
    child = psutil.Process(int(Path("child.txt").read_text()))
    env.close()
    _, alive = psutil.wait_procs([child], timeout=10)
    assert all(one.status() == psutil.STATUS_ZOMBIE for one in alive)


def test_the_children_of_one_launcher_agree_on_it_even_behind_a_script():
    ask = "from unity_gym_ppo._launch import launcher_identity; print(launcher_identity())"
    behind_script = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {ask!r}])"
    environment = {**os.environ, "TORCHELASTIC_RUN_ID": "none"}
    answers = [subprocess.check_output([sys.executable, "-c", code], env=environment) for code in (ask, behind_script)]
    assert (answers[0], json.loads(answers[0])[0]) == (answers[1], os.getpid())


def test_commands_for_windows_quote_what_its_shells_would_read():
    line = command_line(["--run-id", "R&D", "--results-dir", "C:\\my runs\\", "max_steps=5", 'a"b'], "win32")
    assert line == 'unity-gym-ppo --run-id "R&D" --results-dir "C:\\my runs\\\\" max_steps=5 "a""b"'


def test_a_printed_command_passes_through_the_shell_unchanged():
    build = write_build(Path("echo"), "-c", "import json, sys; print(json.dumps(sys.argv[1:]))")
    shutil.move(build, f"unity-gym-ppo{build.suffix}")
    environment = {**os.environ, "PATH": f"{os.getcwd()}{os.pathsep}{os.environ['PATH']}"}
    assert json.loads(subprocess.check_output(command_line(TEXTS), shell=True, env=environment)) == TEXTS


def test_a_port_that_the_system_would_hand_out_twice_is_refused(monkeypatch):
    """Windows and macOS do so if the first holder listens on every address. Here it listens on loopback."""
    with socket.create_server(("127.0.0.1", 0), reuse_port=not IS_WINDOWS) as holder:
        sharing = socket.create_server
        monkeypatch.setattr(socket, "create_server", lambda *a, **k: sharing(*a, **k, reuse_port=not IS_WINDOWS))
        monkeypatch.setattr(sys, "platform", "darwin")
        with pytest.raises(UnityEnvironmentException, match="another trainer or program is using it"):
            DirectServer(holder.getsockname()[1], None, "change it")


def test_a_reserved_port_is_explained(monkeypatch):
    def reserved(*_, **__):
        raise PermissionError(errno.EACCES, "An attempt was made to access a socket in a way forbidden")

    monkeypatch.setattr(socket, "create_server", reserved)
    with pytest.raises(UnityEnvironmentException, match="has reserved it, so change it"):
        DirectServer(None, None, "change it")
