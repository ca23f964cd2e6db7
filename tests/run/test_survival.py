"""Each fault, in real processes."""

import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.helpers import IS_WINDOWS, free_port, needs_posix, quick_config, weights, write_build
from tests.run.processes import command, finish, read_until, send
from tests.run.test_run import RUN, lessons
from unity_gym_ppo import OnnxPolicy, UnityPPO, train

pytestmark = pytest.mark.extras
ENDLESS = 10**9


def saved_step():
    return UnityPPO.load(RUN / "Toy/checkpoint").num_timesteps


@pytest.mark.parametrize(("name", "code"), [("SIGINT", 0), pytest.param("SIGTERM", 143, marks=needs_posix)])
def test_a_signal_saves_and_exports_even_if_repeated_and_no_second_run_shares_the_folder(name, code):
    with command(quick_config(max_steps=ENDLESS), "--env", "player:cue") as run:
        read_until(run, "step 300")
        for flags in ({"force": True}, {"resume": True}):
            with pytest.raises(FileExistsError, match="Another run is using"):
                train(quick_config(), "scene:cue", **flags)
        send(run, name)
        while not (RUN / "Toy/checkpoint.zip").exists():
            pass
        send(run, name)
        assert finish(run)[0] == code
    assert (saved_step() >= 300, OnnxPolicy(RUN / "Toy.onnx").action_space["continuous"].shape) == (True, (1,))


def test_after_a_kill_in_lesson_two_the_first_reset_has_its_parameters():
    config = quick_config(max_steps=ENDLESS, environment_parameters={"level": lessons(5, 1, 9, threshold=2)})
    with command(config, "--env", "player:level") as run:
        read_until(run, "level is in lesson 1")
        read_until(run, "step 500")
        run.kill()
    config["default_settings"]["max_steps"] = 200
    assert train(config, "player:level", resume=True).models["Toy"].num_timesteps == 200
    assert Path("levels.txt").read_text().split()[:2] == ["5.0", "1.0"]


def test_a_kill_between_checkpoints_loses_only_seconds():
    with command(quick_config(max_steps=ENDLESS, checkpoint_interval=ENDLESS), "--env", "scene:level") as run:
        while not (RUN / "Toy/checkpoint.zip").exists():
            read_until(run, "step")
        run.kill()
    assert (saved_step() > 100, list(RUN.glob("Toy/Toy-*"))) == (True, [])


@pytest.mark.skipif(sys.platform != "linux", reason="limits the size of another process's files")
def test_a_full_disk_leaves_a_checkpoint_that_resumes():
    config = quick_config(max_steps=ENDLESS, checkpoint_interval=500, summary_freq=500, network_settings={})
    with command(config, "--env", "scene:cue") as run:
        read_until(run, "step 1000 ")
        process, unlimited = psutil.Process(run.pid), psutil.RLIM_INFINITY
        process.rlimit(psutil.RLIMIT_FSIZE, (1, unlimited))
        read_until(run, "Could not write a summary")
        read_until(run, "Could not save, and will try again")
        stuck = saved_step()
        process.rlimit(psutil.RLIMIT_FSIZE, (unlimited, unlimited))
        while saved_step() == stuck:
            read_until(run, "mean reward")
        process.rlimit(psutil.RLIMIT_FSIZE, (1, unlimited))
        read_until(run, "Could not")
        send(run, "SIGINT")
        code, output = finish(run)
    assert (code, "File too large" in output, list(RUN.rglob("*.tmp"))) == (1, True, [])
    step = config["default_settings"]["max_steps"] = saved_step()
    assert train(config, "scene:cue", resume=True).models["Toy"].num_timesteps == step > stuck >= 500


