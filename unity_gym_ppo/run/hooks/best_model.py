"""One behavior's best model so far."""

import contextlib
import warnings
from collections.abc import Collection
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path

from unity_gym_ppo._files import set_aside
from unity_gym_ppo._logging import log
from unity_gym_ppo._signals import holding_signals
from unity_gym_ppo.algorithms.base import UnityAlgorithm
from unity_gym_ppo.algorithms.opening import open_model
from unity_gym_ppo.checkpoints.model_file import ModelFile
from unity_gym_ppo.results.files import RunFile
from unity_gym_ppo.results.folder import ResultsFolder, newest_copy, write_bytes, written_to
from unity_gym_ppo.results.record import LEAST_EPISODES
from unity_gym_ppo.run.hooks.base import BehaviorRun
from unity_gym_ppo.run.scoring_player import ScoringPlayer
from unity_gym_ppo.training.run_state import Snapshot, Standing

_FIRST_FORMAT_WITH_FAIR_ELO = 3  # Earlier zips were rated by the sign of one side's reward.
# To be scored again, a best model plays so many episodes, or fewer if they take this share of `summary_freq`.
_EPISODES_TO_SCORE, _SHARE_OF_SUMMARY = 200, 0.2
_EXCHANGES_WITHOUT_ENDING = 10_000  # After these, it is given up.


class _Score(Enum):
    CURRENT = auto()  # It was measured in the game as it is now.
    STALE = auto()  # The game may have changed since, so the model must play again before it is compared.
    USELESS = auto()  # It cannot be compared at all. The next model takes its place, and its file is kept.


