"""Builds a run's networks. Each name has its own stream of initial weights."""

import dataclasses
from typing import Any

from tfrl.backend import keras
from tfrl.config.settings import Config
from tfrl.envs.interface import Interface
from tfrl.errors import UsageError
from tfrl.networks.actor_critic import Actor, Critics
from tfrl.networks.encoder import Encoder
from tfrl.networks.mlp import Blueprint
from tfrl.networks.q_network import QNetwork
from tfrl.networks.torsos import Torso, TorsoFunction
from tfrl.seeding import generator

# A prior is a plain function of the state, and would be none with zero output weights.
_PRIOR: dict[str, Any] = dict(
    noisy=False, bayesian=False, dueling=False, layer_norm=False, output_initializer="glorot"
)


class Networks:
    def __init__(self, config: Config, interface: Interface, torso: TorsoFunction | None) -> None:
        self._config, self._own_torso = config, torso
        self.action_size = interface.actions.size
        self.encoder = Encoder(interface.observations, config.normalize_observations)

    def actor(self, outputs_per_action: int = 1) -> Actor:
        return Actor(*self._parts("actor", 1), self.action_size * outputs_per_action)

    def critics(self) -> Critics:
        return Critics(*self._parts("critics", self._config.critics), self.action_size)

    def q_network(self, parameters: int) -> QNetwork:
        return QNetwork(*self._parts("q", self._config.members), self.action_size, parameters)

    def prior(self, parameters: int) -> QNetwork:
        """A random network for each member that is never trained (Osband et al. 2018)."""
        parts = self._parts("prior", self._config.members, **_PRIOR)
        return QNetwork(*parts, self.action_size, parameters)

    def _parts(self, name: str, members: int, **changes: Any) -> tuple[Blueprint, Torso]:
        config = dataclasses.replace(self._config, **changes)
        rng = generator(config.seed, "weights", name)
        torso = Torso(config, self.encoder.spec, self._own_torso, rng)
        return Blueprint(config, members, rng), torso


def as_target(target: keras.Model, online: keras.Model) -> keras.Model:
    """Makes `target` an exact copy, whatever a user's torso did to seed itself."""
    if {weight.ref() for weight in target.weights} & {weight.ref() for weight in online.weights}:
        raise UsageError(
            "The torso function returned the same weights twice. It must build a new model at "
            "each call, because target networks need their own."
        )
    target.set_weights(online.get_weights())
    return target
