"""The dense layers that every network ends in, built from the settings."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from tfrl.backend import keras, tf
from tfrl.config.settings import Config
from tfrl.networks import layers, precision
from tfrl.networks.seeds import Seed, branch


@dataclasses.dataclass(frozen=True)
class Blueprint:
    """What the layers of one network have in common."""

    config: Config
    members: int
    rng: np.random.Generator

    def dense(self, inputs: int, units: int, initializer: str) -> keras.layers.Layer:
        def draw(rows: int) -> np.ndarray:
            shape = (self.members, rows, units)
            return layers.initial_kernel(initializer, shape, (inputs, units), self.rng)

        # As in the DDPG paper, its two schemes cover the biases too.
        has_random_bias = initializer in ("fan_in", "small")
        kernel, bias = draw(inputs), draw(1) * has_random_bias
        if self.config.noisy:
            return layers.NoisyDense(kernel, bias, self.config.noisy_sigma)
        if self.config.bayesian:
            return layers.VariationalDense(kernel, bias, self.config.posterior_sigma)
        return layers.Dense(kernel, bias)

    def norm(self, units: int, batch_norm: bool) -> keras.layers.Layer | None:
        if batch_norm:
            norm = layers.batch_norm()
            norm(tf.zeros([self.members, 1, units]))
            return norm
        return layers.LayerNorm(self.members, units) if self.config.layer_norm else None


class MLP(keras.layers.Layer):
    """Hidden layers of `sizes`, then a linear layer if `outputs` is given."""

    def __init__(
        self,
        blueprint: Blueprint,
        inputs: int,
        sizes: Sequence[int],
        outputs: int | None = None,
        batch_norm: bool = False,
    ) -> None:
        super().__init__()
        config, widths = blueprint.config, [inputs, *sizes]
        self.width = widths[-1]
        self._members = blueprint.members
        self._activation = getattr(tf.nn, config.activation)
        self._dropout_rate = config.dropout_rate
        self.input_norm = blueprint.norm(inputs, batch_norm) if batch_norm else None
        self.hidden = [
            blueprint.dense(before, after, config.initializer)
            for before, after in itertools.pairwise(widths)
        ]
        self.norms = [blueprint.norm(units, batch_norm) for units in sizes]
        self.last = outputs and blueprint.dense(self.width, outputs, config.output_initializer)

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
        with precision.mixed(False):  # Three digits cannot tell close values apart.
            return self.last(x, seed=branch(seed, "last"))


def for_members(x: tf.Tensor, members: int) -> tf.Tensor:
    return x if x.shape[0] == members else tf.tile(x, [members, 1, 1])
