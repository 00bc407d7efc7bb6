"""Where a run's experience comes from: this process's environments, or remote actors."""

import warnings
from typing import Any, Protocol

import numpy as np

from tfrl.envs.batch import Batch
from tfrl.runs.tables import Row
from tfrl.trainee import Trainee


class Collector(Protocol):
    def advance(self) -> tuple[list[Row], dict[str, float]]:
        """Stores at most `num_envs` steps, and runs the updates that are due.

        Returns the episodes that ended, and the metrics of the updates.
        """

    def state(self) -> list[dict[str, Any]]: ...


class LocalCollector:
    def __init__(self, trainee: Trainee, envs: Batch, saved: list[dict[str, Any]] | None) -> None:
        self._trainee, self._envs = trainee, envs
        self._observations = self._restore(saved) if saved else envs.reset()

    def advance(self) -> tuple[list[Row], dict[str, float]]:
        actions, learned = self._trainee.agent.learn_and_act(self._observations)
        step = self._envs.step(actions)
        self._trainee.log_learning(learned)
        episodes = self._trainee.observe(self._observations, actions, step)
        self._observations = step.observations
        return episodes, learned

    def state(self) -> list[dict[str, Any]]:
        return self._envs.state()

    def _restore(self, saved: list[dict[str, Any]]) -> np.ndarray:
        observations, closed = self._envs.restore(saved)
        broken = np.array([episode is not None for episode in closed])
        if broken.any():
            agent = self._trainee.agent
            agent.close_episodes(broken)
            self._trainee.logs.episodes(agent.steps, [e for e in closed if e and e["length"]])
            warnings.warn(
                f"{broken.sum()} of {len(broken)} environments did not return to their place when "
                "their actions were replayed, so their episodes were closed as truncated. The "
                "run goes on, but not bit for bit as an unbroken one would.",
                stacklevel=1,
            )
        return observations
