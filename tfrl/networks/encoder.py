"""From an observation's leaves to what a torso sees. Each leaf has an encoder of its own."""

from typing import Any, NamedTuple

import numpy as np

from tfrl.backend import keras, tf
from tfrl.networks.layers import add_weight
from tfrl.spaces.interface import Interface
from tfrl.spaces.leaves import Leaf, zeros
from tfrl.spaces.masks import MASK

VECTOR = "vector"
_MOST_DEVIATIONS = 10.0
_ENOUGH_PIXELS = 84  # A larger picture is averaged down by a whole factor, to no less than this.


class Observed(NamedTuple):
    """A batch of observations, ready for a network."""

    # One tensor, if that is all. Otherwise `vector`, and each picture or embedded leaf by name.
    features: Any
    mask: tf.Tensor | None = None  # [batch, options]: which of the agent's options are allowed.


class Numbers(keras.layers.Layer):
    """Gives a vector, or a picture with its channels last."""

    def __init__(self, leaf: Leaf, normalize: bool) -> None:
        super().__init__(autocast=False)
        self._leaf = leaf
        self.moments = None
        if normalize and leaf.features:  # A row of means and a row of standard deviations.
            initial = np.outer([0.0, 1.0], np.ones(leaf.features))
            self.moments = add_weight(self, "moments", initial, trainable=False)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        leaf, x = self._leaf, tf.cast(x, tf.float32)  # Floats transpose faster than bytes.
        if self.moments is None and (leaf.input_dtype is np.uint8 or not leaf.features):
            x = x * (1 / 255) if leaf.picture else x / 255
        x = _laid_out(x, leaf)
        if self.moments is None:
            return x
        standard = (x - self.moments[0]) / self.moments[1]
        return tf.clip_by_value(standard, -_MOST_DEVIATIONS, _MOST_DEVIATIONS)


class Categories(keras.layers.Layer):
    """Gives one-hot codes side by side, or each element's row in a table of embeddings."""

    def __init__(self, leaf: Leaf) -> None:
        super().__init__(autocast=False)
        self._leaf = leaf

    def call(self, x: tf.Tensor) -> tf.Tensor:
        leaf, (starts, counts) = self._leaf, np.array(self._leaf.categories).T
        x = _laid_out(tf.cast(x, tf.int64), leaf)
        if leaf.is_embedded:
            return x + (np.cumsum(counts) - counts - starts)
        if np.ptp(counts) or np.ptp(starts):
            codes = [tf.one_hot(x[:, i] - starts[i], count) for i, count in enumerate(counts)]
            return tf.concat(codes, axis=1)
        width = x.shape[-1] * counts[0]
        return tf.reshape(tf.one_hot(x - starts[0], counts[0]), [-1, *x.shape[1:-1], width])


class Encoder:
    def __init__(self, interface: Interface, normalize: bool, shrinks_pictures: bool) -> None:
        self._interface, self._shrinks_pictures = interface, shrinks_pictures
        self.leaves = {leaf.name: leaf for leaf in interface.observations.leaves}
        self.layers: dict[str, Any] = {
            name: Categories(leaf) if leaf.categories else Numbers(leaf, normalize)
            for name, leaf in self.leaves.items()
        }
        example = self(zeros(interface.leaves, 1)).features
        self.spec = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape[1:], x.dtype), example)

    def __call__(self, leaves: dict[str, tf.Tensor]) -> Observed:
        parts = {name: layer(leaves[name]) for name, layer in self.layers.items()}
        flat = [x for x in parts.values() if x.shape.rank == 2 and x.dtype.is_floating]
        features = {name: self._shrunk(x) for name, x in parts.items() if x.shape.rank == 4}
        features |= {name: x for name, x in parts.items() if x.dtype.is_integer}
        if flat:
            features[VECTOR] = tf.concat(flat, axis=1) if len(flat) > 1 else flat[0]
        only = next(iter(features.values()))
        is_one_tensor = len(features) == 1 and only.dtype.is_floating
        return Observed(only if is_one_tensor else features, self._legal(leaves.get(MASK)))

    def assign_moments(self, moments: dict[str, tf.Tensor]) -> None:
        for name, values in moments.items():
            self.layers[name].moments.assign(values, read_value=False)

    def _shrunk(self, picture: tf.Tensor) -> tf.Tensor:
        factor = min(picture.shape[1:3]) // _ENOUGH_PIXELS if self._shrinks_pictures else 1
        return tf.nn.avg_pool2d(picture, factor, factor, "VALID") if factor > 1 else picture

    def _legal(self, mask: tf.Tensor | None) -> tf.Tensor | None:
        if mask is None:
            return None
        entries = tf.gather(tf.cast(mask, tf.float32), self._interface.actions.mask_columns, axis=1)
        return tf.reduce_min(entries, axis=2) > 0


def _laid_out(x: tf.Tensor, leaf: Leaf) -> tf.Tensor:
    if (picture := leaf.picture) is None:
        return tf.reshape(x, [-1, leaf.size])
    if list(picture.axes) != sorted(picture.axes):
        x = tf.transpose(x, [0, *(axis + 1 for axis in picture.axes)])
    return tf.reshape(x, [-1, picture.height, picture.width, picture.channels])
