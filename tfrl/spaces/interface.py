"""What an agent sees and does: all that it needs to know of an environment."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import gymnasium as gym

from tfrl.common.errors import UsageError
from tfrl.spaces import records
from tfrl.spaces.actions import Actions, DiscreteActions, actions_for
from tfrl.spaces.observations import Observations


@dataclasses.dataclass(frozen=True)
class Interface:
    observations: Observations
    actions: Actions

    @classmethod
    def of(cls, env: gym.Env, subset: Sequence[str] = ()) -> "Interface":
        for name in ("observation_space", "action_space"):
            if not hasattr(env, name):
                raise UsageError(f"The environment has no {name}. Set it in its __init__.")
        names: list[str] = getattr(env.unwrapped, "get_action_meanings", list)()
        return cls(
            Observations(env.observation_space), actions_for(env.action_space, subset, names)
        )

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Interface":
        space, table = records.rebuild(record["action_space"]), record.get("actions")
        return cls(
            Observations(records.rebuild(record["observation_space"])),
            actions_for(space) if table is None else DiscreteActions(space, table),
        )

    def record(self) -> dict[str, Any]:
        record: dict[str, Any] = {
            "observation_space": records.describe(self.observations.space),
            "action_space": records.describe(self.actions.space),
        }
        if isinstance(self.actions, DiscreteActions):
            record["actions"] = self.actions.table.tolist()
        return record

    def check_env(self, env: gym.Env, name: str) -> None:
        """Refuses an environment in which a policy with this interface could not play."""
        mine, theirs = self.actions.space, env.action_space
        same_actions = type(mine) is type(theirs) and mine.shape == theirs.shape
        if same_actions and isinstance(self.actions, DiscreteActions):
            same_actions = mine == theirs
        if not same_actions or not self.observations.fits(Observations(env.observation_space)):
            raise UsageError(
                f"{name} observes {env.observation_space} and takes {theirs}, but the policy "
                f"observes {self.observations.space} and gives {mine}."
            )
