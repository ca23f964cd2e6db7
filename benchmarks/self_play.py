"""Self-play with the preset and in mlagents-learn, judged on the exported bots.

A game with hidden moves is judged by OpenSpiel's exploitability, tic-tac-toe by its losses to perfect play, and the
others by a match between the two trainers' bots. Runs that the folder already has are not made again.
"""

import argparse
import contextlib
import io
import itertools
import json
import shlex
import socket
import subprocess
import sys
import warnings
from pathlib import Path

import yaml

from benchmarks import spiel_scenes as spiel
from benchmarks.measuring import ROOT
from unity_gym_ppo import load_config, train
from unity_gym_ppo.cli.main import main as run_command
from unity_gym_ppo.scenes import catalog

_SCENES, _STEPS, _TABLES = ("duel", "soccer"), 300_000, 64
# Unity has no example of a board game, so these are PushBlock's hyperparameters. The sides change five times as often
# as by default, or the last model would long have played only one of them.
_UNITYS = {
    "hyperparameters": {"batch_size": 128, "buffer_size": 2048, "beta": 0.01},
    "self_play": {"team_change": 20_000},
}


def _game(name):
    """The scene's name, its arguments, and the peer's settings."""
    if name in _SCENES:
        [own] = yaml.safe_load(catalog.settings_file(name).read_text())["behaviors"].values()
        return name, [], own
    return f"spiel-{name}", ["--agents", str(_TABLES)], {"trainer_type": "ppo", **_UNITYS, "max_steps": _STEPS}


def _train_here(name, seed, folder, length):
    scene, arguments, own = _game(name)
    config = load_config({"default_settings": {**own, "max_steps": length * own["max_steps"]}}, preset="auto")
    where = {"results_dir": folder.parent, "run_id": folder.name, "force": True}
    with contextlib.redirect_stdout(None):
        if train(config, f"scene:{scene}", seed=seed, env_args=arguments, **where).stopped_early:
            raise KeyboardInterrupt
    (folder / "finished").touch()


def _train_peer(name, seed, folder, program):
    scene, arguments, own = _game(name)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "run.yaml").write_text(yaml.safe_dump({"default_settings": own}))
    player = shlex.join([sys.executable, "-m", "unity_gym_ppo.scenes.player", catalog.locate(scene), *arguments])
    (folder / "player").write_text(f'#!/bin/sh\nexport PYTHONPATH={shlex.quote(str(ROOT))}\nexec {player} "$@"\n')
    (folder / "player").chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as free:  # So that runs can share the machine.
        flags = ["--base-port", free.getsockname()[1], "--seed", seed, "--env", folder / "player", "--force"]
    line = [program, folder / "run.yaml", *flags, "--results-dir", folder.parent, "--run-id", folder.name]
    subprocess.run(list(map(str, line)), stdout=subprocess.DEVNULL, check=True)
    (folder / "finished").touch()


def _exports(folder):
    """The last model's file, and then any best model's. A run that was cut short has none."""
    return sorted(folder.glob("*.onnx"), key=lambda path: len(path.name)) if (folder / "finished").exists() else []


def _against(name, model, rival):
    scene, arguments, _ = _game(name)
    line = ["match", str(model), str(rival), "--env", f"scene:{scene}", "--games", "1000", "--seed", "1000", "--json"]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        run_command([*line, "--env-args", *arguments])
    [result] = json.loads(output.getvalue())["pairings"]
    return "{wins} won, {draws} drawn, {losses} lost".format(**result)


def _exactly(name, chances):
    if spiel.has_hidden_moves(name):
        return f"{spiel.exploitability(chances, name):.3f}"
    return "loses {:.1%} as first and {:.1%} as second".format(*spiel.losses_to_perfect_play(chances, name))


def report(name, seed, folders):
    for label, folder in folders.items():
        for path, kind in zip(_exports(folder), ("last", "best"), strict=False):
            if name not in (*_SCENES, "connect4"):
                print(f"{name}, seed {seed}, {label}, {kind}: {_exactly(name, spiel.chances_of(path, name))}")
            elif label != "peer" and (rivals := _exports(folders["peer"])):
                print(f"{name}, seed {seed}, {label}, {kind}: {_against(name, path, rivals[0])}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the runs are kept")
    parser.add_argument("--mlagents-learn", help="that program, in an environment of its own")
    games, trainers = [*spiel.GAMES, *_SCENES], ["peer", "preset", "preset-longer"]
    parser.add_argument("--games", nargs="+", choices=games, default=games)
    parser.add_argument("--trainers", nargs="*", choices=trainers, default=trainers, help="with none, it only reports")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(3))
    options = parser.parse_args()
    if "peer" in options.trainers and not options.mlagents_learn:
        parser.error("the peer needs --mlagents-learn")
    warnings.simplefilter("ignore")
    for name, seed in itertools.product(options.games, options.seeds):
        folders = {label: options.folder.resolve() / f"{name}-{label}-{seed}" for label in trainers}
        is_hidden = name in spiel.GAMES and spiel.has_hidden_moves(name)
        for label in (one for one in options.trainers if not _exports(folders[one])):
            if label == "peer":
                _train_peer(name, seed, folders[label], options.mlagents_learn)
            elif label == "preset" or is_hidden:
                _train_here(name, seed, folders[label], 1 if label == "preset" else 3)
        if is_hidden and seed == options.seeds[0]:
            masks = spiel.positions(name)[2].astype(float)
            print(f"{name}, random play: {_exactly(name, masks / masks.sum(axis=1, keepdims=True))}")
        report(name, seed, folders)


if __name__ == "__main__":
    main()
