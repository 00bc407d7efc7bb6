"""Checks on what environments answer, a whole batch at a time, and faults that name their cause."""

import contextlib
import math
import numbers
import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrl.common.errors import RunError
from tfrl.spaces import masks
from tfrl.spaces.actions import Actions
from tfrl.spaces.leaves import BadValue

_FLOAT32_MAX = float(np.finfo(np.float32).max)


class EnvFault(RunError):
    """An environment raised, or gave a value that makes no sense. The run loop adds the step."""

    index = 0  # Of the environment at fault, in its batch.
    episode: int | None = None  # Its number, if it was one of an evaluation.


def fault_of(label: str, method: str, error: Exception, index: int = 0) -> EnvFault:
    cause = f"{type(error).__name__}: {error}"
    if isinstance(error, BadValue):
        cause = f"{error}."
    elif "expected 5, got 4" in str(error):  # One of Gymnasium's wrappers met it first.
        cause = f"{old_step(4)}."
    fault = EnvFault(f"{label}, in {method}(): {cause}")
    fault.index, fault.__cause__ = index, None if isinstance(error, BadValue) else error
    return fault


def old_step(count: int) -> BadValue:
    return BadValue(
        f"it returned {count} values. Gymnasium's step() returns five: "
        "observation, reward, terminated, truncated, info"
    )


def checked_reward(reward: Any) -> float:
    number = reward if type(reward) is float else one_number(reward)
    if number is None:
        raise BadValue(f"reward is {reprlib.repr(reward)}, not one number")
    if not abs(number) <= _FLOAT32_MAX:
        raise BadValue(f"reward is {number}, not a finite float32")
    return number


def checked_rewards(rewards: Sequence[Any] | np.ndarray) -> np.ndarray:
    if len(rewards) > 4:  # On fewer, Python beats NumPy.
        array = _plain_numbers(rewards)
        if array is not None and np.abs(array).max() <= _FLOAT32_MAX:
            return array
    return np.array(list(map(checked_reward, rewards)))


def checked_info(key: str, values: Sequence[Any] | np.ndarray, matters: Any) -> np.ndarray:
    """NaN stands for None. Any other value that is no number is an error where it `matters`."""
    if (array := _plain_numbers(values)) is not None:
        return array
    found = [math.nan if value is None else one_number(value) for value in values]
    for row in np.flatnonzero(np.equal(found, None) & matters).tolist():  # type: ignore[call-overload]
        raise BadValue(f"info['{key}'] is {reprlib.repr(values[row])}, not a number")
    return np.array(found, float)


def checked_masks(actions: Actions, offered: Any, is_needed: np.ndarray, source: str) -> np.ndarray:
    """`offered` is None or has a row for each environment. Where none is needed, all is legal."""
    allowed = np.ones((len(is_needed), actions.mask_width), bool)
    if not len(rows := np.flatnonzero(is_needed)):
        return allowed
    try:
        if not isinstance(offered, np.ndarray) or offered.dtype == object:
            offered = [None if offered is None else offered[row] for row in rows.tolist()]
            if any(mask is None for mask in offered):
                raise BadValue(
                    "action_mask is on, but there is no info['action_mask'], no method "
                    "action_masks() and no key action_mask in the observation"
                )
        else:
            offered = offered[rows]
        allowed[rows] = masks.rows_as_bools(actions, offered, source)
    except BadValue as error:
        raise BadValue(f"{error}. Mend that, or train with action_mask=false") from None
    return allowed


def one_number(value: Any) -> float | None:
    if isinstance(value, numbers.Real):
        return float(value)
    with contextlib.suppress(ValueError):  # It is ragged, or has several elements.
        if (array := np.asarray(value)).dtype.kind in "biuf":
            return float(array.item())
    return None


def _plain_numbers(values: Any) -> np.ndarray | None:
    try:
        array = np.asarray(values)
    except ValueError:
        return None
    return array.astype(np.float64) if array.ndim == 1 and array.dtype.kind in "biuf" else None
