"""Walks Tuples and Dicts of spaces, names their parts, and records them as JSON."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.common.errors import UsageError

Path = tuple[str | int, ...]
ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
FROM_OLD_GYM = (
    "is from the old gym package. Change `import gym` to `import gymnasium as gym`, and return "
    "(observation, info) from reset() and (observation, reward, terminated, truncated, info) "
    "from step(). If you cannot change it, wrap it in shimmy's GymV21CompatibilityV0 or "
    "GymV26CompatibilityV0."
)


def parts(space: spaces.Space, path: Path = ()) -> Iterator[tuple[Path, spaces.Space]]:
    if isinstance(space, spaces.Dict):
        for key in sorted(space.keys(), key=str):
            yield from parts(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space):
            yield from parts(part, (*path, index))
    elif is_from_old_gym(space):
        raise UsageError(f"The space {space} {FROM_OLD_GYM}")
    else:
        yield path, space


def assemble(space: spaces.Space, values: Mapping[Path, Any], path: Path = ()) -> Any:
    """The element of `space` that has these parts."""
    if isinstance(space, spaces.Dict):
        return {key: assemble(space[key], values, (*path, key)) for key in space}
    if isinstance(space, spaces.Tuple):
        return tuple(assemble(part, values, (*path, index)) for index, part in enumerate(space))
    return values[path]


def name_for(whole: str, path: Path) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "_", "_".join(map(str, (whole, *path))))


def is_from_old_gym(value: object) -> bool:
    return any(kind.__module__.partition(".")[0] == "gym" for kind in type(value).__mro__)


def unsupported(space: object) -> UsageError:
    return UsageError(
        f"The space {space} is not supported. Use Gymnasium's Box, Discrete, MultiDiscrete or "
        "MultiBinary, or a Tuple, Dict or Sequence of them."
    )


def to_json(space: spaces.Space) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        keys = [key.item() if isinstance(key, np.generic) else key for key in space]
        return {"type": "Dict", "spaces": [[key, to_json(space[key])] for key in keys]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [to_json(part) for part in space]}
    if isinstance(space, spaces.Sequence):
        return {"type": "Sequence", "item": to_json(space.feature_space), "stack": space.stack}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.array(space.n).tolist()}
    dtype = str(space.dtype)
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": dtype}
    if isinstance(space, spaces.MultiDiscrete):
        counts, start = space.nvec.tolist(), space.start.tolist()
        return {"type": "MultiDiscrete", "n": counts, "start": start, "dtype": dtype}
    if isinstance(space, spaces.Box):
        bounds = {"low": _bound(space.low), "high": _bound(space.high)}
        return {"type": "Box", "shape": list(space.shape), "dtype": dtype, **bounds}
    raise unsupported(space)


def from_json(record: dict[str, Any]) -> spaces.Space:
    match record["type"]:
        case "Dict":
            return spaces.Dict([(key, from_json(part)) for key, part in record["spaces"]])
        case "Tuple":
            return spaces.Tuple([from_json(part) for part in record["spaces"]])
        case "Sequence":
            return spaces.Sequence(from_json(record["item"]), stack=record["stack"])
        case "MultiBinary":
            return spaces.MultiBinary(record["n"])
        case "Discrete":
            return spaces.Discrete(record["n"], start=record["start"], dtype=record["dtype"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(record["n"], dtype=record["dtype"], start=record["start"])
    shape, dtype = tuple(record["shape"]), np.dtype(record["dtype"])
    low, high = (
        np.broadcast_to(np.array(record[side], dtype), [int(np.prod(shape))]).reshape(shape).copy()
        for side in ("low", "high")
    )
    return spaces.Box(low, high, shape, dtype.type)


def _bound(bound: np.ndarray) -> list[Any]:
    """One value if all are equal. Infinity is text, since JSON has none."""
    flat = bound.ravel()
    values = flat[:1] if np.all(flat == flat[:1]) else flat
    return [value if np.isfinite(value) else str(value) for value in values.tolist()]
