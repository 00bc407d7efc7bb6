"""Everything that a run logs, and the place in each log that a checkpoint remembers."""

import contextlib
import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.storage.csv_logs import EPISODES, EVALUATIONS, Row, Table, check_table, read_table
from tfrl.storage.events import Events

_MOST_ACTION_CURVES = 32


class Logs:
    """TensorBoard gets means over the steps since its last point; the CSV files get every row."""

    def __init__(self, discrete_actions: int, state: Mapping[str, Any] | None = None) -> None:
        """Nothing is written until `open` is called."""
        self._state = state = state or {}
        self._sums: dict[str, list[float]] = state.get("sums", {})  # Each tag's total and count.
        curves = discrete_actions if discrete_actions <= _MOST_ACTION_CURVES else 0
        self.action_counts = state.get("action_counts", np.zeros(curves, np.int64))
        self._began = time.monotonic() - state.get("wall_seconds", 0.0)
        self._last_point: tuple[float, int, int] | None = None
        self._tables: dict[str, Table] = {}
        self._events: Events | None = None
        self.last_evaluation: Row | None = None

    def open(
        self, folder: Path, info_keys: Sequence[str], hyperparameters: Mapping[str, Any], step: int
    ) -> None:
        """Drops the entries that came after the state was taken, at `step`."""
        kept = {name: self._state.get(name, 0) for name in (EPISODES, EVALUATIONS)}
        for name, rows in kept.items():  # So that a refusal leaves both as they were.
            check_table(folder / name, info_keys, rows)
        for name, rows in kept.items():
            self._tables[name] = Table(
                folder / name, info_keys, rows, step if self._state else None
            )
        self._events = Events(folder, hyperparameters, self._state.get("events", {}))
        self.last_evaluation = next(reversed(read_table(folder / EVALUATIONS)), None)

    @property
    def wall_seconds(self) -> float:
        return round(time.monotonic() - self._began, 3)

    def episodes(self, step: int | np.ndarray, episodes: Arrays) -> Arrays:
        """Takes and gives columns. Those that it gives are the file's."""
        for name, values in episodes.items():
            if present := [value for value in values.tolist() if value == value]:  # Not NaN.
                entry = self._sums.setdefault(f"episode/{name}", [0.0, 0])
                entry[:] = sum(present, entry[0]), entry[1] + len(present)
        return self._append(EPISODES, step, episodes) if episodes else {}

    def evaluation(self, step: int, scores: Row) -> Row:
        self.scalars(step, {f"evaluation/{k}": x for k, x in scores.items() if not math.isnan(x)})
        self.last_evaluation = arrays.as_rows(
            self._append(EVALUATIONS, step, arrays.stack([scores]))
        )[0]
        return self.last_evaluation

    def evaluation_at(self, step: int) -> Row | None:
        last = self.last_evaluation
        return last if last and last["step"] == step else None

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        if self._events:
            self._events.scalars(step, values)

    def learning(self, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            if not math.isnan(value):
                entry = self._sums.setdefault(f"train/{name}", [0.0, 0])
                entry[0] += value
                entry[1] += 1

    def actions(self, actions: np.ndarray) -> None:
        if count := len(self.action_counts):
            self.action_counts += np.bincount(actions, minlength=count)

    def point(self, step: int, updates: int, current: Mapping[str, float]) -> None:
        """Writes a point on every TensorBoard curve."""
        self.learning(current)
        values = {tag: total / count for tag, (total, count) in self._sums.items()}
        if taken := self.action_counts.sum():
            values |= {f"actions/{i}": n / taken for i, n in enumerate(self.action_counts)}
        now = time.monotonic()
        if self._last_point and now > self._last_point[0]:
            then, earlier_step, earlier_updates = self._last_point
            values["speed/steps_per_second"] = (step - earlier_step) / (now - then)
            values["speed/updates_per_second"] = (updates - earlier_updates) / (now - then)
        self.scalars(step, values)
        self._last_point = now, step, updates
        self._sums = {}
        self.action_counts[:] = 0

    def state(self) -> dict[str, Any]:
        """Syncs the logs first, so that on disk they are never shorter than a checkpoint says."""
        for table in self._tables.values():
            table.sync()
        return {name: table.rows for name, table in self._tables.items()} | {
            "events": self._events.sync() if self._events else {},
            "sums": self._sums,
            "action_counts": self.action_counts,
            "wall_seconds": self.wall_seconds,
        }

    def close(self) -> None:
        for log in filter(None, (*self._tables.values(), self._events)):
            with contextlib.suppress(OSError):  # A full disk has been reported by the write.
                log.close()

    def _append(self, name: str, step: int | np.ndarray, columns: Arrays) -> Arrays:
        count = len(next(iter(columns.values())))
        stamps = np.full(count, step), np.full(count, self.wall_seconds)
        stamped = {"step": stamps[0], **columns, "wall_seconds": stamps[1]}
        if self._tables:
            self._tables[name].append(stamped)
        return stamped
