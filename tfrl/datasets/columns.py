"""Which columns of a table are what, and how a space's values lie in columns."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.common.errors import UsageError, suggestion
from tfrl.spaces.columns import loose_name
from tfrl.spaces.interface import Interface
from tfrl.spaces.structure import name_for, parts

# The names that a role's column goes by. The first that the table has is taken.
_SINGLE = {
    "episode": ("episode", "episode_id"),
    "step": ("step",),
    "reward": ("reward",),
    "propensity": ("propensity",),
    "terminated": ("terminated", "terminal", "done"),
    "truncated": ("truncated", "timeout", "done"),
}
_SEVERAL = {
    "observation": re.compile(r"obs(ervation)?(_.*|\d+)?"),
    "next_observation": re.compile(r"next_obs(ervation)?(_.*|\d+)?"),
    "action": re.compile(r"action(?!_mask)(_.*|\d+)?"),
    "action_mask": re.compile(r"action_mask_?\d+"),
}
CATEGORIES = "categories"  # No role of its own: it says how columns that have one are read.
Roles = dict[str, list[int]]  # The places of each role's columns.


def given_names(columns: Mapping[str, Any]) -> dict[str, list[str]]:
    """From the setting `dataset_columns`."""
    named, roles = {}, [*_SEVERAL, *_SINGLE, CATEGORIES]
    for role, value in columns.items():
        if (known := loose_name(role)) not in roles:
            hint = suggestion(role, roles) or f" Choose from: {', '.join(roles)}."
            raise UsageError(f"dataset_columns has no role '{role}'.{hint}")
        names = value if isinstance(value, list) else [value]
        named[known] = [str(name) for name in names if name is not None]
        if known in _SINGLE and len(named[known]) > 1:
            raise UsageError(f"dataset_columns: {known} takes one column, not {value}.")
    return named


def is_wanted(name: str, named: Mapping[str, list[str]]) -> bool:
    known = (loose_name(one) for names in (*named.values(), *_SINGLE.values()) for one in names)
    return name in known or any(usual.fullmatch(name) for usual in _SEVERAL.values())


def find_roles(
    source: str, header: list[str], named: Mapping[str, list[str]], interface: Interface | None
) -> Roles:
    """A role that is not named goes to the columns with its usual names."""
    loose = list(map(loose_name, header))

    def place_of(name: str) -> int:
        places = [place for place, cell in enumerate(header) if cell == name]
        places = places or [place for place, cell in enumerate(loose) if cell == loose_name(name)]
        if len(places) > 1:
            raise UsageError(f"{source} has {len(places)} columns named '{name}'. Rename one.")
        if not places:
            raise UsageError(
                f"{source} has no column '{name}'.{suggestion(name, header)} Its columns are: "
                f"{', '.join(header[:40])}."
            )
        return places[0]

    roles = {role: list(map(place_of, names)) for role, names in named.items()}
    expected = recorded_names(interface) if interface else {}
    for role in (role for role in (*_SEVERAL, *_SINGLE) if role not in named):
        shares = (CATEGORIES, "observation") if role == "step" else (CATEGORIES,)
        taken = {place for other in roles.keys() - shares for place in roles[other]}
        free = [name for place, name in enumerate(loose) if place not in taken]
        if role in _SINGLE:
            names = [name for name in _SINGLE[role] if name in free][:1]
        else:
            names = sorted(filter(_SEVERAL[role].fullmatch, free), key=_natural)
            in_order = list(map(loose_name, expected.get(role, [])))
            if role == "next_observation":
                in_order = [f"next_{loose[place]}" for place in roles["observation"]]
            names = in_order if in_order and set(in_order) <= set(free) else names
        roles[role] = list(map(place_of, names))
    return {role: places for role, places in roles.items() if places}


def recorded_names(interface: Interface) -> dict[str, list[str]]:
    """One column for each number, leaf after leaf."""

    def names(whole: str, space: spaces.Space) -> list[str]:
        return [
            name_for(whole, (*path, *([index] if part.shape else [])))
            for path, part in parts(space)
            for index in range(math.prod(part.shape or ()))
        ]

    mask_width = interface.actions.mask_width * interface.is_masked
    return {
        "observation": names("observation", interface.observations.space),
        "action": names("action", interface.actions.space),
        "action_mask": [f"action_mask_{index}" for index in range(mask_width)],
    }


def flat(space: spaces.Space, value: Any, leading: Sequence[int] = ()) -> np.ndarray:
    """A value of `space`, or a batch of them, in the order of its columns."""
    pieces = []
    for path, _ in parts(space):
        piece = value
        for key in path:
            piece = piece[key]
        pieces.append(np.asarray(piece, np.float64).reshape(*leading, -1))
    return np.concatenate(pieces, axis=-1)


def _natural(name: str) -> list[Any]:
    return [int(piece) if piece.isdecimal() else piece for piece in re.split(r"(\d+)", name)]
