"""Scoring a saved model in a game."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from unity_gym_ppo._hub import local_path
from unity_gym_ppo.algorithms.opening import may_need_game, open_policy
from unity_gym_ppo.checkpoints.float_orders import reconcile_float_orders
from unity_gym_ppo.diagnosis.columns import Columns
from unity_gym_ppo.diagnosis.recorder import Recorder
from unity_gym_ppo.envs.behavior_env import RunEnv
from unity_gym_ppo.envs.vec_env import UnityVecEnv, camera_pictures
from unity_gym_ppo.export.exporter import undecided_sensors
from unity_gym_ppo.players.agent_slots import grown
from unity_gym_ppo.players.behaviors import without_team
from unity_gym_ppo.players.fixed_policy import FixedPolicy, Predictor, describe_spaces
from unity_gym_ppo.players.pool import PlayerPool
from unity_gym_ppo.results.folder import ResultsFolder, find_model, find_models, run_of
from unity_gym_ppo.results.record import Record
from unity_gym_ppo.training.devices import playing


def others_as_in_training(source: Path, behavior: str | None) -> dict[str, Path]:
    """A model plays its behavior's other teams too, and its run has models for the other behaviors."""
    if behavior is None:
        return {}
    own = without_team(behavior)
    run = run_of(local_path(source))
    models = find_models(run if run and ResultsFolder.around(run).behaviors() else source)
    paths = {own: find_model(source, own)} if own != behavior else {}
    paths |= {name: files[0] for name, files in models.items() if name is not None and name != own}
    return {name: path for name, path in paths.items() if not may_need_game(path)}


def open_env(
    models: Sequence[Any], others: Mapping[str, Path], rng: np.random.Generator, **arguments: Any
) -> UnityVecEnv:
    """A `UnityVecEnv` for ``models`` to play in, where those at the paths in ``others`` play those behaviors."""
    policies = {name: open_policy(find_model(path, name), rng=rng) for name, path in others.items()}
    env = UnityVecEnv(other_policies=policies, **arguments)
    read_images_as_trained([*models, *policies.values()], env.player_pool)
    return env


def read_images_as_trained(models: Iterable[Any], pool: PlayerPool) -> None:
    """For models that were opened without the game. ML-Agents may have trained one on a scrambled grid."""
    envs = [RunEnv(pool, behavior, 1) for behavior in pool.specs]
    for model, env in itertools.product(filter(undecided_sensors, models), envs):
        if describe_spaces(model) == describe_spaces(env):
            reconcile_float_orders(model.training_state, env)


class EndlessEpisodes(ValueError):
    pass


@dataclass
class Scores:
    returns: list[float]
    record: Record
    n_steps: int
    pictures: list[np.ndarray]

    def summary(self) -> dict[str, Any]:
        """As ``--json`` has it. The interval is the mean reward's, at 95%."""
        record, interval = self.record, None
        if (freedom := record.episodes - 1) > 0:
            student = 1.96 + 2.4 / freedom + 2.5 / freedom**2 + 5.8 / freedom**5  # Within 3% of Student's t.
            interval = [record.mean_reward + sign * student * record.std_reward / freedom**0.5 for sign in (-1, 1)]
        return {**record.summary(), "interval": interval, "rewards": self.returns}


@playing()
def play_episodes(
    policy: Predictor,
    env: UnityVecEnv,
    n_episodes: int,
    deterministic: bool,
    max_steps: int,
    n_pictures: int = 0,
    sensors: Sequence[Columns] = (),
) -> Scores:
    """Score the first ``n_episodes`` to begin. The first to end would be the short ones.

    The record has the spreads of ``sensors``, which must be all of them or none.
    """
    pool, fixed = env.player_pool, FixedPolicy(policy, env.behavior, env.behavior_spec, deterministic)
    exchange, counts = pool.reset(), np.empty(0, bool)  # By agent slot: whether its episode is one of those.
    recorder, collect_stats = Recorder(sensors, is_learning=False), partial(pool.collect_stats, "eval")
    returns: list[float] = []
    pictures: list[np.ndarray] = []
    n_begun = n_steps = n_timeouts = 0
    skips_starts = pool.n_resets > 1  # That reset has played their first step, with actions that nobody chose.
    while len(returns) < n_episodes:
        if n_steps > max_steps:
            raise EndlessEpisodes(
                f"Only {len(returns)} of {n_episodes} episodes ended within {max_steps} decisions. Give the agent a "
                "Max Step, or raise --max-steps."
            )
        if pool.lost_players:  # Those episodes will never end, so others take their place.
            fixed.agent_slots.clear()
            n_begun, counts = len(returns), counts[:0]
        if (reports := exchange.get(env.behavior)) is None:
            exchange = pool.step({})
            continue
        actions, slot_update = fixed.answer(reports), fixed.slot_update
        endings = slot_update.answers[: len(slot_update.episodes)]
        is_counted = counts[slot_update.slots[endings]]
        episodes = list(itertools.compress(slot_update.episodes, is_counted))
        returns += [episode["r"] for episode in episodes]
        n_timeouts += int(reports.interrupted[endings[is_counted]].sum())
        starting = slot_update.slots[slot_update.starts]
        counts = grown(counts, fixed.agent_slots.n_slots)
        counts[starting] = False
        if skips_starts and len(starting):
            starting, skips_starts = starting[:0], False
        counts[starting] = n_begun + np.arange(len(starting)) < n_episodes
        n_begun, n_steps = n_begun + len(starting), n_steps + reports.n_deciding
        if n_begun:
            recorder.add(reports, slot_update, episodes, collect_stats)
        if len(pictures) < n_pictures and reports.n_deciding:
            picture = pool.players[0].render()
            pictures.append(
                camera_pictures(reports.observations, env.behavior)[reports.n_ended] if picture is None else picture
            )
        exchange = pool.step({env.behavior: actions})
    record = recorder.record()
    assert record is not None
    # The recorder has counted all endings, among which the short episodes are too many.
    return Scores(returns, record.model_copy(update={"timed_out": n_timeouts / n_episodes}), n_steps, pictures)
