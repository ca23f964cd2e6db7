"""Runs the code blocks of the manual's pages at a small budget: ``python -m tests.manual PAGE...`` in an empty folder.

It is a program of its own, since the Hub's client and RL Zoo keep state in their modules.
"""

import configparser
import os
import re
import shlex
import shutil
import sys
import textwrap
import traceback
from pathlib import Path

import yaml
from torch.distributed.run import get_args_parser

import unity_gym_ppo
from tests.helpers import write_build
from unity_gym_ppo import UnityPPO, UnityVecEnv, load_config, record_demo, train
from unity_gym_ppo.cli.main import main

ROOT = Path(__file__).parents[1]
BUILDS = {"Game": "seeker", "MyGame": "seeker", "3DBall": "ball", "Soccer": "soccer", "Duel": "duel"}
# In so many steps, all 16 agents of two players end their first episode, so that a run has a score.
CONFIG = "default_settings: {max_steps: 1700, time_horizon: 4, hyperparameters: {batch_size: 128, buffer_size: 128}}"
SMALLER = {
    r"learn\([\d_]+": "learn(1",
    r"range\(1000\)": "range(3)",
    r"n_epochs=50": "n_epochs=1",
    r"(--(n-)?trials|--num-envs) \d+": r"\1 1",
    r"--win-rate 0.3": "--win-rate 0.5",  # An untrained bot cannot be made weaker.
    r"--jobs 2": "--jobs 1",
    r"--set max_steps=\d+": "",
}
#: Flags that are added to a command.
BUDGETS = {
    "train": "--set max_steps=256 --set time_horizon=4",
    "tune": "--set max_steps=1000",
    "match": "--games 2",
    "match --exploit": "--games 2 --steps 2000",
    "export --win-rate": "--games 20 --seed 0",
    "eval": "--episodes 2",
    "eval --check": "--episodes 10 --min-reward -10",  # The model has trained too little to have a record.
    "distill": "--steps 64 --episodes 2",
    "inspect": "--seconds 1",
    "zoo train": "-n 1 --eval-episodes 1 --n-evaluations 1",
    "zoo enjoy": "-n 10 --no-render",
}
#: ``.ci/run`` and ``.ci/long`` run these themselves.
ELSEWHERE = ("pytest", "tensorboard", "python -m benchmarks.")


def blocks(page):
    """Each fenced block, as its language and its text."""
    fences = re.findall(r"^( *)```(\w*)\n(.*?)^\1```$", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    return [(language, textwrap.dedent(text)) for _, language, text in fences]


def commands(text):
    return [line.strip() for line in re.split(r"\n|&&", text.replace("\\\n", " ")) if line.strip()]


def make_files():
    """What the pages take for granted."""
    Path("builds").mkdir()
    for name, scene in BUILDS.items():
        write_build(Path("builds", name), "-m", "unity_gym_ppo.scenes.player", scene)
    Path("config.yaml").write_text(CONFIG)
    shutil.copytree(Path(os.environ["UNITY_SAMPLES"], "runs/turtle-long/Turtle"), "Turtle")
    model = train("config.yaml", "scene:seeker", run_id="first").models["Seeker"]
    record_demo(model, UnityVecEnv("scene:seeker"), "Expert.demo", n_episodes=2)
    model.export_onnx("Seeker.onnx")
    train("config.yaml", "scene:soccer", run_id="soccer", set={"self_play.save_steps": 256, "checkpoint_interval": 600})
    train("config.yaml", "scene:duel", run_id="duel", seed=0, set={"max_steps": 200})
    for name in ("new", "old"):
        shutil.copy("results/soccer/Soccer.onnx", f"{name}.onnx")


def run_command(line):
    words = shlex.split(line, comments=True)
    if line.startswith(ELSEWHERE):
        return
    if words[:2] == ["pip", "install"]:
        (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg")
        assert set(re.findall(r"\w+", words[-1])) <= set(setup["options.extras_require"])
        return
    if words[0] == "torchrun":  # Its flags are only read, since they name other machines.
        launch = get_args_parser().parse_args(words[1:])
        words = [launch.training_script.replace("_", "-"), *launch.training_script_args, "--force"]
    program, *arguments = words
    assert program == "unity-gym-ppo"
    if arguments[0] == "train" and "--env" not in arguments:
        arguments += ["--env", "builds/Game"]  # In place of the Editor.
    kind = [*arguments[: 1 + (arguments[0] == "zoo")], *{"--check", "--exploit", "--win-rate"}.intersection(arguments)]
    assert main([*arguments, *BUDGETS.get(" ".join(kind), "").split()]) == 0


def read_yaml(text):
    content = yaml.safe_load(text)
    if "MyGame-v0" in content:
        Path("my.yml").write_text(text)
        run_command("unity-gym-ppo zoo train --algo unity_ppo --env MyGame-v0 -conf my.yml")
    elif content.keys() & {"behaviors", "environment_parameters", "search_space"}:
        load_config({"default_settings": {}, **content})
        Path("seeker.yaml").write_text(text)
    else:
        load_config({"default_settings": content})


def run_page(page):
    if re.search(r"train \w\S* .*--run-id first", page.read_text(encoding="utf-8")):
        shutil.rmtree("results/first")
    # A page may leave out the imports, an env and a model.
    names = {"os": os, **{name: getattr(unity_gym_ppo, name) for name in unity_gym_ppo.__all__}}
    names |= {"env": UnityVecEnv("scene:seeker"), "model": UnityPPO("MultiInputPolicy", UnityVecEnv("scene:seeker"))}
    for language, text in blocks(page):
        print(f"{page.name}:\n{text}", flush=True)
        for pattern, smaller in SMALLER.items():
            text = re.sub(pattern, smaller, text)
        if language == "python":
            sys.argv[1:] = f"--algo unity_ppo --env MyGame-v0 {BUDGETS['zoo train']}".split()
            exec(text, names)
        elif language == "sh":
            for line in commands(text):
                run_command(line)
        elif language == "yaml":
            read_yaml(text)
        else:
            assert language in ("text", "csharp")


if __name__ == "__main__":
    folder, failed = Path.cwd(), []
    make_files()
    for page in map(Path, sys.argv[1:]):
        os.chdir(shutil.copytree(folder, folder.with_name(page.stem)))
        try:
            run_page(page)
        except (Exception, SystemExit):
            traceback.print_exc()
            failed.append(page.name)
    sys.exit(f"These pages have a block that does not run: {failed}" if failed else 0)
