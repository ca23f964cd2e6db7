"""Runs side by side, from the TensorBoard files of either trainer."""

import io
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
from matplotlib.figure import Figure
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from unity_gym_ppo._arguments import describe_choices
from unity_gym_ppo._hub import local_path
from unity_gym_ppo.checkpoints.results import ResultsFolder, newest_copy
from unity_gym_ppo.config.section import written
from unity_gym_ppo.run.configuration import flat, read_quietly

# The first that every run of a behavior has is what shows its progress.
_TAGS = ("Self-play/ELO", "Environment/Group Cumulative Reward", "Environment/Cumulative Reward")
_EVENTS = "events.out.tfevents.*"
_NOT_LEARNING = ("summary_freq", "keep_checkpoints", "checkpoint_interval", "even_checkpoints", "spread_checkpoints")


@dataclass
class Group:
    """The runs of one behavior that differ only by their seed."""

    settings: dict[str, Any] | None
    runs: list[str] = field(default_factory=list)
    #: For each run, [2, N] steps and values.
    curves: list[np.ndarray] = field(default_factory=list)

    @property
    def name(self) -> str:
        return ", ".join(self.runs) if len(self.runs) < 4 else f"{self.runs[0]} and {len(self.runs) - 1} more"

    def row(self, varying: Sequence[str]) -> dict[str, Any]:
        """A run's final value is the mean over the last tenth of its steps."""
        finals = [float(values[steps > 0.9 * steps[-1] - 1].mean()) for steps, values in self.curves]
        return {
            "runs": self.runs,
            "steps": int(min(steps[-1] for steps, _ in self.curves)),
            "final": float(np.mean(finals)),
            "finals": finals,
            "best": float(np.mean([values.max() for _, values in self.curves])),
            "settings": {key: self.settings.get(key) for key in varying} if self.settings else {},
        }


@dataclass
class Comparison:
    behavior: str
    tag: str
    groups: list[Group]

    def rows(self) -> list[dict[str, Any]]:
        """The best first, each with the settings in which the groups differ."""
        known = [group.settings for group in self.groups if group.settings]
        keys = dict.fromkeys(key for settings in known for key in settings)
        varying = [key for key in keys if any(settings.get(key) != known[0].get(key) for settings in known)]
        return sorted((group.row(varying) for group in self.groups), key=lambda row: -row["final"])


def compare(paths: Sequence[Path], tag: str | None) -> list[Comparison]:
    """One for each behavior. A path is a run's folder, or a folder of runs."""
    logs = defaultdict(list)
    runs = list({run.resolve(): run for path in paths for run in _runs_in(local_path(path))}.values())
    are_distinct = len({run.resolve().name for run in runs}) == len(runs)
    for run in runs:
        for folder in sorted({file.parent for file in run.glob(f"*/{_EVENTS}")}):
            events = EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()
            name = unquote(run.resolve().name) if are_distinct else str(run)
            logs[unquote(folder.name)].append((name, _settings_of(run, unquote(folder.name)), events))
    comparisons = [found for behavior, own in logs.items() if (found := _compared(behavior, own, tag))]
    if not comparisons:
        tags = sorted({one for own in logs.values() for *_, events in own for one in events.Tags()["scalars"]})
        raise ValueError(f"No run has a summary of {tag or _TAGS[-1]!r}. {describe_choices(tag, tags)}")
    return comparisons


def _runs_in(path: Path) -> list[Path]:
    if not path.is_dir():
        raise FileNotFoundError(f"There is no folder {path}. Name a run as results/RUN_ID.")
    for pattern in (f"*/{_EVENTS}", f"*/*/{_EVENTS}"):
        if runs := sorted({file.parents[1] for file in path.glob(pattern)}):
            return runs
    raise ValueError(f"{path} has no TensorBoard files. A run writes its first after summary_freq steps.")


def _settings_of(run: Path, behavior: str) -> dict[str, Any] | None:
    config = read_quietly(newest_copy(ResultsFolder.around(run).configuration))
    if config is None or (config.behaviors and behavior not in config.behaviors and not config.default_settings):
        return None
    own = {key: value for key, value in written(config.behavior(behavior)).items() if key not in _NOT_LEARNING}
    if net_arch := own["network_settings"].get("net_arch"):
        own["network_settings"]["net_arch"] = json.dumps(net_arch)
    playing, is_theirs = config.env_settings, any(run.glob("*/*.pt")) and not any(run.glob("*/*.zip"))
    game = {
        "trainer": "mlagents-learn" if is_theirs else "unity-gym-ppo",
        "env": playing.env_path,
        "env_args": " ".join(playing.env_args or ()) or None,
        "num_envs": playing.num_envs,
        "num_areas": playing.num_areas,
        "initialize_from": config.checkpoint_settings.initialize_from,
    }
    everything = flat({**own, **game, "environment_parameters": written(config.environment_parameters)})
    return {key: value for key, value in everything if not key.endswith(".seed")}


def _compared(behavior: str, logs: list[tuple[str, Any, Any]], tag: str | None) -> Comparison | None:
    tags = [own for *_, events in logs if set(own := events.Tags()["scalars"]) & {*_TAGS}]
    tag = tag or next((one for one in _TAGS if all(one in own for own in tags)), _TAGS[-1])
    groups: list[Group] = []
    for name, settings, events in logs:
        if points := dict(_finite_points(events, tag)):
            group = next((one for one in groups if settings is not None and one.settings == settings), None)
            if group is None:
                groups.append(group := Group(settings))
            group.runs.append(name)
            group.curves.append(np.array(sorted(points.items())).T)
    return Comparison(behavior, tag, groups) if groups else None


def _finite_points(events: Any, tag: str) -> Iterator[tuple[int, float]]:
    for point in events.Scalars(tag) if tag in events.Tags()["scalars"] else ():
        if np.isfinite(point.value):
            yield point.step, point.value


def draw(comparisons: Sequence[Comparison]) -> bytes:
    """A PNG with each group's mean, in a band from its lowest run to its highest."""
    figure, file = Figure(figsize=(8, 4.5 * len(comparisons)), layout="constrained"), io.BytesIO()
    for axes, comparison in zip(figure.subplots(len(comparisons), squeeze=False)[:, 0], comparisons, strict=True):
        lines = []
        for group in comparison.groups:
            steps = np.unique(np.concatenate([curve[0] for curve in group.curves]))
            values = np.array([np.interp(steps, at, own, np.nan, np.nan) for at, own in group.curves])
            lines += axes.plot(steps, np.nanmean(values, axis=0), marker=".")
            band = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
            axes.fill_between(steps, *band, color=lines[-1].get_color(), alpha=0.2, linewidth=0)
        for text in axes.legend(lines, [f" {group.name}" for group in comparison.groups]).get_texts():
            text.set_parse_math(False)
        axes.set_title(comparison.behavior, parse_math=False)
        axes.set_ylabel(comparison.tag, parse_math=False)
        axes.set_xlabel("steps")
    figure.savefig(file, format="png")
    return file.getvalue()
