"""Which columns of a table are what, and how a space's values lie in columns."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.common.errors import UsageError, suggestion
from tfrl.datasets.table import Table
from tfrl.spaces.interface import Interface
from tfrl.spaces.structure import name_for, parts
from tfrl.storage.sheets import loose_name

SINGLE = ("episode", "step", "reward", "terminated", "truncated")
_USUAL = {
    "observation": re.compile(r"obs(ervation)?(_.*|\d+)?"),
    "action": re.compile(r"action(?!_mask)(_.*|\d+)?"),
    "action_mask": re.compile(r"action_mask_?\d+"),
    **{role: re.compile(role) for role in SINGLE},
}
Roles = dict[str, list[int]]  # The places of each role's columns.


def given_names(columns: Mapping[str, Any]) -> dict[str, list[str]]:
    """From the setting `dataset_columns`."""
    named = {}
    for role, value in columns.items():
        if (known := loose_name(role)) not in _USUAL:
            hint = suggestion(role, _USUAL) or f" Choose from: {', '.join(_USUAL)}."
            raise UsageError(f"dataset_columns has no role '{role}'.{hint}")
        named[known] = [
            str(x) for x in (value if isinstance(value, list) else [value]) if x is not None
        ]
        if known in SINGLE and len(named[known]) > 1:
            raise UsageError(f"dataset_columns: {known} takes one column, not {value}.")
    return named


def is_wanted(name: str, named: Mapping[str, list[str]]) -> bool:
    is_named = any(name == loose_name(one) for names in named.values() for one in names)
    return is_named or any(usual.fullmatch(name) for usual in _USUAL.values())


def find_roles(table: Table, named: Mapping[str, list[str]], interface: Interface | None) -> Roles:
    """A role that is not named goes to the columns with its usual names."""
    header = [loose_name(name) for name in table.header]
    roles = {role: [_place(table, name) for name in names] for role, names in named.items()}
    taken = {place for places in roles.values() for place in places}
    recorded = recorded_names(interface) if interface else {}
    for role, usual in _USUAL.items():
        if role in roles or (role == "step" and named):
            continue
        names = [
            name
            for place, name in enumerate(header)
            if usual.fullmatch(name) and place not in taken
        ]
        expected = list(map(loose_name, recorded.get(role, [])))
        names = expected if sorted(expected) == sorted(names) else sorted(names, key=_natural)
        roles[role] = [_place(table, name) for name in names]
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


def _place(table: Table, name: str) -> int:
    places = [place for place, cell in enumerate(table.header) if cell == name] or [
        place for place, cell in enumerate(table.header) if loose_name(cell) == loose_name(name)
    ]
    if len(places) > 1:
        raise UsageError(f"{table.path} has {len(places)} columns named '{name}'. Rename one.")
    if not places:
        raise UsageError(
            f"{table.path} has no column '{name}'.{suggestion(name, table.header)} Its columns "
            f"are: {', '.join(table.header[:40])}."
        )
    return places[0]


def _natural(name: str) -> list[Any]:
    return [int(piece) if piece.isdecimal() else piece for piece in re.split(r"(\d+)", name)]
