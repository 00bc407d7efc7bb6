"""The host's side of acting, here or in an actor: exploration, and what episodes carry."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tfrl.agents.spec import AgentSpec
from tfrl.algorithms.declaration import REACH, Acted
from tfrl.common.arrays import Arrays, Field
from tfrl.common.errors import Diverged
from tfrl.common.seeding import generator
from tfrl.experience.carried import MEMORY, Carried
from tfrl.spaces import masks
from tfrl.spaces.masks import MASK


class Explorer:
    def __init__(self, spec: AgentSpec) -> None:
        self._actions, self._holding = spec.interface.actions, spec.holding
        self._random_steps = spec.sampler.pace.warmup_steps if spec.warms_up_at_random else 0
        self._rng = generator(spec.seed, "exploration")
        self._noise = spec.algorithm.noise(spec.settings, self._actions, spec.num_envs)
        self._epsilon_at = functools.partial(spec.algorithm.epsilon, spec.settings)
        # What each environment carries through an episode, for the learner's `act`.
        self.acting_state: Arrays = {"episode_seed": self._draw_seeds(spec.num_envs)}
        self._held: np.ndarray = np.zeros(
            (spec.num_envs, *self._actions.shape), self._actions.dtype
        )
        self._steps_left = np.zeros(spec.num_envs, np.int64)  # For which each goes on being held.

    def is_warming_up(self, step: int) -> bool:
        return step < self._random_steps

    def random_actions(self, step: int, mask: np.ndarray | None) -> np.ndarray:
        return self._with_random_actions(self._held, 1.0, step, mask)

    def perturb(
        self, proposed: np.ndarray, step: int, mask: np.ndarray | None, reach: Any = 1.0
    ) -> np.ndarray:
        actions = self._noise.perturb(proposed, reach, self._rng) if self._noise else proposed
        epsilon = self._epsilon_at(step)
        return self._with_random_actions(actions, epsilon, step, mask) if epsilon else actions

    def end_episodes(self, ended: np.ndarray) -> None:
        self.acting_state["episode_seed"][ended] = self._draw_seeds(int(np.count_nonzero(ended)))
        self._steps_left[ended] = 0
        if self._noise:
            self._noise.end_episodes(ended)

    def metrics(self, step: int) -> dict[str, float]:
        metrics, epsilon = self._noise.metrics() if self._noise else {}, self._epsilon_at(step)
        return metrics if epsilon is None else metrics | {"epsilon": epsilon}

    def state(self) -> dict[str, Any]:
        return {
            "rng": self._rng.bit_generator.state,
            "acting": self.acting_state,
            "noise": self._noise.state if self._noise else {},
            "held": [self._held, self._steps_left],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._rng.bit_generator.state, self.acting_state = state["rng"], state["acting"]
        self._held[:], self._steps_left[:] = state["held"]
        if self._noise:
            self._noise.state |= state["noise"]

    def _with_random_actions(
        self, actions: np.ndarray, share: float, step: int, mask: np.ndarray | None
    ) -> np.ndarray:
        """Makes this share of all steps random, in runs of one action (Dabney et al. 2021).

        Actions that change at every step cancel out, and never get far from the start.
        """
        longest = self._holding.longest_hold_steps if step < self._holding.hold_until_step else 1
        chance = share / (share + (1 - share) * (1 + longest) / 2)
        if mask is not None:
            self._steps_left *= masks.allow(self._actions, mask, self._held)
        starts = (self._rng.random(len(actions)) < chance) & (self._steps_left == 0)
        if count := int(np.count_nonzero(starts)):
            self._steps_left[starts] = self._rng.integers(1, longest + 1, count)
            allowed = None if mask is None else mask[starts]
            self._held[starts] = masks.random_actions(self._actions, self._rng, count, allowed)
        is_held, actions = self._steps_left > 0, actions.copy()
        self._steps_left -= is_held
        actions[is_held] = self._held[is_held]
        return actions

    def _draw_seeds(self, count: int) -> np.ndarray:
        return self._rng.integers(2**31, size=count)


class Acting:
    def __init__(self, spec: AgentSpec, carried: dict[str, Field]) -> None:
        self.explorer = Explorer(spec)
        self.carried = Carried(carried, spec.num_envs)
        self._extras = list(spec.algorithm.extras(spec.settings))

    def act(
        self, run: Callable[[Any], tuple[Any, Arrays]], observations: Arrays, step: int
    ) -> Acted:
        """`run` is a cycle's."""
        if self.explorer.is_warming_up(step):
            return Acted(self.explorer.random_actions(step, observations.get(MASK)))
        return self.from_outputs(run(self.inputs(observations))[1], observations, step)

    def inputs(self, observations: Arrays) -> dict[str, Any]:
        """For the cycle."""
        leaves = observations | self.carried.arrays
        return {"observation": leaves, "state": self.explorer.acting_state}

    def from_outputs(self, outputs: Arrays, observations: Arrays, step: int) -> Acted:
        if not np.isfinite(outputs["actions"]).all():
            raise Diverged(step, "the policy's action is not finite")
        mask, reach = observations.get(MASK), outputs.get(REACH, 1.0)
        actions = self.explorer.perturb(outputs["actions"], step, mask, reach)
        extras = {name: outputs[name] for name in self._extras if name in outputs}
        return Acted(actions, outputs.get(MEMORY), extras)

    def advance(self, observations: Arrays, acted: Acted, ended: np.ndarray) -> Acted:
        """Takes in a step. Adds to its extras the memory that its observations were met with."""
        carried = self.carried
        if MEMORY in carried.arrays:
            acted = acted._replace(extras={**acted.extras, MEMORY: carried.arrays[MEMORY].copy()})
        if carried.arrays:
            carried.advance(observations, acted.action, acted.memory)
        self.end_episodes(ended)
        return acted

    def end_episodes(self, ended: np.ndarray) -> None:
        if np.count_nonzero(ended):
            self.explorer.end_episodes(ended)
            self.carried.forget(ended)

    def state(self) -> dict[str, Any]:
        return {"explorer": self.explorer.state(), "carried": self.carried.arrays}

    def restore(self, state: dict[str, Any]) -> None:
        if state["explorer"] is not None:  # Otherwise the agent has other environments now.
            self.explorer.restore(state["explorer"])
            self.carried.arrays = state["carried"]
