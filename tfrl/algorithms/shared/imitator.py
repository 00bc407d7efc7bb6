"""A policy that learns to take logged actions, each with a weight."""

import numpy as np

from tfrl.algorithms.learner import Setup, Tensors
from tfrl.algorithms.shared.distribution import ActionDistribution
from tfrl.algorithms.shared.optimization import Optimizer
from tfrl.algorithms.shared.settings import OptimizerSettings
from tfrl.backend import tf
from tfrl.networks.actor_critic import Actor
from tfrl.networks.encoder import Observed
from tfrl.networks.seeds import Seed
from tfrl.networks.settings import NetworkSettings


class Imitator:
    def __init__(
        self, network: NetworkSettings, optimizer: OptimizerSettings, setup: Setup
    ) -> None:
        self._actions = setup.actions
        self.actor = Actor(setup.blueprint("actor", network), setup.action_size)
        self.optimizer = Optimizer(optimizer, setup, self.actor)

    def update(self, observation: Observed, action: tf.Tensor, weight: tf.Tensor) -> Tensors:
        with tf.GradientTape() as tape:
            log_probability = self._distribution(observation, training=True).log_probability(action)
            loss = -tf.reduce_mean(weight * log_probability)
        return {"loss": loss, "gradient_norm": self.optimizer.step(tape, loss)}

    def act(self, observation: Observed, state: Tensors, seed: Seed) -> tf.Tensor:
        return self._distribution(observation).mode()

    def predict(self, observation: Observed) -> Tensors:
        return self._distribution(observation).outputs()

    def _distribution(self, observation: Observed, training: bool = False) -> ActionDistribution:
        """With a fixed spread, the likelihood of an amount is its squared error."""
        log_std = np.zeros(self._actions.amounts, np.float32)
        outputs = self.actor(observation, training=training)
        return ActionDistribution(self._actions, outputs, log_std, observation.mask)
