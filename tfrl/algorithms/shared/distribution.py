"""A policy's distribution over actions: categorical choices beside Gaussian amounts.

The formulas are written out because importing TensorFlow Probability takes seconds.
"""

import math

from tfrl.backend import tf
from tfrl.networks.choices import Choices
from tfrl.networks.seeds import Seed
from tfrl.spaces.actions import Actions


class ActionDistribution:
    """`outputs` is `[batch, size]`: each option's logit, then each amount's mean.

    An amount is drawn without bounds, and is clipped only on its way to the environment.
    """

    def __init__(
        self, actions: Actions, outputs: tf.Tensor, log_std: tf.Tensor, mask: tf.Tensor | None
    ) -> None:
        self._actions, self._parts = actions, len(actions.choices)
        logits, self._mean = tf.split(outputs, [sum(actions.choices), actions.amounts], axis=1)
        self._std = tf.exp(log_std)
        if self._parts:
            self.logits = Choices(actions.choices, is_scalar=False).by_part(logits, mask)

    def log_probability(self, action: tf.Tensor) -> tf.Tensor:
        action = tf.reshape(action, [-1, self._parts + self._actions.amounts])
        terms = []
        if self._parts:
            chosen = tf.cast(action[:, : self._parts], tf.int64)
            surprise = tf.nn.sparse_softmax_cross_entropy_with_logits(chosen, self.logits)
            terms.append(-tf.reduce_sum(surprise, axis=1))
        if self._actions.amounts:
            amounts = action[:, self._parts :]
            z_squared = tf.math.squared_difference(amounts / self._std, self._mean / self._std)
            terms.append(tf.reduce_sum(-0.5 * z_squared - self._log_normalizer(), axis=1))
        return tf.add_n(terms)

    def entropy(self) -> tf.Tensor:
        entropy = tf.reduce_sum(tf.ones_like(self._mean) * (self._log_normalizer() + 0.5), axis=1)
        if self._parts:
            log_p = tf.nn.log_softmax(self.logits)
            entropy -= tf.reduce_sum(tf.exp(log_p) * log_p, axis=[1, 2])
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

    def _log_normalizer(self) -> tf.Tensor:
        return math.log(2 * math.pi) / 2 + tf.math.log(self._std)
