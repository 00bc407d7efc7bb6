from tfrl.algorithms.ddpg import DdpgSettings
from tfrl.algorithms.declaration import REACH, Acted
from tfrl.algorithms.learner import Batch, Setup, Tensors, Update
from tfrl.algorithms.shared.critic import Critic
from tfrl.algorithms.shared.optimization import actor_optimizer, every, move_targets
from tfrl.backend import tf
from tfrl.networks.encoder import Observed
from tfrl.networks.models import Actor, as_target
from tfrl.networks.seeds import Seed

_SATURATED, _SATURATION_WEIGHT = 2.5, 0.01


class DdpgLearner:
    acting_weights = ("actor",)

    def __init__(self, settings: DdpgSettings, setup: Setup) -> None:
        assert setup.reach
        self._settings, self._reach, shared = settings, setup.reach, settings.actor_critic

        def build_actor() -> Actor:
            blueprint = setup.blueprint("actor", shared.network, batch_norm=settings.batch_norm)
            return Actor(blueprint, setup.action_size)

        self.critic = Critic(
            shared.network,
            shared.optimizer,
            setup,
            shared.critics,
            shared.action_layer,
            settings.batch_norm,
        )
        self.actor = build_actor()
        self.target_actor = as_target(build_actor(), self.actor)
        self._optimizer = actor_optimizer(shared, setup, self.actor)
        self._actor_loss = tf.Variable(0.0, trainable=False)  # Logged between delayed updates.
        self.weights = self.critic.weights | {
            "actor": self.actor,
            "target_actor": self.target_actor,
        }
        self.training_state = {
            "critic_optimizer": self.critic.optimizer.state,
            "actor_optimizer": self._optimizer.state,
            "actor_loss": self._actor_loss,
        }

    def update(self, batch: Batch, seed: Seed, count: tf.Tensor) -> Update:
        settings = self._settings
        next_action = self._reach.amounts(tf.tanh(self.target_actor(batch.next_observation)))
        if settings.target_noise:
            noise = settings.target_noise * seed.normal(next_action.shape)
            noise = tf.clip_by_value(noise, -settings.target_noise_clip, settings.target_noise_clip)
            next_action = tf.clip_by_value(next_action + self._reach.noise * noise, -1.0, 1.0)
        next_value = self.critic.target_value(batch.next_observation, next_action)
        update = self.critic.update(batch, next_value, self.predict)
        every(
            settings.actor_critic.actor_period_updates,
            count,
            lambda: self._update_actor(batch),
        )
        pairs = (self.target_actor, self.actor), (self.critic.target, self.critic.online)
        move_targets(settings.actor_critic.targets, count, *pairs, haste=self.critic.haste)
        return update._replace(metrics=update.metrics | {"actor_loss": self._actor_loss.value()})

    def act(self, observation: Observed, state: Tensors, seed: Seed) -> Acted:
        return Acted(self.predict(observation)["action"], extras={REACH: self._reach.noise})

    def predict(self, observation: Observed) -> Tensors:
        return {"action": self.preferences(observation, training=False)}

    def preferences(self, observation: Observed, training: bool) -> tf.Tensor:
        return self._reach.amounts(tf.tanh(self.actor(observation, training=training)))

    def _update_actor(self, batch: Batch) -> None:
        with tf.GradientTape() as tape:
            outputs = self.actor(batch.observation, training=True)
            action = self._reach.amounts(tf.tanh(outputs))
            loss = -tf.reduce_mean(self.critic.outputs(batch.observation, action)[0])
            if batch.decisive_loss is not None:
                # A large fine drives the actor to the far bound, where tanh passes no gradient.
                saturation = tf.reduce_mean(tf.square(tf.nn.relu(tf.abs(outputs) - _SATURATED)))
                loss += (self.critic.haste - 1) * _SATURATION_WEIGHT * saturation
        self._optimizer.step(tape, loss)
        self._actor_loss.assign(loss)
