"""Arrays by name, such as an observation's leaves or a model's outputs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

Arrays = dict[str, np.ndarray]


class Field(NamedTuple):
    """Of one row."""

    shape: tuple[int, ...]
    dtype: Any


def stack(items: Sequence[Mapping[str, Any]]) -> Arrays:
    return {name: np.array([item[name] for item in items]) for name in items[0]}


def concatenate(batches: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def each(function: Callable[[np.ndarray], np.ndarray], arrays: Arrays) -> Arrays:
    return {name: function(array) for name, array in arrays.items()}


def rows(arrays: Arrays, which: np.ndarray) -> Arrays:
    return {name: array[which] for name, array in arrays.items()}


def put(arrays: Arrays, which: np.ndarray | slice, values: Arrays) -> Arrays:
    """A copy, with `values` in these rows."""
    copies = each(np.copy, arrays)
    for name, array in copies.items():
        array[which] = values[name]
    return copies


def as_rows(columns: Arrays) -> list[dict[str, Any]]:
    lists = (column.tolist() for column in columns.values())
    return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]


def equal(first: Arrays, second: Arrays) -> bool:
    return all(np.array_equal(array, second[name]) for name, array in first.items())
