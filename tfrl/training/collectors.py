"""Where a run's experience comes from: this process's environments, actors, or a dataset."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tfrl.algorithms.declaration import Acted
from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.distributed.actors import ActorPool
from tfrl.envs.steps import Step
from tfrl.envs.validation import EnvFault
from tfrl.envs.vector import Envs, UsersVectorEnvs, between_episodes
from tfrl.experience.rollouts import Rollouts
from tfrl.storage.logs import Logs
from tfrl.training.plan import Plan

if TYPE_CHECKING:
    from tfrl.agents.agent import LearningAgent
    from tfrl.agents.in_graph import Digest

Act = Callable[[Arrays], Acted]


class Move(NamedTuple):
    """What the agent saw and did in each environment, and what came of it."""

    observations: Arrays
    acted: Acted
    step: Step
    # Whose streams these are: an actor's number, or each row's seat and game.
    source: Any = None


class Collector:
    # Of an environment that evaluation also needs, and that may not be reset in mid-episode.
    steps_into_episode = 0
    digest: "Digest | None" = None  # Of the latest `learn`, if that took steps of its own.

    def __init__(self, agent: "LearningAgent") -> None:
        self._agent = agent

    def next_move(self, act: Act) -> Move | None:
        """None if there is nothing to store now."""
        return None

    def cycles_due(self) -> int:
        """Those that cannot wait for the next `act`."""
        return self._agent.cycles_due()

    def learn(self, updates: int) -> dict[str, float]:
        return self._agent.learn(updates)

    def free_the_environment(self) -> None:
        """Ends the episodes that an evaluation is about to disturb."""

    def state(self) -> dict[str, Any]:
        return {"envs": []}

    def restore(self, places: list[dict[str, Any]], logs: Logs) -> None:
        """Takes the `envs` of a `state`."""


class LocalCollector(Collector):
    def __init__(self, agent: "LearningAgent", plan: Plan, envs: Envs, is_shared: bool) -> None:
        """`is_shared` says that evaluation plays in the same simulator."""
        super().__init__(agent)
        self._envs, self._is_shared, self._num_envs = envs, is_shared, plan.config.num_envs
        self._ends_its_episodes = is_shared and not isinstance(envs, UsersVectorEnvs)
        self._observations: Arrays | None = None

    def next_move(self, act: Act) -> Move | None:
        observations = self._observations or self._envs.begin()
        acted = act(observations)
        return Move(observations, acted, self._step(acted.action))

    def cycles_due(self) -> int:
        return self._agent.cycles_due(acts_next=True)

    def free_the_environment(self) -> None:
        if self._is_shared and self._observations:
            places = self.state()["envs"]
            self._envs.restore([between_episodes(one["seeds_used"]) for one in places])
            self._break(np.ones(self._num_envs, bool))
            self._observations, self.steps_into_episode = None, 0

    def state(self) -> dict[str, Any]:
        try:
            return {"envs": self._envs.state()}
        except EnvFault:  # A worker has died. No environment has used more seeds than this.
            return {"envs": [between_episodes(self._agent.steps + 1)] * self._num_envs}

    def restore(self, places: list[dict[str, Any]], logs: Logs) -> None:
        closed = self._envs.restore(places)
        broken = np.array([episode is not None for episode in closed])
        if self._ends_its_episodes and not broken[0]:
            self.steps_into_episode = places[0].get("length", 0)
        if broken.any():
            self._break(broken)
            if begun := [one for one in closed if one and one["length"]]:
                logs.episodes(self._agent.steps, arrays.stack(begun))
            _warn_of_closed_episodes(int(broken.sum()), len(broken))

    def _step(self, actions: np.ndarray) -> Step:
        step = self._envs.step(actions)
        self._observations = step.observations
        if self._ends_its_episodes:
            self.steps_into_episode = 0 if step.ended[0] else self.steps_into_episode + 1
        return step

    def _break(self, broken: np.ndarray) -> None:
        self._agent.break_episodes(broken)
        self._agent.acting.end_episodes(broken)


class GraphCollector(Collector):
    """Each `learn` plays a rollout of a GraphEnv, in the compiled call that learns from it."""

    def __init__(
        self, agent: "LearningAgent", plan: Plan, simulator: Any, logs: Logs, tail: int
    ) -> None:
        from tfrl.agents.in_graph import GraphRollouts

        super().__init__(agent)
        self._logs, self._num_envs, counted = logs, plan.config.num_envs, len(logs.action_counts)
        keys = plan.info_keys
        self._rollouts = GraphRollouts(agent, plan.agent, simulator, keys, counted, tail)

    @staticmethod
    def suits(plan: Plan, simulator: Any) -> bool:
        """Monitors and constraints need stored steps. Noise and epsilon are drawn on the host."""
        spec = plan.agent
        return (
            isinstance(spec.sampler, Rollouts)
            and not plan.config.monitor
            and not plan.constraints
            and spec.algorithm.noise(spec.settings, spec.interface.actions, 1) is None
            and spec.algorithm.epsilon(spec.settings, 0) is None
            and simulator.execution == "xla"
        )

    def cycles_due(self) -> int:
        return 1

    def learn(self, updates: int) -> dict[str, float]:
        digest, metrics = self._rollouts.run()
        self._logs.action_counts += digest.action_counts
        episodes = self._logs.episodes(digest.episodes.pop("step"), digest.episodes)
        self.digest = digest._replace(episodes=episodes)
        return metrics

    def state(self) -> dict[str, Any]:
        return {"envs": [self._rollouts.state()]}

    def restore(self, places: list[dict[str, Any]], logs: Logs) -> None:
        if not self._rollouts.restore(places[0]):
            _warn_of_closed_episodes(self._num_envs, self._num_envs)


class ActorCollector(Collector):
    """The updates that a step earns are done before the next is taken, so the ratio holds."""

    def __init__(self, agent: "LearningAgent", pool: ActorPool) -> None:
        super().__init__(agent)
        self._pool = pool

    def next_move(self, act: Act) -> Move | None:
        move = self._pool.next_move()
        return Move(*move) if move else None

    def state(self) -> dict[str, Any]:
        """A checkpoint never waits for an actor, so a resume starts new episodes."""
        return {"envs": [{"actors_started": self._pool.actors_started}]}


class DatasetCollector(Collector):
    """For an agent that learns from its dataset alone, and counts each update as a step."""

    def cycles_due(self) -> int:
        return 1

    def learn(self, updates: int) -> dict[str, float]:
        metrics = self._agent.learn(updates)
        self._agent.schedule.steps += updates
        return metrics


def _warn_of_closed_episodes(closed: int, count: int) -> None:
    warnings.warn(
        f"{closed} of {count} environments did not return to their place, so their episodes were "
        "closed as truncated. The run goes on, but not bit for bit as an unbroken one would.",
        stacklevel=1,
    )
