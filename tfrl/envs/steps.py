"""A step of many environments as arrays, and the running totals of their episodes."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.common import arrays
from tfrl.common.arrays import Arrays

# The channel of the rewards that the environment gave before any wrapper changed them.
TASK_RETURN = "task_return"
Rows = np.ndarray | slice


class Step(NamedTuple):
    """One step of every environment. Resets happen within it, and are never steps themselves."""

    next_observations: Arrays  # What each action led to, also at an episode's end.
    rewards: np.ndarray
    terminated: np.ndarray  # No value lies beyond; true also for a lost life, if that counts.
    ended: np.ndarray  # The episode is over.
    observations: Arrays | None  # What to act on next. If None, ask the batch to `begin`.
    episodes: Arrays  # A row for each that ended: `return`, `length` and the channels. Or empty.
    # Which environments took a step, unless all did. The others count as ended.
    stepped: np.ndarray | None = None
    fault: Any = None  # An EnvFault, for the caller to raise once it has stored the rest.
    # Numbers beside the reward, by their name in an episode's record. NaN where there is none.
    channels: Arrays = {}  # noqa: RUF012
    # -1 where the next observation is an opponent's, whose gain is this player's loss.
    signs: np.ndarray | int = 1

    def only(self, which: np.ndarray) -> "Step":
        outcomes = self.rewards[which], self.terminated[which], self.ended[which]
        reached, channels = (arrays.rows(x, which) for x in (self.next_observations, self.channels))
        signs = self.signs if isinstance(self.signs, int) else self.signs[which]
        return Step(reached, *outcomes, None, self.episodes, channels=channels, signs=signs)


class Move(NamedTuple):
    """One step of one episode that a policy or a baseline played."""

    episode: int
    observation: Arrays
    action: Any  # The environment's.
    next_observation: Arrays  # It is `observation` itself if a terminal step gave none.
    reward: float
    terminated: bool
    is_last: bool
    chosen: Arrays  # The value and the spreads of the policy's action, where it has them.


class InfoKey(NamedTuple):
    """An entry of `info_keys`: a key of `info`, and what an episode's record makes of it."""

    key: str
    fold: str  # last, sum, mean, max or any.

    @classmethod
    def of(cls, entry: str) -> "InfoKey":
        match = re.fullmatch(r"(sum|mean|max|any)\s*\(\s*(.+?)\s*\)", entry)
        return cls(match[2], match[1]) if match else cls(entry, "last")


def _add_present(total: np.ndarray, values: np.ndarray) -> np.ndarray:
    return total + np.where(np.isnan(values), 0, values)


# What an episode starts from, and how a step's values change that.
_FOLDS: dict[str, tuple[float, Callable[[np.ndarray, np.ndarray], np.ndarray]]] = {
    "last": (np.nan, lambda last, values: np.where(np.isnan(values), last, values)),
    "sum": (0, _add_present),
    "mean": (0, _add_present),
    "max": (np.nan, np.fmax),
    "any": (0, lambda found, values: np.maximum(found, np.abs(values) > 0)),
    TASK_RETURN: (0, np.add),
}


class Tally:
    """Each environment's episode so far."""

    def __init__(self, count: int, channels: Sequence[str]) -> None:
        self.returns, self.lengths = np.zeros(count), np.zeros(count, np.int64)
        folds = {name: name if name == TASK_RETURN else InfoKey.of(name).fold for name in channels}
        self._folds = {name: _FOLDS[fold] for name, fold in folds.items()}
        self._values = {name: np.full(count, float(x)) for name, (x, _) in self._folds.items()}
        self._counts = {name: np.zeros(count) for name, fold in folds.items() if fold == "mean"}

    @property
    def totals(self) -> list[np.ndarray]:
        """All that it keeps, to be stored or written over."""
        return [self.returns, self.lengths, *self._values.values(), *self._counts.values()]

    def add(self, rows: Rows, rewards: np.ndarray, channels: Arrays) -> None:
        self.returns[rows] += rewards
        self.lengths[rows] += 1
        for name, values in channels.items():
            with np.errstate(invalid="ignore"):  # Infinities of both signs have no sum.
                self._values[name][rows] = self._folds[name][1](self._values[name][rows], values)
            if name in self._counts:
                self._counts[name][rows] += ~np.isnan(values)

    def records(self, rows: np.ndarray) -> Arrays:
        records = {"return": self.returns[rows], "length": self.lengths[rows]}
        records |= arrays.rows(self._values, rows)
        for name, counts in self._counts.items():
            records[name] /= np.where(counts[rows] > 0, counts[rows], np.nan)
        return records

    def clear(self, rows: Rows) -> None:
        self.returns[rows], self.lengths[rows] = 0, 0
        for name, (start, _) in self._folds.items():
            self._values[name][rows] = start
        for counts in self._counts.values():
            counts[rows] = 0
