"""Stochastic policies: their distribution over actions, and one that imitates logged actions."""

import functools
import math

import numpy as np

from tfrl.algorithms.declaration import Acted
from tfrl.algorithms.learner import Batch, Setup, Tensors, Update
from tfrl.algorithms.shared.optimization import Optimizer
from tfrl.algorithms.shared.settings import ImitationSettings
from tfrl.backend import tf
from tfrl.networks.choices import Choices
from tfrl.networks.encoder import Observed
from tfrl.networks.models import Actor
from tfrl.networks.seeds import Seed
from tfrl.spaces.actions import Actions


class ActionDistribution:
    """`outputs` is `[batch, size]`: each option's logit, then each Gaussian amount's mean.

    An amount is drawn without bounds, and is clipped only on its way to the environment. The
    formulas are written out because importing TensorFlow Probability takes seconds.
    """

    def __init__(
        self, actions: Actions, outputs: tf.Tensor, log_std: tf.Tensor, mask: tf.Tensor | None
    ) -> None:
        self._actions, self._parts = actions, len(actions.choices)
        logits, self._mean = outputs, outputs[:, :0]
        if outputs.shape[1] is not None:  # An export that picks rows has any number of logits.
            logits, self._mean = tf.split(outputs, [sum(actions.choices), actions.amounts], axis=1)
        self._std = tf.exp(log_std)
        if self._parts:
            self.logits = Choices(actions.choices, is_scalar=False).by_part(logits, mask)

    def log_probability(self, action: tf.Tensor) -> tf.Tensor:
        action = tf.reshape(action, [-1, self._parts + self._actions.amounts])
        terms = []
        if self._parts:
            chosen = tf.cast(tf.transpose(action[:, : self._parts]), tf.int64)
            is_chosen = tf.equal(chosen, np.arange(self.logits.shape[2])[:, None, None])
            terms.append(tf.reduce_sum(tf.where(is_chosen, self._log_p, 0.0), axis=[0, 1]))
        if self._actions.amounts:
            amounts = action[:, self._parts :]
            z_squared = tf.math.squared_difference(amounts / self._std, self._mean / self._std)
            terms.append(tf.reduce_sum(-0.5 * z_squared - self._log_normalizer(), axis=1))
        return tf.add_n(terms)

    def entropy(self) -> tf.Tensor:
        entropy = tf.reduce_sum(tf.ones_like(self._mean) * (self._log_normalizer() + 0.5), axis=1)
        if self._parts:
            entropy -= tf.reduce_sum(tf.exp(self._log_p) * self._log_p, axis=[0, 1])
        return entropy

    def sample(self, seed: Seed) -> tf.Tensor:
        """With stateless draws, and for choices by adding Gumbel noise to the logits."""
        gumbel = noise = 0.0
        if self._parts:
            gumbel = -tf.math.log(
                -tf.math.log((seed / "choices").uniform(self.logits.shape) + 1e-20)
            )
        if self._actions.amounts:
            noise = (seed / "amounts").normal(self._mean.shape)
        return self.mode(gumbel, noise)

    def mode(self, gumbel: tf.Tensor = 0.0, noise: tf.Tensor = 0.0) -> tf.Tensor:
        pieces = [tf.argmax(self.logits + gumbel, axis=2)] if self._parts else []
        pieces += [self._mean + self._std * noise] if self._actions.amounts else []
        joined = tf.concat([tf.cast(piece, self._actions.dtype) for piece in pieces], axis=1)
        return tf.reshape(joined, [-1, *self._actions.shape])

    def outputs(self) -> dict[str, tf.Tensor]:
        """For an export: the most likely action, and for a single choice the probabilities."""
        is_single = not self._actions.shape
        probabilities = {"probabilities": tf.nn.softmax(self.logits[:, 0])} if is_single else {}
        return {"action": self.mode()} | probabilities

    @functools.cached_property
    def _log_p(self) -> tf.Tensor:
        """`[options, parts, batch]`, since sums along a short last axis are not vectorised."""
        logits = tf.transpose(self.logits)
        logits -= tf.stop_gradient(tf.reduce_max(logits, axis=0))
        return logits - tf.math.log(tf.reduce_sum(tf.exp(logits), axis=0))

    def _log_normalizer(self) -> tf.Tensor:
        return math.log(2 * math.pi) / 2 + tf.math.log(self._std)


class Imitator:
    """A learner whose policy takes the batch's actions, each with its weight."""

    acting_weights = ("actor",)

    def __init__(self, settings: ImitationSettings, setup: Setup) -> None:
        self._actions = setup.actions
        self.actor = Actor(setup.blueprint("actor", settings.network), setup.action_size)
        self._optimizer = Optimizer(settings.optimizer, setup, self.actor)
        self.weights = {"actor": self.actor}
        self.training_state = {"actor_optimizer": self._optimizer.state}

    def update(self, batch: Batch, seed: Seed, count: tf.Tensor) -> Update:
        with tf.GradientTape() as tape:
            distribution = self._distribution(batch.observation, training=True)
            loss = -tf.reduce_mean(batch.weight * distribution.log_probability(batch.action))
            loss = self._optimizer.penalized(loss)
        metrics = {"loss": loss, "gradient_norm": self._optimizer.step(tape, loss)}
        return Update(metrics, tf.zeros_like(batch.reward))

    def act(self, observation: Observed, state: Tensors, seed: Seed) -> Acted:
        return Acted(self._distribution(observation).mode())

    def predict(self, observation: Observed) -> Tensors:
        return self._distribution(observation).outputs()

    def _distribution(self, observation: Observed, training: bool = False) -> ActionDistribution:
        """With a fixed spread, the likelihood of an amount is its squared error."""
        log_std = np.zeros(self._actions.amounts, np.float32)
        outputs = self.actor(observation, training=training)
        return ActionDistribution(self._actions, outputs, log_std, observation.mask)
