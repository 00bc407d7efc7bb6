"""Exports each policy that is evaluated, and the last."""

from typing import Any

from tfrl.common.schedules import is_due
from tfrl.storage.exports import RunExports
from tfrl.training.trainer import Callback, Trainer


class Export(Callback):
    def __init__(self, exports: RunExports, unscored_every_steps: int = 0) -> None:
        """A run with no environment has no evaluations, and exports on a schedule."""
        self._exports, self._period = exports, unscored_every_steps
        self._exported: Any = None

    def on_start(self, trainer: Trainer) -> None:
        if self._exports.has(trainer.step):
            self._exported = self._contents(trainer)

    def on_step(self, trainer: Trainer) -> None:
        if trainer.evaluation or is_due(self._period, trainer.previous_step, trainer.step):
            self._export(trainer)

    def on_end(self, trainer: Trainer) -> None:
        if self._exported != self._contents(trainer):
            self._export(trainer)

    def _export(self, trainer: Trainer) -> None:
        trainer.agent.prepare_policy()
        self._exported = _, score = self._contents(trainer)
        self._exports.add(trainer.agent.policy, trainer.export_record() | score)

    def _contents(self, trainer: Trainer) -> tuple[Any, dict[str, float]]:
        row = trainer.logs.evaluation_at(trainer.step)
        return trainer.revision, {"mean_return": row["mean_return"]} if row else {}
