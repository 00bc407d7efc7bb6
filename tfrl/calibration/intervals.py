"""Turns a value and its spreads into an interval for the return that will really follow."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

LEVEL = 0.9
FEWEST_EPISODES = 4
# An end of the interval is a weighted sum of 1 and these outputs, for the chosen action.
INPUTS = ("q_values", "q_std", "noise_std")
_ANY_RETURN, _LONGEST_HORIZON = 1e30, 1e6
_LIKE_STATES = 20
_MOST_CUTS, _NEGLIGIBLE = 2_000, 0.01


def widest(lowest: float = -np.inf, highest: float = np.inf, gamma: float = 0) -> np.ndarray:
    """The weights for an interval that holds any return of rewards between these."""
    rewards = [min(lowest, 0), max(highest, 0)] if lowest <= highest else [-np.inf, np.inf]
    ends = np.clip(
        np.divide(rewards, max(1 - gamma, 1 / _LONGEST_HORIZON)), -_ANY_RETURN, _ANY_RETURN
    )
    return np.outer(ends, [1, 0, 0, 0]).astype(np.float32)


class Outcomes(NamedTuple):
    """Of one episode, up to its termination or to where a time limit cut it."""

    inputs: np.ndarray  # [steps, 4]
    earned: np.ndarray  # [steps], the discounted rewards up to the episode's end.
    at_the_cut: np.ndarray  # [steps, 4], the discounted inputs there, or 0 at a termination.


def outcomes_of(
    inputs: np.ndarray, rewards: Sequence[float], terminated: bool, gamma: float
) -> Outcomes:
    """Without a termination, the cut comes before the last of these steps."""
    steps = len(rewards) - (not terminated)
    earned, later = np.zeros(steps), 0.0
    for step in reversed(range(steps)):
        later = earned[step] = rewards[step] + gamma * later
    discounts = gamma ** np.arange(steps, 0, -1) * (not terminated)
    return Outcomes(inputs[:steps], earned, np.outer(discounts, inputs[-1]))


def calibrate(episodes: Sequence[Outcomes]) -> tuple[np.ndarray, dict[str, float]]:
    """The weights, and figures from episodes that the weights for them did not see."""
    inputs, returns = np.concatenate([x.inputs for x in episodes]), whole_returns(episodes)
    fold = np.repeat(np.arange(len(episodes)) % 5, [len(x.earned) for x in episodes])
    ends = np.zeros((len(returns), 2))
    for unseen in (fold == one for one in np.unique(fold)):
        ends[unseen] = inputs[unseen] @ _weights(inputs[~unseen], returns[~unseen]).T
    low, high = np.sort(ends).T
    spread = np.ptp(np.quantile(returns, _tails()).astype(np.float32))  # Equal returns give 0.
    return _weights(inputs, returns).astype(np.float32), {
        "coverage": float(np.mean((low <= returns) & (returns <= high))),
        "mean_width": float(np.mean(high - low)),
        "width_without_the_state": float(spread),
    }


def whole_returns(episodes: Sequence[Outcomes]) -> np.ndarray:
    """Each step's return. After a cut it goes on as another episode did from a like state.

    A value in place of the rest would have none of its luck, and would bring its own error into
    the very returns that are to show that error. Here values only bridge the two states.
    """
    every = Outcomes(*map(np.concatenate, zip(*episodes, strict=True)))
    lengths, centre = np.array([len(x.earned) for x in episodes]), _centre(every)
    owner, discount = np.repeat(np.arange(len(lengths)), lengths), every.at_the_cut[:, 0]
    with_values = every.earned + every.at_the_cut @ centre
    cuts = every.at_the_cut[np.cumsum(lengths) - 1]
    step = np.concatenate([np.arange(length) for length in lengths])
    early = np.flatnonzero(step < lengths.max() / 2)
    states = cuts / np.where(cuts[:, :1] > 0, cuts[:, :1], 1)
    rng = np.random.default_rng(0)
    like = early[_like_states(states, every.inputs[early], owner[early], rng)]
    errors, returns = with_values - every.inputs @ centre, with_values.copy()
    rows, reached, left = np.arange(len(returns)), np.arange(len(returns)), discount
    for _ in range(_MOST_CUTS):
        rows, reached, left = (x[left > _NEGLIGIBLE] for x in (rows, reached, left))
        if not len(rows):
            break
        reached = like[owner[reached], rng.integers(like.shape[1], size=len(rows))]
        returns[rows] += left * errors[reached]
        left = left * discount[reached]
    return np.asarray(returns)


def _like_states(
    wanted: np.ndarray, known: np.ndarray, owner: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """For each episode, a row of the `known` that are near its `wanted`. Its own come last."""
    from scipy.spatial import KDTree

    units = np.where(known.std(axis=0) > 0, known.std(axis=0), 1)
    # Without the jitter, all would get the same few among many that are equal.
    wanted, known = (x / units + rng.normal(0, 1e-6, x.shape) for x in (wanted, known))
    nearest = KDTree(known).query(wanted, k=min(2 * _LIKE_STATES, len(known)))[1]
    order = np.argsort(owner[nearest] == np.arange(len(wanted))[:, None], axis=1, kind="stable")
    return np.take_along_axis(nearest, order[:, : nearest.shape[1] // 2], axis=1)


def _centre(seen: Outcomes) -> np.ndarray:
    """The line from values to returns, by LSTD(1), so that no bias in the values reaches it."""
    values = seen.inputs[:, 1]
    size = np.abs(values).max() or 1.0
    standard = np.array([[1, -values.mean() / size], [0, 1 / size], [0, 0], [0, 0]])
    now, later = seen.inputs @ standard, seen.at_the_cut @ standard
    line = np.linalg.lstsq(now.T @ (now - later), now.T @ seen.earned, rcond=1e-12)[0]
    return np.asarray(standard @ line)


def _weights(inputs: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """The width follows the spreads as far as the centre's errors do."""
    from scipy.optimize import nnls

    centre, spread = _centre(Outcomes(inputs, returns, 0 * inputs)), np.zeros(4)
    errors, size = returns - inputs @ centre, np.abs(returns).max() or 1.0
    units = np.array([size, 1, 1])
    spread[[0, 2, 3]] = units * nnls(inputs[:, [0, 2, 3]] * units / size, np.abs(errors) / size)[0]
    spread[0] += 0.05 * np.abs(errors).mean() + 1e-6 * size
    low, high = np.quantile(errors / (inputs @ spread), _tails())
    rounding = np.array([1e-5 * size, 0, 0, 0])  # The export works in float32.
    return np.array([centre + low * spread - rounding, centre + high * spread + rounding])


def _tails() -> list[float]:
    return [(1 - LEVEL) / 2, (1 + LEVEL) / 2]
