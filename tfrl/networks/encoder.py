"""From stored observations to what a torso sees."""

from typing import Any

import numpy as np

from tfrl.backend import keras, tf
from tfrl.envs.observations import Observations
from tfrl.networks.layers import add_weight

_MOST_DEVIATIONS = 10.0


class Encoder(keras.layers.Layer):
    """Images become channels-last floats from 0 to 1; vectors get their discrete parts one-hot."""

    def __init__(self, observations: Observations, normalize: bool) -> None:
        super().__init__(autocast=False)
        self._observations = observations
        self.moments: Any = None
        if normalize:  # A row of means and a row of standard deviations.
            initial = np.outer([0.0, 1.0], np.ones(observations.shape))
            self.moments = add_weight(self, "moments", initial, trainable=False)
        example = self(tf.zeros([1, *observations.shape], observations.dtype))
        self.spec = tf.TensorSpec(example.shape[1:], tf.float32)

    def call(self, packed: tf.Tensor) -> tf.Tensor:
        if self._observations.is_image:
            image = tf.cast(packed, tf.float32) * (1 / 255)  # Floats transpose faster than bytes.
            return tf.transpose(image, [0, 2, 3, 1]) if self._observations.channels_first else image
        scaled = packed
        if self.moments is not None:
            scaled = (packed - self.moments[0]) / self.moments[1]
            scaled = tf.clip_by_value(scaled, -_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        parts, at = [], 0
        for leaf in self._observations.leaves:
            for column, (start, count) in enumerate(leaf.categories, at):
                parts.append(tf.one_hot(tf.cast(packed[:, column], tf.int32) - start, count))
            if not leaf.categories:
                part = scaled[:, at : at + leaf.size]
                parts.append(part / 255 if leaf.is_image and self.moments is None else part)
            at += leaf.size
        return tf.concat(parts, axis=1)

    def pack(self, inputs: dict[str, tf.Tensor]) -> tf.Tensor:
        """`Observations.pack` for an export's named inputs."""
        if self._observations.is_image:
            return inputs["observation"]
        parts = [
            tf.reshape(tf.cast(inputs[leaf.name], tf.float32), [-1, leaf.size])
            for leaf in self._observations.leaves
        ]
        return tf.concat(parts, axis=1)
