"""Prioritised sampling (Schaul et al. 2016) on a sum tree that works in batches."""

from typing import Any

import numpy as np

_SMALLEST_PRIORITY = 1e-8  # Keeps a row with no error reachable.
_SHARE_OF_THE_WORST = 0.9


class SumTree:
    """Node i is the sum of nodes 2i and 2i + 1; node 1 is the root."""

    def __init__(self, capacity: int) -> None:
        self._depth = (capacity - 1).bit_length()
        self._first_leaf = 1 << self._depth
        self._nodes = np.zeros(2 * self._first_leaf)

    @property
    def total(self) -> float:
        return float(self._nodes[1])

    @property
    def leaves(self) -> np.ndarray:
        return self._nodes[self._first_leaf :]

    def set(self, slots: np.ndarray, values: np.ndarray | float) -> None:
        """Parents are summed afresh, so repeated slots and rounding leave no drift."""
        nodes = slots + self._first_leaf
        self._nodes[nodes] = values
        for _ in range(self._depth):
            parents = nodes >> 1
            self._nodes[parents] = self._nodes[nodes] + self._nodes[nodes ^ 1]
            nodes = parents

    def find(self, fractions: np.ndarray) -> np.ndarray:
        """The slots at these fractions of the running sum."""
        remaining = fractions * self.total
        nodes = np.ones(fractions.shape, np.int64)
        for _ in range(self._depth):
            nodes <<= 1
            left = self._nodes[nodes]
            # Rounding must never lead into an empty subtree.
            go_right = (remaining >= left) & (self._nodes[nodes + 1] > 0)
            remaining = remaining - left * go_right
            nodes += go_right
        return nodes - self._first_leaf


class Priorities:
    def __init__(self, capacity: int, alpha: float) -> None:
        self._tree = SumTree(capacity)
        self._alpha = alpha
        self._highest = 1.0

    def add(self, slots: np.ndarray) -> None:
        """A new row gets the highest priority seen, so that it is soon drawn."""
        self._tree.set(slots, self._highest**self._alpha)

    def update(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        priorities = np.maximum(priorities.ravel().astype(np.float64), _SMALLEST_PRIORITY)
        self._highest = max(self._highest, float(priorities.max()))
        self._tree.set(slots.ravel(), priorities**self._alpha)

    def sample(
        self, rng: np.random.Generator, shape: tuple[int, int], beta: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Slots and importance weights, both `[batches, rows]`; a batch's largest weight is 1."""
        rows = shape[1]
        slots = self._tree.find((np.arange(rows) + rng.random(shape)) / rows)
        drawn = self._tree.leaves[slots]
        return slots, ((drawn.min(axis=1, keepdims=True) / drawn) ** beta).astype(np.float32)

    def state(self, filled: int) -> dict[str, Any]:
        return {"highest": self._highest, "leaves": self._tree.leaves[:filled]}

    def restore(self, state: dict[str, Any]) -> None:
        self._highest = state["highest"]
        self._tree.set(np.arange(len(state["leaves"])), state["leaves"])


def sequence_priorities(errors: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """From `[updates, count * steps]` to `[updates, count]`: mostly each sequence's worst error."""
    counted = (weights > 0).reshape(len(errors), count, -1)
    errors = errors.reshape(counted.shape) * counted
    mean = errors.sum(axis=2) / np.maximum(counted.sum(axis=2), 1)
    return np.asarray(_SHARE_OF_THE_WORST * errors.max(axis=2) + (1 - _SHARE_OF_THE_WORST) * mean)
