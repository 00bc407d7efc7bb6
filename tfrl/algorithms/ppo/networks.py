"""PPO's actor and critic."""

import math

import numpy as np

from tfrl.algorithms.learner import Setup
from tfrl.algorithms.ppo.settings import PpoSettings
from tfrl.algorithms.shared.distribution import ActionDistribution
from tfrl.backend import keras, tf
from tfrl.networks.encoder import Observed, as_observed
from tfrl.networks.layers import add_weight
from tfrl.networks.mlp import MLP


class ActorAndCritic(keras.Model):
    """Each has its own layers, unless they read pictures, where those are most of the work."""

    def __init__(self, settings: PpoSettings, setup: Setup) -> None:
        super().__init__()
        self._actions, sizes = setup.actions, settings.network.hidden_sizes
        blueprint = setup.blueprint("ppo", settings.network, memory=settings.memory)
        self.torsos = [
            blueprint.torso() for _ in range(2 if settings.observation_kind == "vector" else 1)
        ]
        shared = sizes if len(self.torsos) == 1 else ()
        self.trunk = MLP(blueprint, self.torsos[0].width, shared)
        self.actor = MLP(blueprint, self.trunk.width, sizes[len(shared) :], setup.action_size)
        self.critic = MLP(blueprint, self.trunk.width, sizes[len(shared) :], 1)
        self.log_std = 0.0
        if amounts := setup.actions.amounts:
            self.log_std = add_weight(
                self, "log_std", np.full(amounts, math.log(settings.initial_std))
            )
        self.memory_width = len(self.torsos) * settings.memory.width
        self.built = True

    def call(
        self, observed: Observed, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor | None]:
        """The actor's outputs, the values, and the memory after each row."""
        observed, memories = as_observed(observed), [None] * len(self.torsos)
        if self.memory_width:
            memories = tf.split(observed.memory, len(self.torsos), axis=1)
        features, after = zip(
            *(
                torso.features_and_memory(observed._replace(memory=memory), training)
                for torso, memory in zip(self.torsos, memories, strict=True)
            ),
            strict=True,
        )
        hidden = [self.trunk(x) for x in features]
        memory = tf.concat(after, axis=1) if self.memory_width else None
        return self.actor(hidden[0])[0], self.critic(hidden[-1])[0, :, 0], memory

    def distribution(self, outputs: tf.Tensor, observed: Observed) -> ActionDistribution:
        return ActionDistribution(self._actions, outputs, self.log_std, observed.mask)