def test_a_silent_editor_is_saved_and_a_hang_up_ends_the_run():
    port = free_port()
    setup = f"from unity_gym_ppo.unity import wire_player\nwire_player.EDITOR_PORT = {port}"
    with command(quick_config(environment_parameters={"fault": 0}), "--timeout-wait", 5, setup=setup) as run:
        read_until(run, "Press Play")
        with pytest.raises(subprocess.CalledProcessError):
            press_play(port, "Fragile")
        read_until(run, "The Editor is silent")
        assert saved_step() > 10
        send(run, "SIGHUP")
        assert finish(run)[0] in ((1, 143) if IS_WINDOWS else (129,))


HELD_OPEN = """
import os
import re
replace = os.replace
def as_windows(source, target):
    if os.path.basename(target) in ("Toy.onnx", "checkpoint.zip") and os.path.exists(target):
        raise PermissionError(13, "The process cannot access the file")
    replace(source, target)
os.replace = as_windows
"""


def test_a_file_that_is_held_open_is_written_under_another_name_and_resumed_from():
    with command(quick_config(checkpoint_interval=300), "--env", "scene:cue", setup=HELD_OPEN) as run:
        code, output = finish(run)
    assert (code, saved_step(), "Model for Unity:  " in output, "Toy.instead-1.onnx" in output) == (0, 300, True, True)
    assert train(quick_config(max_steps=1), "scene:cue", resume=True).models["Toy"].num_timesteps == 400


NAN_GRADIENT = """
from unity_gym_ppo import UnityPPO
sound = UnityPPO.compute_loss
def poisoned(model, batch, coefficients):
    loss, terms = sound(model, batch, coefficients)
    return loss * (float("nan") if model.num_timesteps > 200 else 1), terms
UnityPPO.compute_loss = poisoned
"""


@pytest.mark.parametrize(
    ("poison", "setup", "source"),
    [
        (0, "", "reported nan.*'Speed'"),
        (1, "", "inf.* reward|reward.* inf"),
        (9, NAN_GRADIENT, "An update made policy/.* NaN"),
    ],
    ids=["observation", "reward", "gradient"],
)
def test_a_nan_is_named_and_the_last_good_weights_resume(poison, setup, source):
    config = quick_config(checkpoint_interval=150, environment_parameters={"poison": poison, "from": 110})
    with command(config, "--env", "player:poisoned", setup=setup) as run:
        code, output = finish(run)
    assert (code, bool(re.search(f"error: .*({source})", output))) == (1, True), output
    assert all(weights(UnityPPO.load(path)).isfinite().all() for path in RUN.glob("Toy/*.zip"))
    assert (RUN / f"Toy/Toy-{0 if setup else 150}.zip").exists()  # A failed update casts doubt on those before it.
    assert train(quick_config(), "scene:poisoned", resume=True).models["Toy"].num_timesteps == 400


def press_play(port, scene, *more):
    line = [sys.executable, "-m", "unity_gym_ppo.scenes.player", f"tests.toy_scenes:{scene}", "--mlagents-port", port]
    subprocess.run(list(map(str, [*line, *more])), check=True)


@pytest.mark.parametrize("at_a_terminal", [False, True])
def test_stopping_play_saves_and_at_a_terminal_waits_for_play_again(at_a_terminal):
    """Without a terminal, the run reads from the null device."""
    port, console = free_port(), "os.open('CONIN$', os.O_RDWR)" if IS_WINDOWS else "os.openpty()[1]"
    setup = f"import os, sys; os.dup2({console}, 0); sys.stdin = open(0)" if at_a_terminal else ""
    with command(quick_config(), "--editor-port", port, setup=setup) as run:
        read_until(run, "Press Play in the Unity Editor")
        press_play(port, "Cue", "--quit-after", 41)
        if at_a_terminal:
            read_until(run, "Press Play to go on")
            assert (saved_step(), (RUN / "Toy.onnx").exists()) == (160, True)
            press_play(port, "Toy")
            assert "had the sensors [(3,)], 1 continuous actions and the branches (3,), and now has" in read_until(
                run, "Change it back"
            )
            press_play(port, "Cue")
        assert finish(run)[0] == 0
    assert (saved_step(), (RUN / "Toy.onnx").exists()) == (400 if at_a_terminal else 160, True)


