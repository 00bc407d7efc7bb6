"""Action masks, which travel beside an observation's leaves under one name."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.common.arrays import Arrays
from tfrl.spaces.actions import Actions, RowActions, chosen_columns
from tfrl.spaces.leaves import BadValue

MASK = "action_mask"


def in_observation(observation: Any) -> Any:
    return observation.get(MASK) if isinstance(observation, Mapping) else None


def allowing_all(actions: Actions) -> np.ndarray:
    """Stands in for a mask that is not known, or that no loss reads."""
    return np.ones(actions.mask_width, bool)


def as_bools(actions: Actions, mask: Any, name: str = "the action mask") -> np.ndarray:
    """One mask, checked. It may come as an array for each part, as Gymnasium's `sample` takes."""
    try:
        is_split = isinstance(mask, tuple | list) and np.ndim(mask[0]) > 0
        flat = np.concatenate([np.ravel(part) for part in mask]) if is_split else np.ravel(mask)
    except (IndexError, ValueError):
        raise BadValue(f"{name} is not an array") from None
    if isinstance(actions, RowActions) and not actions.after:  # It may end with the last item.
        flat = np.pad(flat, (0, max(0, actions.mask_width - len(flat))))
    if len(flat) != actions.mask_width:
        raise BadValue(
            f"{name} has {len(flat)} entries, not {actions.mask_width}: one for each "
            "action, or for each option of each part"
        )
    allowed = flat == 1
    if not (allowed | (flat == 0)).all():
        raise BadValue(f"{name} holds values other than 0 and 1, or False and True")
    refuse_dead_ends(actions, allowed[None])
    return allowed


def rows_as_bools(actions: Actions, masks: Any, name: str) -> np.ndarray:
    """Many masks at once. Only if that fails is each checked alone."""
    with contextlib.suppress(ValueError):
        flat = np.asarray(masks).reshape(len(masks), actions.mask_width)
        if ((allowed := flat == 1) | (flat == 0)).all():
            refuse_dead_ends(actions, allowed)
            return allowed
    return np.array([as_bools(actions, mask, name) for mask in masks])


def refuse_dead_ends(actions: Actions, masks: np.ndarray) -> None:
    starts = np.cumsum(actions.choices) - actions.choices
    if not np.logical_or.reduceat(legal(actions, masks), starts, axis=1).all():
        which = "no option for a part of the action" if len(starts) > 1 else "no action"
        raise BadValue(f"the action mask allows {which}, which only a terminal step may do")


def with_the_rows(actions: Actions, leaves: Arrays, goes_on: Any = True) -> Arrays:
    """Where the action is a row, the leaves get a mask that also forbids the absent ones."""
    if not isinstance(actions, RowActions):
        return leaves
    allowed = actions.existing(leaves[actions.leaf.name]) & leaves.get(MASK, True)
    refuse_nothing_to_pick(actions, allowed.any(axis=1) | ~np.asarray(goes_on))
    return leaves | {MASK: allowed}


def refuse_nothing_to_pick(actions: RowActions, has_an_option: Any) -> None:
    if not has_an_option.all():
        raise BadValue(
            f"{actions.leaf.name} has no row that may be picked, and there is no other option. For "
            "one such as waiting, let the action space start at -1"
        )


def of_any_width(given: Any) -> np.ndarray:
    """Masks for an export that picks rows, which takes lists of any length."""
    rows = [np.ravel(mask) for mask in given]
    if not all(np.isin(row, (0, 1)).all() for row in rows):
        raise BadValue("the action mask holds values other than 0 and 1, or False and True")
    width = max(1, *map(len, rows))
    return np.array([np.pad(row, (0, width - len(row))) for row in rows], bool)


def legal(actions: Actions, masks: np.ndarray) -> np.ndarray:
    """`[rows, options]`: which of the agent's options each mask allows."""
    return np.asarray(masks[:, actions.mask_columns].all(axis=2))


def allow(actions: Actions, masks: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Whether each row's mask allows its action."""
    columns = chosen_columns(actions, chosen)
    return np.asarray(np.take_along_axis(legal(actions, masks), columns, axis=1).all(axis=1))


def random_actions(
    actions: Actions, rng: np.random.Generator, count: int, masks: np.ndarray | None
) -> np.ndarray:
    """Uniform among those that are allowed."""
    drawn = actions.random(rng, count)
    if masks is not None:
        scores = np.where(legal(actions, masks), rng.random((count, sum(actions.choices))), -1)
        for part, some in enumerate(np.split(scores, np.cumsum(actions.choices)[:-1], axis=1)):
            drawn.reshape(count, -1)[:, part] = some.argmax(axis=1)
    return drawn
