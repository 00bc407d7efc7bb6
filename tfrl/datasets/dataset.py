"""What reading a dataset gives, and the checks that fit its values to an interface."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Space

from tfrl.experience.episodes import Episodes
from tfrl.spaces.actions import (
    Actions,
    CompositeActions,
    ContinuousActions,
    DiscreteActions,
    options_of,
)
from tfrl.spaces.interface import Interface
from tfrl.spaces.leaves import Leaf
from tfrl.spaces.structure import name_for, parts

# Raises for the first row that is marked, naming a column by its index and giving the cause.
Refuse = Callable[[np.ndarray, int, str], None]
_SLACK = 0.25  # How far beyond its bounds an amount may lie and be clipped, as a share of them.


class Wanted(NamedTuple):
    interface: Interface | None  # The environment's, if there is one.
    # Otherwise this makes one from the data's two spaces, and the values of a single choice.
    interface_for: Callable[[Space, Space, Sequence[str]], Interface]
    needs_outcomes: bool


@dataclasses.dataclass(frozen=True)
class Dataset:
    episodes: Episodes
    interface: Interface
    count: int  # Of the logged episodes. Gaps and shuffling cut those in `episodes` shorter.
    has_rewards: bool = True
    is_ordered: bool = True  # False if its steps do not follow each other.
    # For each step: the chance, or for amounts the density, with which its action was taken.
    propensities: np.ndarray | None = None

    def mean_return(self) -> float:
        return float(self.episodes.rewards.sum() / self.count)

    def describe(self) -> list[str]:
        steps, terminated = self.episodes.is_step.sum(), self.episodes.terminated.sum()
        line = f"{steps:,} steps in {self.count:,} episodes, of which {terminated:,} terminated"
        columns = self.interface.columns
        roles = (
            f"  {role} = {', '.join(names[:12])}{', ...' * (len(names) > 12)}"
            for role, names in (columns.roles if columns else {}).items()
        )
        return [f"dataset: {line}{'' if self.is_ordered else ', in no order'}", *roles]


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


def action_columns(outputs: dict[str, np.ndarray], actions: Actions) -> np.ndarray:
    """The actions among an export's outputs, as a table's columns would hold them."""
    pieces = [outputs[name_for("action", path)] for path, _ in parts(actions.space)]
    return np.concatenate([x.reshape(len(x), -1) for x in pieces], axis=1, dtype=np.float64)


def actions_in(outputs: dict[str, np.ndarray], actions: Actions) -> np.ndarray:
    """The same in the agent's form."""
    return actions_from(action_columns(outputs, actions), actions, lambda *_: None)


def _whole(values: np.ndarray, low: int, high: int, column: int, refuse: Refuse) -> None:
    is_wrong = (values % 1 != 0) | (values < low) | (values > high)
    refuse(is_wrong, column, f"the environment has a whole number from {low} to {high} here")


def _limits(dtype: np.dtype) -> tuple[int, int]:
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
