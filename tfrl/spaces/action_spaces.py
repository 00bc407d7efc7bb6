"""How an agent of a given kind can act in an action space."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from tfrl.common.errors import UsageError, suggestion
from tfrl.spaces.actions import (
    Actions,
    CompositeActions,
    ContinuousActions,
    DiscreteActions,
    PartActions,
    options_of,
    output_names,
)
from tfrl.spaces.structure import ARRAY_SPACES, parts

MOST_COMBINATIONS = 4096  # Up to so many, an agent that weighs combinations has a value for each.
MOST_OPTIONS = 100_000  # In all the parts together.


class Abilities(NamedTuple):
    """What an algorithm's actions can be."""

    choices: bool = False
    amounts: bool = False
    combinations: bool = False  # It treats a few combinations of parts as one choice.
    masks: bool = False

    def cover(self, space: spaces.Space) -> bool:
        return all(
            (self.amounts and isinstance(part, spaces.Box))
            or (self.choices and _is_countable(part))
            for _, part in parts(space)
        )


ANY_ACTIONS = Abilities(choices=True, amounts=True)


def actions_for(
    space: spaces.Space,
    abilities: Abilities = ANY_ACTIONS,
    subset: Sequence[str] = (),
    names: Sequence[str] = (),
) -> Actions:
    """`subset` picks discrete actions by number, or from `names`."""
    found = dict(parts(space))
    if not found or not all(isinstance(part, ARRAY_SPACES) for part in found.values()):
        raise UsageError(
            f"No agent fits the action space {space}. Wrap the environment so that it takes a Box, "
            "Discrete, MultiDiscrete or MultiBinary, or a Tuple or Dict of them."
        )
    if isinstance(space, spaces.Discrete):
        values = range(int(space.start), int(space.start + space.n))
        return DiscreteActions(space, _pick(subset, values, names) if subset else values)
    if subset:
        raise UsageError(f"actions picks from a Discrete space, but this one is {space}.")
    leaves = {path: _leaf(part, abilities) for path, part in found.items()}
    if () not in leaves:
        return _named_apart(CompositeActions(space, leaves))
    whole = leaves[()]
    if whole.choices and abilities.combinations and math.prod(whole.choices) <= MOST_COMBINATIONS:
        every = np.array(list(itertools.product(*map(range, whole.choices))))
        return DiscreteActions(space, whole.to_env(every))
    return whole


def _is_countable(space: spaces.Space) -> bool:
    if not isinstance(space, spaces.Box):
        return isinstance(space, ARRAY_SPACES)
    return space.dtype.kind != "f" and bool(np.sum(1.0 + space.high - space.low) <= MOST_OPTIONS)


def _leaf(space: spaces.Space, abilities: Abilities) -> PartActions | ContinuousActions:
    if isinstance(space, spaces.Box) and (abilities.amounts or not _is_countable(space)):
        return ContinuousActions(space)
    if (options := options_of(space)[1].sum()) > MOST_OPTIONS:
        raise UsageError(
            f"The parts of the action space have {options:,} options in all, over the limit of "
            f"{MOST_OPTIONS:,}. For quantities, use a Box."
        )
    return PartActions(space)


def _named_apart(actions: CompositeActions) -> CompositeActions:
    names = output_names(actions)
    if len({name.lower() for name in names}) < len(names):
        raise UsageError(
            f"The parts of {actions.space} need distinct names, apart from letter case and "
            f"punctuation; they give {names}. Rename a key."
        )
    return actions


def _pick(subset: Sequence[str], values: range, names: Sequence[str]) -> list[int]:
    # A log's actions may be a few codes from a range that is too long to list.
    known = {x: int(x) for x in subset if x.removeprefix("-").isdecimal() and int(x) in values}
    known |= {name.upper(): value for name, value in zip(names, values, strict=False)}
    for wanted in subset:
        if wanted.upper() not in known:
            raise UsageError(
                f"Unknown action '{wanted}'.{suggestion(wanted, names)} "
                f"Choose from: {', '.join(names or map(str, values[:100]))}."
            )
    picked = [known[wanted.upper()] for wanted in subset]
    if len(set(picked)) < len(picked):
        raise UsageError("actions names an action twice. Remove the repeat.")
    return picked
