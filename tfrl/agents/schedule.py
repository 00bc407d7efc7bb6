"""Counts steps and updates, and so holds the replay ratio."""

import math
from typing import Any

from tfrl.experience.settings import ReplayRatio


class UpdateSchedule:
    def __init__(self, ratio: ReplayRatio) -> None:
        self._ratio = ratio
        self.steps = self.updates = 0
        self._counts_from = (ratio.warmup_steps, 0)  # A step, and the updates made by then.

    def cycles_due(self) -> int:
        step, update = self._counts_from
        earned = math.floor((self.steps - step) * self._ratio.updates_per_step + 1e-9)
        return max(earned - (self.updates - update), 0) // self._ratio.updates_per_cycle

    def skip_due_updates(self) -> None:
        self._counts_from = max(self.steps, self._counts_from[0]), self.updates

    def warm_up_again(self) -> None:
        self._counts_from = self.steps + self._ratio.warmup_steps, self.updates

    def state(self) -> dict[str, Any]:
        return {"steps": self.steps, "updates": self.updates, "counts_from": self._counts_from}

    def restore(self, state: dict[str, Any]) -> None:
        self.steps, self.updates = state["steps"], state["updates"]
        self._counts_from = tuple(state["counts_from"])
