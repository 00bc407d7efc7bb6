"""The host's side of acting, for the learner's own environments and for an actor's."""

from typing import Any

import numpy as np

from tfrl.agents.exploration import Explorer
from tfrl.agents.spec import AgentSpec
from tfrl.common.arrays import Arrays, Field
from tfrl.common.errors import Diverged
from tfrl.experience.carried import MEMORY, Carried
from tfrl.spaces.masks import MASK


class Acting:
    def __init__(self, spec: AgentSpec, carried: dict[str, Field]) -> None:
        self.explorer = Explorer(spec)
        self._carried = Carried(carried, spec.num_envs)
        self.next_memory: np.ndarray | None = None  # From the choice of an action until its step.

    def inputs(self, observations: Arrays) -> dict[str, Any]:
        """For the cycle."""
        leaves = observations | self._carried.arrays
        return {"observation": leaves, "state": self.explorer.acting_state}

    def warm_up_actions(self, observations: Arrays, step: int) -> np.ndarray | None:
        if not self.explorer.is_warming_up(step):
            return None
        return self.explorer.random_actions(step, observations.get(MASK))

    def actions(self, outputs: Arrays, observations: Arrays, step: int) -> np.ndarray:
        """From the cycle's outputs."""
        if not np.isfinite(outputs["actions"]).all():
            raise Diverged(step, "the policy's action is not finite")
        self.next_memory = outputs.get(MEMORY)
        return self.explorer.perturb(outputs["actions"], step, observations.get(MASK))

    def advance(self, observations: Arrays, actions: np.ndarray, ended: np.ndarray) -> Arrays:
        """Takes in a step. Returns its observations, with the memory that they were met with."""
        carried = self._carried
        if MEMORY in carried.arrays:
            observations = observations | {MEMORY: carried.arrays[MEMORY].copy()}
        if carried.arrays:
            carried.advance(observations, actions, self.next_memory)
            self.next_memory = None
        self.end_episodes(ended)
        return observations

    def end_episodes(self, ended: np.ndarray) -> None:
        self.explorer.end_episodes(ended)
        self._carried.forget(ended)

    def state(self) -> dict[str, Any]:
        carried = {"carried": self._carried.arrays, "next_memory": self.next_memory}
        return {"explorer": self.explorer.state()} | carried

    def restore(self, state: dict[str, Any]) -> None:
        if state["explorer"] is not None:  # Otherwise the agent has other environments now.
            self.explorer.restore(state["explorer"])
            self._carried.arrays, self.next_memory = state["carried"], state["next_memory"]
