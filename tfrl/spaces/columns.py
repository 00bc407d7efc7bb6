"""The names of a table's columns and categories, for a policy that learnt from that table."""

import dataclasses
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.common.arrays import Arrays
from tfrl.common.errors import suggestion
from tfrl.spaces.actions import Actions
from tfrl.spaces.leaves import BadValue, Leaf
from tfrl.spaces.structure import name_for, parts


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
        if missing := [name for name in self.observation if name not in table]:
            raise BadValue(
                f"there is no column '{missing[0]}'. The policy reads {', '.join(self.observation)}"
            )
        columns = [self._numbers(name, table[name]) for name in self.in_leaf_order]
        if len(set(map(len, columns))) > 1:
            raise BadValue("the columns have different lengths")
        pieces = np.split(np.stack(columns, 1), np.cumsum([leaf.size for leaf in leaves])[:-1], 1)
        return {
            leaf.name: leaf.cast(piece.reshape(len(piece), *leaf.shape), leaf.input_dtype)
            for leaf, piece in zip(leaves, pieces, strict=True)
        }

    def actions(self, actions: Actions, outputs: Arrays) -> Arrays:
        """From an export's outputs: a cell for each row, by column, with categories by name."""
        paths = [path for path, _ in parts(actions.space)]
        pieces = [outputs[name_for("action", path)] for path in paths]
        cells = [
            x for one in pieces for x in one.reshape(len(one), np.prod(one.shape[1:], 0, int)).T
        ]
        keys = [path[0] for path in paths if path]
        found = dict(
            zip(keys if set(keys) == set(self.action) else self.action, cells, strict=True)
        )
        return {
            name: np.array(self.categories[name])[found[name]]
            if name in self.categories
            else found[name]
            for name in self.action
        }

    def _numbers(self, name: str, given: Any) -> np.ndarray:
        known = self.categories.get(name)
        try:
            cells = np.atleast_1d(np.asarray(given, object if known else np.float64))
        except (TypeError, ValueError, OverflowError):
            raise BadValue(f"the column '{name}' is not numeric") from None
        if cells.ndim > 1:
            raise BadValue(f"the column '{name}' has more than one value in a row")
        if not known:
            return cells
        indices = {category_name(one): index for index, one in enumerate(known)}
        try:
            return np.array([indices[category_name(cell)] for cell in cells], np.float64)
        except KeyError as error:
            hint = suggestion(error.args[0], indices) or f" It had: {', '.join([*indices][:20])}"
            raise BadValue(
                f"the log's column '{name}' never had {error.args[0][:40]!r}.{hint}"
            ) from None


def category_name(cell: Any) -> str:
    """One spelling for a category, whatever type or Unicode form it comes in."""
    is_whole = isinstance(cell, float | np.floating) and float(cell).is_integer()
    return unicodedata.normalize("NFC", str(int(cell) if is_whole else cell)).strip()
