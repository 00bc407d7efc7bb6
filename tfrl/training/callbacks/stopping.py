"""Ends a run at its number of steps, its goal or its time."""

import math
import time

from tfrl.training.settings import LoopSettings
from tfrl.training.trainer import Callback, Trainer


class Stopping(Callback):
    def __init__(self, settings: LoopSettings) -> None:
        self._settings, self._deadline = settings, math.inf

    def on_start(self, trainer: Trainer) -> None:
        self._deadline = time.monotonic() + (self._settings.max_seconds or math.inf)
        self.on_step(trainer)  # A resumed run may be finished already.

    def on_step(self, trainer: Trainer) -> None:
        goal, last = self._settings.stop_at_return, trainer.logs.last_evaluation
        constraints = trainer.plan.constraints
        is_reached = goal is not None and last is not None and last["mean_return"] >= goal
        if is_reached and last and all(x.excess(last[x.expression]) <= 0 for x in constraints):
            trainer.stop("stop_at_return")
        elif trainer.step >= trainer.plan.config.steps:
            trainer.stop("steps")
        elif time.monotonic() >= self._deadline:
            trainer.stop("max_seconds")
