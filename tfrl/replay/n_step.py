"""Sums single steps into n-step transitions, for all environments at once."""

from typing import Any

import numpy as np

from tfrl.replay import Rows

_BOOKKEEPING = ("env", "age")


class NStep:
    """Holds each transition open until it has n rewards or its episode stops.

    A finished transition carries its own discount: gamma ** k for the k steps that it spans,
    and 0 only after a true termination.
    """

    def __init__(self, n: int, gamma: float) -> None:
        self._n, self._gamma = n, gamma
        self.open: Rows = {}

    def add(self, step: Rows, terminated: np.ndarray, ended: np.ndarray) -> Rows:
        """Takes a row per environment, with its one reward; returns the finished transitions."""
        if self._n == 1:
            return step | {"discount": self._gamma * ~terminated}
        count = len(terminated)
        rows: Rows = {
            **step,
            "reward": np.zeros(count),
            "discount": np.ones(count),
            "env": np.arange(count),
            "age": np.zeros(count, np.int64),
        }
        if self.open:
            rows = {name: np.concatenate([self.open[name], new]) for name, new in rows.items()}
        env = rows["env"]
        rows["reward"] += rows["discount"] * step["reward"][env]
        rows["discount"] *= self._gamma * ~terminated[env]
        rows["next_observation"] = step["next_observation"][env]
        rows["age"] += 1
        self.open = rows
        return self._take((rows["age"] == self._n) | (terminated | ended)[env])

    def close(self, envs: np.ndarray) -> Rows:
        """Finishes the transitions of the masked environments where they are, as if truncated."""
        return self._take(envs[self.open["env"]]) if self.open else {}

    def state(self) -> dict[str, Any]:
        return self.open

    def restore(self, state: dict[str, Any]) -> None:
        self.open = dict(state)

    def _take(self, finished: np.ndarray) -> Rows:
        rows = self.open
        self.open = {name: column[~finished] for name, column in rows.items()}
        return {name: column[finished] for name, column in rows.items() if name not in _BOOKKEEPING}
