"""Gymnasium spaces as JSON, so that an export or a checkpoint can record them."""

from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.spaces.structure import unsupported


def describe(space: spaces.Space) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        keys = [key.item() if isinstance(key, np.generic) else key for key in space]
        return {"type": "Dict", "spaces": [[key, describe(space[key])] for key in keys]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [describe(part) for part in space]}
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


def rebuild(record: dict[str, Any]) -> spaces.Space:
    match record["type"]:
        case "Dict":
            return spaces.Dict([(key, rebuild(part)) for key, part in record["spaces"]])
        case "Tuple":
            return spaces.Tuple([rebuild(part) for part in record["spaces"]])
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
