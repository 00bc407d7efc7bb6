"""The learner's side of a run with actors."""

import collections
import dataclasses
import warnings
from typing import Any

import numpy as np

from tfrl.distributed.actor import Actor, actor_config
from tfrl.distributed.cluster import as_at_home
from tfrl.envs.checked import EnvFault
from tfrl.envs.workers import WorkerTraceback
from tfrl.runs.tables import Row
from tfrl.trainee import Trainee

# One to work on and one waiting, so that an actor does not idle while the learner is busy.
ROLLOUTS_IN_FLIGHT = 2
_MOST_DEATHS_IN_A_ROW = 3
_SECONDS_BETWEEN_SIGNAL_CHECKS = 0.5


class ActorCollector:
    """Asks an actor for a rollout only on taking one from it, and learns before taking the next.

    That is the back-pressure: the replay ratio holds exactly, and no queue can grow.
    """

    def __init__(self, ray: Any, trainee: Trainee) -> None:
        self._ray, self._trainee, self._agent = ray, trainee, trainee.agent
        # Reserving no core lets a replacement start on whatever nodes are left. But Ray places
        # an actor that reserves nothing at random, whatever the strategy, so each takes a byte.
        self._remote = ray.remote(num_cpus=0, memory=1, scheduling_strategy="SPREAD")(Actor)
        self._actors: dict[int, Any] = {}
        self._requests: dict[Any, int] = {}  # The actor of each, oldest first.
        self._moves: collections.deque[tuple[Any, ...]] = collections.deque()
        self._deaths: collections.Counter[int] = collections.Counter()  # Since its last rollout.
        self._started = 0

    def advance(self) -> tuple[list[Row], dict[str, float]]:
        for index in range(self._trainee.config.num_actors):
            if index not in self._actors:
                self._start(index)
        if not self._moves:
            self._receive()
        episodes = self._trainee.observe(*self._moves.popleft()) if self._moves else []
        learned: dict[str, float] = {}
        for _ in range(self._agent.calls_due()):
            learned = self._agent.learn(self._trainee.config.updates_per_cycle)
            self._trainee.log_learning(learned)
        return episodes, learned

    def state(self) -> list[dict[str, Any]]:
        """Nothing, so that a checkpoint never waits for an actor. A resume starts new episodes."""
        return []

    def close(self) -> None:
        for actor in self._actors.values():
            self._ray.kill(actor)

    def _start(self, index: int) -> None:
        plan, config = self._trainee.plan, self._trainee.config
        self._agent.replay.close_episodes(np.ones(config.num_envs, bool), index)
        self._started += 1
        own = actor_config(config, index, self._agent.steps, self._started)
        self._actors[index] = self._remote.remote(
            as_at_home(), dataclasses.replace(plan, config=own)
        )
        for _ in range(ROLLOUTS_IN_FLIGHT):
            self._request(index)

    def _request(self, index: int) -> None:
        weights = self._agent.learner.acting_weights()
        self._requests[self._actors[index].collect.remote(weights, self._agent.steps)] = index

    def _receive(self) -> None:
        # Only each actor's oldest request, since its steps must be stored in order.
        oldest = {index: request for request, index in reversed(self._requests.items())}
        candidates = [request for request in self._requests if request in oldest.values()]
        ready, _ = self._ray.wait(candidates, timeout=_SECONDS_BETWEEN_SIGNAL_CHECKS)
        if not ready:
            return
        index = self._requests.pop(ready[0])
        try:
            rollout = self._ray.get(ready[0])
        except self._ray.exceptions.RayError as error:
            self._bury(index, error)
            return
        if rollout.fault:
            message, trace = rollout.fault
            raise EnvFault(f"in actor {index}, {message}") from WorkerTraceback(trace)
        self._deaths[index] = 0
        self._request(index)
        self._moves.extend((*move, index) for move in rollout.moves)

    def _bury(self, index: int, error: Exception) -> None:
        self._ray.kill(self._actors.pop(index))
        self._requests = {request: i for request, i in self._requests.items() if i != index}
        self._deaths[index] += 1
        if self._deaths[index] == _MOST_DEATHS_IN_A_ROW:
            raise EnvFault(
                f"actor {index} ({self._trainee.config.env}) died {_MOST_DEATHS_IN_A_ROW} times in "
                "a row. Check that every node has tfrl, the environment's code and enough memory."
            ) from WorkerTraceback(str(error))
        warnings.warn(
            f"Actor {index} was lost at step {self._agent.steps:,}, and a new one takes its place.",
            stacklevel=1,
        )
