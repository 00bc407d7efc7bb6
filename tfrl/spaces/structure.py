"""Walks Tuples and Dicts of spaces, and names their parts."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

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
        "MultiBinary, or a Tuple or Dict of them."
    )
