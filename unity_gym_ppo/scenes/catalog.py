"""The built-in scenes by name."""

from importlib import import_module
from pathlib import Path

from unity_gym_ppo._arguments import check_choice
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
    "sorter": "unity_gym_ppo.scenes.sorter:Sorter",
}
#: Those that need a policy for a second team, and so have no Gymnasium id.
TWO_SIDED = ("duel",)


def scene_name(source: object) -> str | None:
    """The built-in scene that an env's ``source`` names, if any."""
    if isinstance(source, str) and source.startswith(("scene:", "player:")):
        return source.partition(":")[2]
    return None


def locate(name: str) -> str:
    check_choice("scene", name, SCENES)
    return SCENES[name]


def load(location: str) -> tuple[type[Scene], ...]:
    module, attribute = location.split(":")
    found = getattr(import_module(module), attribute)
    return found if isinstance(found, tuple) else (found,)


def settings_file(name: str) -> Path:
    """The scene's own training settings, in ML-Agents' YAML."""
    check_choice("scene", name, SCENES)
    return Path(__file__).with_name("settings") / f"{name}.yaml"
