"""What the layers of one network have in common."""

import dataclasses
from collections.abc import Callable

import numpy as np

from tfrl.backend import keras, tf
from tfrl.networks import layers
from tfrl.networks.settings import MemorySettings, NetworkSettings
from tfrl.networks.torsos import Torso, TorsoSpec


@dataclasses.dataclass(frozen=True)
class Blueprint:
    settings: NetworkSettings
    torso_spec: TorsoSpec
    rng: np.random.Generator  # For the initial weights.
    members: int = 1
    dense_layer: Callable[[np.ndarray, np.ndarray], keras.layers.Layer] = layers.Dense
    dropout_rate: float = 0.0
    batch_norm: bool = False
    memory: MemorySettings = dataclasses.field(default_factory=MemorySettings)

    def torso(self) -> Torso:
        return Torso(self.torso_spec, self.settings, self.rng, self.memory)

    def dense(self, inputs: int, units: int, initializer: str) -> keras.layers.Layer:
        def draw(rows: int) -> np.ndarray:
            shape = (self.members, rows, units)
            return layers.initial_kernel(initializer, shape, (inputs, units), self.rng)

        # As in the DDPG paper, its two schemes cover the biases too.
        has_random_bias = initializer in ("fan_in", "small")
        return self.dense_layer(draw(inputs), draw(1) * has_random_bias)

    def norm(self, units: int) -> keras.layers.Layer | None:
        if self.batch_norm:
            norm = layers.batch_norm()
            norm(tf.zeros([self.members, 1, units]))
            return norm
        return layers.LayerNorm(self.members, units) if self.settings.layer_norm else None
