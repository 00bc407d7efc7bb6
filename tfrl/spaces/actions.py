"""Between an agent's actions and an environment's.

An agent makes `choices`, each an index into a part with so many options, and sets `amounts`,
each from -1 to 1. A mask has the environment's layout: its options, part after part.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.common.errors import UsageError
from tfrl.spaces.leaves import BadValue
from tfrl.spaces.sets import SetLeaf
from tfrl.spaces.structure import Path, assemble, name_for

_LARGEST_BOUND = 1e30


class DiscreteActions:
    """One choice. Index i stands for `table[i]`, which covers offsets, subsets and combinations."""

    shape: tuple[int, ...] = ()
    dtype: type = np.int64
    amounts = 0

    def __init__(self, space: spaces.Space, table: Any) -> None:
        self.space = space
        self.table = np.asarray(table, space.dtype)
        self.size = len(self.table)
        self.choices: tuple[int, ...] = (self.size,)
        starts, counts = options_of(space)
        self.mask_width = int(counts.sum())
        # [size, parts]: the entries of a mask that must all allow an action.
        self.mask_columns = self.table.reshape(self.size, -1) - starts + np.cumsum(counts) - counts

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


class RowActions(DiscreteActions):
    """Action i takes row i of a set. Other options lie below 0, or after a padded array's rows."""

    def __init__(self, space: spaces.Space, leaf: SetLeaf) -> None:
        if not isinstance(space, spaces.Discrete) or not -space.n < space.start <= 0:
            raise UsageError(
                f"pick_from needs a Discrete action in which 0 is the first row, not {space}."
            )
        super().__init__(space, range(space.start, space.start + space.n))
        self.leaf, self.before = leaf, -int(space.start)
        self.rows = leaf.space.shape[0] if leaf.is_padded else self.size - self.before  # type: ignore[index]
        self.after = self.size - self.before - self.rows
        if self.after < 0:
            raise UsageError(f"{leaf.name} has {self.rows} rows, which {space} cannot all name.")

    def existing(self, sets: np.ndarray) -> np.ndarray:
        """`[batch, size]`: the options that each of these sets offers."""
        if (most := max(one.length for one in sets)) > self.rows:
            raise BadValue(
                f"{self.leaf.name} has {most:,} items, but the action can name only {self.rows:,}. "
                "Widen the action space"
            )
        present = np.zeros((len(sets), self.rows), bool)
        for row, one in zip(present, sets, strict=True):
            row[: len(one.rows)] = one.rows.any(axis=1) if self.leaf.is_padded else True
        return self.options(present)

    def options(self, present: np.ndarray) -> np.ndarray:
        """From the rows that are present to the options that exist."""
        options = np.ones((len(present), self.before + present.shape[1] + self.after), bool)
        options[:, self.before : self.before + present.shape[1]] = present
        return options


