"""What trains beside a model's own loss: its reward signals, and cloning."""

import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from unity_gym_ppo.algorithms.schedules import scheduled_value
from unity_gym_ppo.config.settings import CloningSettings, DemoSource
from unity_gym_ppo.config.validation import validate
from unity_gym_ppo.demos.demonstrations import Demonstrations
from unity_gym_ppo.demos.loading import demo_files, load_for_game
from unity_gym_ppo.envs.behaviors import without_team
from unity_gym_ppo.envs.lockstep import unity_env_in
from unity_gym_ppo.envs.vec_env import UnityVecEnv
from unity_gym_ppo.export.wrappers import changes_to_observations
from unity_gym_ppo.rewards.built_in import BuiltInSignal
from unity_gym_ppo.rewards.cloning import actor_optimizer, clone
from unity_gym_ppo.rewards.expert import Expert
from unity_gym_ppo.rewards.signal import Transitions
from unity_gym_ppo.rewards.streams import Streams, game_sources, own_settings

if TYPE_CHECKING:
    from unity_gym_ppo.algorithms.algorithm import UnityAlgorithm

_DECAYED = 1e-10
_CLONING_EPOCHS = 3  # For an algorithm that has no epochs of its own.


def _taken_up(name: str, built: Any, present: Any) -> Any:
    """A signal's settings now. Only its recording can change once it is built."""
    if changed := [
        key for key, value in present if value != getattr(built, key) and key not in DemoSource.model_fields
    ]:
        raise ValueError(
            f"reward_signals.{name} cannot change {changed} in a live model. Save it, and pass them to load."
        )
    return present


