"""One Ape-X actor (Horgan et al. 2018): environments, and a copy of the policy to act in them."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tfrl.agents.acting import Acting
from tfrl.agents.spec import AgentSpec
from tfrl.algorithms.declaration import Acted
from tfrl.backend.devices import open_device
from tfrl.common.arrays import Arrays
from tfrl.envs.vector import EnvsSpec, InProcessEnvs, Step
from tfrl.envs.workers import portable_fault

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
        self._envs = InProcessEnvs(self._envs_spec, range(spec.num_envs))
        device = open_device("cpu", 1, spec.inputs.has_convolutions)
        from tfrl.agents.cycle import Cycle
        from tfrl.agents.model import Model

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
