"""From columns of numbers to an interface's leaves and actions, with a check of every value."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from gymnasium import spaces

from tfrl.spaces.actions import (
    Actions,
    CompositeActions,
    ContinuousActions,
    DiscreteActions,
    options_of,
)
from tfrl.spaces.leaves import Leaf
from tfrl.spaces.structure import parts

# Raises for the first row that is marked, naming a column by its index and giving the cause.
Refuse = Callable[[np.ndarray, int, str], None]
MOST_OPTIONS = 64  # A column of whole numbers with more values than this is taken for an amount.
_SLACK = 0.25  # How far beyond its bounds an amount may lie and be clipped, as a share of them.


def leaves_from(
    columns: np.ndarray, leaves: Sequence[Leaf], refuse: Refuse
) -> dict[str, np.ndarray]:
    found, start = {}, 0
    for leaf in leaves:
        values = columns[:, start : start + leaf.size]
        if leaf.stored_dtype.kind != "f":
            low, high = (0, 1) if leaf.stored_dtype.kind == "b" else _limits(leaf.stored_dtype)
            ranges = [(first, first + count - 1) for first, count in leaf.categories]
            for index in range(leaf.size):
                _whole(
                    values[:, index],
                    *(ranges[index] if ranges else (low, high)),
                    start + index,
                    refuse,
                )
        found[leaf.name] = values.astype(leaf.stored_dtype, copy=False).reshape(-1, *leaf.shape)
        start += leaf.size
    return found


def actions_from(
    columns: np.ndarray, actions: Actions, refuse: Refuse, start: int = 0
) -> np.ndarray:
    """`Actions.from_env` for many rows. The actions' own columns begin at `start`."""
    if isinstance(actions, CompositeActions):
        starts = {}
        for path, part in parts(actions.space):
            starts[path], start = start, start + math.prod(part.shape or ())
        pieces = [
            actions_from(columns, x, refuse, starts[path]) for path, x in actions.leaves.items()
        ]
        return np.concatenate(pieces, axis=1).astype(actions.dtype)
    values = columns[:, start : start + math.prod(actions.space.shape or ())]
    if isinstance(actions, ContinuousActions):
        unit = (values - actions.centre) / np.where(actions.radius > 0, actions.radius, np.inf)
        for index, (low, high) in enumerate(zip(actions.low, actions.high, strict=True)):
            cause = f"the action lies far outside its bounds, {low:g} to {high:g}. Check its unit"
            refuse(np.abs(unit[:, index]) > 1 + 2 * _SLACK, start + index, cause)
        return np.clip(unit, -1, 1).astype(np.float32)
    firsts, counts = options_of(actions.space)
    for index, (first, count) in enumerate(zip(firsts, counts, strict=True)):
        _whole(values[:, index], first, first + count - 1, start + index, refuse)
    indices = (values - firsts).astype(np.int64)
    if not isinstance(actions, DiscreteActions):
        return indices
    table = actions.table.reshape(actions.size, -1) - firsts
    known, logged = (np.ravel_multi_index(tuple(x.T), tuple(counts)) for x in (table, indices))
    order = np.argsort(known)
    found = order[np.minimum(np.searchsorted(known[order], logged), len(known) - 1)]
    refuse(known[found] != logged, start, "the action is not among those that `actions` keeps")
    return np.asarray(found)


def action_space_of(columns: np.ndarray, names: Sequence[str]) -> tuple[spaces.Space, list[str]]:
    """With no environment, what the logged actions show. The list holds the values of one choice.

    A Dict's columns are in the order of its sorted keys.
    """
    low, high = columns.min(axis=0), columns.max(axis=0)
    is_whole = (columns % 1 == 0).all(axis=0)
    if len(names) == 1 and is_whole[0] and len(seen := np.unique(columns)) <= MOST_OPTIONS:
        space = spaces.Discrete(int(high[0] - low[0]) + 1, start=int(low[0]))
        return space, [str(int(value)) for value in seen]
    is_choice = is_whole & (high - low < MOST_OPTIONS)

    def space_of(some: slice) -> spaces.Space:
        if is_choice[some].all():
            return spaces.MultiDiscrete(high[some] - low[some] + 1, start=low[some])
        dtype = np.int64 if is_whole[some].all() else np.float32
        return spaces.Box(low[some].astype(dtype), high[some].astype(dtype), dtype=dtype)

    if len(set(zip(is_choice.tolist(), is_whole.tolist(), strict=True))) == 1:
        return space_of(slice(None)), []
    return spaces.Dict({name: space_of(slice(i, i + 1)) for i, name in enumerate(names)}), []


def _whole(values: np.ndarray, low: int, high: int, column: int, refuse: Refuse) -> None:
    is_wrong = (values % 1 != 0) | (values < low) | (values > high)
    refuse(is_wrong, column, f"the environment has a whole number from {low} to {high} here")


def _limits(dtype: np.dtype) -> tuple[int, int]:
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
