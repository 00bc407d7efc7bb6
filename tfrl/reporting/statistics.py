"""Statistics for few runs (Agarwal et al. 2021). Scores are one array of runs for each task."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

Scores = Sequence[np.ndarray]  # Runs lie on the last axis.
_RESAMPLES = 4000


class Estimate(NamedTuple):
    value: float
    low: float  # Of the 95% interval; NaN if there is nothing to resample.
    high: float


def interquartile_mean(scores: Scores) -> np.ndarray:
    return stats.trim_mean(np.concatenate(scores, axis=-1), 0.25, axis=-1)


def probability_of_improvement(ours: Scores, theirs: Scores) -> np.ndarray:
    """The chance that a run of ours beats one of theirs on a random task; a tie counts half."""
    signs = [np.sign(a[..., :, None] - b[..., None, :]) for a, b in zip(ours, theirs, strict=True)]
    return np.mean([(1 + sign.mean(axis=(-2, -1))) / 2 for sign in signs], axis=0)


def bootstrap(statistic: Callable[..., np.ndarray], *samples: Scores) -> Estimate:
    """A percentile interval, stratified: runs are drawn again within each task."""
    value = float(statistic(*samples))
    if all(len(runs) == 1 for scores in samples for runs in scores):
        return Estimate(value, np.nan, np.nan)
    rng = np.random.default_rng(0)
    drawn = [[rng.choice(runs, (_RESAMPLES, len(runs))) for runs in scores] for scores in samples]
    return Estimate(value, *np.percentile(statistic(*drawn), [2.5, 97.5]).tolist())


def mean_band(curves: np.ndarray) -> np.ndarray:
    """The mean of `[runs, points]` and its bootstrap 95% band, as `[3, points]`."""
    runs = len(curves)
    weights = np.random.default_rng(0).multinomial(runs, [1 / runs] * runs, _RESAMPLES) / runs
    return np.array([curves.mean(axis=0), *np.percentile(weights @ curves, [2.5, 97.5], axis=0)])
