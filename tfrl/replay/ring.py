"""A fixed number of rows, of which the newest replaces the oldest."""

from typing import Any

import numpy as np

from tfrl.replay import Rows

Layout = dict[str, tuple[tuple[int, ...], type]]  # Each field's shape and dtype.


class Ring:
    def __init__(self, capacity: int, layout: Layout) -> None:
        self.capacity = capacity
        self.added = 0
        self._columns: Rows = {
            name: np.zeros((capacity, *shape), dtype) for name, (shape, dtype) in layout.items()
        }

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, rows: Rows) -> np.ndarray:
        """Returns the slots written."""
        count = len(rows["reward"])
        kept = min(count, self.capacity)
        self.added += count
        slots = np.arange(self.added - kept, self.added) % self.capacity
        for name, column in self._columns.items():
            column[slots] = rows[name][count - kept :]
        return slots

    def take(self, slots: np.ndarray) -> Rows:
        return {name: column.take(slots, axis=0) for name, column in self._columns.items()}

    def filled(self) -> Rows:
        return {name: column[: len(self)] for name, column in self._columns.items()}

    def state(self) -> dict[str, Any]:
        return {"added": self.added, "columns": self.filled()}

    def restore(self, state: dict[str, Any]) -> None:
        self.added = state["added"]
        for name, column in self._columns.items():
            column[: len(self)] = state["columns"][name]
