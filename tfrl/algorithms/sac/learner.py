import math

from tfrl.algorithms.declaration import Acted
from tfrl.algorithms.learner import Batch, Setup, Tensors, Update
from tfrl.algorithms.sac import SacSettings
from tfrl.algorithms.shared.critic import Critic
from tfrl.algorithms.shared.optimization import actor_optimizer, every, move_targets
from tfrl.backend import tf
from tfrl.config.fields import AUTO
from tfrl.losses.policies import squashed_gaussian
from tfrl.networks.encoder import Observed
from tfrl.networks.models import Actor
from tfrl.networks.seeds import Seed

_LOG_STD_RANGE = (-20.0, 2.0)
_SCALED_TEMPERATURE = 0.01  # At the start, for temperature=auto.


class SacLearner:
    acting_weights = ("actor",)

    def __init__(self, settings: SacSettings, setup: Setup) -> None:
        assert setup.reach
        self._settings, self._setup, shared = settings, setup, settings.actor_critic
        self._reach = setup.reach
        self.critic = Critic(
            shared.network, shared.optimizer, setup, shared.critics, shared.action_layer
        )
        self.actor = Actor(setup.blueprint("actor", shared.network), 2 * setup.action_size)
        initial = _SCALED_TEMPERATURE if settings.temperature == AUTO else settings.temperature
        self.log_temperature = tf.Variable(math.log(float(initial)))
        self._target_entropy = settings.target_entropy
        if self._target_entropy is None:
            self._target_entropy = -setup.action_size
        temperature = {"log_temperature": self.log_temperature}
        self._actor_optimizer, self._temperature_optimizer = (
            actor_optimizer(shared, setup, model) for model in (self.actor, temperature)
        )
        # Logged between delayed updates.
        self._latest = {name: tf.Variable(0.0, False) for name in ("actor_loss", "entropy")}
        self.weights = self.critic.weights | {"actor": self.actor} | temperature
        self.training_state = self._latest | {
            "critic_optimizer": self.critic.optimizer.state,
            "actor_optimizer": self._actor_optimizer.state,
            "temperature_optimizer": self._temperature_optimizer.state,
        }

    def update(self, batch: Batch, seed: Seed, count: tf.Tensor) -> Update:
        shared, temperature = self._settings.actor_critic, tf.exp(self.log_temperature)
        if self._settings.temperature != AUTO:
            temperature = self._setup.scaled(temperature)
        noise = seed.normal([2, *batch.action.shape])

        next_action, next_log_density = self._sample(batch.next_observation, noise[0])
        next_q = self.critic.target_value(batch.next_observation, next_action)
        update = self.critic.update(batch, next_q - temperature * next_log_density, self.predict)
        every(
            shared.actor_period_updates,
            count,
            lambda: self._update_actor(batch.observation, noise[1], temperature),
        )
        pair = self.critic.target, self.critic.online
        move_targets(shared.targets, count, pair, haste=self.critic.haste)
        metrics = {name: variable.value() for name, variable in self._latest.items()}
        return update._replace(metrics=update.metrics | metrics | {"temperature": temperature})

    def act(self, observation: Observed, state: Tensors, seed: Seed) -> Acted:
        mean, log_std = self._gaussian(observation)
        squashed = squashed_gaussian(mean, log_std, seed.normal(mean.shape))[0]
        return Acted(self._reach.amounts(squashed))

    def predict(self, observation: Observed) -> Tensors:
        return {"action": self._reach.amounts(tf.tanh(self._gaussian(observation)[0]))}

    def preferences(self, observation: Observed, training: bool) -> tf.Tensor:
        return self._reach.amounts(tf.tanh(self._gaussian(observation, training)[0]))

    def _update_actor(
        self, observation: Observed, noise: tf.Tensor, temperature: tf.Tensor
    ) -> None:
        with tf.GradientTape() as tape:
            action, log_density = self._sample(observation, noise, training=True)
            q = tf.reduce_min(self.critic.outputs(observation, action), axis=0)
            loss = tf.reduce_mean(temperature * log_density - q)
        self._actor_optimizer.step(tape, loss)
        self._latest["actor_loss"].assign(loss)

        entropy = -tf.reduce_mean(log_density)
        self._latest["entropy"].assign(entropy)
        if self._settings.learn_temperature:
            with tf.GradientTape() as tape:
                temperature_loss = self.log_temperature * (entropy - self._target_entropy)
            self._temperature_optimizer.step(tape, temperature_loss)

    def _sample(
        self, observation: Observed, noise: tf.Tensor, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The density is that of the actor's output, so entropy narrows with the reach."""
        squashed, log_density = squashed_gaussian(*self._gaussian(observation, training), noise)
        return self._reach.amounts(squashed), log_density

    def _gaussian(
        self, observation: Observed, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        mean, log_std = tf.split(self.actor(observation, training=training), 2, axis=-1)
        return mean, tf.clip_by_value(log_std, *_LOG_STD_RANGE)
