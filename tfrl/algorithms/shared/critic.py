"""The critics of DDPG, TD3 and SAC, which differ only in the next value that they are given."""

from tfrl.algorithms.learner import Batch, Setup, Update
from tfrl.algorithms.shared.optimization import Optimizer, value_metrics
from tfrl.algorithms.shared.settings import ActorCriticSettings
from tfrl.backend import tf
from tfrl.losses.values import l2_penalty, squared, td_target
from tfrl.networks.encoder import Observed
from tfrl.networks.models import Critics
from tfrl.networks.variables import as_target


class Critic:
    def __init__(
        self, settings: ActorCriticSettings, setup: Setup, batch_norm: bool = False
    ) -> None:
        def build() -> Critics:
            options = dict(members=settings.critics, batch_norm=batch_norm)
            blueprint = setup.blueprint("critics", settings.network, **options)
            return Critics(blueprint, setup.action_size, settings.action_layer)

        self._l2 = settings.optimizer.l2
        self.online = build()
        self.target = as_target(build(), self.online)
        self.optimizer = Optimizer(settings.optimizer, setup, self.online, members=settings.critics)
        self.weights = {"critics": self.online, "target_critics": self.target}

    def target_value(self, observation: Observed, action: tf.Tensor) -> tf.Tensor:
        return tf.reduce_min(self.target(observation, action), axis=0)

    def update(self, batch: Batch, next_value: tf.Tensor) -> Update:
        target = td_target(batch.reward, batch.discount, next_value)
        with tf.GradientTape() as tape:
            q = self.online(batch.observation, batch.action, training=True)  # [critics, batch]
            loss = tf.reduce_sum(tf.reduce_mean(batch.weight * squared(target - q), axis=1))
            if self._l2:
                loss += self._l2 * l2_penalty(self.optimizer.variables)
        gradient_norm = self.optimizer.step(tape, loss)
        error = tf.reduce_mean(tf.abs(target - q), axis=0)
        return Update(value_metrics(loss, error, q, gradient_norm), error)
