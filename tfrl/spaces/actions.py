"""Between an agent's actions (an index, or a vector in [-1, 1]) and an environment's."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.common.errors import UsageError, suggestion
from tfrl.spaces.observations import BadValue

MOST_COMBINATIONS = 4096
_LARGEST_BOUND = 1e30


class DiscreteActions:
    """Index i stands for `table[i]`, which covers offsets, subsets and combinations alike."""

    shape: tuple[int, ...] = ()
    dtype: type = np.int64

    def __init__(self, space: spaces.Space, table: Any) -> None:
        self.space = space
        self.table = np.asarray(table, space.dtype)
        self.size = len(self.table)

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        return self.table[actions]

    def from_env(self, action: Any) -> np.ndarray:
        if np.shape(action) == self.table.shape[1:]:
            matches = (self.table == action).reshape(self.size, -1).all(axis=1)
            if matches.any():
                return np.asarray(matches.argmax())
        raise BadValue(f"action {action!r} is not one of this agent's {self.size} actions")

    def random(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.integers(self.size, size=count)


class ContinuousActions:
    """-1, 0 and 1 stand for each dimension's low, centre and high."""

    dtype: type = np.float32

    def __init__(self, space: spaces.Box) -> None:
        self.space = space
        self.low, self.high = (side.astype(np.float64).ravel() for side in (space.low, space.high))
        for dimension, (low, high) in enumerate(zip(self.low, self.high, strict=True)):
            if max(abs(low), abs(high)) > _LARGEST_BOUND:
                raise UsageError(
                    f"Action dimension {dimension} has the bounds {low:g} and {high:g}. "
                    "Give the action space real limits."
                )
        self.centre, self.radius = (self.high + self.low) / 2, (self.high - self.low) / 2
        self.size = len(self.low)
        self.shape: tuple[int, ...] = (self.size,)

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        scaled = np.minimum(np.maximum(self.centre + self.radius * actions, self.low), self.high)
        return scaled.astype(self.space.dtype).reshape(len(actions), *self.space.shape)

    def from_env(self, action: Any) -> np.ndarray:
        flat = np.asarray(action, np.float64).ravel()
        if flat.shape != self.shape or not np.isfinite(flat).all():
            raise BadValue(f"action {action!r} is not {self.size} finite numbers")
        unit = (flat - self.centre) / np.where(self.radius > 0, self.radius, np.inf)
        return np.clip(unit, -1, 1).astype(np.float32)

    def random(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.uniform(-1, 1, (count, self.size)).astype(np.float32)


Actions = DiscreteActions | ContinuousActions


def actions_for(
    space: spaces.Space, subset: Sequence[str] = (), names: Sequence[str] = ()
) -> Actions:
    """`subset` picks discrete actions by number, or from `names`."""
    if isinstance(space, spaces.Discrete):
        values = list(range(int(space.start), int(space.start + space.n)))
        return DiscreteActions(space, _pick(subset, values, names) if subset else values)
    if subset:
        raise UsageError(f"actions picks from a Discrete space, but this one is {space}.")
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        return ContinuousActions(space)
    if isinstance(space, spaces.MultiBinary):
        ranges = [range(2)] * math.prod(space.shape)
    elif isinstance(space, spaces.MultiDiscrete):
        pairs = zip(space.start.ravel(), space.nvec.ravel(), strict=True)
        ranges = [range(start, start + count) for start, count in pairs]
    else:
        raise UsageError(
            f"No agent fits the action space {space}. Wrap the environment so that it takes a "
            "floating-point Box, Discrete, MultiDiscrete or MultiBinary."
        )
    if math.prod(map(len, ranges)) > MOST_COMBINATIONS:
        raise UsageError(
            f"{space} has more than {MOST_COMBINATIONS} combinations of actions. "
            "Wrap the environment so that it offers fewer."
        )
    return DiscreteActions(space, np.reshape(list(itertools.product(*ranges)), (-1, *space.shape)))


def _pick(subset: Sequence[str], values: list[int], names: Sequence[str]) -> list[int]:
    known = {str(value): value for value in values}
    known |= {name.upper(): value for name, value in zip(names, values, strict=False)}
    for wanted in subset:
        if wanted.upper() not in known:
            raise UsageError(
                f"Unknown action '{wanted}'.{suggestion(wanted, names)} "
                f"Choose from: {', '.join(names or known)}."
            )
    picked = [known[wanted.upper()] for wanted in subset]
    if len(set(picked)) < len(picked):
        raise UsageError("actions names an action twice. Remove the repeat.")
    return picked