def test_inference_plays_what_was_learned_until_ctrl_c_and_writes_nothing():
    fast = {"learning_rate": 0.02, "buffer_size": 256}
    config = quick_config(max_steps=4000, hyperparameters=fast, reward_signals={"extrinsic": {"gamma": 0}})
    train(config, "scene:cue", seed=0)
    before = {path: path.read_bytes() for path in RUN.rglob("*.*")}
    with command(config, "--env", "scene:cue", "--resume", "--inference", "--deterministic") as run:
        assert "mean reward 10.000 +/- 0.000  not training" in read_until(run, "step 4500")
        send(run, "SIGINT")
        assert finish(run)[0] == 0
    assert {path: path.read_bytes() for path in RUN.rglob("*.*")} == before


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_log_on_a_full_disk_does_not_end_the_run():
    config = quick_config(behaviors={"Absent": {}})  # So that it also warns.
    with open("/dev/full", "w") as full, command(config, "--env", "scene:cue", stdout=full) as run:
        assert (run.wait(), saved_step()) == (0, 400)


CTRL_C_IN_A_WRITE = """
import signal, zipfile
write, calls = zipfile._ZipWriteFile.write, []
def interrupted(file, data):
    calls.append(None)
    if len(calls) == 5:
        signal.raise_signal(signal.SIGINT)
    return write(file, data)
zipfile._ZipWriteFile.write = interrupted
"""


def test_ctrl_c_inside_a_checkpoints_write_waits_for_it():
    config = quick_config(max_steps=ENDLESS, checkpoint_interval=100)
    with command(config, "--env", "scene:cue", setup=CTRL_C_IN_A_WRITE) as run:
        code, output = finish(run)
    assert (code, "Stopped early" in output, saved_step()) == (0, True, 100)


TELLING_OF_THE_EXPORTER = """
import sys
def tell(event, details):
    if event == "import" and details[0] == "unity_gym_ppo.export.verification":
        print("The exporter loads", flush=True)
sys.addaudithook(tell)
"""


def test_closing_the_terminal_saves_and_exports_first():
    with command(quick_config(max_steps=ENDLESS), "--env", "player:cue", setup=TELLING_OF_THE_EXPORTER) as run:
        assert "The exporter loads" in read_until(run, "Training Toy"), "there is no time for that at the end"
        read_until(run, "step 300")
        send(run, "SIGHUP")
        finish(run)
    assert (saved_step() >= 300, (RUN / "Toy.onnx").exists()) == (True, True)


def test_a_crashed_players_log_outlasts_its_restart_and_inference():
    script = (
        "import os, runpy, sys; print(os.getpid(), file=open(sys.argv[sys.argv.index('-logFile') + 1], 'w')); "
        "runpy.run_module('unity_gym_ppo.scenes.player', run_name='__main__')"
    )
    build = write_build(Path("Game").absolute(), "-c", script, "tests.toy_scenes:Fragile")
    config = quick_config(environment_parameters={"fault": 0, "once": 1})
    with pytest.warns(UserWarning, match="Restart 1"):
        train(config, build)
    logs = {path: path.read_bytes() for path in RUN.glob("run_logs/*.log")}
    assert len({data for path, data in logs.items() if path.name.startswith("Player")}) == 2
    with command(config, "--env", build, "--resume", "--inference") as run:
        read_until(run, "not training")
    assert {path: path.read_bytes() for path in RUN.glob("run_logs/*.log")} == logs


def test_a_killed_program_leaves_no_temporary_folder(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    code = "from unity_gym_ppo import UnityVecEnv; env = UnityVecEnv('player:basic'); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], env={**os.environ, "TMPDIR": str(scratch)}, **pipes) as script:
        script.stdout.readline()
        assert list(scratch.glob("unity_gym_ppo*"))
        children = psutil.Process(script.pid).children(recursive=True)
        script.kill()
    psutil.wait_procs(children, timeout=10)
    assert not list(scratch.glob("unity_gym_ppo*"))
