"""The dense layers that every network ends in."""

import itertools
from collections.abc import Sequence

from tfrl.backend import keras, tf
from tfrl.networks import layers, precision
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.seeds import Seed, branch


class MLP(keras.layers.Layer):
    """Hidden layers of `sizes`, then a linear layer if `outputs` is given."""

    def __init__(
        self,
        blueprint: Blueprint,
        inputs: int,
        sizes: Sequence[int],
        outputs: int | None = None,
    ) -> None:
        super().__init__()
        settings, widths = blueprint.settings, [inputs, *sizes]
        self.width = widths[-1]
        self._members = blueprint.members
        self._activation = getattr(tf.nn, settings.activation)
        self._dropout_rate = blueprint.dropout_rate
        self.input_norm = blueprint.norm(inputs) if blueprint.batch_norm else None
        self.hidden = [
            blueprint.dense(before, after, settings.initializer)
            for before, after in itertools.pairwise(widths)
        ]
        self.norms = [blueprint.norm(units) for units in sizes]
        self.last = outputs and blueprint.dense(self.width, outputs, settings.output_initializer)

    def call(self, x: tf.Tensor, seed: Seed | None = None, training: bool = False) -> tf.Tensor:
        if self.input_norm:
            x = self.input_norm(for_members(x, self._members), training=training)
        for depth, (dense, norm) in enumerate(zip(self.hidden, self.norms, strict=True)):
            x = dense(x, seed=branch(seed, depth))
            x = self._activation(norm(x, training=training) if norm else x)
            if self._dropout_rate and seed is not None:
                x = layers.dropout(x, self._dropout_rate, seed / depth / "dropout", training)
        if not self.last:
            return x
        with precision.mixed(False):  # bfloat16 cannot tell close values apart.
            return self.last(x, seed=branch(seed, "last"))


def for_members(x: tf.Tensor, members: int) -> tf.Tensor:
    return x if x.shape[0] == members else tf.tile(x, [members, 1, 1])
