"""Exploration on the host: random actions during warm-up, and then the algorithm's own noise."""

from typing import Any

import numpy as np

from tfrl.agents.spec import AgentSpec
from tfrl.common.arrays import Arrays
from tfrl.common.seeding import generator


class Explorer:
    def __init__(self, spec: AgentSpec) -> None:
        self._actions, self._num_envs = spec.interface.actions, spec.num_envs
        self._random_steps = spec.experience.ratio.warmup_steps if spec.warms_up_at_random else 0
        self._rng = generator(spec.seed, "exploration")
        self._noise = spec.algorithm.noise(spec.settings, self._actions, spec.num_envs)
        # What each environment carries through an episode, for the learner's `act`.
        self.acting_state: Arrays = {"episode_seed": self._draw_seeds(spec.num_envs)}

    def is_warming_up(self, step: int) -> bool:
        return step < self._random_steps

    def random_actions(self) -> np.ndarray:
        return self._actions.random(self._rng, self._num_envs)

    def perturb(self, proposed: np.ndarray, step: int) -> np.ndarray:
        return self._noise.perturb(proposed, step, self._rng) if self._noise else proposed

    def end_episodes(self, ended: np.ndarray) -> None:
        if count := int(ended.sum()):
            self.acting_state["episode_seed"][ended] = self._draw_seeds(count)
            if self._noise:
                self._noise.end_episodes(ended)

    def metrics(self, step: int) -> dict[str, float]:
        return self._noise.metrics(step) if self._noise else {}

    def state(self) -> dict[str, Any]:
        noise = self._noise.state if self._noise else {}
        return {"rng": self._rng.bit_generator.state, "acting": self.acting_state, "noise": noise}

    def restore(self, state: dict[str, Any]) -> None:
        self._rng.bit_generator.state, self.acting_state = state["rng"], state["acting"]
        if self._noise:
            self._noise.state |= state["noise"]

    def _draw_seeds(self, count: int) -> np.ndarray:
        return self._rng.integers(2**31, size=count)
