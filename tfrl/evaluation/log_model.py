"""A simulator that is learnt from a log.

A small network gives the usual outcome of a step. A logged step nearby, the donor, adds what the
network missed there. So noise keeps its shape, and the network's errors cancel where there is data.
"""

import math
import warnings
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor

from tfrl.common.arrays import Arrays
from tfrl.datasets.dataset import Dataset

_FEW_VALUES, _SEARCHED_AXES, _DONORS, _MOST_ROWS = 64, 8, 8, 50_000
_STAGES = ((6e-3, 900, 24), (1e-3, 300, 8))  # A learning rate, its updates, and the most epochs.
_NEIGHBOURS, _LIKE_STEPS, _LARGEST_WEIGHT = 5, 50, 20
_SHAKE = 0.1
_AT_A_BOUND = 0.005  # With such a share of its values at one end, a column cannot pass that end.


class _Column(NamedTuple):
    values: np.ndarray | None  # All that it takes, if they are few.
    is_category: bool

    def nearest(self, column: np.ndarray) -> np.ndarray:
        """The index of each value's."""
        assert self.values is not None
        return np.searchsorted((self.values[1:] + self.values[:-1]) / 2, column)

    def one_hot(self, column: np.ndarray) -> np.ndarray:
        assert self.values is not None
        return self.nearest(column)[:, None] == np.arange(len(self.values))


