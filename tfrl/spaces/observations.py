"""An observation as named leaves: one array for each part of its space, in a dtype of its own."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.common.errors import UsageError, suggestion
from tfrl.spaces.leaves import Leaf
from tfrl.spaces.masks import MASK
from tfrl.spaces.pictures import is_byte_image, picture_of
from tfrl.spaces.sets import MOST_ITEMS, SetLeaf
from tfrl.spaces.settings import PLAIN_SPACES, SpaceSettings
from tfrl.spaces.structure import ARRAY_SPACES, Path, name_for, parts, unsupported

IGNORE, _LONE = "ignore", "observation"


class Observations:
    def __init__(self, space: spaces.Space, settings: SpaceSettings = PLAIN_SPACES) -> None:
        wanted = dict(_chosen(space, settings.observation_keys))
        picked = _named(wanted, "pick_from", settings.pick_from) if settings.pick_from else None
        named = {_named(wanted, "sets", name) for name in settings.sets if name != IGNORE}
        if picked is not None:  # A mask goes by the order of the rows, so it is no feature.
            wanted, named = {k: x for k, x in wanted.items() if k[:1] != (MASK,)}, named | {picked}
        usable: dict[Path, Leaf] = {}
        for path, part in wanted.items():
            if path in named or (IGNORE not in settings.sets and _is_a_set(part)):
                usable[path] = _set_leaf(path, part, settings.one_hot_limit)
            elif isinstance(part, ARRAY_SPACES):
                usable[path] = _leaf(path, part, settings)
            elif path and not _is_text(part) and IGNORE not in settings.sets:
                raise UsageError(
                    f"{_dotted(path)}: {unsupported(part)} To leave it out, list the other keys "
                    "in observation_keys."
                )
        if not usable:
            raise unsupported(next(iter(wanted.values()), space))
        self.space, self.leaves = _only(space, list(usable)), tuple(usable.values())
        self.sets = [leaf for leaf in self.leaves if isinstance(leaf, SetLeaf)]
        self.picked = next((leaf for leaf in self.sets if leaf.path == picked), None)
        # The kind of space of each part that cannot be used, by name.
        self.left_out = {
            name_for("observation", path): type(wanted[path]).__name__
            for path in wanted
            if path not in usable
        }
        names = [one.name for leaf in self.leaves for one in leaf.inputs]
        if len({name.lower() for name in names}) < len(names):  # SavedModels ignore case.
            raise UsageError(
                f"The parts of {space} need distinct names, apart from letter case and "
                f"punctuation; they give {names}. Rename a key."
            )
        self.arrays = [leaf for leaf in self.leaves if not isinstance(leaf, SetLeaf)]
        self.numbers = [x for x in self.arrays if not x.picture and not x.categories]
        first = self.leaves[0]
        is_plain = first.input_dtype is np.float32 and not first.path and not self.sets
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
        return self._as_inputs(lambda leaf: np.stack([leaf.pick(x) for x in observations]))

    def batch_inputs(self, batch: Any) -> Arrays:
        """An export's inputs for an observation whose every leaf leads with a batch axis."""
        return self._as_inputs(lambda leaf: leaf.pick(batch, batched=True))

    def record(self) -> dict[str, Any]:
        """The settings that say how its space is read as sets."""
        padded = [_dotted(leaf.path) or _LONE for leaf in self.sets if leaf.is_padded]
        picked = self.picked and (_dotted(self.picked.path) or _LONE)
        return {name: x for name, x in (("sets", padded), ("pick_from", picked)) if x}

    def within(self, space: spaces.Space) -> list[Leaf] | None:
        """Its leaves in `space`, if a policy for these can read that. Bounds may differ."""
        offered, found = dict(parts(space)), list[Leaf]()
        for leaf in self.leaves:
            part = offered.get(leaf.path)
            if isinstance(leaf, SetLeaf) and type(part) is type(leaf.space) and _has_rows(part):
                found.append(_set_leaf(leaf.path, part, PLAIN_SPACES.one_hot_limit))
            elif isinstance(part, ARRAY_SPACES):
                found.append(_leaf(leaf.path, part, PLAIN_SPACES))
        return found if list(map(_form, found)) == list(map(_form, self.leaves)) else None

    def _as_inputs(self, pick: Callable[[Leaf], np.ndarray]) -> Arrays:
        each = (leaf.as_inputs(leaf.cast(pick(leaf), leaf.input_dtype)) for leaf in self.leaves)
        return {name: values for inputs in each for name, values in inputs.items()}


def _form(leaf: Leaf) -> tuple[Any, ...]:
    columns = list(map(_form, leaf.columns)) if isinstance(leaf, SetLeaf) else None
    return leaf.path, leaf.shape, leaf.input_dtype, leaf.categories, columns


def _is_a_set(space: Any) -> bool:
    kinds = parts(space.feature_space) if isinstance(space, spaces.Sequence) else ()
    found = [isinstance(part, ARRAY_SPACES) for _, part in kinds]
    return bool(found) and all(found)


def _has_rows(space: Any) -> bool:
    return _is_a_set(space) or (isinstance(space, spaces.Box) and bool(space.shape))


def _is_text(space: spaces.Space) -> bool:
    """Any space of strings, such as MiniGrid's mission."""
    dtype = getattr(space, "feature_space", space).dtype
    return dtype is not None and dtype.kind == "U"


def _set_leaf(path: Path, space: Any, one_hot_limit: int) -> SetLeaf:
    name = name_for("observation", path)
    if not _has_rows(space):
        raise UsageError(
            f"{name} cannot be a set: it is {space}. Use a Box with a row for each item, or a "
            "Sequence of arrays or of Dicts of them."
        )
    is_padded = isinstance(space, spaces.Box)
    item = spaces.Box(-np.inf, np.inf, space.shape[1:]) if is_padded else space.feature_space
    columns = tuple(Leaf(name_for(name, at), x, _number_type(x), at) for at, x in parts(item))
    leaf = SetLeaf(name, space, np.float32, path, columns=columns)
    if is_padded and space.shape[0] > MOST_ITEMS:
        raise UsageError(f"{name} has {space.shape[0]:,} rows, over the limit of {MOST_ITEMS:,}.")
    if any(count > one_hot_limit for *_, count in leaf.item_categories):
        raise UsageError(
            f"An item of {name} has a category with over {one_hot_limit:,} values. Describe the "
            "item by numbers, or raise one_hot_limit."
        )
    return leaf


def _named(found: dict[Path, spaces.Space], setting: str, name: str) -> Path:
    known = {name_for("observation", path): path for path in found}
    keys = {_dotted(path) or _LONE: path for path in found}
    if name not in known | keys:
        raise UsageError(
            f"{setting}: the observation has no '{name}'.{suggestion(name, keys)} Choose from: "
            f"{', '.join(keys)}."
        )
    return (known | keys)[name]


def _number_type(space: spaces.Space) -> type:
    return np.float32 if np.issubdtype(space.dtype, np.floating) else np.int64


def _leaf(path: Path, space: spaces.Space, settings: SpaceSettings) -> Leaf:
    counts = np.max(getattr(space, "nvec", space.n if isinstance(space, spaces.Discrete) else 0))
    is_embedded = bool(counts > settings.one_hot_limit)
    return Leaf(
        name_for("observation", path),
        space,
        np.uint8 if is_byte_image(space) else _number_type(space),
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
