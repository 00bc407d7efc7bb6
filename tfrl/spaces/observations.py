"""An observation as named leaves: one array for each part of its space, in a dtype of its own."""

import dataclasses
import functools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.common.arrays import Arrays
from tfrl.common.errors import UsageError
from tfrl.spaces.records import unsupported

_MOST_CHANNELS = 4


class BadValue(ValueError):
    """A value that does not fit its space. Whoever catches it adds where the value came from."""


@dataclasses.dataclass(frozen=True)
class Leaf:
    """One array within an observation."""

    path: tuple[str | int, ...]
    space: spaces.Space

    @functools.cached_property
    def name(self) -> str:
        return re.sub(r"[^A-Za-z0-9_]", "_", "_".join(map(str, ("observation", *self.path))))

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.space.shape or ())

    @functools.cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @functools.cached_property
    def is_image(self) -> bool:
        is_box = isinstance(self.space, spaces.Box)
        return is_box and self.space.dtype == np.uint8 and len(self.shape) == 3

    @functools.cached_property
    def channels_first(self) -> bool:
        first, last = self.shape[0], self.shape[-1]
        return last > _MOST_CHANNELS and first < last

    @functools.cached_property
    def stored_dtype(self) -> np.dtype:
        """In training and in replay: the space's own, except that floats are float32."""
        return np.dtype(np.float32 if self.input_dtype is np.float32 else self.space.dtype)

    @functools.cached_property
    def input_dtype(self) -> type:
        """Of the export's input."""
        if self.is_image:
            return np.uint8
        return np.float32 if np.issubdtype(self.space.dtype, np.floating) else np.int64

    @functools.cached_property
    def categories(self) -> list[tuple[int, int]]:
        """The start and count of each element that is fed one-hot."""
        if isinstance(self.space, spaces.Discrete):
            return [(int(self.space.start), int(self.space.n))]
        if isinstance(self.space, spaces.MultiDiscrete):
            starts, counts = self.space.start.ravel().tolist(), self.space.nvec.ravel().tolist()
            return list(zip(starts, counts, strict=True))
        return []

    def pick(self, observation: Any, batched: bool = False) -> np.ndarray:
        """This leaf of `observation`, checked for shape, in the type that it came in."""
        try:
            for key in self.path:
                observation = observation[key]
            value = np.asarray(observation)
        except (KeyError, IndexError, TypeError, ValueError):
            raise BadValue(f"{self.name} is missing or is not an array") from None
        if value.dtype.kind not in "biuf":
            raise BadValue(f"{self.name} is not numeric")
        if value.shape[batched:] != self.shape or value.ndim < batched:
            expected = f"a batch of {self.shape}" if batched else self.shape
            raise BadValue(f"{self.name} has shape {value.shape}, not {expected}")
        return value

    def cast(self, value: np.ndarray, dtype: Any) -> np.ndarray:
        """A copy of `value` in `dtype`, provided that this changes no meaning."""
        with np.errstate(over="ignore", invalid="ignore"):
            cast: np.ndarray = value.astype(dtype)
        if cast.dtype.kind == "f":
            if not np.isfinite(cast).all():
                raise BadValue(f"{self.name} holds NaN, infinity or a value beyond float32")
        elif value.dtype != cast.dtype and not np.array_equal(cast, value):
            raise BadValue(f"{self.name} holds values that are not {cast.dtype}")
        elif categories := self.categories:
            start, count = np.array(categories).T
            index = cast.reshape(-1, self.size) - start
            if ((index < 0) | (index >= count)).any():
                raise BadValue(f"{self.name} holds a value outside {self.space}")
        return cast


class Observations:
    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        self.leaves = tuple(_leaves(space, ()))
        names = [leaf.name for leaf in self.leaves]
        if (
            len({name.lower() for name in names}) < len(names) or not names
        ):  # SavedModels ignore case.
            raise UsageError(
                f"The parts of {space} need distinct names, apart from letter case and "
                f"punctuation; they give {names}. Rename a key."
            )
        first = self.leaves[0]
        self.is_image = first.is_image and not first.path
        is_plain = first.input_dtype is np.float32 and not first.path
        self._plain_shape = first.shape if is_plain else None

    def read(self, observation: Any) -> Arrays:
        """A checked copy of each leaf, since environments may change their arrays in place."""
        if (
            type(observation) is np.ndarray
            and observation.dtype == np.float32
            and observation.shape == self._plain_shape
        ):
            # The usual case, at a fifth of the cost. Only NaN, infinity or overflow fails it.
            copy = observation.copy()
            if math.isfinite(np.vdot(copy, copy)):
                return {"observation": copy}
        return {
            leaf.name: leaf.cast(leaf.pick(observation), leaf.stored_dtype) for leaf in self.leaves
        }

    def zeros(self, rows: int) -> Arrays:
        return {leaf.name: np.zeros((rows, *leaf.shape), leaf.stored_dtype) for leaf in self.leaves}

    def as_inputs(self, stored: Arrays) -> Arrays:
        """An export's inputs for a batch of stored leaves."""
        return {leaf.name: np.asarray(stored[leaf.name], leaf.input_dtype) for leaf in self.leaves}

    def inputs(self, observations: Sequence[Any]) -> Arrays:
        """An export's inputs for a list of observations."""
        return {
            leaf.name: leaf.cast(np.stack([leaf.pick(x) for x in observations]), leaf.input_dtype)
            for leaf in self.leaves
        }

    def batch_inputs(self, batch: Any) -> Arrays:
        """An export's inputs for an observation whose every leaf leads with a batch axis."""
        return {
            leaf.name: leaf.cast(leaf.pick(batch, batched=True), leaf.input_dtype)
            for leaf in self.leaves
        }

    def fits(self, other: "Observations") -> bool:
        """Whether a policy for one can read the other; bounds may differ."""
        mine, theirs = (
            {leaf.name: (leaf.shape, leaf.input_dtype, leaf.categories) for leaf in one.leaves}
            for one in (self, other)
        )
        return mine == theirs


def _leaves(space: spaces.Space, path: tuple[str | int, ...]) -> Iterator[Leaf]:
    if isinstance(space, spaces.Dict):
        for key in sorted(space.keys(), key=str):
            yield from _leaves(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space):
            yield from _leaves(part, (*path, index))
    elif isinstance(
        space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    ):
        yield Leaf(path, space)
    else:
        raise unsupported(space)
