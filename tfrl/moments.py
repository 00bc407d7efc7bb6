"""Running mean and spread of observations (Chan et al. 1979)."""

from typing import Any

import numpy as np


class Moments:
    def __init__(self, shape: tuple[int, ...]) -> None:
        self._count = 0
        self.mean = np.zeros(shape)
        self._squares = np.zeros(shape)

    @property
    def std(self) -> np.ndarray:
        """1 for a feature that has not varied yet."""
        std = np.sqrt(self._squares / max(self._count, 1))
        return np.where(std > 1e-8, std, 1.0)

    def add(self, batch: np.ndarray) -> None:
        before = batch - self.mean
        self._count += len(batch)
        self.mean = self.mean + before.sum(axis=0) / self._count
        self._squares = np.maximum(self._squares + (before * (batch - self.mean)).sum(axis=0), 0)

    def state(self) -> dict[str, Any]:
        return {"count": self._count, "mean": self.mean, "squares": self._squares}

    def restore(self, state: dict[str, Any]) -> None:
        self._count, self.mean, self._squares = state["count"], state["mean"], state["squares"]
