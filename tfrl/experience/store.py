"""The one store of experience: single steps in the order in which they came.

Steps come from several streams, one for each environment. Each row links to the next step of its
episode, which is how a sampler finds n-step returns or sequences among the other streams' rows.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfrl.common.arrays import Arrays
from tfrl.experience.frames import Frames
from tfrl.spaces.observations import Observations

SIDES = ("observation", "next_observation")
_LINK = "link"  # How many rows later the episode's next step came; 0 if none has.


class Field(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any


class Store:
    """Holds the newest `capacity` rows. Row number n lies in slot n % capacity."""

    def __init__(
        self, capacity: int, streams: int, observations: Observations, fields: Mapping[str, Field]
    ) -> None:
        self.capacity = capacity
        self.added = 0
        self._leaves = [leaf.name for leaf in observations.leaves]
        self.columns: Arrays = {
            name: np.zeros((capacity, *shape), dtype)
            for name, (shape, dtype) in _layout(observations, fields).items()
        }
        self._open_rows = np.full(streams, -1)  # Each stream's last row, while its episode goes on.
        self._frames = None
        if observations.is_image:
            shape = observations.leaves[0].shape
            self._frames = Frames(shape, frames_per_image(observations), streams, capacity)

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, step: Mapping[str, Any], ended: np.ndarray, first_stream: int = 0) -> np.ndarray:
        """Takes a row for each of some neighbouring streams, and returns the slots written.

        `step` has the fields, and the leaves of `observation` and of `next_observation`.
        """
        count, frames = len(ended), self._frames
        chunks_before = frames.chunks_started if frames else 0
        rows = {name: values for name, values in step.items() if name not in SIDES}
        for side in SIDES:
            for leaf, values in step[side].items():
                rows[f"{side}/{leaf}"] = frames.add(values, first_stream) if frames else values
        numbers = np.arange(self.added, self.added + count)
        self.added += count
        lost = max(0, count - self.capacity)
        slots = numbers[lost:] % self.capacity
        for name, values in rows.items():
            self.columns[name][slots] = values[lost:]
        self.columns[_LINK][slots] = 0
        previous = self._open_rows[first_stream : first_stream + count]
        is_held = previous >= max(0, self.added - self.capacity)
        self.columns[_LINK][previous[is_held] % self.capacity] = (numbers - previous)[is_held]
        previous[:] = np.where(ended, -1, numbers)
        if frames and frames.chunks_started > chunks_before:
            frames.keep_only([self.columns[f"{side}/observation"][: len(self)] for side in SIDES])
        return slots

    def end_episodes(self, ended: np.ndarray, first_stream: int = 0) -> None:
        """Marks a break in the masked streams, across which no row will be linked."""
        self._open_rows[first_stream : first_stream + len(ended)][ended] = -1

    def following(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slot of each row's next step, or its own if there is none; and whether there is."""
        distance = self.columns[_LINK].take(slots)
        return (slots + distance) % self.capacity, distance > 0

    def numbers(self, slots: np.ndarray) -> np.ndarray:
        """The number of the row that each slot holds now."""
        return self.added - 1 - (self.added - 1 - slots) % self.capacity

    def take(self, name: str, slots: np.ndarray) -> np.ndarray:
        return self.columns[name].take(slots, axis=0)

    def observations(self, slots: np.ndarray, side: str = "observation") -> Arrays:
        leaves = {leaf: self.take(f"{side}/{leaf}", slots) for leaf in self._leaves}
        if self._frames:
            return {leaf: self._frames.gather(numbers) for leaf, numbers in leaves.items()}
        return leaves

    def state(self) -> dict[str, Any]:
        return {
            "added": self.added,
            "columns": {name: column[: len(self)] for name, column in self.columns.items()},
            "open_rows": self._open_rows,
            "frames": self._frames and self._frames.state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.added = state["added"]
        self._open_rows[:] = state["open_rows"]
        for name, column in self.columns.items():
            column[: len(self)] = state["columns"][name]
        if self._frames:
            self._frames.restore(state["frames"])


def frames_per_image(observations: Observations) -> int:
    """An image whose channels come first may be a stack of frames."""
    image = observations.leaves[0]
    return image.shape[0] if image.channels_first else 1


def bytes_per_row(observations: Observations, fields: Mapping[str, Field]) -> int:
    """Without the frames of images, which rows share."""
    layout = _layout(observations, fields).values()
    return sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in layout)


def _layout(observations: Observations, fields: Mapping[str, Field]) -> dict[str, Field]:
    leaves = {leaf.name: Field(leaf.shape, leaf.stored_dtype) for leaf in observations.leaves}
    if observations.is_image:
        leaves = dict.fromkeys(leaves, Field((frames_per_image(observations),), np.int64))
    both_sides = {f"{side}/{name}": field for side in SIDES for name, field in leaves.items()}
    return {**both_sides, **fields, _LINK: Field((), np.int32)}
