"""What a run writes for people: console lines, TensorBoard's summaries, the reward curve, and where the time went."""

import io
import json
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

import numpy as np
from stable_baselines3.common.logger import Logger

from unity_gym_ppo._logging import log
from unity_gym_ppo.config.section import written
from unity_gym_ppo.config.yaml_file import dump_yaml
from unity_gym_ppo.results.files import RunFile
from unity_gym_ppo.results.folder import ResultsFolder, write_bytes
from unity_gym_ppo.run.hooks.base import BehaviorRun, Request, RunHook
from unity_gym_ppo.run.hooks.tensorboard import board_logger
from unity_gym_ppo.run.timers import Timers
from unity_gym_ppo.training.devices import describe_device
from unity_gym_ppo.training.stats import record_histogram
from unity_gym_ppo.unity.reports import Reports


class SummaryHook(RunHook):
    """``results`` is None on a rank that leaves the writing to the leader."""

    def __init__(self, results: ResultsFolder | None, seed: int, timers: Timers) -> None:
        self._results, self._seed, self.timers = results, seed, timers
        self._behaviors: list[BehaviorRun] = []
        self._group_returns: dict[str, list[float]] = defaultdict(list)  # Since each behavior's latest summary.
        self._own_returns: dict[str, list[float]] = defaultdict(list)  # Likewise, without the group's rewards.
        self._update_began: dict[str, float] = {}
        self._began: dict[str, float] = {}

    def on_behavior(self, behavior: BehaviorRun) -> None:
        name, step, max_steps = behavior.name, behavior.step, behavior.settings.max_steps
        self._behaviors.append(behavior)
        results = self._results
        behavior.model.set_logger(board_logger(results, name, step) if results else Logger(None, []))
        # Indented, so that TensorBoard shows it as it is, not as Markdown.
        behavior.model.logger.record("Hyperparameters", textwrap.indent(dump_yaml(written(behavior.settings)), "    "))
        self._began[name] = self.timers.unpaused
        if step >= max_steps:
            log.info(f"{name} has reached its max_steps of {max_steps}. Raise that to train it further.")
        else:
            device = describe_device(behavior.model.device)
            log.info(f"Training {name} up to step {max_steps}, with seed {self._seed}, on {device}.")
        if behavior.settings.self_play and step < max_steps:
            log.info("With self-play, follow the ELO. The reward falls to about 0 as the rivals catch up.")
        if step < max_steps <= step + (needed := _steps_before_update(behavior)):
            warnings.warn(
                f"{name} will make no update, since the first needs over {needed} steps and {max_steps - step} are "
                "left. Raise max_steps, or lower buffer_size (for SAC, buffer_init_steps).",
                stacklevel=2,
            )
        if behavior.settings.network_settings.deterministic:
            warnings.warn(f"{name} acts deterministically, so it explores nothing while it trains.", stacklevel=2)

    def on_step(self, behavior: BehaviorRun) -> None:
        if behavior.episodes:
            self._group_returns[behavior.name] += behavior.group_returns
            self._own_returns[behavior.name] += behavior.own_returns
        if not behavior.summary_is_due:
            return
        returns, elo = behavior.returns.since_summary, behavior.elo
        line = summary_line(behavior.name, behavior.step, self.timers.elapsed, returns)
        if of_groups := self._group_returns.pop(behavior.name, None):
            line += f"  group reward {np.mean(of_groups):.3f}"
        log.info(f"{line}{'' if elo is None else f'  ELO {elo:.1f}'}  {self._progress(behavior)}")
        record_histogram(
            behavior.model.logger, "Environment/Cumulative Reward", self._own_returns.pop(behavior.name, [])
        )
        if elo is not None:
            behavior.model.logger.record("Self-play/ELO", elo)
            behavior.state.ratings.append([behavior.step, elo])
        if returns:
            behavior.state.curve.append([behavior.step, float(np.mean(returns)), float(np.std(returns))])

    def after_exchange(self, exchange: Mapping[str, Reports], lost_players: Sequence[int]) -> list[Request]:
        for behavior in self._behaviors:
            if behavior.step == behavior.first_step and behavior.stand_in:  # Its training has not begun yet.
                self._began[behavior.name] = self.timers.unpaused
        return []

    def _progress(self, behavior: BehaviorRun) -> str:
        total, seconds = behavior.settings.max_steps, self.timers.unpaused - self._began[behavior.name]
        left = seconds * max(total - behavior.step, 0) / (behavior.step - behavior.first_step)
        return f"{min(100 * behavior.step // total, 100)}% done, {timedelta(seconds=round(min(left, 1e12)))} left"

    def on_update(self, behavior: BehaviorRun, is_over: bool) -> None:
        if not is_over:
            self._update_began[behavior.name] = self.timers.elapsed - behavior.collector.seconds_waited
            behavior.collector.seconds_waited = 0.0
        elif behavior.name in self._update_began:
            self.timers.add("update", self._update_began.pop(behavior.name))

    def on_stop(self) -> None:
        if (results := self._results) is None:
            return
        for behavior in self._behaviors:
            if behavior.step > behavior.first_step and not behavior.has_updated:
                warnings.warn(
                    f"{behavior.name} has made no update in its {behavior.step - behavior.first_step} steps, so its "
                    f"model is {'untrained' if behavior.starts_untrained else 'as it was'}. An update needs "
                    "buffer_size steps from episodes that have ended or reached time_horizon (for SAC, "
                    "buffer_init_steps).",
                    stacklevel=2,
                )
            if curve := behavior.state.curve:
                picture = draw_curve(behavior.name, curve, behavior.state.ratings)
                write_bytes(results.file(RunFile.CURVE, behavior.name), picture)
        write_bytes(results.file(RunFile.TIMERS), json.dumps(self.timers.tree(), indent=4).encode())


