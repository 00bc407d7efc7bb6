"""A candidate's turn in a round: it trains until its time is up, and plays the race's episodes."""

import dataclasses
import math
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym

from tfrl.common import clock
from tfrl.common.errors import RunError, UsageError
from tfrl.config.files import Layer
from tfrl.evaluation.environments import Stream
from tfrl.evaluation.episodes import Allowance, Scorecard
from tfrl.evaluation.players import PolicyPlayer, Predictor
from tfrl.storage.folder import RunFolder
from tfrl.training.budget import Budget
from tfrl.training.callbacks.delivery import Delivery
from tfrl.training.callbacks.validation import Validation
from tfrl.training.run import Result, train
from tfrl.training.signals import StopSignals
from tfrl.training.trainer import Callback, CallbackError, Trainer

_MOST_EPISODES = 2_000
_SECONDS_BETWEEN_LOOKS = 0.2
_SPARE_SHARE = 0.02


class Outcome(NamedTuple):
    steps: int = 0
    simulator_steps: int = 0
    other_steps: int = 0
    returns: Sequence[float] = ()
    shortfall: float = 0.0
    result: Result | None = None  # If its run has ended.
    warnings: Sequence[str] = ()
    error: Exception | None = None


@dataclasses.dataclass(frozen=True)
class Lap:
    """It may be sent to another process. Its times are the clock's."""

    settings: dict[str, Any]
    defaults: dict[str, Any]  # What an older config file meant by leaving settings out.
    registered: Sequence[Any]  # Gymnasium's specs of the environments.
    folder: Path
    pause_file: Path  # The race makes it to have its candidates stop at once.
    stream: Stream
    seconds: float  # The budget that its reserves are shares of.
    until: float
    later: float  # The seconds that it would get in later rounds. With none, its run ends now.
    scoring: float

    def run(
        self,
        signals: StopSignals | None = None,
        callbacks: Sequence[Callback] = (),
        tick: Callable[[], None] = lambda: None,
    ) -> Outcome:
        """A failure is part of the outcome, unless it is that of a user's callback."""
        for spec in self.registered:
            gym.registry.setdefault(spec.id, spec)
        timer, result, error = _Timer(self, tick), None, None
        with warnings.catch_warnings(record=True) as caught:
            try:
                result = self._train(signals or StopSignals(), [*callbacks, timer])
            except _Paused:
                pass
            except CallbackError:
                raise
            except (UsageError, RunError) as failure:
                error = (UsageError if isinstance(failure, UsageError) else RunError)(str(failure))
            except Exception as failure:  # The user's own exception may not survive a pipe.
                error = RunError(f"{type(failure).__name__}: {failure}")
        said = [str(one.message) for one in caught if one.category is UserWarning]
        return timer.outcome()._replace(result=result, warnings=said, error=error)

    def _train(self, signals: StopSignals, callbacks: list[Callback]) -> Result:
        if not self.pause_file.parent.is_dir():
            raise RunError(f"Its node cannot see {self.folder}. Put --logdir on shared storage.")
        settings = dict(self.settings)
        budget = Budget(
            self.seconds,
            self.until + self.later,
            kept=self.scoring,
            spare_share=_SPARE_SHARE,
            most_steps=settings.get("steps", math.inf),
            seconds_between_exports=math.inf,
        )
        if RunFolder(self.folder).holds_a_run():  # It has its own steps by now.
            settings.pop("steps", None)
        file = Layer({}, defaults=self.defaults)
        return train(settings, file, self.folder, True, signals, callbacks=callbacks, budget=budget)


class _Paused(Exception):
    """Leaves a run as a kill just after a checkpoint would, so that it goes on bit for bit."""


class _Timer(Callback):
    def __init__(self, lap: Lap, tick: Callable[[], None]) -> None:
        self._lap, self._tick = lap, tick
        self._trainer: Trainer | None = None
        self._card: Scorecard | None = None
        self._pause_at = lap.until - lap.scoring if lap.later else math.inf
        self._next_look, self._is_called_off = -math.inf, False

    def on_start(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._validation = next(x for x in trainer.callbacks if isinstance(x, Validation))
        self._delivery = next(x for x in trainer.callbacks if isinstance(x, Delivery))

    def on_step(self, trainer: Trainer) -> None:
        if (now := clock.now()) >= self._next_look:
            self._next_look = now + _SECONDS_BETWEEN_LOOKS
            self._is_called_off = self._lap.pause_file.exists()
            self._tick()
        is_over = now >= self._pause_at and not trainer.collector.steps_into_episode
        if (is_over or self._is_called_off) and not trainer.stop_reason:
            if not self._is_called_off:
                self._score(trainer, trainer.frozen_policy())
            keep = trainer.plan.config.keep_checkpoints
            RunFolder(self._lap.folder).save_checkpoint(trainer.step, trainer.state(), keep)
            raise _Paused

    def on_end(self, trainer: Trainer) -> None:
        if not trainer.is_interrupted:
            with self._delivery.policy(trainer) as policy:
                self._score(trainer, policy)

    def outcome(self) -> Outcome:
        if (trainer := self._trainer) is None:
            return Outcome()
        outcome = Outcome(trainer.step, trainer.simulator_steps, trainer.plan.traits.steps)
        if not (card := self._card):
            return outcome
        # The best policies lie at their limits, where these few episodes cannot tell the side. In
        # the end a limit must have been shown to hold, here or in the run's own choice.
        shortfall = sum(one.least_shortfall for one in card.standings())
        if trainer.stop_reason and not self._validation.has_chosen_a_safe_one:
            shortfall = card.shortfall + sum(one.worst_shortfall for one in card.standings())
        return outcome._replace(returns=card.returns, shortfall=shortfall)

    def _score(self, trainer: Trainer, policy: Predictor) -> None:
        evaluator = self._validation.evaluator
        self._validation.settle_the_cap(trainer)
        card = Scorecard(
            evaluator, PolicyPlayer(policy, trainer.plan.config.eval_epsilon), self._lap.stream
        )
        most = min(_MOST_EPISODES, max(2, trainer.step // 100))
        Allowance(evaluator, 0, self._lap.scoring).play([card], most)
        self._card = card
