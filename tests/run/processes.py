"""The command in a process of its own."""

import contextlib
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import yaml

from tests.forked import Forked
from tests.helpers import IS_WINDOWS, free_port
from tests.toy_scenes import NAMES


@contextlib.contextmanager
def command(config, *arguments, setup="", launcher=(), **options):
    """``setup`` runs in that process first, as a module of the user's would."""
    Path("run.yaml").write_text(yaml.safe_dump(config))
    toys = {name: f"tests.toy_scenes:{attribute}" for name, attribute in NAMES.items()}
    if IS_WINDOWS:
        setup = f"import tests.run.windows_console\n{setup}"
        options["creationflags"] = subprocess.CREATE_NO_WINDOW  # A console of its own.
    Path("setup_run.py").write_text(f"from unity_gym_ppo.scenes import catalog\ncatalog.SCENES.update({toys})\n{setup}")
    line = [*launcher, "-m", "unity_gym_ppo", "train", "run.yaml", "--import", "setup_run", *map(str, arguments)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    is_plain = not (launcher or options)
    with Forked(*line) if is_plain else subprocess.Popen([sys.executable, *line], **pipes | options) as process:
        try:
            yield process
        finally:
            process.terminate() if launcher else process.kill()  # torchrun must get to end its workers.


def send(process, name):
    """SIGINT stands for Ctrl-C, and SIGHUP for closing the terminal."""
    Path(name).touch() if IS_WINDOWS else process.send_signal(getattr(signal, name))


def read_until(process, text):
    lines = []
    for line in process.stdout:
        lines.append(line)
        if text in line:
            return "".join(lines)
    raise AssertionError(f"The run ended before it said {text!r}:\n{''.join(lines)}")


def finish(process):
    """Returns the exit code, and the rest of the output."""
    output = process.stdout.read()
    assert "Traceback" not in output, output
    return process.wait(), output


def torchrun(port, *flags):
    return ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--master-port={port}", *flags]


def train_on_two_ranks_and_kill_one(config, cue, *arguments):
    """Kills the second rank when the run says ``cue``. Returns what the run says afterwards."""
    with command(config, *arguments, launcher=torchrun(free_port(), "--nproc-per-node=2", "--max-restarts=1")) as run:
        read_until(run, cue)
        next(child for child in psutil.Process(run.pid).children() if child.environ()["RANK"] == "1").kill()
        output = run.stdout.read()
        assert run.wait() == 0, output
    return output
