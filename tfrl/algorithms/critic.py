"""The critics of DDPG, TD3 and SAC, which differ only in the next value that they are given."""

from tfrl.algorithms import losses
from tfrl.algorithms.optimization import Optimizer
from tfrl.algorithms.protocol import Batch, Update
from tfrl.backend import tf
from tfrl.config.settings import Config
from tfrl.networks.factory import Networks, as_target

METRICS = ("loss", "td_error", "q_mean", "q_max", "gradient_norm")


class Critic:
    def __init__(self, config: Config, networks: Networks) -> None:
        self._l2 = config.l2
        self.online = networks.critics()
        self.target = as_target(networks.critics(), self.online)
        self.optimizer = Optimizer(
            config,
            config.learning_rate,
            self.online.trainable_weights,
            shared=self.online.torso.trainable_weights,
            members=config.critics,
        )
        self.weights = {"critics": self.online.weights, "target_critics": self.target.weights}

    def target_value(self, observation: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        return tf.reduce_min(self.target(observation, action), axis=0)

    def update(self, batch: Batch, next_value: tf.Tensor) -> Update:
        target = losses.td_target(batch.reward, batch.discount, next_value)
        with tf.GradientTape() as tape:
            q = self.online(batch.observation, batch.action, training=True)  # [critics, batch]
            loss = tf.reduce_sum(tf.reduce_mean(batch.weight * losses.squared(target - q), axis=1))
            if self._l2:
                loss += self._l2 * losses.l2_penalty(self.optimizer.variables)
        gradient_norm = self.optimizer.step(tape, loss)
        error = tf.reduce_mean(tf.abs(target - q), axis=0)
        values = loss, tf.reduce_mean(error), tf.reduce_mean(q), tf.reduce_max(q), gradient_norm
        return Update(dict(zip(METRICS, values, strict=True)), error)
