"""The built-in scenes by name, and the envs of other libraries as scenes."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from unity_gym_ppo._arguments import check_choice
from unity_gym_ppo.scenes.gym_scene import gym_scenes
from unity_gym_ppo.scenes.pettingzoo_scenes import pettingzoo_scenes
from unity_gym_ppo.scenes.scene import Scene

# name -> "module:attribute" of a scene class, or of a tuple of them that share a player.
SCENES = {
    "basic": "unity_gym_ppo.scenes.basic:Basic",
    "ball": "unity_gym_ppo.scenes.ball:Ball",
    "duel": "unity_gym_ppo.scenes.duel:Duel",
    "forage": "unity_gym_ppo.scenes.forage:Forage",
    "gridworld": "unity_gym_ppo.scenes.gridworld:GridWorld",
    "hallway": "unity_gym_ppo.scenes.hallway:Hallway",
    "maze": "unity_gym_ppo.scenes.maze:Maze",
    "sacrifice": "unity_gym_ppo.scenes.sacrifice:Sacrifice",
    "seeker": "unity_gym_ppo.scenes.seeker:Seeker",
    "soccer": "unity_gym_ppo.scenes.soccer:Soccer",
    "sorter": "unity_gym_ppo.scenes.sorter:Sorter",
}
#: Those that one agent cannot play alone, and so have no Gymnasium id.
MULTI_AGENT = ("duel", "sacrifice", "soccer")
_OTHER_LIBRARIES = ("gym:", "pettingzoo:")


def scene_name(source: object) -> str | None:
    """The scene that an env's ``source`` names, if any: a built-in one, ``gym:ID`` or ``pettingzoo:MODULE``."""
    if isinstance(source, str) and source.startswith(("scene:", "player:")):
        return source.partition(":")[2]
    return source if isinstance(source, str) and source.startswith(_OTHER_LIBRARIES) else None


def locate(name: str) -> str:
    if name.startswith(_OTHER_LIBRARIES):
        return name
    check_choice("scene", name, SCENES)
    return SCENES[name]


def load(location: str, teams: Sequence[str] | None = None) -> tuple[type[Scene], ...]:
    module, _, attribute = location.partition(":")
    if teams is not None and module != "pettingzoo":
        raise ValueError(f"--teams is for a PettingZoo env, which {location} is not.")
    if module == "gym":
        return gym_scenes(attribute)
    if module == "pettingzoo":
        return pettingzoo_scenes(attribute, teams)
    found = getattr(import_module(module), attribute)
    return found if isinstance(found, tuple) else (found,)


def settings_file(name: str) -> Path | None:
    """A built-in scene's own training settings, in ML-Agents' YAML."""
    is_built_in = locate(name).startswith(f"{__package__}.")
    return Path(__file__).with_name("settings") / f"{name}.yaml" if is_built_in else None
