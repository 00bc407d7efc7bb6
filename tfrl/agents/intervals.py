"""Turns a value and its spreads into an interval for the return that will really follow."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

LEVEL = 0.9
FEWEST_EPISODES = 4
# An end of the interval is a weighted sum of 1 and these outputs, for the chosen action.
INPUTS = ("q_values", "q_std", "noise_std")
_Z = 1.645
UNCALIBRATED = np.array([[0, 1, -_Z, -_Z], [0, 1, _Z, _Z]], np.float32)


class Outcomes(NamedTuple):
    """Of one episode."""

    inputs: np.ndarray  # [steps, 4]
    returns: np.ndarray  # [steps]


def outcomes_of(
    inputs: np.ndarray, rewards: Sequence[float], terminated: bool, gamma: float
) -> Outcomes:
    """A time limit is no end, so there the last step's own value stands in for the rest."""
    steps = len(rewards) - (not terminated)
    returns, later = np.zeros(steps), 0.0 if terminated else inputs[-1, 1]
    for step in reversed(range(steps)):
        later = returns[step] = rewards[step] + gamma * later
    return Outcomes(inputs[:steps], returns)


def calibrate(episodes: Sequence[Outcomes]) -> tuple[np.ndarray, dict[str, float]]:
    """The weights, and figures from episodes that the weights for them did not see."""
    folds = min(5, len(episodes))
    ends = np.concatenate(
        [
            _joined(episodes[fold::folds]).inputs
            @ _weights(_joined([x for i, x in enumerate(episodes) if i % folds != fold])).T
            for fold in range(folds)
        ]
    )
    returns = np.concatenate([_joined(episodes[fold::folds]).returns for fold in range(folds)])
    low, high = ends.min(axis=1), ends.max(axis=1)
    return _weights(_joined(episodes)).astype(np.float32), {
        "coverage": float(np.mean((low <= returns) & (returns <= high))),
        "mean_width": float(np.mean(high - low)),
        "width_without_the_state": float(np.ptp(np.quantile(returns, _tails()))),
    }


def _weights(seen: Outcomes) -> np.ndarray:
    """Least squares gives the centre. The width follows the spreads as far as the errors do."""
    from scipy.optimize import nnls

    inputs, returns = seen
    size = np.abs(returns).max() or 1.0
    centre, spread = np.zeros((2, 4))
    value = inputs[:, 1] - inputs[:, 1].mean()
    centre[1] = value @ returns / (value @ value) if np.ptp(value) > 1e-6 * size else 0
    centre[0] = np.mean(returns - centre[1] * inputs[:, 1])
    errors = returns - inputs @ centre
    spread[[0, 2, 3]] = nnls(inputs[:, [0, 2, 3]] / [1, size, size], np.abs(errors) / size)[0] * [
        size,
        1,
        1,
    ]
    spread[0] += 0.05 * np.abs(errors).mean() + 1e-6 * size
    low, high = np.quantile(errors / (inputs @ spread), _tails())
    rounding = np.array([1e-5 * size, 0, 0, 0])  # The export works in float32.
    return np.array([centre + low * spread - rounding, centre + high * spread + rounding])


def _tails() -> list[float]:
    return [(1 - LEVEL) / 2, (1 + LEVEL) / 2]


def _joined(episodes: Sequence[Outcomes]) -> Outcomes:
    return Outcomes(*map(np.concatenate, zip(*episodes, strict=True)))
