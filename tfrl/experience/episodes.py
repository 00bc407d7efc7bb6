"""Logged episodes, end to end in one set of arrays."""

import dataclasses
import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.common.errors import UsageError

_BYTES_AT_ONCE = 8 << 20
_HELD_OUT_SHARE, _FEWEST_EPISODES_TO_SPLIT = 0.1, 10


@dataclasses.dataclass(frozen=True)
class Episodes:
    """A row's next observation is the next row's, unless it is the last of its episode."""

    observations: Arrays
    actions: np.ndarray  # The agent's.
    rewards: np.ndarray
    terminated: np.ndarray
    is_step: np.ndarray  # False for a row that holds only an episode's final observation.
    is_last: np.ndarray

    @property
    def count(self) -> int:
        return int(self.is_last.sum())

    def usable(self, needs_outcomes: bool) -> np.ndarray:
        """Which rows can be learnt from. No next observation is ever made up."""
        return self.is_step & (self.terminated | ~self.is_last | (not needs_outcomes))

    def digest(self) -> str:
        """Of the content, whatever file it came from."""
        digest = hashlib.sha256()
        for values in (*self.observations.values(), *list(vars(self).values())[1:]):
            digest.update(np.ascontiguousarray(values).data)
        return digest.hexdigest()[:16]

    def held_out(self, rng: np.random.Generator, for_a_monitor: int = 0) -> np.ndarray:
        """A tenth of the episodes, by row. With few episodes it is the last tenth of the rows.

        At least `for_a_monitor` of them have a step with a next observation.
        """
        rows = len(self.is_last)
        if self.count < _FEWEST_EPISODES_TO_SPLIT and not for_a_monitor:
            return np.arange(rows) >= max(1, rows - round(_HELD_OUT_SHARE * rows))
        episode, ranks = np.cumsum(self.is_last) - self.is_last, rng.permutation(self.count)
        chosen = ranks < _HELD_OUT_SHARE * self.count
        if for_a_monitor:
            long = np.sort(ranks[np.bincount(episode) > 1])
            if len(long) < 2 * for_a_monitor:
                raise UsageError(
                    f"monitor needs a log with at least {2 * for_a_monitor} episodes of two rows "
                    f"or more, and this one has {len(long)}. Gather more, or remove monitor."
                )
            chosen |= ranks <= long[for_a_monitor - 1]
        return np.asarray(chosen[episode])

    def steps(self, which: np.ndarray) -> Iterator[dict[str, Any]]:
        """The rows that `which` marks, some at a time. `ended` marks the last of a stretch."""
        ended = self.terminated | self.is_last | ~np.append(which[1:], False)
        row_bytes = sum(values[:1].nbytes for values in self.observations.values())
        at_once = max(1, _BYTES_AT_ONCE // (row_bytes + 64))
        for start in range(0, len(which), at_once):
            if len(rows := start + np.flatnonzero(which[start : start + at_once])):
                yield {
                    "observation": arrays.rows(self.observations, rows),
                    "next_observation": arrays.rows(self.observations, rows + ~self.is_last[rows]),
                    "action": self.actions[rows],
                    "reward": self.rewards[rows],
                    "terminated": self.terminated[rows],
                    "ended": ended[rows],
                }