class Teachers:
    """Holds their optimizers and recordings. Recordings are opened only for training, so predicting needs no file."""

    def __init__(self, model: "UnityAlgorithm", streams: Streams) -> None:
        self._model = model
        signals: Any = model.signals
        self._learning = {
            name: signal for name, signal in zip(streams, signals, strict=True) if signal._overrides("compute_loss")
        }
        groups = [
            {"params": [weight for weight in signal.parameters() if weight.requires_grad]}
            for signal in self._learning.values()
        ]
        self.signal_optimizer = torch.optim.Adam(groups, fused=True) if groups else None
        self.cloning_optimizer: torch.optim.Optimizer | None = None
        self.info_keys = [str(settings.key) for settings in game_sources(streams, "info").values()]
        self._experts: dict[str, Expert] = {}
        self._terms: dict[str, list[Tensor]] = defaultdict(list)
        self._cloning = self._read_cloning()

    @property
    def experts(self) -> list[Expert]:
        return list(self._experts.values())

    def prepare(self, streams: Streams) -> None:
        """Take up the model's present settings, and open the recordings that they name."""
        model = self._model
        if self.info_keys and isinstance(model.env, UnityVecEnv):
            raise ValueError(
                f"A reward stream reads the info keys {self.info_keys}, but Unity sends no info. Put the reward in a "
                "sensor, and use the source 'sensor'."
            )
        if game_sources(streams, "sensor"):
            self._warn_of_changes("A reward stream reads a sensor")
        # An unchanged recording is not read again, and one that is no longer named is let go.
        self._earlier_experts, self._experts = self._experts, {}
        for (name, stream), signal in zip(streams.items(), model.signals, strict=True):
            if isinstance(signal, BuiltInSignal):
                signal.settings = _taken_up(name, signal.settings, own_settings(name, stream))
                signal.prepare(stream.strength, self.open_demo)
        if self.signal_optimizer is not None:
            for name, group in zip(self._learning, self.signal_optimizer.param_groups, strict=True):
                group["lr"] = streams[name].learning_rate
        self._cloning = self._read_cloning()
        if self._cloning is not None and self.cloning_optimizer is not None:
            self._cloned = self.open_demo(self._cloning)
            [group] = self.cloning_optimizer.param_groups
            rate = self._cloning_rate(self._cloning)
            group["lr"] = min(group["lr"], rate) if self._cloning.steps else rate
        self._earlier_experts = {}

    def open_demo(self, source: DemoSource) -> Expert:
        versions = [(file, file.stat().st_mtime_ns, file.stat().st_size) for file in demo_files(source.demo_path)]
        identity = repr((versions, source.shift_actions, source.float_order))
        if identity not in self._experts:
            self._experts[identity] = self._earlier_experts.get(identity) or self.fit(self.load(source))
        return self._experts[identity]

    def load(self, source: DemoSource) -> Demonstrations:
        return load_for_game(source.demo_path, source.shift_actions, source.float_order, self._model._float_orders)

    def fit(self, demo: Demonstrations) -> Expert:
        model = self._model
        expert, unity = Expert(demo, model.observation_space, model.action_space), unity_env_in(model.env)
        if unity and demo.behavior and without_team(demo.behavior) != without_team(unity.behavior):
            warnings.warn(
                f"{demo._origin} was recorded from the behavior {demo.behavior!r}, not {unity.behavior!r}. Its sensors "
                "and actions have the right sizes, so it is used.",
                stacklevel=2,
            )
        self._warn_of_changes(f"{demo._origin} is used as it was recorded")
        return expert

    def train_signals(self, get_transitions: Callable[[], Transitions] | None) -> None:
        """One step on a minibatch for every signal that learns. None stands for a rank with no part of it."""
        if self.signal_optimizer is None:
            return
        transitions = get_transitions() if get_transitions else None
        self.signal_optimizer.zero_grad()
        for name, signal in self._learning.items() if transitions else ():
            result = signal.compute_loss(transitions)
            if not (isinstance(result, tuple) and len(result) == 2):
                raise TypeError(f"compute_loss of the reward signal {name!r} must return a loss and a dict of scalars.")
            loss, terms = result
            loss.backward()
            for tag, value in terms.items():
                self._terms[tag].append(torch.as_tensor(value).detach())
        self._model._ranks.average_gradients(self.signal_optimizer, len(transitions.rewards) if transitions else 0)
        self.signal_optimizer.step()

    def finish_update(self, n_rows: int = 1) -> dict[str, float]:
        """Clone, if that is on. Returns the update's means by TensorBoard tag."""
        return self.signal_means(n_rows) | self.clone_once()

    def signal_means(self, n_rows: int = 1) -> dict[str, float]:
        """By TensorBoard tag, over the minibatches since the previous call."""
        terms, self._terms = self._terms, defaultdict(list)
        ranks = self._model._ranks
        means = ranks.mean_of({tag: float(sum(values) / len(values)) for tag, values in terms.items()}, n_rows)
        if ranks.size > 1 and self._model.signals.state_dict():
            # Their weights agree, but whatever else they keep has followed each rank's own rows.
            ranks.share_state({"signals": self._model.signals}, int(np.argmax(ranks.gather(n_rows))))
        return means

    def clone_once(self) -> dict[str, float]:
        means: dict[str, float] = {}
        if (settings := self._cloning) is None or self.cloning_optimizer is None:
            return means
        ranks = self._model._ranks
        model, [group] = self._model, self.cloning_optimizer.param_groups
        if group["lr"] > _DECAYED:
            sizes = (
                settings.num_epoch or getattr(model, "n_epochs", _CLONING_EPOCHS),
                settings.batch_size or model.batch_size,
            )
            losses = clone(
                model.policy, self.cloning_optimizer, self._cloned, *sizes, model._rng, settings.samples_per_update
            )
            means["Losses/Pretraining Loss"] = sum(losses) / len(losses)
            ranks.share_state(
                {"policy": model.policy, "optimizer": self.cloning_optimizer}
            )  # Each shuffled its own way.
        # Only afterwards, as in ML-Agents, so that the first update clones however few `steps` there are.
        remaining = max(0.0, 1 - model._lifetime_steps / settings.steps) if settings.steps else 1.0
        self.cloning_optimizer.param_groups[0]["lr"] = scheduled_value(
            "learning_rate", self._cloning_rate(settings), "linear", remaining
        )
        return means

    def _cloning_rate(self, settings: CloningSettings) -> float:
        return self._model.lr_schedule(1.0) * settings.strength

    def _read_cloning(self) -> CloningSettings | None:
        if self._model.behavioral_cloning is None:
            return None
        settings = validate(CloningSettings, self._model.behavioral_cloning, within=("behavioral_cloning",))
        if self.cloning_optimizer is None:
            self.cloning_optimizer = actor_optimizer(self._model.policy, self._cloning_rate(settings))
        return settings

    def _warn_of_changes(self, subject: str) -> None:
        if changes := [name for name in changes_to_observations(self._model.env) if name != "VecTransposeImage"]:
            warnings.warn(
                f"{subject}, but the env changes its observations through {', '.join(changes)}.", stacklevel=2
            )
