"""The chance of a rare event at a step, which a learner can follow better than the event itself.

A large penalty that comes once in a thousand steps is mostly noise to a gradient, and clipping
takes away what it does say.
"""

from typing import Any

import numpy as np

from tfrl.common.seeding import generator
from tfrl.experience.store import Store
from tfrl.spaces.interface import Interface

_MOST_INPUTS, _BENDS, _QUIET_ROWS, _FEWEST_EVENTS = 256, 32, 10_000, 10
_TRUST = 0.9  # The rest is the event itself, so that what the model misses still counts.
_FORESEEABLE = 0.1  # An event with such a chance is no longer noise.


class Risk:
    """A logistic model of the observation and the action."""

    def __init__(self, interface: Interface, steps: int) -> None:
        """It learns from each event in so many steps, and from an even share of the other rows."""
        self._interface, self._stride = interface, steps // _QUIET_ROWS | 1
        self._rows: list[np.ndarray] = []  # Inputs, and then whether the event came.
        self._model: dict[str, np.ndarray] = {}

    @staticmethod
    def suits(interface: Interface) -> bool:
        leaves = interface.observations.leaves
        width = sum(sum(count for _, count in x.categories) or x.size for x in leaves)
        return width + interface.actions.size <= _MOST_INPUTS and not interface.observations.sets

    def note(self, store: Store, slots: np.ndarray, events: np.ndarray) -> None:
        if (is_kept := (events != 0) | (store.numbers(slots) % self._stride == 0)).any():
            self._rows.append(np.c_[self._inputs(store, slots[is_kept]), events[is_kept] != 0])

    def fit(self) -> None:
        from sklearn.linear_model import LogisticRegression

        self._rows, self._model = self._joined(), {}
        if not self._rows:
            return
        inputs, has_come = self._rows[0][:, :-1], self._rows[0][:, -1] > 0
        if min(has_come.sum(), (~has_come).sum()) < _FEWEST_EVENTS:
            return
        rng, spread = generator(0, "risk"), inputs.std(axis=0)
        bends = rng.normal(size=(inputs.shape[1] + 1, _BENDS)) / np.sqrt(inputs.shape[1])
        self._model = {
            "mean": inputs.mean(0),
            "std": np.where(spread > 0, spread, 1),
            "bends": bends,
        }
        fitted = LogisticRegression(C=0.3, solver="newton-cholesky", tol=1e-6)
        fitted.fit(self._features(inputs), has_come, np.where(has_come, 1, self._stride))
        self._model |= {"weights": fitted.coef_[0], "bias": fitted.intercept_}
        if self._chances(inputs[has_come]).mean() > _FORESEEABLE:
            self._model = {}

    def expected(
        self, store: Store, slots: np.ndarray, events: np.ndarray, sign: int
    ) -> np.ndarray:
        """What stands for `events`, which are 0 or `sign`."""
        if not self._model:
            return events
        return _TRUST * sign * self._chances(self._inputs(store, slots)) + (1 - _TRUST) * events

    def state(self) -> dict[str, Any]:
        return {"rows": self._joined(), "model": self._model, "stride": self._stride}

    def restore(self, state: dict[str, Any]) -> None:
        self._rows, self._model, self._stride = list(state["rows"]), state["model"], state["stride"]

    def _joined(self) -> list[np.ndarray]:
        return [np.concatenate(self._rows)[-4 * _QUIET_ROWS :]] if self._rows else []

    def _inputs(self, store: Store, slots: np.ndarray) -> np.ndarray:
        """An option or a category may have an order, so it is a number and also one-hot."""
        taken = store.take("action", slots).reshape(len(slots), -1)
        pieces, choices = [taken], self._interface.actions.choices
        pieces += [x[:, None] == np.arange(n) for x, n in zip(taken.T, choices, strict=False)]
        for leaf in self._interface.observations.leaves:
            pieces.append(seen := store.leaf(leaf.name, slots).reshape(len(slots), -1))
            pairs = zip(seen.T, leaf.categories, strict=False)
            pieces += [x[:, None] == first + np.arange(count) for x, (first, count) in pairs]
        return np.concatenate(pieces, axis=1, dtype=np.float64)

    def _features(self, inputs: np.ndarray) -> np.ndarray:
        plain, bends = (inputs - self._model["mean"]) / self._model["std"], self._model["bends"]
        return np.c_[plain, 0.5 * np.maximum(plain @ bends[1:] + bends[0], 0)]

    def _chances(self, inputs: np.ndarray) -> np.ndarray:
        logits = self._features(inputs) @ self._model["weights"] + self._model["bias"]
        return np.asarray(0.5 + 0.5 * np.tanh(logits / 2))
