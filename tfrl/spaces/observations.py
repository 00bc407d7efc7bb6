"""An observation as named leaves: one array for each part of its space, in a dtype of its own."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.common.errors import UsageError, suggestion
from tfrl.spaces.leaves import Leaf
from tfrl.spaces.pictures import is_byte_image, picture_of
from tfrl.spaces.settings import PLAIN_SPACES, SpaceSettings
from tfrl.spaces.structure import ARRAY_SPACES, Path, name_for, parts, unsupported


class Observations:
    def __init__(self, space: spaces.Space, settings: SpaceSettings = PLAIN_SPACES) -> None:
        wanted = dict(_chosen(space, settings.observation_keys))
        usable = {path: part for path, part in wanted.items() if isinstance(part, ARRAY_SPACES)}
        if not usable:
            raise unsupported(next(iter(wanted.values()), space))
        self.space = _only(space, list(usable))
        self.leaves = tuple(_leaf(path, part, settings) for path, part in usable.items())
        # The kind of space of each part that cannot be used, by name.
        self.left_out = {
            name_for("observation", path): type(wanted[path]).__name__
            for path in wanted
            if path not in usable
        }
        names = [leaf.name for leaf in self.leaves]
        if len({name.lower() for name in names}) < len(names):  # SavedModels ignore case.
            raise UsageError(
                f"The parts of {space} need distinct names, apart from letter case and "
                f"punctuation; they give {names}. Rename a key."
            )
        self.numbers = [x for x in self.leaves if not x.picture and not x.categories]
        first = self.leaves[0]
        is_plain = first.input_dtype is np.float32 and not first.path
        self._plain_shape = first.shape if is_plain else None

    @property
    def kind(self) -> str:
        """What the defaults and the torso go by."""
        if any(leaf.is_camera for leaf in self.leaves):
            return "image"
        return "board" if any(leaf.picture for leaf in self.leaves) else "vector"

    def describe(self) -> list[str]:
        used = [f"{leaf.name}: {leaf.describe()}" for leaf in self.leaves]
        return used + [
            f"{name}: left out, since a network cannot read a {kind}"
            for name, kind in self.left_out.items()
        ]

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
            leaf.name: leaf.cast(leaf.pick(observation), leaf.stored_dtype, observation)
            for leaf in self.leaves
        }

    def read_rows(self, observations: Sequence[Any]) -> Arrays:
        """As `read`, for many at once. Only if that fails is each read alone."""
        if len(observations) > 1:
            with contextlib.suppress(LookupError, TypeError, ValueError):
                return {leaf.name: leaf.of_rows(observations) for leaf in self.leaves}
            return arrays.stack(list(map(self.read, observations)))
        return {name: values[None] for name, values in self.read(observations[0]).items()}

    def read_batch(self, batch: Any) -> Arrays:
        """As `read`, for an observation whose every leaf leads with a batch axis."""
        return {x.name: x.cast(x.pick(batch, batched=True), x.stored_dtype) for x in self.leaves}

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

    def are_within(self, space: spaces.Space) -> bool:
        """Whether a policy for these can read an observation of `space`; bounds may differ."""
        offered = {path: part for path, part in parts(space) if isinstance(part, ARRAY_SPACES)}

        def form(leaf: Leaf) -> tuple[Any, ...]:
            return leaf.shape, leaf.input_dtype, leaf.categories

        return all(
            leaf.path in offered
            and form(leaf) == form(_leaf(leaf.path, offered[leaf.path], PLAIN_SPACES))
            for leaf in self.leaves
        )


def _leaf(path: Path, space: spaces.Space, settings: SpaceSettings) -> Leaf:
    dtype: type = np.float32 if np.issubdtype(space.dtype, np.floating) else np.int64
    counts = np.max(getattr(space, "nvec", space.n if isinstance(space, spaces.Discrete) else 0))
    is_embedded = bool(counts > settings.one_hot_limit)
    return Leaf(
        name_for("observation", path),
        space,
        np.uint8 if is_byte_image(space) else dtype,
        path,
        None if is_embedded else picture_of(space, settings.channels, is_whole=not path),
        is_embedded,
    )


def _chosen(space: spaces.Space, keys: Sequence[str]) -> Iterator[tuple[Path, spaces.Space]]:
    found = list(parts(space))
    known = {_dotted(path[: end + 1]): None for path, _ in found for end in range(len(path))}
    for key in keys:
        if key not in known:
            hint = f"Its keys are: {', '.join(known)}." if known else "It is not a Dict."
            raise UsageError(
                f"observation_keys: the observation has no '{key}'.{suggestion(key, known)} {hint}"
            )
    for path, part in found:
        if not keys or any(_dotted(path[: end + 1]) in keys for end in range(len(path))):
            yield path, part


def _dotted(path: Path) -> str:
    return ".".join(map(str, path))


def _only(space: spaces.Space, paths: list[Path]) -> spaces.Space:
    """`space` without its other parts. In a Tuple an empty one keeps their place."""
    if len(paths) == len(list(parts(space))):
        return space

    def within(key: Any) -> list[Path]:
        return [path[1:] for path in paths if path[0] == key]

    if isinstance(space, spaces.Dict):
        return spaces.Dict([(k, _only(space[k], within(k))) for k in space if within(k)])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(_only(part, within(index)) for index, part in enumerate(space))
    return spaces.Tuple(())
