"""Any observation as one array for replay, and as named inputs for an export."""

import dataclasses
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.envs.spaces import unsupported
from tfrl.errors import UsageError

_MOST_CHANNELS = 4


class BadValue(ValueError):
    """A value that does not fit its space. The catcher knows whom to blame."""


@dataclasses.dataclass(frozen=True)
class Leaf:
    """One array within an observation."""

    path: tuple[str | int, ...]
    space: spaces.Space

    @property
    def name(self) -> str:
        return re.sub(r"[^A-Za-z0-9_]", "_", "_".join(map(str, ("observation", *self.path))))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.space.shape or ())

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_image(self) -> bool:
        is_box = isinstance(self.space, spaces.Box)
        return is_box and self.space.dtype == np.uint8 and len(self.shape) == 3

    @property
    def dtype(self) -> type:
        """Of the export's input."""
        if self.is_image:
            return np.uint8
        return np.float32 if np.issubdtype(self.space.dtype, np.floating) else np.int64

    @property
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

    def cast(self, value: np.ndarray) -> np.ndarray:
        """`value` in the input's dtype, provided that this changes no meaning."""
        with np.errstate(over="ignore", invalid="ignore"):
            cast: np.ndarray = value.astype(self.dtype)
        if self.dtype is np.float32:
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
    """An image stays as it is; anything else packs into a float32 vector, leaf after leaf."""

    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        self.leaves = tuple(_leaves(space, ()))
        names = [leaf.name for leaf in self.leaves]
        if len({name.lower() for name in names}) < len(names) or not names:  # As a SavedModel does.
            raise UsageError(
                f"The parts of {space} need distinct names, apart from letter case and "
                f"punctuation; they give {names}. Rename a key."
            )
        first = self.leaves[0]
        self.is_image = first.is_image and not first.path
        self.shape = first.shape if self.is_image else (sum(leaf.size for leaf in self.leaves),)
        self.dtype = np.uint8 if self.is_image else np.float32
        self._plain_shape = first.shape if first.dtype is np.float32 and not first.path else None

    @property
    def channels_first(self) -> bool:
        first, last = self.shape[0], self.shape[-1]
        return last > _MOST_CHANNELS and first < last

    def pack(self, observation: Any) -> np.ndarray:
        """A checked copy: environments may change their arrays in place."""
        if (
            type(observation) is np.ndarray
            and observation.dtype == np.float32
            and observation.shape == self._plain_shape
        ):
            # The usual case, at a fifth of the cost. Only NaN, infinity or overflow fails it.
            packed = observation.flatten()
            if math.isfinite(np.vdot(packed, packed)):
                return packed
        parts = [leaf.cast(leaf.pick(observation)) for leaf in self.leaves]
        if self.is_image:
            return parts[0]
        return np.concatenate([part.ravel() for part in parts], dtype=np.float32)

    def unpack(self, packed: np.ndarray) -> dict[str, np.ndarray]:
        """An export's inputs for a batch of packed observations."""
        ends = np.cumsum([leaf.size for leaf in self.leaves])
        parts = np.split(packed.reshape(len(packed), -1), ends[:-1], axis=1)
        return {
            leaf.name: part.reshape(-1, *leaf.shape).astype(leaf.dtype)
            for leaf, part in zip(self.leaves, parts, strict=True)
        }

    def inputs(self, observations: Sequence[Any]) -> dict[str, np.ndarray]:
        """An export's inputs for a list of observations."""
        return {
            leaf.name: leaf.cast(np.stack([leaf.pick(one) for one in observations]))
            for leaf in self.leaves
        }

    def batch_inputs(self, batch: Any) -> dict[str, np.ndarray]:
        """An export's inputs for an observation whose every leaf leads with a batch axis."""
        return {leaf.name: leaf.cast(leaf.pick(batch, batched=True)) for leaf in self.leaves}

    def fits(self, other: "Observations") -> bool:
        """Whether a policy for one can read the other; bounds may differ."""
        mine, theirs = (
            {leaf.name: (leaf.shape, leaf.dtype, leaf.categories) for leaf in one.leaves}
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
