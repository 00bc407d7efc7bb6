"""Ape-X (Horgan et al. 2018): actors that step environments, and the learner's pool of them."""

import collections
import math
import time
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tfrl.agents.acting import Acting
from tfrl.agents.spec import AgentSpec
from tfrl.algorithms.declaration import Acted
from tfrl.backend.devices import open_device
from tfrl.common.arrays import Arrays
from tfrl.distributed.cluster import like_this_process
from tfrl.envs.steps import Step
from tfrl.envs.validation import EnvFault
from tfrl.envs.vector import EnvsSpec, InProcessEnvs
from tfrl.envs.watchdog import SECONDS_TO_WARN
from tfrl.envs.workers import NO_GPU, WorkerTraceback, portable_fault

if TYPE_CHECKING:
    from tfrl.agents.agent import LearningAgent

# One to work on and one waiting, so that an actor does not idle while the learner is busy.
_ROLLOUTS_IN_FLIGHT = 2
_MOST_DEATHS_IN_A_ROW = 3
_SECONDS_BETWEEN_SIGNAL_CHECKS = 0.5
_STEPS_PER_ROLLOUT = 64


class Rollout(NamedTuple):
    moves: list[tuple[Arrays, Acted, Step]]  # Observations, actions and what followed.
    fault: tuple[str, str] | None = None  # A message and a traceback.


class Actor:
    def __init__(
        self, set_up_process: Callable[[], None], agent: AgentSpec, envs: EnvsSpec
    ) -> None:
        set_up_process()
        self._spec, self._envs_spec = agent, envs
        self._observations: Any = None

    def collect(self, weights: Arrays, step: int) -> Rollout:
        """`step` is the run's, which the warm-up and the schedules follow."""
        moves: list[tuple[Arrays, Acted, Step]] = []
        try:
            if self._observations is None:
                self._begin()
            self._model.assign(weights)
            while len(moves) * self._spec.num_envs < _STEPS_PER_ROLLOUT:
                moves.append(self._move(step))
        except Exception as error:
            return Rollout([], portable_fault(error))
        return Rollout(moves)

    def _begin(self) -> None:
        spec = self._spec
        device = open_device("cpu", 1, spec.inputs.has_convolutions)
        from tfrl.agents.cycle import Cycle
        from tfrl.agents.model import Model
        from tfrl.graph_envs.vector import GraphCopies

        envs, count = self._envs_spec, spec.num_envs
        self._envs = (
            GraphCopies(envs, count) if envs.is_graph else InProcessEnvs(envs, range(count))
        )
        self._model = Model(spec, device)
        self._acting = Acting(spec, self._model.carried)
        self._cycle = Cycle(self._model, spec.device, spec.seed)
        self._observations = self._envs.begin()

    def _move(self, step: int) -> tuple[Arrays, Acted, Step]:
        observations, acting = self._observations, self._acting
        acted = acting.act(self._cycle.run, observations, step)
        outcome = self._envs.step(acted.action)
        if outcome.fault:
            raise outcome.fault
        self._observations = outcome.observations
        return observations, acting.advance(observations, acted, outcome.ended), outcome


class ActorPool:
    """Asks an actor for a rollout only on taking one from it, so that no queue can grow."""

    def __init__(
        self,
        ray: Any,
        agent: "LearningAgent",
        count: int,
        specs: Callable[..., tuple[AgentSpec, EnvsSpec]],
        actors_started: int,
    ) -> None:
        """`specs(index, *lifetime)` gives what an actor is built from."""
        self._ray, self._agent, self._count, self._specs = ray, agent, count, specs
        # Reserving no core lets a replacement start on whatever nodes are left. But Ray places
        # an actor that reserves nothing at random, whatever the strategy, so each takes a byte.
        self._remote = ray.remote(num_cpus=0, memory=1, scheduling_strategy="SPREAD")(Actor)
        self._actors: dict[int, Any] = {}
        self._requests: dict[Any, int] = {}  # The actor of each, oldest first.
        self._moves: collections.deque[tuple[Any, ...]] = collections.deque()
        self._deaths: collections.Counter[int] = collections.Counter()  # Since its last rollout.
        self._asked_at: dict[int, float] = {}
        self.actors_started = actors_started  # In all of the run, so that no two share a seed.

    def next_move(self) -> tuple[Any, ...] | None:
        """Observations, actions, their `Step` and the actor's index; None if none came in time."""
        for index in range(self._count):
            if index not in self._actors:
                self._start(index)
        if not self._moves:
            self._receive()
        return self._moves.popleft() if self._moves else None

    def close(self) -> None:
        for actor in self._actors.values():
            self._ray.kill(actor)

    def _start(self, index: int) -> None:
        self.actors_started += 1
        agent, envs = self._specs(index, self._agent.steps, self.actors_started)
        self._agent.break_episodes(np.ones(agent.num_envs, bool), index)
        self._actors[index] = self._remote.remote(like_this_process(NO_GPU), agent, envs)
        for _ in range(_ROLLOUTS_IN_FLIGHT):
            self._request(index)

    def _request(self, index: int) -> None:
        weights = self._agent.model.acting_weights()
        self._requests[self._actors[index].collect.remote(weights, self._agent.steps)] = index
        self._asked_at[index] = time.monotonic()

    def _receive(self) -> None:
        # Only each actor's oldest request, since its steps must be stored in order.
        oldest = {index: request for request, index in reversed(self._requests.items())}
        candidates = [request for request in self._requests if request in oldest.values()]
        ready, _ = self._ray.wait(candidates, timeout=_SECONDS_BETWEEN_SIGNAL_CHECKS)
        if not ready:
            for index, asked_at in list(self._asked_at.items()):
                if time.monotonic() - asked_at > SECONDS_TO_WARN:
                    self._asked_at[index] = math.inf
                    message = f"Still waiting for actor {index}, after {SECONDS_TO_WARN} s."
                    warnings.warn(message, stacklevel=1)
            return
        index = self._requests.pop(ready[0])
        try:
            rollout = self._ray.get(ready[0])
        except self._ray.exceptions.RayError as error:
            self._drop(index, error)
            return
        if rollout.fault:
            message, trace = rollout.fault
            raise EnvFault(f"in actor {index}, {message}") from WorkerTraceback(trace)
        self._deaths[index] = 0
        self._request(index)
        self._moves.extend((*move, index) for move in rollout.moves)

    def _drop(self, index: int, error: Exception) -> None:
        self._ray.kill(self._actors.pop(index))
        self._requests = {request: i for request, i in self._requests.items() if i != index}
        self._deaths[index] += 1
        if self._deaths[index] == _MOST_DEATHS_IN_A_ROW:
            raise EnvFault(
                f"actor {index} died {_MOST_DEATHS_IN_A_ROW} times in a row. Check that every node "
                "has tfrl, the environment's code and enough memory."
            ) from WorkerTraceback(str(error))
        warnings.warn(
            f"Actor {index} was lost at step {self._agent.steps:,}, and a new one takes its place.",
            stacklevel=1,
        )
