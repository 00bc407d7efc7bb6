"""Where a run's experience comes from: this process's environments, or remote actors."""

import warnings
from typing import Any, Protocol

import numpy as np

from tfrl.common.arrays import Arrays
from tfrl.distributed.pool import ActorPool
from tfrl.envs.batch import Batch
from tfrl.storage.log_reading import Row
from tfrl.training.trainer import Trainer


class Collector(Protocol):
    def advance(self) -> tuple[list[Row], dict[str, float]]:
        """Stores at most `num_envs` steps, and runs the updates that are due.

        Returns the episodes that ended, and the metrics of the updates.
        """

    def state(self) -> list[dict[str, Any]]: ...


class LocalCollector:
    def __init__(self, trainer: Trainer, envs: Batch, saved: list[dict[str, Any]] | None) -> None:
        self._trainer, self._envs = trainer, envs
        self._observations = self._restore(saved) if saved else envs.reset()

    def advance(self) -> tuple[list[Row], dict[str, float]]:
        actions, learned = self._trainer.agent.learn_and_act(self._observations)
        step = self._envs.step(actions)
        self._trainer.log_learning(learned)
        episodes = self._trainer.observe(self._observations, actions, step)
        self._observations = step.observations
        return episodes, learned

    def state(self) -> list[dict[str, Any]]:
        return self._envs.state()

    def _restore(self, saved: list[dict[str, Any]]) -> Arrays:
        observations, closed = self._envs.restore(saved)
        broken = np.array([episode is not None for episode in closed])
        if broken.any():
            agent = self._trainer.agent
            agent.break_episodes(broken)
            agent.explorer.end_episodes(broken)
            self._trainer.logs.episodes(agent.steps, [e for e in closed if e and e["length"]])
            warnings.warn(
                f"{broken.sum()} of {len(broken)} environments did not return to their place when "
                "their actions were replayed, so their episodes were closed as truncated. The "
                "run goes on, but not bit for bit as an unbroken one would.",
                stacklevel=1,
            )
        return observations


class ActorCollector:
    """Does the updates that a step earns before it takes the next, so the replay ratio holds."""

    def __init__(self, trainer: Trainer, pool: ActorPool, updates_per_cycle: int) -> None:
        self._trainer, self._pool, self._updates_per_cycle = trainer, pool, updates_per_cycle

    def advance(self) -> tuple[list[Row], dict[str, float]]:
        move, agent = self._pool.next_move(), self._trainer.agent
        episodes = self._trainer.observe(*move) if move else []
        learned: dict[str, float] = {}
        for _ in range(agent.cycles_due()):
            learned = agent.learn(self._updates_per_cycle)
            self._trainer.log_learning(learned)
        return episodes, learned

    def state(self) -> list[dict[str, Any]]:
        """Nothing, so that a checkpoint never waits for an actor. A resume starts new episodes."""
        return []
