"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018)."""

import math

from tfrl.algorithms import critic, losses
from tfrl.algorithms.optimization import Optimizer, move_targets
from tfrl.algorithms.protocol import Batch, Update
from tfrl.backend import tf
from tfrl.config.settings import Config
from tfrl.networks.factory import Networks
from tfrl.networks.seeds import Seed

_LOG_STD_RANGE = (-20.0, 2.0)


class SoftActorCritic:
    def __init__(self, config: Config, networks: Networks) -> None:
        self._config = config
        self.critic = critic.Critic(config, networks)
        self.actor = networks.actor(outputs_per_action=2)
        self.log_temperature = tf.Variable(math.log(config.temperature))
        self._target_entropy = config.target_entropy
        if self._target_entropy is None:
            self._target_entropy = -networks.action_size
        rate = config.actor_learning_rate
        self._actor_optimizer = Optimizer(config, rate, self.actor.trainable_weights)
        self._temperature_optimizer = Optimizer(config, rate, [self.log_temperature])
        self.metric_names: tuple[str, ...] = (
            *critic.METRICS,
            "actor_loss",
            "entropy",
            "temperature",
        )
        self.weights = self.critic.weights | {
            "actor": self.actor.weights,
            "log_temperature": [self.log_temperature],
        }
        self.training_state = {
            "critic_optimizer": self.critic.optimizer.state,
            "actor_optimizer": self._actor_optimizer.state,
            "temperature_optimizer": self._temperature_optimizer.state,
        }

    def update(self, batch: Batch, seed: Seed, count: tf.Tensor) -> Update:
        temperature = tf.exp(self.log_temperature)
        noise = seed.normal([2, *batch.action.shape])

        next_action, next_log_density = self._sample(batch.next_observation, noise[0])
        next_q = self.critic.target_value(batch.next_observation, next_action)
        update = self.critic.update(batch, next_q - temperature * next_log_density)

        with tf.GradientTape() as tape:
            action, log_density = self._sample(batch.observation, noise[1], training=True)
            q = tf.reduce_min(self.critic.online(batch.observation, action), axis=0)
            actor_loss = tf.reduce_mean(temperature * log_density - q)
        self._actor_optimizer.step(tape, actor_loss)

        entropy = -tf.reduce_mean(log_density)
        if self._config.learn_temperature:
            with tf.GradientTape() as tape:
                temperature_loss = self.log_temperature * (entropy - self._target_entropy)
            self._temperature_optimizer.step(tape, temperature_loss)

        move_targets(self._config, count, (self.critic.target, self.critic.online))
        metrics = {"actor_loss": actor_loss, "entropy": entropy, "temperature": temperature}
        return update._replace(metrics=update.metrics | metrics)

    def explore(self, observation: tf.Tensor, seed: Seed, episode_draws: tf.Tensor) -> tf.Tensor:
        mean, log_std = self._gaussian(observation)
        return losses.squashed_gaussian(mean, log_std, seed.normal(mean.shape))[0]

    def predict(self, observation: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"action": tf.tanh(self._gaussian(observation)[0])}

    def _sample(
        self, observation: tf.Tensor, noise: tf.Tensor, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        return losses.squashed_gaussian(*self._gaussian(observation, training), noise)

    def _gaussian(
        self, observation: tf.Tensor, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        mean, log_std = tf.split(self.actor(observation, training=training), 2, axis=-1)
        return mean, tf.clip_by_value(log_std, *_LOG_STD_RANGE)
