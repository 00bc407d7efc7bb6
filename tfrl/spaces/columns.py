"""The names of a table's columns and categories, for a policy that learnt from that table."""

import dataclasses
import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.common.arrays import Arrays
from tfrl.common.errors import suggestion
from tfrl.spaces.actions import Actions
from tfrl.spaces.leaves import BadValue, Leaf
from tfrl.spaces.structure import Path, name_for, parts

TRUTH = dict.fromkeys(("true", "yes", "y", "t", "wahr", "vrai", "verdadero"), 1)
TRUTH |= dict.fromkeys(("false", "no", "n", "f", "falsch", "faux", "falso"), 0)


@dataclasses.dataclass(frozen=True, eq=False)
class Columns:
    """In the spaces and in an export, a category is its index in its column's list."""

    roles: dict[str, list[str]]
    categories: dict[str, list[Any]] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Columns | None":
        return cls(record["columns"], record.get("categories", {})) if "columns" in record else None

    def record(self) -> dict[str, Any]:
        return {"columns": self.roles} | (
            {"categories": self.categories} if self.categories else {}
        )

    @property
    def observation(self) -> list[str]:
        return self.roles["observation"]

    @property
    def action(self) -> list[str]:
        return self.roles["action"]

    @property
    def in_leaf_order(self) -> list[str]:
        """The observation's columns as they fill its leaves: categories come before numbers."""
        return sorted(self.observation, key=lambda name: name not in self.categories)

    def observation_space(self) -> spaces.Space:
        counts = [len(self.categories[x]) for x in self.observation if x in self.categories]
        numbers = spaces.Box(-np.inf, np.inf, (len(self.observation) - len(counts),))
        if not counts:
            return numbers
        both = {"categories": spaces.MultiDiscrete(counts), "numbers": numbers}
        return spaces.Dict({key: space for key, space in both.items() if space.shape != (0,)})

    def inputs(self, table: Any, leaves: Sequence[Leaf]) -> Arrays:
        """An export's inputs for a DataFrame, or a mapping from names to cells or to columns."""
        return self._fill(table, self.in_leaf_order, leaves)

    def action_inputs(self, table: Any, leaves: Sequence[Leaf]) -> Arrays:
        """The same for the action's columns, and the leaves of the action space."""
        return self._fill(table, self._action_order([leaf.path for leaf in leaves]), leaves)

    def actions(self, actions: Actions, outputs: Arrays) -> Arrays:
        """From an export's outputs: a cell for each row, by column, with categories by name."""
        paths = [path for path, _ in parts(actions.space)]
        pieces = [outputs[name_for("action", path)] for path in paths]
        cells = [x for one in pieces for x in one.reshape(len(one), math.prod(one.shape[1:])).T]
        found = dict(zip(self._action_order(paths), cells, strict=True))
        for name in found.keys() & self.categories.keys():
            found[name] = np.array(self.categories[name])[found[name]]
        return {name: found[name] for name in self.action}

    def _action_order(self, paths: Sequence[Path]) -> list[str]:
        """Columns of different kinds are the keys of a Dict."""
        keys = [str(path[0]) for path in paths if path]
        return keys if sorted(keys) == sorted(self.action) else self.action

    def _fill(self, table: Any, names: Sequence[str], leaves: Sequence[Leaf]) -> Arrays:
        keys = list(table.keys())
        spellings = {loose_name(str(key)): key for key in keys} | {key: key for key in keys}
        columns = []
        for name in names:
            if (key := spellings.get(name, spellings.get(loose_name(name)))) is None:
                raise BadValue(f"there is no column '{name}'. The policy reads {', '.join(names)}")
            columns.append(self._numbers(name, table[key]))
        if len(set(map(len, columns))) > 1:
            raise BadValue("the columns have different lengths")
        pieces = np.split(np.stack(columns, 1), np.cumsum([leaf.size for leaf in leaves])[:-1], 1)
        return {
            leaf.name: leaf.cast(piece.reshape(len(piece), *leaf.shape), leaf.input_dtype)
            for leaf, piece in zip(leaves, pieces, strict=True)
        }

    def _numbers(self, name: str, given: Any) -> np.ndarray:
        keeps_type = name not in self.categories and hasattr(given, "dtype")
        cells = np.atleast_1d(np.asarray(given, None if keeps_type else object))
        if cells.ndim > 1:
            raise BadValue(f"the column '{name}' has more than one value in a row")
        if name in self.categories:
            return self._indices(name, cells)
        if cells.dtype.kind in "OU":
            cells = np.array([TRUTH.get(str(cell).strip().lower(), cell) for cell in cells], object)
        try:
            return cells.astype(np.float64)
        except (TypeError, ValueError, OverflowError):
            raise BadValue(f"the column '{name}' is not numeric") from None

    def _indices(self, name: str, cells: np.ndarray) -> np.ndarray:
        indices = {category_name(one): index for index, one in enumerate(self.categories[name])}
        try:
            return np.array([indices[category_name(cell)] for cell in cells], np.float64)
        except KeyError as error:
            hint = suggestion(error.args[0], indices) or f" It had: {', '.join([*indices][:20])}"
            raise BadValue(
                f"the log's column '{name}' never had {error.args[0][:40]!r}.{hint}"
            ) from None


def loose_name(name: str) -> str:
    return re.sub(r"[-\s]+", "_", name.strip().strip("'\"").lower())


def category_name(cell: Any) -> str:
    """One spelling for a category, whatever type or Unicode form it comes in."""
    is_whole = isinstance(cell, float | np.floating) and float(cell).is_integer()
    return unicodedata.normalize("NFC", str(int(cell) if is_whole else cell)).strip()
