"""What a run does between updates: summaries, checkpoints, and stopping at ``max_steps``."""

import time
import warnings
from collections import deque
from pathlib import Path

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from unity_gym_ppo.config.mlagents_schema import Behavior
from unity_gym_ppo.export.exporter import export_onnx
from unity_gym_ppo.run.results import ResultsFolder


class RunProgress(BaseCallback):
    def __init__(self, behavior: str, settings: Behavior, results: ResultsFolder) -> None:
        super().__init__()
        self._behavior, self._settings, self._results = behavior, settings, results
        self._returns: list[float] = []
        self._checkpoints: deque[Path] = deque()
        self._started = time.monotonic()

    def _on_step(self) -> bool:
        self._returns += [info["episode"]["r"] for info in self.locals["infos"] if "episode" in info]
        last = self.num_timesteps >= self._settings.max_steps
        if self._just_passed(self._settings.summary_freq):
            self._print_summary()
        if self._just_passed(self._settings.checkpoint_interval) and not last:
            self.save_checkpoint()
            self.export()
        return not last

    def save_checkpoint(self) -> None:
        self.model.save(self._results.latest_checkpoint(self._behavior))
        numbered = self._results.numbered_checkpoint(self._behavior, self.model.num_timesteps)
        self.model.save(numbered)
        if numbered not in self._checkpoints:
            self._checkpoints.append(numbered)
        while 0 < self._settings.keep_checkpoints < len(self._checkpoints):
            self._checkpoints.popleft().unlink(missing_ok=True)

    def export(self) -> bool:
        """Returns whether it worked. A failure is only a warning, since the checkpoint can be exported later."""
        try:
            export_onnx(self.model, self._results.onnx_file(self._behavior))
        except Exception as error:
            warnings.warn(
                f"The export at step {self.model.num_timesteps} failed; its checkpoint is safe. {error}", stacklevel=2
            )
            return False
        return True

    def _just_passed(self, interval: int) -> bool:
        return self.num_timesteps % interval < self.model.n_envs

    def _print_summary(self) -> None:
        returns, self._returns = self._returns, []
        outcome = f"mean reward {np.mean(returns):.3f} +/- {np.std(returns):.3f}" if returns else "no episode ended"
        print(
            f"{self._behavior}  step {self.num_timesteps}  {time.monotonic() - self._started:.1f} s  {outcome}",
            flush=True,
        )
