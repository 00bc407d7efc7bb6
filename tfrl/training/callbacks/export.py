"""Exports the policy as it learns. The verdict exports the one that is delivered."""

import math

from tfrl.common import clock
from tfrl.common.schedules import is_due
from tfrl.storage.exports import RunExports
from tfrl.training.trainer import Callback, Trainer


class Export(Callback):
    def __init__(self, exports: RunExports, seconds_apart: float = 0) -> None:
        self._exports, self._seconds_apart = exports, seconds_apart
        self._next = clock.now() + seconds_apart if seconds_apart else -math.inf

    def on_step(self, trainer: Trainer) -> None:
        is_wanted = is_due(trainer.plan.evaluation_period, trainer.previous_step, trainer.step)
        is_wanted &= not trainer.collector.steps_into_episode  # Its evaluation is still to come.
        if (
            (trainer.evaluation or is_wanted)
            and not trainer.is_stopping
            and clock.now() >= self._next
        ):
            self._export(trainer)
            self._next = clock.now() + self._seconds_apart if self._seconds_apart else -math.inf

    def on_end(self, trainer: Trainer) -> None:
        if trainer.is_interrupted and not self._exports.ends_with({"step": trainer.step}):
            self._export(trainer)

    def _export(self, trainer: Trainer) -> None:
        trainer.agent.prepare_policy()
        score = {"mean_return": row["mean_return"]} if (row := trainer.evaluation) else {}
        self._exports.add(
            trainer.agent.policy, trainer.plan.record() | {"step": trainer.step} | score
        )
