"""Whether the episodes that a player has played keep within the constraints."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.envs.constraints import Constraint
from tfrl.evaluation.statistics import Interval, interval

# A policy at its limit could never be shown to be within it, so an interval may reach this share
# of the limit beyond it.
TOLERANCE = 0.02


class Standing(NamedTuple):
    """Of one player under one constraint."""

    constraint: Constraint
    value: float  # NaN if no episode had one.
    interval: Interval | None

    @classmethod
    def of(cls, constraint: Constraint, values: Sequence[float], miss: float) -> "Standing":
        known = [value for value in values if math.isfinite(value)]
        loss = gain = 0.0
        if known and constraint.fold == "any" and 0 < constraint.limit < 1:
            loss = float(np.median(known))  # Either outcome is possible, seen or not.
            gain = 1 - loss
        ends = interval(known, miss, loss, gain)
        if ends and constraint.fold == "any":
            ends = max(ends[0], 0.0), min(ends[1], 1.0)
        return cls(constraint, math.fsum(known) / len(known) if known else math.nan, ends)

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Standing":
        value = math.nan if record["value"] is None else record["value"]
        return cls(Constraint.of(record["constraint"]), value, record["interval"])

    def record(self) -> dict[str, Any]:
        return {
            "constraint": str(self.constraint),
            "value": None if math.isnan(self.value) else self.value,
            "interval": self.interval,
            "is_met": self.is_met,
        }

    @property
    def is_met(self) -> bool:
        return self._share_beyond(self.value) <= 0

    @property
    def is_shown(self) -> bool:
        """It is met, and chance does not explain that."""
        return self.is_met and self.worst_shortfall <= TOLERANCE

    @property
    def is_clearly_missed(self) -> bool:
        return bool(self.interval) and self.least_shortfall > 0

    @property
    def shortfall(self) -> float:
        """By what share of its limit it is missed."""
        return max(0.0, self._share_beyond(self.value))

    @property
    def worst_shortfall(self) -> float:
        """The same, at the far end of its interval."""
        return max(0.0, *map(self._share_beyond, self.interval or (math.nan,)))

    @property
    def least_shortfall(self) -> float:
        """The same, at the near end."""
        return max(0.0, min(map(self._share_beyond, self.interval or (self.value,))))

    def _share_beyond(self, value: float) -> float:
        share = self.constraint.excess(value) / (abs(self.constraint.limit) or 1e-9)
        return math.inf if math.isnan(share) else round(share, 9)  # 0.1 + 0.2 is within 0.3.


def are_met(standings: Iterable[Standing]) -> bool:
    return all(one.is_met for one in standings)


def are_shown(standings: Iterable[Standing]) -> bool:
    return all(one.is_shown for one in standings)


def are_clearly_missed(standings: Iterable[Standing]) -> bool:
    return any(one.is_clearly_missed for one in standings)
