"""Epsilon-greedy exploration."""

import numpy as np

from tfrl.algorithms.q_learning.settings import ExplorationSettings
from tfrl.common.arrays import Arrays
from tfrl.common.schedules import exponential, linear


class EpsilonGreedy:
    def __init__(self, settings: ExplorationSettings) -> None:
        self._settings = settings
        self.state: Arrays = {}

    def epsilon(self, step: int) -> float:
        s = self._settings
        schedule = linear if s.epsilon_schedule == "linear" else exponential
        return schedule(s.epsilon_start, s.epsilon_end, s.epsilon_decay_steps, step)

    def perturb(self, proposed: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return proposed

    def end_episodes(self, ended: np.ndarray) -> None:
        pass

    def metrics(self, step: int) -> dict[str, float]:
        return {"epsilon": self.epsilon(step)}


def epsilon_greedy(settings: ExplorationSettings) -> EpsilonGreedy | None:
    """The other methods explore inside the networks."""
    return EpsilonGreedy(settings) if settings.exploration == "epsilon" else None