class PartActions:
    """A choice for each part, so that cost grows with their sum and not with their product."""

    dtype: type = np.int64
    amounts = 0

    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        self.starts, counts = options_of(space)
        self.choices: tuple[int, ...] = tuple(counts.tolist())
        self.shape: tuple[int, ...] = (len(counts),)
        self.size = self.mask_width = sum(self.choices)
        self.mask_columns = np.arange(self.size)[:, None]

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        values = (actions + self.starts).astype(self.space.dtype)
        return values.reshape(len(actions), *self.space.shape or ())

    def from_env(self, action: Any) -> np.ndarray:
        if np.shape(action) == self.space.shape and np.asarray(action).dtype.kind in "biuf":
            indices = np.ravel(action) - self.starts
            if ((indices >= 0) & (indices < self.choices) & (indices % 1 == 0)).all():
                return indices.astype(np.int64)
        raise BadValue(f"action {action!r} is not in {self.space}")

    def random(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.integers(self.choices, size=(count, *self.shape))


class ContinuousActions:
    """-1, 0 and 1 stand for each dimension's low, centre and high. An integer Box is rounded."""

    dtype: type = np.float32
    choices: tuple[int, ...] = ()
    mask_width = 0
    mask_columns = np.zeros((0, 1), np.int64)

    def __init__(self, space: spaces.Box) -> None:
        self.space = space
        self.low, self.high = (side.astype(np.float64).ravel() for side in (space.low, space.high))
        bounded = (space.bounded_below & space.bounded_above).ravel()
        for dimension, (low, high) in enumerate(zip(self.low, self.high, strict=True)):
            if max(abs(low), abs(high)) > _LARGEST_BOUND or not bounded[dimension]:
                raise UsageError(
                    f"Action dimension {dimension} has the bounds {low:g} and {high:g}. "
                    "Give the action space real limits."
                )
        self.is_rounded = space.dtype.kind != "f"
        # Half a unit more on each side gives the lowest and the highest number their full share.
        self.radius = (self.high - self.low + self.is_rounded) / 2
        self.centre = (self.high + self.low) / 2
        self.size = self.amounts = len(self.low)
        self.shape: tuple[int, ...] = (self.size,)

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        scaled = np.minimum(np.maximum(self.centre + self.radius * actions, self.low), self.high)
        scaled = np.round(scaled) if self.is_rounded else scaled
        return scaled.astype(self.space.dtype).reshape(len(actions), *self.space.shape)

    def from_env(self, action: Any) -> np.ndarray:
        flat = np.asarray(action, np.float64).ravel()
        if flat.shape != self.shape or not np.isfinite(flat).all():
            raise BadValue(f"action {action!r} is not {self.size} finite numbers")
        unit = (flat - self.centre) / np.where(self.radius > 0, self.radius, np.inf)
        return np.clip(unit, -1, 1).astype(np.float32)

    def random(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.uniform(-1, 1, (count, self.size)).astype(np.float32)


class CompositeActions:
    """A Tuple or Dict of actions as one vector: first all the choices, then all the amounts."""

    def __init__(
        self, space: spaces.Space, leaves: dict[Path, PartActions | ContinuousActions]
    ) -> None:
        self.space = space
        self.leaves = dict(sorted(leaves.items(), key=lambda item: not item[1].choices))
        self.choices: tuple[int, ...] = sum((leaf.choices for leaf in leaves.values()), ())
        self.amounts = sum(leaf.amounts for leaf in leaves.values())
        self.shape: tuple[int, ...] = (len(self.choices) + self.amounts,)
        self.dtype: type = np.float32 if self.amounts else np.int64
        self.mask_width = sum(self.choices)
        self.size = self.mask_width + self.amounts
        self.mask_columns = np.arange(self.mask_width)[:, None]
        self.widths = [leaf.shape[0] for leaf in self.leaves.values()]

    def columns(self, actions: np.ndarray) -> list[np.ndarray]:
        """Each leaf's batch of actions for the environment."""
        pieces = np.split(actions, np.cumsum(self.widths[:-1], dtype=int), axis=1)
        return [leaf.to_env(x) for leaf, x in zip(self.leaves.values(), pieces, strict=True)]

    def to_env(self, actions: np.ndarray) -> list[Any]:
        return [
            assemble(self.space, dict(zip(self.leaves, row, strict=True)))
            for row in zip(*self.columns(actions), strict=True)
        ]

    def from_env(self, action: Any) -> np.ndarray:
        try:
            values = [functools.reduce(operator.getitem, path, action) for path in self.leaves]
        except (KeyError, IndexError, TypeError):
            raise BadValue(f"action {action!r} is not in {self.space}") from None
        pieces = [leaf.from_env(x) for leaf, x in zip(self.leaves.values(), values, strict=True)]
        return np.concatenate(pieces).astype(self.dtype)

    def random(self, rng: np.random.Generator, count: int) -> np.ndarray:
        pieces = [leaf.random(rng, count) for leaf in self.leaves.values()]
        return np.concatenate(pieces, axis=1).astype(self.dtype)


Actions = DiscreteActions | PartActions | ContinuousActions | CompositeActions


def options_of(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """The lowest value and the number of values of each part of a space of whole numbers."""
    if isinstance(space, spaces.Box):
        starts = space.low.astype(np.int64)
        counts = space.high.astype(np.int64) - starts + 1
    elif isinstance(space, spaces.MultiBinary):
        starts, counts = np.zeros(space.shape, np.int64), np.full(space.shape, 2)
    else:
        starts, counts = space.start, space.nvec if hasattr(space, "nvec") else space.n
    return np.ravel(starts).astype(np.int64), np.ravel(counts).astype(np.int64)


def output_names(actions: Actions) -> Sequence[str]:
    """Of the export's outputs that hold the action."""
    paths = actions.leaves if isinstance(actions, CompositeActions) else [()]
    return [name_for("action", path) for path in paths]


def from_outputs(actions: Actions, outputs: dict[str, np.ndarray], row: int) -> Any:
    """One row of an export's outputs as an action for `env.step`."""
    if not isinstance(actions, CompositeActions):
        return outputs["action"][row]
    values = (outputs[name][row] for name in output_names(actions))
    return assemble(actions.space, dict(zip(actions.leaves, values, strict=True)))


def all_from_outputs(actions: Actions, outputs: dict[str, np.ndarray]) -> Any:
    """Every row's action for `env.step`."""
    if not isinstance(actions, CompositeActions):
        return outputs["action"]
    rows = range(len(outputs[output_names(actions)[0]]))
    return [from_outputs(actions, outputs, row) for row in rows]


def for_a_vector(actions: Actions, chosen: np.ndarray) -> Any:
    """As `to_env`, in a VectorEnv's form: a Dict of batches, and not a batch of dicts."""
    if not isinstance(actions, CompositeActions):
        return actions.to_env(chosen)
    return assemble(actions.space, dict(zip(actions.leaves, actions.columns(chosen), strict=True)))


def chosen_columns(actions: Actions, chosen: np.ndarray) -> np.ndarray:
    """`[..., parts]`: where each choice stands among all options, as in `q_values`."""
    indices = chosen[..., : len(actions.choices)] if actions.shape else chosen[..., None]
    return indices.astype(np.int64) + np.cumsum(actions.choices) - actions.choices


def of_chosen(
    actions: Actions, outputs: dict[str, np.ndarray], names: Sequence[str]
) -> dict[str, np.ndarray]:
    """Those of `names` that are among `outputs`, for the action chosen in each row."""
    present = {name: outputs[name] for name in names if name in outputs}
    if not present:
        return present
    leaves = actions.leaves.values() if isinstance(actions, CompositeActions) else [actions]
    picks = []
    for leaf, name in zip(leaves, output_names(actions), strict=True):
        taken = outputs[name].reshape(len(outputs[name]), -1)
        if isinstance(leaf, RowActions):
            picks.append(taken[:, 0] + leaf.before)
        elif isinstance(leaf, DiscreteActions):
            picks.append((taken[:, None] == leaf.table.reshape(leaf.size, -1)).all(2).argmax(1))
        elif isinstance(leaf, PartActions):
            picks.append(taken - leaf.starts)
    columns = chosen_columns(actions, np.concatenate(picks, axis=-1))
    return {
        name: np.take_along_axis(x, columns, axis=1).mean(axis=1) if x.ndim > 1 else x
        for name, x in present.items()
    }
