from tfrl.algorithms.iql import IqlSettings
from tfrl.algorithms.learner import Batch, Setup, Update
from tfrl.algorithms.shared.optimization import Optimizer, move_targets, value_metrics
from tfrl.algorithms.shared.policies import Imitator
from tfrl.backend import tf
from tfrl.losses.policies import advantage_weights
from tfrl.losses.values import expectile, squared, td_target
from tfrl.networks.encoder import action_codes
from tfrl.networks.models import Actor, Critics
from tfrl.networks.seeds import Seed
from tfrl.networks.variables import as_target

_CRITICS = 2


class IqlLearner:
    acting_weights = ("actor",)

    def __init__(self, settings: IqlSettings, setup: Setup) -> None:
        def critics() -> Critics:
            blueprint = setup.blueprint("critics", settings.network, members=_CRITICS)
            return Critics(blueprint, setup.action_size, action_layer=1)

        self._settings, self._actions = settings, setup.actions
        self._policy = Imitator(settings.network, settings.optimizer, setup)
        self.act, self.predict = self._policy.act, self._policy.predict
        self.critics = critics()
        self.target = as_target(critics(), self.critics)
        self.value = Actor(setup.blueprint("value", settings.network), outputs=1)
        self._critic_optimizer = Optimizer(
            settings.optimizer, setup, self.critics, members=_CRITICS
        )
        self._value_optimizer = Optimizer(settings.optimizer, setup, self.value)
        self.weights = {
            "actor": self._policy.actor,
            "critics": self.critics,
            "target_critics": self.target,
            "value": self.value,
        }
        self.training_state = {
            "actor_optimizer": self._policy.optimizer.state,
            "critic_optimizer": self._critic_optimizer.state,
            "value_optimizer": self._value_optimizer.state,
        }

    def update(self, batch: Batch, seed: Seed, count: tf.Tensor) -> Update:
        settings, action = self._settings, action_codes(self._actions, batch.action)
        logged_q = tf.reduce_min(self.target(batch.observation, action), axis=0)
        with tf.GradientTape() as tape:
            advantage = logged_q - self.value(batch.observation, training=True)[:, 0]
            value_loss = tf.reduce_mean(expectile(advantage, settings.expectile))
        self._value_optimizer.step(tape, value_loss)

        weight = advantage_weights(advantage, settings.selectivity)
        policy_loss = self._policy.update(batch.observation, batch.action, weight)["loss"]

        target = td_target(batch.reward, batch.discount, self.value(batch.next_observation)[:, 0])
        with tf.GradientTape() as tape:
            q = self.critics(batch.observation, action, training=True)
            loss = tf.reduce_sum(tf.reduce_mean(squared(target - q), axis=1))
        norm = self._critic_optimizer.step(tape, loss)
        move_targets(settings.targets, count, (self.target, self.critics))

        error = tf.reduce_mean(tf.abs(target - q), axis=0)
        return Update(value_metrics(loss, error, q, norm) | {"policy_loss": policy_loss}, error)