class BestModel:
    """The model of the latest lesson with the highest score. A lesson is the sum of all parameters' lesson numbers.

    ``last_lesson`` is the highest that this run can reach, in case its curriculum has been shortened since a save.
    """

    def __init__(self, behavior: BehaviorRun, results: ResultsFolder, last_lesson: int) -> None:
        self._behavior, self._results = behavior, results
        self._path = results.file(RunFile.BEST, behavior.name)
        self._file, self._step = newest_copy(self._path), behavior.step
        self_play = behavior.settings.self_play
        self._measure = "reward" if self_play is None else "league" if self_play.league else "elo"
        self._standing: Standing | None = None
        self._score = _Score.CURRENT
        self.onnx_file: Path | None = None  # Its export, once that has been written.
        #: The best models that going back to a good state may need: each one's step, standing and file's content.
        self._earlier: list[tuple[int, Standing | None, bytes]] = []
        # From the best model's own file, since a kill may have come before the latest checkpoint recorded it.
        with contextlib.suppress(OSError, ValueError):
            file = ModelFile(self._file)
            if (stored := file.run.standing) is not None:
                self._standing = replace(stored, lesson=min(stored.lesson, last_lesson))
                has_unfair_elo = self._measure == "elo" and file.format_version < _FIRST_FORMAT_WITH_FAIR_ELO
                if stored.measure != self._measure or has_unfair_elo:
                    self._score = _Score.USELESS
        self.doubt_score()

    @property
    def standing(self) -> Standing | None:
        """None unless its score holds in the game as it is now."""
        return self._standing if self._score == _Score.CURRENT else None

    def doubt_score(self) -> None:
        """The game's rewards may have changed. That leaves a rating as it is, since it comes from who has won."""
        self._behavior.stand_in = None
        if self._standing is not None and self._score == _Score.CURRENT and self._measure == "reward":
            self._score = _Score.STALE

    def score_again(self, lesson: int) -> None:
        """Between exchanges: have a model whose score is stale play in the learner's place, until it has a new one."""
        behavior, standing = self._behavior, self._standing
        most_steps = _SHARE_OF_SUMMARY * behavior.settings.summary_freq
        if self._score != _Score.STALE or standing is None or standing.lesson != lesson or behavior.is_done:
            behavior.stand_in = None
        elif (player := behavior.stand_in) is None:
            self._start_playing()
        elif player.exchanges_without_ending > _EXCHANGES_WITHOUT_ENDING:
            self._give_up("its episodes do not end")
        elif len(player.returns) >= (LEAST_EPISODES if player.n_steps >= most_steps else _EPISODES_TO_SCORE):
            score = sum(player.returns) / len(player.returns)
            log.info(f"It scores {score:.3f} over {len(player.returns)} episodes. Earlier: {standing.score:.3f}.")
            self._standing, self._score, behavior.stand_in = replace(standing, score=score), _Score.CURRENT, None

    def offer(self, lesson: int, is_last: bool) -> None:
        """Keep the learner's model if it is in a later lesson than the best so far, or scores no less in the same.

        In a league, keep it unless a snapshot is clearly stronger, and then keep that one.
        """
        behavior, returns = self._behavior, self._behavior.returns
        best = None if self._score == _Score.USELESS else self._standing
        is_first = best is None or best.lesson < lesson
        score = behavior.score if is_last or self._measure != "reward" else returns.mean
        # A few lucky episodes count only at the end, and only if the lesson has no best model yet.
        if score is None or not (self._measure != "reward" or returns.are_enough or (is_last and is_first)):
            return
        if self._measure == "league" and (league := behavior.state.self_play):
            # A rating is too noisy to prefer an earlier model on its word alone.
            champion = next((one for one in league.snapshots if one.step == league.champion), None)
            with behavior.as_shipped(), holding_signals():
                self._replace(Standing(self._measure, lesson, champion.elo if champion else score), champion)
        elif is_first or ((best := self.standing) and (lesson, score) >= (best.lesson, best.score)):
            self._replace(Standing(self._measure, lesson, score))

    def take_back(self, behaviors: Collection[str]) -> None:
        """After NaN has sent training back, drop a best model from a later step. Its weights may be ruined too."""
        if self._step <= self._behavior.step:
            return
        self._step, self._standing, content = [one for one in self._earlier if one[0] <= self._behavior.step][-1]
        if self._standing is None or not content:
            self._standing = None
            for path in (self._file, self._results.best_export(self._behavior.name, behaviors)):
                path.unlink(missing_ok=True)
        else:
            self._file, self.onnx_file = write_bytes(self._path, content), None
            self.export(behaviors)

    def export(self, behaviors: Collection[str]) -> None:
        path = self._results.best_export(self._behavior.name, behaviors)
        if self._standing is not None and path != self.onnx_file:
            self.onnx_file = export_or_warn(open_model(self._file), path) and path

    def _start_playing(self) -> None:
        behavior = self._behavior
        log.info(f"The best model of {behavior.name} plays first, to be scored in the game as it is now.")
        try:
            behavior.stand_in = ScoringPlayer(behavior.name, open_model(self._file), behavior.spec, behavior.settings)
        except (OSError, ValueError) as error:
            self._give_up(f"it cannot play here: {error}")

    def _give_up(self, reason: str) -> None:
        log.info(f"It gets no score, since {reason.rstrip('.')}.")
        self._score, self._behavior.stand_in = _Score.USELESS, None

    def _replace(self, standing: Standing, champion: Snapshot | None = None) -> None:
        behavior = self._behavior
        if self._score == _Score.USELESS and self._file.is_file():
            kept = set_aside(self._file)[self._file]
            log.info(f"The earlier best model cannot be compared with this one, and is now {kept}.")
        if self._step <= behavior.last_good.latest_step:
            content = self._file.read_bytes() if self._file.is_file() else b""
            self._earlier.append((self._step, self._standing, content))
            del self._earlier[1:-2]
        behavior.state.standing = standing
        with behavior.model.training_state.as_earlier_actor(champion) if champion else contextlib.nullcontext():
            self._file = written_to(self._path, behavior.model.save)
        self._standing, self._score, self.onnx_file, self._step = standing, _Score.CURRENT, None, behavior.step


def export_or_warn(model: UnityAlgorithm, path: Path) -> Path | None:
    """A failure is only a warning, since the checkpoint can be exported later."""
    try:
        return written_to(path, model.export_onnx)
    except Exception as error:
        warnings.warn(f"The export at step {model.num_timesteps} failed; its checkpoint is safe. {error}", stacklevel=2)
        return None
