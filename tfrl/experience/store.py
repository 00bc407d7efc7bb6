"""The one store of experience: single steps in the order in which they came.

Steps come from several streams, one for each environment. Each row links to the next step of its
episode, which is how a sampler finds n-step returns or sequences among the other streams' rows.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfrl.common.arrays import Arrays, Field
from tfrl.experience.carried import newest_past
from tfrl.experience.frames import Frames, frames_in
from tfrl.spaces.leaves import Leaf
from tfrl.spaces.masks import MASK
from tfrl.spaces.sets import SetLeaf

SIDES = ("observation", "next_observation")
STREAM = "stream"  # A field for the samplers that need to know whose step a row is.
_LINK = "link"  # How many rows later the episode's next step came; 0 if none has.
_BACK_LINK = "back_link"  # How many rows earlier its previous step came.


class Store:
    """Holds the newest `capacity` rows. Row number n lies in slot n % capacity."""

    def __init__(
        self,
        capacity: int,
        streams: int,
        leaves: Sequence[Leaf],
        fields: Mapping[str, Field],
        history: int = 1,
    ) -> None:
        """With a `history` above 1, each observation comes out with the steps before it."""
        self._past_steps = history - 1
        self.capacity = capacity
        self.added = 0
        self._leaves = [leaf.name for leaf in leaves]
        self._remembered = [x.name for x in leaves if x.name != MASK and not isinstance(x, SetLeaf)]
        self.columns: Arrays = {
            name: np.zeros((capacity, *shape), dtype)
            for name, (shape, dtype) in _layout(leaves, fields).items()
        }
        self._open_rows = np.full(streams, -1)  # Each stream's last row, while its episode goes on.
        self._frames = {x.name: Frames(x, streams, capacity) for x in leaves if x.is_camera}

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, step: Mapping[str, Any], ended: np.ndarray, streams: np.ndarray) -> np.ndarray:
        """Takes a row for each of `streams`, and returns the slots written.

        `step` has the fields, and the leaves of `observation` and of `next_observation`.
        """
        numbers = np.arange(self.added, self.added + len(ended))
        slots = self._write(step, streams, numbers, self._open_rows[streams])
        self._open_rows[streams] = np.where(ended, -1, numbers)
        return slots

    def extend(self, steps: Mapping[str, Any], ended: np.ndarray) -> None:
        """As `add`, for successive steps of the first stream."""
        numbers = np.arange(self.added, self.added + len(ended))
        open_rows = np.append(self._open_rows[0], np.where(ended, -1, numbers))
        self._write(steps, np.zeros(len(ended), np.int64), numbers, open_rows[:-1])
        self._open_rows[0] = open_rows[-1]

    def _write(
        self,
        step: Mapping[str, Any],
        streams: np.ndarray,
        numbers: np.ndarray,
        previous: np.ndarray,
    ) -> np.ndarray:
        count, frames = len(numbers), self._frames
        chunks_before = [one.chunks_started for one in frames.values()]
        rows = {name: values for name, values in step.items() if name not in SIDES}
        for side in SIDES:
            for leaf in self._leaves:
                x = step[side][leaf]
                rows[f"{side}/{leaf}"] = frames[leaf].add(x, streams) if leaf in frames else x
        self.added += count
        lost = max(0, count - self.capacity)
        slots = numbers[lost:] % self.capacity
        is_held = previous >= max(0, self.added - self.capacity)
        distances = numbers - previous
        rows[_BACK_LINK] = distances * is_held
        start = (self.added - count) % self.capacity
        # A slice is much faster to fill, and does unless the rows go round the end.
        places = slice(start, start + count) if start + count <= self.capacity else slots
        for name, values in rows.items():
            self.columns[name][places] = values[lost:]
        self.columns[_LINK][places] = 0
        self.columns[_LINK][previous[is_held] % self.capacity] = distances[is_held]
        for (leaf, one), before in zip(frames.items(), chunks_before, strict=True):
            if one.chunks_started > before:
                one.keep_only([self.columns[f"{side}/{leaf}"][: len(self)] for side in SIDES])
        return slots

    def end_episodes(self, streams: np.ndarray) -> None:
        """Marks a break in these streams, across which no row will be linked."""
        self._open_rows[streams] = -1

    def following(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slot of each row's next step, or its own if there is none; and whether there is."""
        distance = self.columns[_LINK].take(slots)
        return (slots + distance) % self.capacity, distance > 0

    def preceding(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slot of each row's previous step, or its own if none is held; and whether one is."""
        distance = self.columns[_BACK_LINK].take(slots)
        is_held = (distance > 0) & (self.numbers(slots) - distance >= self.added - self.capacity)
        return (slots - distance * is_held) % self.capacity, is_held

    def begins_episode(self, slots: np.ndarray) -> np.ndarray:
        return np.asarray(self.columns[_BACK_LINK].take(slots) == 0)

    def numbers(self, slots: np.ndarray) -> np.ndarray:
        """The number of the row that each slot holds now."""
        return self.added - 1 - (self.added - 1 - slots) % self.capacity

    def take(self, name: str, slots: np.ndarray) -> np.ndarray:
        return self.columns[name].take(slots, axis=0)

    def observations(self, slots: np.ndarray, side: str = "observation") -> Arrays:
        leaves = self.leaves_at(slots, side)
        return leaves | self._past(slots, side) if self._past_steps else leaves

    def leaf(self, name: str, slots: np.ndarray, side: str = "observation") -> np.ndarray:
        values = self.take(f"{side}/{name}", slots)
        return self._frames[name].gather(values) if name in self._frames else values

    def _past(self, slots: np.ndarray, side: str) -> Arrays:
        steps = [(slots, np.ones(slots.shape, bool))] if side == "next_observation" else []
        while len(steps) < self._past_steps:
            steps.insert(0, self.preceding(steps[0][0] if steps else slots))
        earlier, is_real = (np.stack(column, axis=-1) for column in zip(*steps, strict=True))
        leaves = {name: self.leaf(name, earlier) for name in self._remembered}
        past = newest_past(leaves, self.take("action", earlier), is_real.astype(np.float32))
        for values in past.values():
            values[~is_real] = 0
        return past

    def leaves_at(self, slots: np.ndarray, side: str) -> Arrays:
        return {name: self.leaf(name, slots, side) for name in self._leaves}

    def state(self) -> dict[str, Any]:
        return {
            "added": self.added,
            "columns": {name: column[: len(self)] for name, column in self.columns.items()},
            "open_rows": self._open_rows,
            "frames": {leaf: frames.state() for leaf, frames in self._frames.items()},
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.added = state["added"]
        self._open_rows[:] = state["open_rows"]
        for name, column in self.columns.items():
            column[: len(self)] = state["columns"][name]
        for leaf, frames in self._frames.items():
            frames.restore(state["frames"][leaf])


def bytes_per_row(leaves: Sequence[Leaf], fields: Mapping[str, Field]) -> int:
    """Without the frames of images, which rows share."""
    layout = _layout(leaves, fields).values()
    return sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in layout)


def _layout(leaves: Sequence[Leaf], fields: Mapping[str, Field]) -> dict[str, Field]:
    both_sides = {
        f"{side}/{leaf.name}": Field((frames_in(leaf),), np.int64)
        if leaf.is_camera
        else Field(leaf.shape, leaf.stored_dtype)
        for side in SIDES
        for leaf in leaves
    }
    return {**both_sides, **fields, _LINK: Field((), np.int32), _BACK_LINK: Field((), np.int32)}
