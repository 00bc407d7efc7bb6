"""What an agent sees and does: all that it needs to know of an environment."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from tfrl.common.arrays import Arrays
from tfrl.common.errors import UsageError
from tfrl.spaces import masks
from tfrl.spaces.action_spaces import ANY_ACTIONS, Abilities, actions_for
from tfrl.spaces.actions import (
    Actions,
    CompositeActions,
    ContinuousActions,
    DiscreteActions,
    RowActions,
    options_of,
)
from tfrl.spaces.columns import Columns
from tfrl.spaces.leaves import BadValue, Leaf
from tfrl.spaces.masks import MASK
from tfrl.spaces.observations import Observations
from tfrl.spaces.sets import SetLeaf
from tfrl.spaces.settings import PLAIN_SPACES, SpaceSettings
from tfrl.spaces.structure import from_json, parts, to_json

SIGNATURE = "serving_default"  # The policy's, in an export.
STATE, NEXT_STATE = "state", "next_state"


class Spaces(NamedTuple):
    """Stands in for an environment where there is none."""

    observation_space: gym.Space
    action_space: gym.Space


@dataclasses.dataclass(frozen=True)
class Interface:
    observations: Observations
    actions: Actions
    is_masked: bool = False
    state_size: int = 0  # Of what the caller of a policy carries from step to step.
    columns: Columns | None = None  # Of the table that the agent learns from.
    awaits_mask: bool = False  # The environment's first reset decides on `is_masked`.

    @classmethod
    def of(
        cls,
        env: Any,
        settings: SpaceSettings = PLAIN_SPACES,
        abilities: Abilities = ANY_ACTIONS,
        subset: Sequence[str] = (),
    ) -> "Interface":
        observation_space, action_space = spaces_of(env)
        names: list[str] = getattr(getattr(env, "unwrapped", env), "get_action_meanings", list)()
        actions = actions_for(action_space, abilities, subset, names)
        observations = Observations(observation_space, settings)
        can_obey = bool(actions.choices) and abilities.masks
        if observations.picked:
            actions = RowActions(action_space, observations.picked)
            if subset or not can_obey:
                raise UsageError("pick_from needs an agent that obeys masks, and all the actions.")
        if settings.action_mask and not can_obey:
            raise UsageError(
                "action_mask needs discrete actions, and an agent that can obey a mask. Remove it."
            )
        if_offered = can_obey and settings.action_mask is None
        is_observed = if_offered and masks.in_observation(observation_space) is not None
        return cls(
            observations,
            actions,
            settings.action_mask or is_observed,
            awaits_mask=if_offered and not is_observed,
        )

    @classmethod
    def from_record(
        cls, record: dict[str, Any], settings: SpaceSettings = PLAIN_SPACES
    ) -> "Interface":
        space, table = from_json(record["action_space"]), record.get("actions")
        abilities = Abilities(choices=True, amounts="action_choices" not in record)
        # The recorded space has only the parts that are in use.
        sets, pick_from = tuple(record.get("sets", ())), record.get("pick_from")
        settings = dataclasses.replace(
            settings, observation_keys=(), sets=sets, pick_from=pick_from
        )
        observations = Observations(from_json(record["observation_space"]), settings)
        actions = actions_for(space, abilities) if table is None else DiscreteActions(space, table)
        return cls(
            observations,
            RowActions(space, observations.picked) if observations.picked else actions,
            record.get(MASK, False),
            record.get("state_size", 0),
            Columns.from_record(record),
        )

    def record(self) -> dict[str, Any]:
        record: dict[str, Any] = {
            "observation_space": to_json(self.observations.space),
            "action_space": to_json(self.actions.space),
            **self.observations.record(),
        }
        if isinstance(self.actions, DiscreteActions):
            record["actions"] = self.actions.table.tolist()
        elif not self.actions.amounts:
            record["action_choices"] = list(self.actions.choices)
        record |= self.columns.record() if self.columns else {}
        optional = {MASK: self.is_masked, "state_size": self.state_size}
        return record | {name: value for name, value in optional.items() if value}

    @functools.cached_property
    def leaves(self) -> tuple[Leaf, ...]:
        """What is kept of each step's observation."""
        space = gym.spaces.Box(0, 1, (self.actions.mask_width,), np.bool_)  # type: ignore[arg-type]
        return (*self.observations.leaves, *[Leaf(MASK, space, np.bool_)] * self.is_masked)

    @functools.cached_property
    def inputs(self) -> tuple[Leaf, ...]:
        """Of the export."""
        state = Leaf(STATE, gym.spaces.Box(-np.inf, np.inf, (self.state_size,)), np.float32)
        leaves = [one for leaf in self.leaves for one in leaf.inputs]
        if self.is_masked and isinstance(self.actions, RowActions):
            leaves[-1] = Leaf(MASK, gym.spaces.Box(0, 1, (), np.bool_), np.bool_, is_ragged=True)  # type: ignore[arg-type]
        return (*leaves, *[state] * bool(self.state_size))

    def read_mask(self, mask: Any) -> Arrays:
        """A mask that a caller has passed, or None, as a leaf."""
        if self.is_masked and mask is None:
            raise BadValue("the action mask is missing. Pass it beside the observation")
        if mask is not None and not self.is_masked:
            raise BadValue("it was not trained with action_mask=true, so it cannot obey a mask")
        return {MASK: masks.as_bools(self.actions, mask)} if self.is_masked else {}

    def as_inputs(self, stored: Arrays) -> Arrays:
        """An export's inputs for a batch of stored leaves."""
        leaves = (*self.leaves, *self.inputs[-1:] * bool(self.state_size))
        return {k: x for leaf in leaves for k, x in leaf.as_inputs(stored[leaf.name]).items()}

    def describe(self) -> list[str]:
        actions = self.actions
        count, amounts = len(actions.choices), actions.amounts
        options = f"{sum(actions.choices):,} options"
        kinds = [f"one of {options}" if count == 1 else f"{count} choices with {options} in all"]
        kinds = kinds * bool(count) + [f"{amounts} amount{'s' * (amounts > 1)}"] * bool(amounts)
        if isinstance(actions, RowActions):
            others = actions.before + actions.after
            kinds = [f"a row of {actions.leaf.name}" + f", or one of {others} more" * bool(others)]
        elif self.observations.sets and isinstance(actions.space, gym.spaces.Discrete):
            kinds[0] += " (if it names a row, set pick_from)"
        is_rounded = isinstance(actions, ContinuousActions) and actions.is_rounded
        notes = ", rounded" * is_rounded + ", with a mask" * self.is_masked
        return [*self.observations.describe(), f"action: {' and '.join(kinds)}{notes}"]

    def check_env(self, env: Any, name: str) -> "Interface":
        """Refuses an environment in which a policy with this interface could not play.

        It gives the interface for that environment, which may have more rows to pick from.
        """
        observed, theirs = spaces_of(env)
        leaves, ours = self.observations.within(observed), self.actions
        if leaves and isinstance(ours, RowActions):
            picked = next(x for x in leaves if isinstance(x, SetLeaf) and x.path == ours.leaf.path)
            actions = RowActions(theirs, picked)
            if (actions.before, actions.after) == (ours.before, ours.after):
                return dataclasses.replace(self, actions=actions)
        elif leaves and self._can_act_in(theirs):
            return self
        raise UsageError(
            f"{name} observes {observed} and takes {theirs}, but the policy "
            f"observes {self.observations.space} and gives {self.actions.space}."
        )

    def _can_act_in(self, space: gym.Space) -> bool:
        """Amounts may have other bounds."""
        actions, theirs = self.actions, dict(parts(space))
        leaves = actions.leaves if isinstance(actions, CompositeActions) else {(): actions}
        return leaves.keys() == theirs.keys() and all(
            _have_like_options(leaf.space, theirs[path])
            if leaf.choices
            else isinstance(theirs[path], gym.spaces.Box) and leaf.space.shape == theirs[path].shape
            for path, leaf in leaves.items()
        )


def _have_like_options(one: gym.Space, other: gym.Space) -> bool:
    """The dtype may differ, since Minari does not record a Discrete's."""
    are_discrete = isinstance(one, gym.spaces.Discrete) and isinstance(other, gym.spaces.Discrete)
    return np.array_equal(options_of(one), options_of(other)) if are_discrete else one == other


def spaces_of(env: Any) -> tuple[gym.Space, gym.Space]:
    """Of one environment, also within a vector of them."""
    prefix = "single_" if isinstance(env, gym.vector.VectorEnv) else ""
    names = f"{prefix}observation_space", f"{prefix}action_space"
    for name in names:
        if getattr(env, name, None) is None:
            raise UsageError(f"The environment has no {name}. Set it in its __init__.")
    return getattr(env, names[0]), getattr(env, names[1])
