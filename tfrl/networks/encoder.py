"""From an observation's leaves to what a torso sees. Each leaf has an encoder of its own."""

import numpy as np

from tfrl.backend import keras, tf
from tfrl.networks.layers import add_weight
from tfrl.spaces.observations import Leaf, Observations

_MOST_DEVIATIONS = 10.0


class Picture(keras.layers.Layer):
    """Gives floats from 0 to 1, with the channels last."""

    def __init__(self, leaf: Leaf) -> None:
        super().__init__(autocast=False)
        self._channels_first = leaf.channels_first

    def call(self, x: tf.Tensor) -> tf.Tensor:
        image = tf.cast(x, tf.float32) * (1 / 255)  # Floats transpose faster than bytes.
        return tf.transpose(image, [0, 2, 3, 1]) if self._channels_first else image


class Categories(keras.layers.Layer):
    """Gives each element's one-hot code, side by side."""

    def __init__(self, leaf: Leaf) -> None:
        super().__init__(autocast=False)
        self._categories = leaf.categories

    def call(self, x: tf.Tensor) -> tf.Tensor:
        x = tf.reshape(tf.cast(x, tf.int64), [-1, len(self._categories)])
        codes = [tf.one_hot(x[:, i] - start, n) for i, (start, n) in enumerate(self._categories)]
        return tf.concat(codes, axis=1)


class Vector(keras.layers.Layer):
    def __init__(self, leaf: Leaf, normalize: bool) -> None:
        super().__init__(autocast=False)
        self._leaf = leaf
        self.moments = None
        if normalize:  # A row of means and a row of standard deviations.
            initial = np.outer([0.0, 1.0], np.ones(leaf.size))
            self.moments = add_weight(self, "moments", initial, trainable=False)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        x = tf.reshape(tf.cast(x, tf.float32), [-1, self._leaf.size])
        if self.moments is None:
            return x / 255 if self._leaf.is_image else x
        standard = (x - self.moments[0]) / self.moments[1]
        return tf.clip_by_value(standard, -_MOST_DEVIATIONS, _MOST_DEVIATIONS)


class Encoder:
    """Gives a lone image as it is, and anything else as one vector."""

    def __init__(self, observations: Observations, normalize: bool) -> None:
        def encoder_for(leaf: Leaf) -> keras.layers.Layer:
            if observations.is_image:
                return Picture(leaf)
            return Categories(leaf) if leaf.categories else Vector(leaf, normalize)

        self.layers = {leaf.name: encoder_for(leaf) for leaf in observations.leaves}
        self.spec = tf.TensorSpec(self(observations.zeros(1)).shape[1:], tf.float32)

    def __call__(self, leaves: dict[str, tf.Tensor]) -> tf.Tensor:
        parts = [layer(leaves[name]) for name, layer in self.layers.items()]
        return tf.concat(parts, axis=1) if len(parts) > 1 else parts[0]

    def assign_moments(self, moments: dict[str, tf.Tensor]) -> None:
        for name, values in moments.items():
            self.layers[name].moments.assign(values, read_value=False)