def _steps_before_update(behavior: BehaviorRun) -> int:
    """A lower bound. With memory it is 0, since short sequences count as whole ones and fill the buffer sooner."""
    model: Any = behavior.model
    if (buffer := getattr(model, "replay_buffer", None)) is not None:
        return model.learning_starts - buffer.n_added
    return 0 if model.policy.memory_size else getattr(model, "buffer_size", None) or 0


def summary_line(behavior: str, step: int, seconds: float, returns: list[float]) -> str:
    waiting = "no mean reward until the open episodes end"
    outcome = f"mean reward {np.mean(returns):.3f} +/- {np.std(returns):.3f}" if returns else waiting
    return f"{behavior}  step {step}  {seconds:.1f} s  {outcome}"


def draw_curve(behavior: str, points: Sequence[Sequence[float]], ratings: Sequence[Sequence[float]] = ()) -> bytes:
    """A PNG of each summary's step, mean reward and spread, below any steps and ratings of self-play."""
    from matplotlib.figure import Figure

    steps, means, spreads = zip(*points, strict=True)
    figure, file = Figure(figsize=(7, 6 if ratings else 4), layout="constrained"), io.BytesIO()
    panels = figure.subplots(2 if ratings else 1, sharex=True, squeeze=False)[:, 0]
    if ratings:
        panels[0].plot(*zip(*ratings, strict=True), marker=".", color="C1")
        panels[0].set(ylabel="ELO, which shows the progress")
    axes = panels[-1]
    low, high = ([mean + sign * spread for mean, spread in zip(means, spreads, strict=True)] for sign in (-1, 1))
    axes.fill_between(steps, low, high, alpha=0.2)
    axes.plot(steps, means, marker=".")
    axes.set(xlabel="steps", ylabel="mean reward per episode, with its spread")
    panels[0].set_title(behavior, parse_math=False)
    figure.savefig(file, format="png")
    return file.getvalue()