class Steps:
    """A log's steps as numbers. A state is a row of all an observation's leaves, mask included."""

    def __init__(self, dataset: Dataset, rng: np.random.Generator) -> None:
        episodes, self.interface = dataset.episodes, dataset.interface
        leaves, rows = self.interface.leaves, np.flatnonzero(episodes.is_step)
        pieces = [episodes.observations[x.name].reshape(-1, x.size) for x in leaves]
        every = np.concatenate(pieces, axis=1, dtype=np.float64)
        self.states, self.actions = every[rows], episodes.actions[rows]
        self.rewards, self.has_next = episodes.rewards[rows], ~episodes.is_last[rows]
        self.next_states = every[rows + self.has_next]
        numbers = np.cumsum(episodes.is_last) - episodes.is_last
        self.episode = np.unique(numbers[rows], return_inverse=True)[1]
        self.lengths = np.bincount(self.episode)
        # An end at the greatest length is a time limit, whatever the log calls it.
        is_early = self.lengths[self.episode] < self.lengths.max()
        self.terminated = episodes.terminated[rows] & is_early
        self.is_final = episodes.terminated[rows] | ~self.has_next

        self._columns = []
        kinds = (bool(leaf.categories) for leaf in leaves for _ in range(leaf.size))
        for column, is_category in zip(every.T, kinds, strict=True):
            values = np.unique(column)
            is_few = is_category or len(values) <= min(_FEW_VALUES, len(column) / 10)
            self._columns.append(_Column(values if is_few else None, is_category))
        self._is_number = np.array([not column.is_category for column in self._columns])
        self._mean, self._std = every.mean(0), _spread(every)
        low, high = every.min(0), every.max(0)
        self._low = low - (high - low) * ((every == low).mean(0) < _AT_A_BOUND)
        self._high = high + (high - low) * ((every == high).mean(0) < _AT_A_BOUND)
        self._change = _spread((self.next_states - self.states)[:, self._is_number])
        self.mean_reward, self.reward_unit = self.rewards.mean(), self.rewards.std()
        self._axes = None
        some = rng.integers(len(rows), size=5_000)
        seen = self._spatial(self.states[some])
        if seen.shape[1] > _SEARCHED_AXES:  # A tree is slow in more.
            self._axes = np.linalg.svd(seen - seen.mean(0), False)[2][:_SEARCHED_AXES].T

    def observations(self, states: np.ndarray) -> Arrays:
        leaves = self.interface.leaves
        pieces = np.split(states, np.cumsum([leaf.size for leaf in leaves])[:-1], axis=1)
        return {
            leaf.name: (x if leaf.stored_dtype.kind == "f" else x.round()).reshape(-1, *leaf.shape)
            for leaf, x in zip(leaves, pieces, strict=True)
        }

    def places(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Points whose distance says how alike two steps are."""
        seen = self._spatial(states)
        return np.c_[seen if self._axes is None else seen @ self._axes, self._coded(actions)]

    def inputs(self, states: np.ndarray, actions: np.ndarray, is_final: np.ndarray) -> np.ndarray:
        few = (
            column.one_hot(x)
            for column, x in zip(self._columns, states.T, strict=True)
            if not column.is_category and column.values is not None and len(column.values) > 2
        )
        pieces = [self._spatial(states), *few, self._coded(actions), is_final[:, None]]
        return np.concatenate(pieces, axis=1, dtype=np.float32)

    def outcomes(self, rows: np.ndarray) -> np.ndarray:
        """The reward, the change of each number, and each next category."""
        reached, reward = self.next_states[rows], self.rewards[rows] - self.mean_reward
        change = (reached - self.states[rows])[:, self._is_number] / self._change
        pieces = [reward[:, None] / (self.reward_unit or 1), change, *self._categories(reached)]
        return np.concatenate(pieces, axis=1, dtype=np.float32)

    def reached(self, states: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
        """Only values that the log shows to be possible."""
        reached, start = states.copy(), 1 + len(self._change)
        reached[:, self._is_number] += outcomes[:, 1:start] * self._change
        for column, x in zip(self._columns, reached.T, strict=True):
            if column.values is not None and column.is_category:
                x[:] = column.values[outcomes[:, start : start + len(column.values)].argmax(1)]
                start += len(column.values)
            elif column.values is not None:
                x[:] = column.values[column.nearest(x)]
        return np.clip(reached, self._low, self._high)

    def _categories(self, states: np.ndarray) -> list[np.ndarray]:
        pairs = zip(self._columns, states.T, strict=True)
        return [column.one_hot(x) for column, x in pairs if column.is_category]

    def _spatial(self, states: np.ndarray) -> np.ndarray:
        numbers = ((states - self._mean) / self._std)[:, self._is_number]
        return np.concatenate([numbers, *self._categories(states)], axis=1)

    def _coded(self, actions: np.ndarray) -> np.ndarray:
        """Options may have an order, so a choice is also a number."""
        choices, flat = self.interface.actions.choices, actions.reshape(len(actions), -1)
        pieces = [2 * flat[:, len(choices) :]]
        for x, count in zip(flat.T, choices, strict=False):
            pieces += [x[:, None] == np.arange(count), 3 * (x[:, None] / max(1, count - 1) - 0.5)]
        return np.concatenate(pieces, axis=1, dtype=np.float64)


class Support:
    """Where the log has steps."""

    def __init__(self, steps: Steps, rng: np.random.Generator) -> None:
        self._places = _shaken(steps.places(steps.states, steps.actions), rng)
        self._rows = rng.permutation(len(self._places))[:_MOST_ROWS]
        self._tree, self._rng = KDTree(self._places[self._rows]), rng
        own = self._tree.query(self._tree.data[:2_000], [_NEIGHBOURS + 1])[0]
        self._far = np.maximum(np.quantile(own, [0.9, 0.99]), _SHAKE)

    def shares_far(self, places: np.ndarray) -> np.ndarray:
        """Those that lie further from logged steps than 90% of these do, and than 99%."""
        distances = self._tree.query(_shaken(places, self._rng), [_NEIGHBOURS])[0]
        return np.asarray((distances > self._far).mean(axis=0))

    def without_confounding(self, propensities: np.ndarray | None) -> np.ndarray:
        """Weights under which like steps stand for all the cases in which they could be taken.

        They differ from 1 only where the chance of an action rested on something unobserved.
        """
        if propensities is None:
            return np.ones(len(self._places))
        near = self._tree.query(self._places, min(_LIKE_STEPS, self._tree.n), eps=2)[1]
        usual = (1 / propensities[self._rows])[near].mean(axis=1)
        return np.minimum(1 / propensities / usual, _LARGEST_WEIGHT)


class LogModel:
    def __init__(
        self, steps: Steps, taught: np.ndarray, donating: np.ndarray, rng: np.random.Generator
    ) -> None:
        """`taught` and `donating` weigh each step, for the network and as a donor."""
        self._steps, rows = steps, _resampled(taught, rng)
        self._knows_ends = bool((steps.is_final & ~steps.terminated)[rows].any())

        def inputs(rows: np.ndarray) -> np.ndarray:
            return steps.inputs(steps.states[rows], steps.actions[rows], steps.is_final[rows])

        self._network = _fitted(inputs(rows), steps.outcomes(rows), rng)
        rows = _resampled(donating, rng)
        self._missed = steps.outcomes(rows) - self._predict(inputs(rows))
        self._missed[~steps.has_next[rows], 1:] = 0
        self._terminated = steps.terminated[rows]
        self._tree = KDTree(_shaken(steps.places(steps.states[rows], steps.actions[rows]), rng))

    def step(
        self, states: np.ndarray, actions: np.ndarray, is_over: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The next states, the rewards, and which terminated. `is_over` marks a time limit."""
        steps, count = self._steps, min(_DONORS, self._tree.n)
        places = _shaken(steps.places(states, actions), rng)
        near = self._tree.query(places, [*range(1, count + 1)], eps=1)[1]
        donors = near[np.arange(len(near)), rng.integers(count, size=len(near))]
        terminated = self._terminated[donors]
        usual = self._predict(
            steps.inputs(states, actions, terminated | is_over & self._knows_ends)
        )
        rewards = (usual[:, 0] + self._missed[near, 0].mean(axis=1)) * steps.reward_unit
        reached = steps.reached(states, usual + self._missed[donors])
        return reached, rewards + steps.mean_reward, terminated

    def _predict(self, inputs: np.ndarray) -> np.ndarray:
        return np.reshape(self._network.predict(inputs), (len(inputs), -1))


def _fitted(inputs: np.ndarray, targets: np.ndarray, rng: np.random.Generator) -> MLPRegressor:
    batch = min(len(inputs), int(np.clip(len(inputs) // 30, 32, 256)))
    network = MLPRegressor(hidden_layer_sizes=(64, 64), batch_size=batch, warm_start=True, tol=0)
    for rate, updates, most in _STAGES:
        epochs = min(most, math.ceil(updates * batch / len(inputs)))
        seed = int(rng.integers(2**31))
        network.set_params(learning_rate_init=rate, max_iter=epochs, random_state=seed)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            network.fit(inputs, targets)
    return network


def drawn(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Indices in proportion to their weights, with no more chance than that needs."""
    ends = np.cumsum(weights)
    return np.searchsorted(ends, (np.arange(count) + rng.random()) * ends[-1] / count)


def _resampled(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return drawn(weights, min(int(np.count_nonzero(weights)), _MOST_ROWS), rng)


def _shaken(places: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Among steps that are just alike, a random coordinate chooses."""
    return np.c_[places, _SHAKE * rng.random(len(places))]


def _spread(values: np.ndarray) -> np.ndarray:
    return np.where((std := values.std(axis=0)) > 0, std, 1)
