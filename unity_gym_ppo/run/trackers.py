"""Sending a run's settings and summaries to Weights & Biases or MLflow."""

import os
import re
import time
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from stable_baselines3.common.logger import KVWriter

from unity_gym_ppo.config.run_config import RunConfig
from unity_gym_ppo.run.configuration import flat
from unity_gym_ppo.run.hooks import BehaviorRun, RunHook
from unity_gym_ppo.run.status import TrainingStatus

_PROJECT = "unity-gym-ppo"


class _Wandb:
    def __init__(self, name: str, settings: dict[str, Any], earlier: str | None) -> None:
        import wandb

        project = os.environ.get("WANDB_PROJECT", _PROJECT)
        self._run = wandb.init(project=project, name=name, id=earlier, resume="allow" if earlier else None)
        self._run.config.update(settings, allow_val_change=True)
        self.id, self._known = self._run.id, set[str]()

    def log(self, behavior: str, values: dict[str, float], step: int) -> None:
        """Each behavior counts its own steps."""
        named = {f"{behavior}/{tag}": value for tag, value in values.items()}
        for tag in named.keys() - self._known:
            self._run.define_metric(tag.replace("*", "_"), step_metric=f"{behavior}/step")
        self._known.update(named)
        self._run.log({**named, f"{behavior}/step": step})

    def close(self, has_failed: bool) -> None:
        self._run.finish(exit_code=int(has_failed))


class _Mlflow:
    def __init__(self, name: str, settings: dict[str, Any], earlier: str | None) -> None:
        import mlflow

        self._client, self._metric = mlflow.MlflowClient(), mlflow.entities.Metric
        try:
            earlier = earlier and self._client.get_run(earlier).info.run_id
        except mlflow.MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            earlier = None  # The run began with another store.
        if earlier is None:
            experiment = mlflow.set_experiment(os.environ.get("MLFLOW_EXPERIMENT_NAME", _PROJECT))
            earlier = self._client.create_run(experiment.experiment_id, run_name=name).info.run_id
            for key, value in flat(settings):  # MLflow lets none change, so they are those that the run began with.
                self._client.log_param(earlier, _allowed(key), value)
        self.id = earlier
        self._client.update_run(self.id, status="RUNNING")

    def log(self, behavior: str, values: dict[str, float], step: int) -> None:
        now = int(1000 * time.time())
        metrics = [self._metric(_allowed(f"{behavior}/{tag}"), value, now, step) for tag, value in values.items()]
        self._client.log_batch(self.id, metrics)

    def close(self, has_failed: bool) -> None:
        self._client.set_terminated(self.id, "FAILED" if has_failed else "FINISHED")


def _allowed(name: str) -> str:
    """MLflow takes few signs in a name, and none that would make another path of it."""
    return re.sub(r"[^\w./ -]|\.\.|(?<![^/])[./]|[./]$", "_", name)[:250]


TRACKERS = {"wandb": _Wandb, "mlflow": _Mlflow}


class TrackerHook(RunHook):
    """A resumed run goes on in the same record. A tracker that fails costs its curves, not the run."""

    def __init__(self, names: Iterable[str], config: RunConfig, status: TrainingStatus) -> None:
        self._names, self._config, self._metadata = list(dict.fromkeys(names)), config, status.entry("metadata")
        self._open: dict[str, Any] = {}

    def on_start(self, behaviors: Sequence[str]) -> None:
        title, settings = self._config.checkpoint_settings.run_id, self._config.as_dict()
        for name in self._names:
            try:
                self._open[name] = TRACKERS[name](title, settings, self._metadata.get(f"{name}_run"))
                self._metadata[f"{name}_run"] = self._open[name].id
            except Exception as error:
                warnings.warn(f"{name} could not be started, so the run goes on without it. {error}", stacklevel=2)

    def on_behavior(self, behavior: BehaviorRun) -> None:
        if self._open:
            behavior.model.logger.output_formats.append(_Writer(self, behavior.name))

    def call(self, method: str, *arguments: Any) -> None:
        for name, tracker in self._open.items():
            try:
                getattr(tracker, method)(*arguments)
            except Exception as error:
                warnings.warn(f"{name} has missed a part of the run. {error}", stacklevel=2)


class _Writer(KVWriter):
    def __init__(self, trackers: TrackerHook, behavior: str) -> None:
        self._trackers, self._behavior = trackers, behavior

    def write(self, key_values: dict[str, Any], key_excluded: dict[str, Any], step: int = 0) -> None:
        numbers = {tag: float(value) for tag, value in key_values.items() if isinstance(value, int | float | np.number)}
        self._trackers.call("log", self._behavior, numbers, step)

    def close(self) -> None:
        pass
