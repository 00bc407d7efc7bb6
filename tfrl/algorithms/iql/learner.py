from dataclasses import replace

from tfrl.algorithms.iql import IqlSettings
from tfrl.algorithms.learner import Batch, Setup, Update
from tfrl.algorithms.shared.critic import Critic
from tfrl.algorithms.shared.optimization import Optimizer, move_targets
from tfrl.algorithms.shared.policies import Imitator
from tfrl.backend import tf
from tfrl.losses.policies import advantage_weights
from tfrl.losses.values import expectile
from tfrl.networks.encoder import action_codes
from tfrl.networks.models import Actor
from tfrl.networks.seeds import Seed


class IqlLearner:
    acting_weights = ("actor",)

    def __init__(self, settings: IqlSettings, setup: Setup) -> None:
        network, optimizer = settings.imitation.network, settings.imitation.optimizer
        self._settings, self._actions = settings, setup.actions
        unpenalized = replace(settings.imitation, optimizer=replace(optimizer, l2=0.0))
        self._policy = Imitator(unpenalized, setup)
        self.act, self.predict = self._policy.act, self._policy.predict
        self.critic = Critic(network, optimizer, setup)
        self.value = Actor(setup.blueprint("value", network), outputs=1)
        self._value_optimizer = Optimizer(optimizer, setup, self.value)
        self.weights = self._policy.weights | self.critic.weights | {"value": self.value}
        self.training_state = self._policy.training_state | {
            "critic_optimizer": self.critic.optimizer.state,
            "value_optimizer": self._value_optimizer.state,
        }

    def update(self, batch: Batch, seed: Seed, count: tf.Tensor) -> Update:
        settings, action = self._settings, action_codes(self._actions, batch.action)
        logged_q = self.critic.target_value(batch.observation, action)
        with tf.GradientTape() as tape:
            advantage = logged_q - self.value(batch.observation, training=True)[:, 0]
            value_loss = tf.reduce_mean(expectile(advantage, settings.expectile))
        self._value_optimizer.step(tape, value_loss)

        weighted = batch._replace(weight=advantage_weights(advantage, settings.selectivity))
        policy_loss = self._policy.update(weighted, seed, count).metrics["loss"]

        next_value = self.value(batch.next_observation)[:, 0]
        update = self.critic.update(batch._replace(action=action), next_value)
        move_targets(settings.targets, count, (self.critic.target, self.critic.online))
        return update._replace(metrics=update.metrics | {"policy_loss": policy_loss})
