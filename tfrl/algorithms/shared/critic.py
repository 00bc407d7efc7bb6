"""The critics of DDPG, TD3, SAC and IQL, which differ only in the next value that they get."""

from collections.abc import Callable

from tfrl.algorithms.learner import Batch, Setup, Tensors, Update
from tfrl.algorithms.shared.optimization import Optimizer, value_metrics
from tfrl.algorithms.shared.settings import OptimizerSettings
from tfrl.backend import tf
from tfrl.experience.rewards import STEEP
from tfrl.losses.values import squared, td_target
from tfrl.networks.encoder import Observed
from tfrl.networks.models import Critics, as_target
from tfrl.networks.settings import NetworkSettings

Policy = Callable[[Observed], Tensors]  # A learner's `predict`.


class Critic:
    """Its values are the networks' outputs, in which a large loss counts by its logarithm."""

    def __init__(
        self,
        network: NetworkSettings,
        optimizer: OptimizerSettings,
        setup: Setup,
        members: int = 2,
        action_layer: int = 1,
        batch_norm: bool = False,
    ) -> None:
        def build() -> Critics:
            blueprint = setup.blueprint("critics", network, members=members, batch_norm=batch_norm)
            return Critics(blueprint, setup.action_size, action_layer)

        self._tail = setup.tail
        self._features = setup.reach.features if setup.reach else lambda action: action
        self.online = build()
        self.target = as_target(build(), self.online)
        self.optimizer = Optimizer(optimizer, setup, self.online, members=members)
        self.weights = {"critics": self.online, "target_critics": self.target}

    @property
    def haste(self) -> tf.Tensor:
        """Multiplies `tau`. Each time that the units narrow, all values must be backed up anew."""
        return tf.clip_by_value(self._tail.steepness / STEEP, 1.0, 5.0)

    def outputs(
        self, observation: Observed, action: tf.Tensor, training: bool = False
    ) -> tf.Tensor:
        """`[critics, batch]`"""
        return self.online(observation, self._features(action), training=training)

    def target_value(self, observation: Observed, action: tf.Tensor) -> tf.Tensor:
        return tf.reduce_min(self.target(observation, self._features(action)), axis=0)

    def update(self, batch: Batch, next_value: tf.Tensor, policy: Policy | None = None) -> Update:
        """With the `policy`, a large loss counts only until its action is known to be worse."""
        tail, observation = self._tail, batch.observation
        target = fitted = td_target(batch.reward, batch.discount, tail.value(next_value))
        own = None
        if policy and batch.decisive_loss is not None:
            own = self.outputs(observation, policy(observation)["action"])
        with tf.GradientTape() as tape:
            outputs = self.outputs(observation, batch.action, training=True)
            q = tail.value(outputs)
            if own is not None:
                fitted = tail.censored(target, q, own - outputs, batch.decisive_loss)
            errors = tail.error(fitted, q)
            loss = tf.reduce_sum(tf.reduce_mean(batch.weight * squared(errors), axis=1))
            loss = self.optimizer.penalized(loss)
        gradient_norm = self.optimizer.step(tape, loss, leeway=self._tail.steepness)
        return Update(
            value_metrics(loss, tf.abs(target - q), q, gradient_norm),
            tf.reduce_mean(tf.abs(errors), axis=0),
        )
