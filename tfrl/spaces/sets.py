"""Sets: lists of items whose order means nothing, and whose length varies.

On the host a batch of sets is an array of `Items`, so it is stored and indexed as any leaf is, and
takes only the memory of its items. It is padded on its way into a graph.
"""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.common.arrays import Arrays
from tfrl.spaces.leaves import BadValue, Leaf

MOST_ITEMS = 4_096
COUNT = "_count"  # Ends the name of the input that says how many of a padded set's rows count.
_FEWEST_PADDED, _BYTES_BESIDE_THE_ROWS = 8, 200


class Items:
    """One set. `rows` is float32, and leaves out the padding at the end of its `length` rows."""

    __slots__ = ("length", "rows")

    def __init__(self, rows: np.ndarray, length: int) -> None:
        self.rows, self.length = rows, length

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + _BYTES_BESIDE_THE_ROWS

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Items) and np.array_equal(self.rows, other.rows)

    def __hash__(self) -> int:
        return hash(self.rows.tobytes())


@dataclasses.dataclass(frozen=True)
class SetLeaf(Leaf):
    """Its `space` is a Sequence, or a Box in which rows of zeros are padding."""

    columns: tuple[Leaf, ...] = ()  # The parts of an item, which lie side by side in its row.

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return ()

    @functools.cached_property
    def stored_dtype(self) -> np.dtype:
        return np.dtype(object)

    @functools.cached_property
    def features(self) -> int:
        return sum(column.size for column in self.columns)

    @functools.cached_property
    def is_padded(self) -> bool:
        return isinstance(self.space, spaces.Box)

    @functools.cached_property
    def item_categories(self) -> list[tuple[int, int, int]]:
        """The place in a row, the start and the count of each element that is a category."""
        firsts = np.cumsum([0, *(column.size for column in self.columns)]).tolist()
        return [
            (place, start, count)
            for first, column in zip(firsts, self.columns, strict=False)
            for place, (start, count) in enumerate(column.categories, first)
        ]

    @functools.cached_property
    def inputs(self) -> tuple[Leaf, ...]:
        row, count = spaces.Box(-np.inf, np.inf, (self.features,)), spaces.Box(0, MOST_ITEMS, ())
        rows = Leaf(self.name, row, np.float32, is_ragged=True)
        return rows, Leaf(self.name + COUNT, count, np.int64)

    def describe(self) -> str:
        numbers = f"{self.features:,} number{'s' * (self.features != 1)}"
        return f"a set of items with {numbers} each{', padded with zeros' * self.is_padded}"

    def blank(self, count: int) -> np.ndarray:
        return _as_array([Items(np.zeros((0, self.features), np.float32), 0)] * count)

    def pick(self, observation: Any, batched: bool = False) -> np.ndarray:
        try:
            for key in self.path:
                observation = observation[key]
            if batched:
                return _as_array(map(self._items, observation))
            return np.array(self._items(observation))
        except BadValue:
            raise
        except (LookupError, TypeError, ValueError):
            raise BadValue(f"{self.name} is missing or is not a list of items") from None

    def of_rows(self, observations: Any) -> np.ndarray:
        return _as_array(self.pick(one).item() for one in observations)

    def cast(self, value: np.ndarray, dtype: Any, observation: Any = None) -> np.ndarray:
        return value

    def as_inputs(self, values: np.ndarray) -> Arrays:
        lengths = np.array([one.length for one in values], np.int64)
        return _padded(self.name, values, lengths.max(initial=1), self.features, lengths)

    def samples(self, values: np.ndarray) -> np.ndarray:
        rows = np.concatenate([one.rows for one in values.flat])
        return rows[rows.any(axis=1)] if self.is_padded else rows

    def present(self, inputs: Arrays) -> np.ndarray:
        """`[batch, items]`: which rows of an export's inputs are items. It checks them."""
        rows, counts = inputs[self.name], inputs[self.name + COUNT]
        self._refuse_too_many(rows.shape[1])
        if ((counts < 0) | (counts > rows.shape[1])).any():
            raise BadValue(f"{self.name}{COUNT} must be from 0 to {rows.shape[1]}, its rows")
        present = np.arange(rows.shape[1]) < counts[:, None]
        for place, start, count in self.item_categories:
            if not np.isin(rows[present, place], np.arange(start, start + count)).all():
                raise BadValue(f"{self.name} holds an unknown category in its column {place}")
        return present & rows.any(axis=2) if self.is_padded else present

    def _items(self, value: Any) -> Items:
        is_plain = type(value) is np.ndarray and value.dtype == np.float32
        if is_plain and value.shape[1:] == (self.features,) and np.isfinite(value).all():
            rows = value.copy()
        else:
            rows = self._checked(value)
        self._refuse_too_many(length := len(rows))
        if self.is_padded:
            rows = rows[: np.flatnonzero(rows.any(axis=1)).max(initial=-1) + 1].copy()
        return Items(rows, length)

    def _checked(self, value: Any) -> np.ndarray:
        """`value` is a list of items, or is stacked: one item whose parts lead with the items."""
        if isinstance(value, Sequence | np.ndarray) and not len(value):
            return np.zeros((0, self.features), np.float32)
        is_stacked = hasattr(value, "keys") or not self.columns[0].path
        is_stacked |= isinstance(value, tuple) and getattr(self.space, "stack", False)
        pieces = []
        for column in self.columns:
            if is_stacked and column.path and not np.size(_at(value, column.path)):
                piece = np.zeros((0, column.size))
            elif is_stacked:
                piece = column.pick(value, batched=True)
            else:
                piece = np.stack([column.pick(item) for item in value])
            checked = column.cast(piece, column.input_dtype)
            pieces.append(checked.reshape(len(piece), column.size))
        if len(set(map(len, pieces))) > 1:
            raise BadValue(f"the parts of {self.name} have different numbers of items")
        return np.concatenate(pieces, axis=1, dtype=np.float32)

    def _refuse_too_many(self, count: int) -> None:
        if count > MOST_ITEMS:
            raise BadValue(
                f"{self.name} has {count:,} items, over the limit of {MOST_ITEMS:,}. Show only "
                "those that matter most"
            )


