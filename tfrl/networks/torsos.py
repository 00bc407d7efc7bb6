"""What precedes a network's dense layers: nothing, convolutions, or the user's own model."""

import math
import random
from collections.abc import Callable
from typing import Any

import numpy as np

from tfrl.backend import keras, tf
from tfrl.config.settings import Config
from tfrl.errors import UsageError
from tfrl.networks.layers import Convolution, fixed, initial_kernel

TorsoFunction = Callable[[tf.TensorSpec], Any]

# Filters, kernel size and stride.
_CONVOLUTIONS = {
    "nips": [(16, 8, 4), (32, 4, 2)],
    "nature": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
}


class Torso(keras.layers.Layer):
    """Gives `[1, batch, width]`: features that all members share."""

    def __init__(
        self,
        config: Config,
        spec: tf.TensorSpec,
        own: TorsoFunction | None,
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        self.model = None
        shape = spec.shape
        if own:
            self.model, shape = _own_model(own, spec, rng)
        elif config.torso in _CONVOLUTIONS:
            self.model = _convolutions(config, spec, rng)
            shape = self.model.output_shape[1:]
        self.width = math.prod(shape)

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        if self.model is not None and x.shape.rank == 4 and x.shape[0] in (None, 1):
            # oneDNN convolves one image some 50 times slower than two.
            rows = x.shape[0] or tf.shape(x)[0]
            x = self.model(tf.concat([x, x[:1]], axis=0), training=training)[:rows]
        elif self.model is not None:
            x = self.model(x, training=training)
        return tf.reshape(x, [1, -1, self.width])


def _convolutions(config: Config, spec: tf.TensorSpec, rng: np.random.Generator) -> keras.Model:
    model = keras.Sequential([keras.Input(spec.shape)])
    height, width, channels = spec.shape
    for filters, size, stride in _CONVOLUTIONS[config.torso]:
        fans = (size * size * channels, size * size * filters)
        kernel = initial_kernel(config.initializer, (size, size, channels, filters), fans, rng)
        # A stride made for 84 x 84 would leave nothing of a small image, such as a board.
        is_small = min(height, width) < size + stride
        model.add(
            Convolution(
                filters,
                size,
                strides=1 if is_small else stride,
                padding="same" if is_small else "valid",
                activation=getattr(tf.nn, config.activation),
                kernel_initializer=fixed(kernel),
                data_format="channels_last",
            )
        )
        height, width, channels = model.output_shape[1:]
    return model


def _own_model(
    function: TorsoFunction, spec: tf.TensorSpec, rng: np.random.Generator
) -> tuple[keras.Model, tf.TensorShape]:
    # Keras seeds an unseeded initialiser from Python's generator, which is the user's to keep.
    users_state = random.getstate()
    random.seed(int(rng.integers(2**31)))
    try:
        model = function(spec)
        if not isinstance(model, keras.layers.Layer):
            is_keras_3 = any(kind.__module__.startswith("keras.") for kind in type(model).__mro__)
            found = "a Keras 3 model" if is_keras_3 else f"a {type(model).__name__}"
            raise UsageError(
                f"The torso function returned {found}, but tfrl trains Keras 2 models. "
                "Build it with `import tf_keras as keras`, not with keras or tf.keras."
            )
        return model, model(tf.zeros([1, *spec.shape])).shape[1:]
    finally:
        random.setstate(users_state)
