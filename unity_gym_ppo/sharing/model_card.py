"""The page that the Hub shows for a run."""

import re
import textwrap
from typing import Any
from urllib.parse import quote

from unity_gym_ppo._hub import repo_name
from unity_gym_ppo.checkpoints.results import ResultsFolder
from unity_gym_ppo.config.run_config import RunConfig
from unity_gym_ppo.config.section import written
from unity_gym_ppo.config.yaml_file import dump_yaml


def model_card(results: ResultsFolder, config: RunConfig, repo_id: str) -> str:
    behaviors, status = results.behaviors(), results.read_json(results.status)
    # The course's leaderboards and Unity's viewer find a model by this library name and these tags.
    tags = [
        *behaviors,
        "deep-reinforcement-learning",
        "reinforcement-learning",
        *(f"ML-Agents-{one}" for one in behaviors),
    ]
    lines = ["---", dump_yaml({"library_name": "ml-agents", "tags": tags}).rstrip(), "---"]
    for name in behaviors:
        settings, picture = config.behavior(name), results.beside(name, "-reward.png")
        lines += [
            "",
            f"# {_text(name)}",
            "",
            f"A Unity ML-Agents behavior, trained with {settings.trainer_type.upper()}.",
        ]
        lines += _score(status.get(name))
        lines += ["", f"![Its learning curve]({quote(picture.name)})"] * picture.is_file()
        # Indented, since a fence could be closed by a user's text.
        lines += ["", "Its settings:", "", textwrap.indent(dump_yaml(written(settings)).rstrip(), "    ")]
    folder = repo_name(repo_id)
    usage = f"""
        # Using it

        Put the `.onnx` file into the Model field of the agent's Behavior Parameters. To train it further:

            unity-gym-ppo pull --repo-id {repo_id} --local-dir results
            unity-gym-ppo train --resume --run-id {folder} --env YOUR_BUILD
    """
    return "\n".join([*lines, textwrap.dedent(usage).rstrip(), ""])


def _score(entry: Any) -> list[str]:
    entry = entry if isinstance(entry, dict) else {}
    final = entry.get("final_checkpoint") or {}
    facts = {"Steps": final.get("steps"), "Mean reward in training": final.get("reward"), "ELO": entry.get("elo")}
    known = [f"- {title}: {round(value, 3):,}" for title, value in facts.items() if isinstance(value, int | float)]
    return ["", *known] if known else []


def _text(name: str) -> str:
    """So that Markdown and HTML show it as it is."""
    return re.sub(r"[^\w ]|_", lambda match: f"&#{ord(match[0])};", name)
