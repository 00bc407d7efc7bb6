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
    earned: np.ndarray  # [steps], the discounted rewards up to the episode's end.
    at_the_limit: np.ndarray  # [steps, 4], the discounted inputs there, or 0 at a termination.

    def returns(self, centre: np.ndarray) -> np.ndarray:
        """A time limit is no end, so there the calibrated value stands in for the rest."""
        return np.asarray(self.earned + self.at_the_limit @ centre)


def outcomes_of(
    inputs: np.ndarray, rewards: Sequence[float], terminated: bool, gamma: float
) -> Outcomes:
    steps = len(rewards) - (not terminated)
    earned, later = np.zeros(steps), 0.0
    for step in reversed(range(steps)):
        later = earned[step] = rewards[step] + gamma * later
    discounts = gamma ** np.arange(steps, 0, -1) * (not terminated)
    return Outcomes(inputs[:steps], earned, np.outer(discounts, inputs[-1]))


def calibrate(episodes: Sequence[Outcomes]) -> tuple[np.ndarray, dict[str, float]]:
    """The weights, and figures from episodes that the weights for them did not see."""
    folds, everything, ends, returns = min(5, len(episodes)), _joined(episodes), [], []
    for fold in range(folds):
        seen = _joined([x for i, x in enumerate(episodes) if i % folds != fold])
        unseen = _joined(episodes[fold::folds])
        ends.append(unseen.inputs @ _weights(seen).T)
        returns.append(unseen.returns(_centre(seen)))
    (low, high), outcome = np.sort(np.concatenate(ends)).T, np.concatenate(returns)
    spread = np.ptp(np.quantile(outcome, _tails()).astype(np.float32))  # Equal returns give 0.
    return _weights(everything).astype(np.float32), {
        "coverage": float(np.mean((low <= outcome) & (outcome <= high))),
        "mean_width": float(np.mean(high - low)),
        "width_without_the_state": float(spread),
    }


def _centre(seen: Outcomes) -> np.ndarray:
    """The line from values to returns, by LSTD(1), so that no bias in the values reaches it."""
    values = seen.inputs[:, 1]
    size = np.abs(values).max() or 1.0
    standard = np.array([[1, -values.mean() / size], [0, 1 / size], [0, 0], [0, 0]])
    now, later = seen.inputs @ standard, seen.at_the_limit @ standard
    line = np.linalg.lstsq(now.T @ (now - later), now.T @ seen.earned, rcond=1e-12)[0]
    return np.asarray(standard @ line)


def _weights(seen: Outcomes) -> np.ndarray:
    """The width follows the spreads as far as the centre's errors do."""
    from scipy.optimize import nnls

    inputs, centre, spread = seen.inputs, _centre(seen), np.zeros(4)
    returns = seen.returns(centre)
    errors, size = returns - inputs @ centre, np.abs(returns).max() or 1.0
    units = np.array([size, 1, 1])
    spread[[0, 2, 3]] = units * nnls(inputs[:, [0, 2, 3]] * units / size, np.abs(errors) / size)[0]
    spread[0] += 0.05 * np.abs(errors).mean() + 1e-6 * size
    low, high = np.quantile(errors / (inputs @ spread), _tails())
    rounding = np.array([1e-5 * size, 0, 0, 0])  # The export works in float32.
    return np.array([centre + low * spread - rounding, centre + high * spread + rounding])


def _tails() -> list[float]:
    return [(1 - LEVEL) / 2, (1 + LEVEL) / 2]


def _joined(episodes: Sequence[Outcomes]) -> Outcomes:
    return Outcomes(*map(np.concatenate, zip(*episodes, strict=True)))
