"""Running mean and spread of observations (Chan et al. 1979)."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tfrl.common.arrays import Arrays
from tfrl.spaces.leaves import Leaf


class Moments:
    def __init__(self, shape: tuple[int, ...]) -> None:
        self._count = 0
        self.mean = np.zeros(shape)
        self._squares = np.zeros(shape)

    @property
    def std(self) -> np.ndarray:
        """1 for a feature that has not varied yet."""
        std = np.sqrt(self._squares / max(self._count, 1))
        return np.where(std > 0, std, 1.0)

    def add(self, batch: np.ndarray) -> None:
        if len(batch) > 8 * batch.shape[-1]:  # NumPy is fast only along a long, contiguous axis.
            batch = np.asfortranarray(batch, np.float64)
        before = batch - self.mean
        self._count += len(batch)
        self.mean = self.mean + before.sum(axis=0) / self._count
        self._squares = np.maximum(self._squares + (before * (batch - self.mean)).sum(axis=0), 0)

    def state(self) -> dict[str, Any]:
        return {"count": self._count, "mean": self.mean, "squares": self._squares}

    def restore(self, state: dict[str, Any]) -> None:
        self._count, self.mean, self._squares = state["count"], state["mean"], state["squares"]


class ObservationMoments:
    """Of each leaf that is fed to the networks as numbers."""

    def __init__(self, leaves: Iterable[Leaf]) -> None:
        self._leaves = [leaf for leaf in leaves if leaf.features]
        self._moments = {leaf.name: Moments((leaf.features,)) for leaf in self._leaves}

    def add(self, observations: Arrays) -> None:
        for leaf in self._leaves:
            values = observations[leaf.name]
            if leaf.picture:
                values = values.transpose(0, *(axis + 1 for axis in leaf.picture.axes))
            self._moments[leaf.name].add(values.reshape(-1, leaf.features))

    def means_and_stds(self) -> Arrays:
        return {name: np.array([x.mean, x.std], np.float32) for name, x in self._moments.items()}

    def assume(self, means_and_stds: Arrays, count: int) -> None:
        """Goes on as if `count` observations had given these."""
        for name, moments in self._moments.items():
            mean, std = means_and_stds[name].astype(np.float64)
            moments.restore({"count": count, "mean": mean, "squares": count * std**2})

    def state(self) -> dict[str, Any]:
        return {name: moments.state() for name, moments in self._moments.items()}

    def restore(self, state: dict[str, Any]) -> None:
        for name, moments in self._moments.items():
            moments.restore(state[name])
