"""What precedes a network's dense layers: nothing, convolutions, or the user's own model."""

import dataclasses
import math
import random
from collections.abc import Callable
from typing import Any

import numpy as np

from tfrl.backend import keras, tf
from tfrl.common.errors import UsageError
from tfrl.networks.layers import Convolution, fixed, initial_kernel
from tfrl.networks.settings import CONVOLUTIONS, NetworkSettings

TorsoFunction = Callable[[tf.TensorSpec], Any]


@dataclasses.dataclass(frozen=True)
class TorsoSpec:
    inputs: tf.TensorSpec
    kind: str | TorsoFunction = "mlp"
    pads_lone_images: bool = False


class Torso(keras.layers.Layer):
    """Gives `[1, batch, width]`: features that all members share."""

    def __init__(
        self, spec: TorsoSpec, settings: NetworkSettings, rng: np.random.Generator
    ) -> None:
        super().__init__()
        if callable(spec.kind):
            model, shape = _own_model(spec.kind, spec.inputs, rng)
            self._stack = [model]
            # A user's layers get new names in each process, so their weights go by position.
            self.own = [*model.trainable_weights, *model.non_trainable_weights]
        else:
            layout = CONVOLUTIONS.get(spec.kind, [])
            self.convolutions, shape = _convolutions(layout, spec.inputs.shape, settings, rng)
            self._stack = list(self.convolutions)
        self._pads = spec.pads_lone_images and spec.inputs.shape.rank == 3 and bool(self._stack)
        self.width = math.prod(shape)

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        is_padded = self._pads and x.shape[0] == 1
        if is_padded:
            x = tf.concat([x, x], axis=0)
        for layer in self._stack:
            x = layer(x, training=training)
        return tf.reshape(x[:1] if is_padded else x, [1, -1, self.width])


def _convolutions(
    layout: list[tuple[int, int, int]],
    shape: tf.TensorShape,
    settings: NetworkSettings,
    rng: np.random.Generator,
) -> tuple[list[Convolution], tf.TensorShape]:
    layers = []
    for filters, size, stride in layout:
        height, width, channels = shape
        fans = (size * size * channels, size * size * filters)
        kernel = initial_kernel(settings.initializer, (size, size, channels, filters), fans, rng)
        # A stride made for 84 x 84 would leave nothing of a small image, such as a board.
        is_small = min(height, width) < size + stride
        layer = Convolution(
            filters,
            size,
            strides=1 if is_small else stride,
            padding="same" if is_small else "valid",
            activation=getattr(tf.nn, settings.activation),
            kernel_initializer=fixed(kernel),
            data_format="channels_last",
        )
        layer.build([None, *shape])
        shape = layer.compute_output_shape([None, *shape])[1:]
        layers.append(layer)
    return layers, shape


def _own_model(
    function: TorsoFunction, spec: tf.TensorSpec, rng: np.random.Generator
) -> tuple[keras.Model, tf.TensorShape]:
    # Keras seeds an unseeded initialiser from Python's generator, so that is set and put back.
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
        return model, model(tf.zeros([2, *spec.shape])).shape[1:]
    finally:
        random.setstate(users_state)
