"""Where a run's experience comes from: this process's environments, actors, or a dataset."""

import warnings
from typing import Any, Protocol

import numpy as np

from tfrl.common.arrays import Arrays
from tfrl.distributed.pool import ActorPool
from tfrl.envs.validation import EnvFault
from tfrl.envs.vector import Envs, UsersVectorEnvs, between_episodes
from tfrl.storage.log_reading import Row
from tfrl.training.trainer import Trainer


class Collector(Protocol):
    # Steps into an episode that an evaluation has to wait for, since both use one environment.
    steps_in_the_way: int

    def advance(self) -> tuple[list[Row], dict[str, float]]:
        """Stores at most `num_envs` steps, and runs the updates that are due.

        Returns the episodes that ended, and the metrics of the updates.
        """

    def give_way(self) -> None:
        """Ends the episodes that an evaluation is about to disturb."""

    def state(self) -> list[dict[str, Any]]: ...


class LocalCollector:
    def __init__(
        self, trainer: Trainer, envs: Envs, saved: list[dict[str, Any]] | None, is_shared: bool
    ) -> None:
        """`is_shared` says that evaluation plays in the same simulator."""
        self._trainer, self._envs, self._is_shared = trainer, envs, is_shared
        self._num_envs = trainer.plan.config.num_envs
        # So that no evaluation or export is a whole rollout behind.
        self._learns_at_once = trainer.experience.is_on_policy
        self._waits = is_shared and not isinstance(envs, UsersVectorEnvs)
        self._observations: Arrays | None = None
        self.steps_in_the_way = 0
        if saved:
            self._restore(saved)

    def advance(self) -> tuple[list[Row], dict[str, float]]:
        observations = self._observations or self._envs.begin()
        actions, learned = self._trainer.agent.learn_and_act(observations)
        step = self._envs.step(actions)
        self._trainer.log_learning(learned)
        episodes = self._trainer.observe(observations, actions, step)
        if self._learns_at_once and self._trainer.agent.cycles_due():
            learned = self._trainer.agent.learn(1)
            self._trainer.log_learning(learned)
        self._observations = step.observations
        if self._waits:
            self.steps_in_the_way = 0 if step.ended[0] else self.steps_in_the_way + 1
        if step.fault:
            raise step.fault
        return episodes, learned

    def give_way(self) -> None:
        if self._is_shared and self._observations:
            self._envs.restore([between_episodes(one["seeds_used"]) for one in self.state()])
            self._break(np.ones(self._num_envs, bool))
            self._observations, self.steps_in_the_way = None, 0

    def state(self) -> list[dict[str, Any]]:
        try:
            return self._envs.state()
        except EnvFault:  # A worker has died. No environment has used more seeds than this.
            return [between_episodes(self._trainer.agent.steps + 1)] * self._num_envs

    def _restore(self, saved: list[dict[str, Any]]) -> None:
        closed = self._envs.restore(saved)
        broken = np.array([episode is not None for episode in closed])
        if self._waits and not broken[0]:
            self.steps_in_the_way = saved[0].get("length", 0)
        if broken.any():
            self._break(broken)
            steps = self._trainer.agent.steps
            self._trainer.logs.episodes(steps, [one for one in closed if one and one["length"]])
            warnings.warn(
                f"{broken.sum()} of {len(broken)} environments did not return to their place, so "
                "their episodes were closed as truncated. The run goes on, but not bit for bit as "
                "an unbroken one would.",
                stacklevel=1,
            )

    def _break(self, broken: np.ndarray) -> None:
        self._trainer.agent.break_episodes(broken)
        self._trainer.agent.acting.end_episodes(broken)


class ActorCollector:
    """Does the updates that a step earns before it takes the next, so the replay ratio holds."""

    steps_in_the_way = 0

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

    def give_way(self) -> None:
        pass

    def state(self) -> list[dict[str, Any]]:
        """A checkpoint never waits for an actor, so a resume starts new episodes."""
        return [{"actors_started": self._pool.actors_started}]


class NoCollector:
    """For an agent that learns from its dataset alone, and counts each update as a step."""

    steps_in_the_way = 0

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer

    def advance(self) -> tuple[list[Row], dict[str, float]]:
        trainer, updates = self._trainer, self._trainer.experience.ratio.updates_per_cycle
        learned = trainer.agent.learn(updates)
        trainer.agent.schedule.steps += updates
        trainer.log_learning(learned)
        trainer.log_progress(trainer.agent.steps - updates)
        return [], learned

    def give_way(self) -> None:
        pass

    def state(self) -> list[dict[str, Any]]:
        return []