def padded_alike(nests: dict[str, Any]) -> dict[str, Any]:
    """Pads the sets among dicts of dicts. Few sizes occur, since each has to be compiled."""
    found = list(_sets_in(nests))
    most: dict[str, int] = {}
    for name, sizes in ((name, sizes) for _, name, sizes in found):
        most[name] = max(most.get(name, _FEWEST_PADDED), int(sizes.max()))

    def replaced(nest: dict[str, Any]) -> dict[str, Any]:
        new = {name: replaced(x) if isinstance(x, dict) else x for name, x in nest.items()}
        for _, name, sizes in (one for one in found if one[0] is nest):
            values, items = nest[name], 1 << (most[name] - 1).bit_length()
            new |= _padded(name, values, items, values.flat[0].rows.shape[1], sizes)
        return new

    return replaced(nests)


def as_numbers(values: np.ndarray) -> Arrays:
    """An array of sets for a checkpoint."""
    rows = [one.rows for one in values.flat]
    lengths = np.array([one.length for one in values.flat], np.int64).reshape(values.shape)
    every = np.concatenate(rows) if rows else np.zeros(0, np.float32)
    return {"rows": every, "sizes": _sizes(values), "lengths": lengths}


def from_numbers(numbers: Arrays) -> np.ndarray:
    ends, lengths = np.cumsum(numbers["sizes"]).tolist(), numbers["lengths"]
    spans = zip([0, *ends], ends, lengths.ravel().tolist(), strict=False)
    items = (Items(numbers["rows"][start:end].copy(), length) for start, end, length in spans)
    return _as_array(items).reshape(lengths.shape)


def content(values: np.ndarray | Items) -> object:
    """Of a leaf, in a form that can be hashed."""
    values = np.asarray(values)
    return tuple(values.flat) if values.dtype == object else values.tobytes()


def _sets_in(nest: dict[str, Any]) -> Iterable[tuple[dict[str, Any], str, np.ndarray]]:
    for name, values in nest.items():
        if isinstance(values, dict):
            yield from _sets_in(values)
        elif values.dtype == object:
            yield nest, name, _sizes(values)


def _padded(name: str, values: np.ndarray, items: int, width: int, counts: np.ndarray) -> Arrays:
    padded = np.zeros((values.size, items, width), np.float32)
    for place, one in zip(padded, values.flat, strict=True):
        place[: len(one.rows)] = one.rows
    return {name: padded.reshape(*values.shape, items, width), name + COUNT: counts}


def _sizes(values: np.ndarray) -> np.ndarray:
    return np.array([len(one.rows) for one in values.flat], np.int64).reshape(values.shape)


def _as_array(items: Iterable[Items]) -> np.ndarray:
    return np.fromiter(items, object)


def _at(value: Any, path: Sequence[Any]) -> Any:
    return functools.reduce(lambda outer, key: outer[key], path, value)
