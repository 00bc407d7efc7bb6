"""A policy's distribution over actions: categorical choices beside Gaussian amounts."""

from tfrl.backend import distributions, tf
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
        values = [tf.cast(action[:, : self._parts], tf.int64)] * bool(self._parts)
        values += [action[:, self._parts :]] * bool(self._actions.amounts)
        pairs = zip(self._factors(), values, strict=True)
        return tf.add_n([tf.reduce_sum(factor.log_prob(x), axis=1) for factor, x in pairs])

    def entropy(self) -> tf.Tensor:
        return tf.add_n([tf.reduce_sum(factor.entropy(), axis=1) for factor in self._factors()])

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

    def _factors(self) -> list:
        tfd = distributions()
        factors = [tfd.Categorical(self.logits, dtype=tf.int64)] if self._parts else []
        return factors + ([tfd.Normal(self._mean, self._std)] if self._actions.amounts else [])
