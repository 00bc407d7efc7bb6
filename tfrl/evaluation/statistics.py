"""Intervals for a mean return that hold for few episodes, skewed returns and rare events."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

Interval = tuple[float, float]
# An event is rare if, at its rate in training, the test would have met it fewer times than this.
# A policy that runs a tenth of that risk then still shows it, 19 times in 20.
_TIMES_TO_BE_COMMON = 30


class Tails(NamedTuple):
    """The lowest and the highest of `count` values, each in rising order."""

    lowest: np.ndarray = np.zeros(0)
    highest: np.ndarray = np.zeros(0)
    count: int = 0  # type: ignore[assignment]

    @property
    def outlying_loss(self) -> float:
        """How far the lowest lies below the highest, if that is ten times the usual range."""
        if not len(self.lowest):
            return 0.0
        sizes = self.highest[-1] - self.lowest
        usual = sizes[sizes < sizes[0] / 4]
        return float(sizes[0]) if len(usual) and sizes[0] > 10 * usual[0] else 0.0

    def rare_sizes(self, centre: float, draws: int) -> tuple[float, float]:
        """The largest loss and gain, from `centre`, that so many further draws could well miss."""

        def largest(sizes: np.ndarray) -> float:
            size = sizes.max(initial=0)
            while size > 0:
                alike = np.count_nonzero((sizes >= size / 4) & (sizes <= size * 4))
                if alike * draws < _TIMES_TO_BE_COMMON * self.count:
                    return float(size)
                size = sizes[sizes < size / 4].max(initial=0)
            return 0.0

        return largest(centre - self.lowest), largest(self.highest - centre)


def interval(
    values: Sequence[float], miss: float = 0.05, loss: float = 0.0, gain: float = 0.0
) -> Interval | None:
    """For the mean, which lies outside with the chance `miss`. One value gives none.

    Each end is the wider of Student's and of one that allows for a further extreme value: the
    sample's own, or one that is `loss` below or `gain` above its median.
    """
    if len(values) < 2:
        return None
    sample = np.array(values)
    mean, median, margin = sample.mean(), np.median(sample), student_margin(sample, miss / 2)
    low = _lower_bound(sample, min(sample.min(), median - loss), miss / 2)
    high = -_lower_bound(-sample, -max(sample.max(), median + gain), miss / 2)
    return float(min(mean - margin, low)), float(max(mean + margin, high))


def student_margin(sample: np.ndarray, miss: float) -> float:
    """How far the true mean lies below the sample's, at most, but for the chance `miss`."""
    from scipy.special import stdtrit

    error = sample.std(ddof=1) / math.sqrt(len(sample))
    return float(stdtrit(len(sample) - 1, 1 - miss) * error)


def _lower_bound(sample: np.ndarray, worst: float, miss: float) -> float:
    """A quantile of the mean under Dirichlet weights, with `worst` added (Gaffke 2005).

    A beta distribution with the same two moments stands in. For two distinct values that is exact,
    and gives the bound of Clopper and Pearson.
    """
    from scipy.special import betaincinv

    if not (width := sample.max() - worst):
        return worst
    shares = (np.append(sample, worst) - worst) / width
    mean = shares.mean()
    strength = mean * (1 - mean) / (shares.var() / (len(shares) + 1)) - 1
    return float(worst + width * betaincinv(mean * strength, (1 - mean) * strength, miss))
