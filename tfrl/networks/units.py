"""The variables that hold the units of returns and amounts, and conversions inside a graph."""

import numpy as np

from tfrl.backend import tf


def soft_tail(x: tf.Tensor, knee: tf.Tensor) -> tf.Tensor:
    """`x` up to the size `knee`, and its logarithm beyond."""
    core = tf.clip_by_value(x, -knee, knee)
    return core + tf.sign(x) * tf.math.log(1 + tf.abs(x - core))


class Reach:
    """The share of its bounds over which each amount usually lies, around the user's zero.

    At 1 nothing here changes an amount.
    """

    def __init__(self, pivot: np.ndarray) -> None:
        self._pivot = pivot
        self.share = tf.Variable(np.ones_like(pivot), trainable=False)

    @property
    def noise(self) -> tf.Tensor:
        """What noise is multiplied by. It narrows sooner, or it would hold the range open."""
        return self.share * tf.maximum(self.share, 0.3)

    def amounts(self, squashed: tf.Tensor) -> tf.Tensor:
        """An actor's outputs cover the usual range evenly, and meet the bounds at -1 and 1."""
        centre = self._pivot * (1 - self.share)
        bend = 1 - self.share / (1 - centre * tf.sign(squashed))
        return centre + self.share * squashed / (1 - bend * tf.square(squashed))

    def features(self, amounts: tf.Tensor) -> tf.Tensor:
        """For a critic: the usual range runs from -1 to 1."""
        return soft_tail((amounts - self._pivot * (1 - self.share)) / self.share, 1.0)
