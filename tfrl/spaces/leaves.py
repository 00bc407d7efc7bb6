"""One array within an observation, and the checks that its values must pass."""

import contextlib
import dataclasses
import functools
import math
import numbers
import operator
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.spaces.pictures import Picture


class BadValue(ValueError):
    """A value that does not fit its space. Whoever catches it adds where the value came from."""


@dataclasses.dataclass(frozen=True)
class Leaf:
    name: str  # Of the export's input.
    space: spaces.Space
    input_dtype: type
    path: tuple[str | int, ...] = ()
    picture: Picture | None = None
    is_embedded: bool = False
    is_ragged: bool = False  # An export's input that has an axis of any length before its shape.

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.space.shape or ())

    @functools.cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @functools.cached_property
    def is_camera(self) -> bool:
        return self.picture is not None and self.picture.is_camera

    @functools.cached_property
    def stored_dtype(self) -> np.dtype:
        """In training and in replay: the space's own, except that floats are float32."""
        return np.dtype(np.float32 if self.input_dtype is np.float32 else self.space.dtype)

    @functools.cached_property
    def categories(self) -> list[tuple[int, int]]:
        """The start and count of each element that is a category."""
        if isinstance(self.space, spaces.Discrete):
            return [(int(self.space.start), int(self.space.n))]
        if isinstance(self.space, spaces.MultiDiscrete):
            starts, counts = self.space.start.ravel().tolist(), self.space.nvec.ravel().tolist()
            return list(zip(starts, counts, strict=True))
        return []

    @functools.cached_property
    def features(self) -> int:
        """How many means and deviations standardise it. A picture has one for each channel."""
        if self.categories or (self.is_camera and self.stored_dtype == np.uint8):
            return 0
        return self.picture.channels if self.picture else self.size

    @functools.cached_property
    def inputs(self) -> tuple["Leaf", ...]:
        """What an export takes for it."""
        return (self,)

    def as_inputs(self, values: np.ndarray) -> dict[str, np.ndarray]:
        return {self.name: np.asarray(values, self.input_dtype)}

    def blank(self, count: int) -> np.ndarray:
        return np.zeros((count, *self.shape), self.stored_dtype)

    def samples(self, values: np.ndarray) -> np.ndarray:
        """`[samples, features]`: what its moments are taken of."""
        if self.picture:
            values = values.transpose(0, *(axis + 1 for axis in self.picture.axes))
        return values.reshape(-1, self.features)

    def describe(self) -> str:
        if picture := self.picture:
            depth = picture.channels * (self.categories[0][1] if self.categories else 1)
            order = "first" if picture.axes[-1] != len(self.shape) - 1 else "last"
            return (
                f"a {picture.height} x {picture.width} {'picture' if self.is_camera else 'board'} "
                f"with {depth} channel{'s' * (depth > 1)}{f' ({order})' * (len(self.shape) > 2)}, "
                "through convolutions"
            )
        if self.categories:
            values = f"{sum(count for _, count in self.categories):,} values"
            what = (
                f"{self.size} categories with {values} in all" if self.shape else f"one of {values}"
            )
            return f"{what}, {'embedded' if self.is_embedded else 'one-hot'}"
        count = f"{self.size:,} number{'s' * (self.size != 1)}"
        return count + f", flattened from {self.shape}" * (len(self.shape) > 1)

    def pick(self, observation: Any, batched: bool = False) -> np.ndarray:
        """This leaf of `observation`, checked for shape, in the type that it came in."""
        try:
            for key in self.path:
                observation = observation[key]
            value = np.asarray(observation)
        except (KeyError, IndexError, TypeError, ValueError):
            raise BadValue(f"{self.name} is missing or is not an array") from None
        if hasattr(observation, "iloc"):  # From pandas, where a row of mixed types has objects.
            with contextlib.suppress(TypeError, ValueError):
                value = value.astype(np.float64) if value.dtype == object else value
            value = value[0] if not batched and value.shape == (1, *self.shape) else value
        if observation is None:
            raise BadValue(f"{self.name} is None")
        if value.dtype.kind not in "biuf":
            items = np.asarray(observation, object)
            is_number = np.vectorize(lambda x: isinstance(x, numbers.Real | np.bool_), [bool])
            raise BadValue(
                f"{self.name} is not numeric: {_first_entry(items, ~is_number(items), observation)}"
                ". Leave that out, or turn it into a number"
            )
        if self.size == 1 and value.ndim >= batched and value.shape[batched:] in ((), (1,)):
            return value.reshape(value.shape[:batched] + self.shape)
        if value.shape[batched:] != self.shape or value.ndim < batched:
            expected = f"a batch of {self.shape}" if batched else self.shape
            raise BadValue(f"{self.name} has shape {value.shape}, not {expected}")
        return value

    def of_rows(self, observations: Any) -> np.ndarray:
        """This leaf of each observation, stacked and checked, if all come in one plain form."""
        for key in self.path:
            observations = list(map(operator.itemgetter(key), observations))
        batch = np.array(observations)
        if self.size == 1 and batch.ndim <= 2:
            batch = batch.reshape(len(batch), *self.shape)
        if batch.shape[1:] != self.shape or batch.dtype.kind not in "biuf":
            raise BadValue(f"{self.name} is no batch of {self.shape}")
        if batch.dtype == self.stored_dtype == np.float32 and np.isfinite(batch).all():
            return batch
        return self.cast(batch, self.stored_dtype)

    def cast(self, value: np.ndarray, dtype: Any, observation: Any = None) -> np.ndarray:
        """A copy of `value` in `dtype`, provided that this changes no meaning.

        The `observation` that it was picked from may have a label for an entry at fault.
        """
        with np.errstate(over="ignore", invalid="ignore"):
            cast: np.ndarray = value.astype(dtype)
        if cast.dtype.kind == "f":
            if not np.isfinite(cast).all():
                path = () if observation is None else self.path
                source = functools.reduce(operator.getitem, path, observation)
                raise BadValue(
                    f"{self.name} holds NaN, infinity or a value beyond float32: "
                    f"{_first_entry(value, ~np.isfinite(cast), source)}. Clip it, or put a "
                    "finite number in its place"
                )
        elif value.dtype != cast.dtype and not np.array_equal(cast, value):
            raise BadValue(f"{self.name} holds values that are not {cast.dtype}")
        elif self.categories:
            start, count = self._starts_and_counts
            index = cast.reshape(-1, self.size) - start
            if ((index < 0) | (index >= count)).any():
                raise BadValue(f"{self.name} holds a value outside {self.space}")
        return cast

    @functools.cached_property
    def _starts_and_counts(self) -> np.ndarray:
        return np.array(self.categories).T


def _first_entry(values: np.ndarray, is_bad: np.ndarray, source: Any) -> str:
    """Where the first bad value is and what it is, with its label if `source` is from pandas."""
    if not is_bad.any():
        return f"its dtype is {np.asarray(source).dtype}"
    place = tuple(np.argwhere(is_bad)[0].tolist())
    item = values[place]
    shown = str(item) if isinstance(item, numbers.Real) else f"a {type(item).__name__}"
    label = f" ({source.axes[-1][place[-1]]!r})" if place and hasattr(source, "iloc") else ""
    return f"entry {list(place)}{label} is {shown}" if place else f"it is {shown}"


def zeros(leaves: tuple[Leaf, ...], rows: int) -> dict[str, np.ndarray]:
    return {leaf.name: leaf.blank(rows) for leaf in leaves}
