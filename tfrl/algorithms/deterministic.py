"""TD3 (Fujimoto et al. 2018). With one critic, no delay and no smoothing it is DDPG."""

from tfrl.algorithms import critic
from tfrl.algorithms.optimization import Optimizer, every, move_targets
from tfrl.algorithms.protocol import Batch, Update
from tfrl.backend import tf
from tfrl.config.settings import Config
from tfrl.networks.factory import Networks, as_target
from tfrl.networks.seeds import Seed


class DeterministicPolicyGradient:
    def __init__(self, config: Config, networks: Networks) -> None:
        self._config = config
        self.critic = critic.Critic(config, networks)
        self.actor = networks.actor()
        self.target_actor = as_target(networks.actor(), self.actor)
        self._optimizer = Optimizer(
            config,
            config.actor_learning_rate,
            self.actor.trainable_weights,
            period_updates=config.actor_period_updates,
        )
        self._actor_loss = tf.Variable(0.0, trainable=False)  # Logged between delayed updates.
        self.metric_names: tuple[str, ...] = (*critic.METRICS, "actor_loss")
        self.weights = self.critic.weights | {
            "actor": self.actor.weights,
            "target_actor": self.target_actor.weights,
        }
        self.training_state = {
            "critic_optimizer": self.critic.optimizer.state,
            "actor_optimizer": self._optimizer.state,
            "actor_loss": [self._actor_loss],
        }

    def update(self, batch: Batch, seed: Seed, count: tf.Tensor) -> Update:
        config = self._config
        next_action = tf.tanh(self.target_actor(batch.next_observation))
        if config.target_noise:
            noise = config.target_noise * seed.normal(next_action.shape)
            noise = tf.clip_by_value(noise, -config.target_noise_clip, config.target_noise_clip)
            next_action = tf.clip_by_value(next_action + noise, -1.0, 1.0)
        next_value = self.critic.target_value(batch.next_observation, next_action)
        update = self.critic.update(batch, next_value)
        every(config.actor_period_updates, count, lambda: self._update_actor(batch.observation))
        pairs = (self.target_actor, self.actor), (self.critic.target, self.critic.online)
        move_targets(config, count, *pairs)
        return update._replace(metrics=update.metrics | {"actor_loss": self._actor_loss.value()})

    def explore(self, observation: tf.Tensor, seed: Seed, episode_draws: tf.Tensor) -> tf.Tensor:
        return self.predict(observation)["action"]

    def predict(self, observation: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"action": tf.tanh(self.actor(observation))}

    def _update_actor(self, observation: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            action = tf.tanh(self.actor(observation, training=True))
            loss = -tf.reduce_mean(self.critic.online(observation, action)[0])
        self._optimizer.step(tape, loss)
        self._actor_loss.assign(loss)
