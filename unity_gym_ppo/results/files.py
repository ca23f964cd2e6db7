"""The files of a results folder, and how to tell those that a trainer wrote from a user's."""

import re
from collections.abc import Collection, Mapping
from enum import Enum
from typing import NamedTuple

from unity_gym_ppo._files import INSTEAD

LOGS = "run_logs"
_PATTERNS = {"behavior": "(?P<behavior>[^/]+)", "step": r"(?P<step>\d+)", "player": r"[\d.]+", "stamp": r"\d+[\w.-]*"}


class RunFile(Enum):
    """Each kind of file that this trainer or mlagents-learn writes, with its place in the run's folder."""

    STATUS = f"{LOGS}/training_status.json"
    FORMAT = f"{LOGS}/format.json"
    TIMERS = f"{LOGS}/timers.json"
    CONSOLE = f"{LOGS}/console.log"
    PLAYER_LOG = LOGS + "/Player-{player}.log"
    CONFIGURATION = "configuration.yaml"
    EXPORT = "{behavior}.onnx"
    BEST_EXPORT = "{behavior}-best.onnx"
    BEST_EXPORT_INSIDE = "{behavior}/best.onnx"  # If another behavior's export has the usual name.
    CURVE = "{behavior}-reward.png"
    CHECKPOINT = "{behavior}/checkpoint.zip"
    BEST = "{behavior}/best.zip"
    NUMBERED = "{behavior}/{behavior}-{step}.zip"
    NUMBERED_EXPORT = "{behavior}/{behavior}-{step}.onnx"
    REPLAY_BUFFER = "{behavior}/replay_buffer.zip"
    EVENTS = "{behavior}/events.out.tfevents.{stamp}"
    MLAGENTS_CHECKPOINT = "{behavior}/checkpoint.pt"
    MLAGENTS_NUMBERED = "{behavior}/{behavior}-{step}.pt"
    MLAGENTS_EXPORT_DATA = "{behavior}/{behavior}-{step}.onnx.data"
    MLAGENTS_REPLAY_BUFFER = "{behavior}/last_replay_buffer.hdf5"

    def __init__(self, place: str) -> None:
        pattern = re.sub(r"\\\{(\w+)\\\}", lambda field: _PATTERNS[field[1]], re.escape(place))
        self.pattern = re.compile(pattern.replace(f"/{_PATTERNS['behavior']}", "/(?P=behavior)"))


class Found(NamedTuple):
    """``behavior`` is spelled as in file names."""

    name: str
    kind: RunFile
    behavior: str | None
    step: int | None


def usual_name(name: str) -> str:
    """The name without ``.instead-N``, which a file gets when another program holds the usual one open."""
    return re.sub(rf"{INSTEAD}(?=\.\w+$)", "", name)


def trainers_files(
    names: Collection[str], recorded: Mapping[str, Collection[int]], expected: Collection[str] = ()
) -> list[Found]:
    """Those of a folder's files that a trainer wrote, in the order of `RunFile`.

    A name alone proves little, since users call their own copies ``Toy-2024.zip`` or ``Toy-best.onnx``.

    Args:
        names: All its files, by their place in it.
        recorded: For each behavior in its status, the steps of the numbered checkpoints. Of a behavior that the
            status does not know, every numbered file is returned.
        expected: Further behaviors that it may have.
    """
    usual = {name: usual_name(name) for name in sorted(names)}
    matches = ((name, kind, kind.pattern.fullmatch(usual[name])) for kind in RunFile for name in usual)
    parts = [(name, kind, match.groupdict()) for name, kind, match in matches if match]
    found = [
        Found(name, kind, own.get("behavior"), int(own["step"]) if "step" in own else None) for name, kind, own in parts
    ]
    # A user's copy of a behavior's folder is in no record, and its numbered files are named after another folder.
    behaviors = {*recorded} | {
        one.behavior for one in found if one.step is not None or (one.behavior in expected and "/" in one.name)
    }
    folders = {name.partition("/")[0].casefold() for name in names if "/" in name}
    with_best = {one.behavior for one in found if one.kind is RunFile.BEST}

    def is_trainers(one: Found) -> bool:
        if one.behavior is None or one.behavior not in behaviors:
            return one.behavior is None
        if one.kind in (RunFile.BEST_EXPORT, RunFile.BEST_EXPORT_INSIDE):
            makes_way = f"{one.behavior}-best".casefold() in folders
            return one.behavior in with_best and (one.kind is RunFile.BEST_EXPORT or makes_way)
        return one.step is None or one.step in recorded.get(one.behavior, [one.step])

    return list(filter(is_trainers, found))
