"""The centre and scale of observations: running moments (Chan et al. 1979), or narrower ones."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tfrl.common.arrays import Arrays
from tfrl.spaces.leaves import Leaf

MOST_DEVIATIONS = 10.0  # A network's input is cut here.
LEAST_SCALE = 1e-30  # Not far below, TensorFlow takes a float32 for 0.
_LOWEST_KNEE = 2.0
_GAP = 30.0  # A value so many times further out than the one before it is a sentinel or a glitch.
_USUAL_SHARE, _MARGIN = 0.98, 1.3


def usual_range(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median, and how far its values usually lie from that.

    Equal values count once, so it does not matter how often a sentinel or a zero comes.
    """
    ordered, columns = np.sort(values.astype(np.float64), axis=0), np.arange(values.shape[1])
    ordered[1:][ordered[1:] == ordered[:-1]] = np.inf
    count = np.isfinite(ordered).sum(axis=0)
    middle = (count - 1) // 2
    median = np.sort(ordered, axis=0)[middle, columns]
    far = np.sort(np.abs(ordered - median), axis=0)
    is_last = np.append(far[1:], np.full_like(far[:1], np.inf), axis=0) > _GAP * far
    is_last &= np.arange(len(far))[:, None] >= np.maximum(middle, count > 1)
    return median, far[np.ceil(_USUAL_SHARE * is_last.argmax(axis=0)).astype(int), columns]


class Moments:
    def __init__(self, shape: tuple[int, ...]) -> None:
        self._count = 0
        self.mean = np.zeros(shape)
        self._squares = np.zeros(shape)
        self._narrowed = np.full((3, *shape), np.nan, np.float32)  # As `values`, where not NaN.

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

    @property
    def is_one_hot(self) -> bool:
        """Whether each value so far has been 0 or 1, with no more than one 1 in a usual row."""
        variance = self._squares / max(self._count, 1)
        return self.mean.sum() < 1.001 and np.allclose(variance, self.mean * (1 - self.mean))

    def narrow(self, recent: np.ndarray) -> None:
        """A feature whose recent values lie well within one deviation gets units from those."""
        median, distance = usual_range(recent)
        share = _MARGIN * distance / self.std
        share[(share == 0) | (share >= 1)] = np.nan
        centre = median + (self.mean - median) * share**2
        knee = np.maximum(share * MOST_DEVIATIONS, _LOWEST_KNEE)
        self._narrowed = np.array([centre, share * self.std, knee], np.float32)

    def values(self) -> np.ndarray:
        """Rows of centres, of scales, and of the scaled sizes from which inputs grow slowly."""
        plain = np.full((3, *self.mean.shape), MOST_DEVIATIONS, np.float32)
        plain[0], plain[1] = self.mean, self.std
        values = np.where(np.isnan(self._narrowed), plain, self._narrowed)
        values[1] = np.maximum(values[1], LEAST_SCALE)
        return values

    def state(self) -> dict[str, Any]:
        sums = {"count": self._count, "mean": self.mean, "squares": self._squares}
        return sums | {"narrowed": self._narrowed}

    def restore(self, state: dict[str, Any]) -> None:
        self._count, self.mean, self._squares = state["count"], state["mean"], state["squares"]
        self._narrowed = state["narrowed"]


class ObservationMoments:
    """Of each leaf that is fed to the networks as numbers."""

    def __init__(self, leaves: Iterable[Leaf], keeps_one_hot: bool = False) -> None:
        """Standardised, a one-hot cell that was never lit is the faintest, and seems familiar."""
        self._keeps_one_hot = keeps_one_hot
        self._leaves = [leaf for leaf in leaves if leaf.features]
        self._moments = {leaf.name: Moments((leaf.features,)) for leaf in self._leaves}
        self.vectors = [leaf.name for leaf in self._leaves if not leaf.picture]  # These may narrow.

    def add(self, observations: Arrays) -> None:
        for leaf in self._leaves:
            if len(samples := leaf.samples(observations[leaf.name])):
                self._moments[leaf.name].add(samples)

    def narrow(self, recent: Arrays) -> None:
        for leaf in (leaf for leaf in self._leaves if leaf.name in recent):
            if len(samples := leaf.samples(recent[leaf.name])):  # Sets may all be empty.
                self._moments[leaf.name].narrow(samples)

    def values(self) -> Arrays:
        values = {name: moments.values() for name, moments in self._moments.items()}
        for name in self.vectors if self._keeps_one_hot else ():
            if self._moments[name].is_one_hot:
                values[name][:] = [[0], [1], [MOST_DEVIATIONS]]
        return values

    def assume(self, values: Arrays, count: int) -> None:
        """Goes on as if `count` observations had given these."""
        for name, moments in self._moments.items():
            mean, scale, knee = values[name].astype(np.float64)
            squares = count * (scale * MOST_DEVIATIONS / knee) ** 2
            narrowed = np.where(knee < MOST_DEVIATIONS, values[name], np.nan)
            moments.restore(dict(count=count, mean=mean, squares=squares, narrowed=narrowed))

    def state(self) -> dict[str, Any]:
        return {name: moments.state() for name, moments in self._moments.items()}

    def restore(self, state: dict[str, Any]) -> None:
        for name, moments in self._moments.items():
            moments.restore(state[name])
