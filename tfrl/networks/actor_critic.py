"""Networks for continuous actions, which run from -1 to 1."""

import dataclasses

from tfrl.backend import keras, tf
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.encoder import Observed
from tfrl.networks.mlp import MLP, for_members


class Actor(keras.Model):
    """Gives `[batch, outputs]`, not yet squashed."""

    def __init__(self, blueprint: Blueprint, outputs: int) -> None:
        super().__init__()
        self.torso = blueprint.torso()
        self.mlp = MLP(blueprint, self.torso.width, blueprint.settings.hidden_sizes, outputs)
        self.built = True

    def call(self, x: Observed, training: bool = False) -> tf.Tensor:
        return tf.squeeze(self.mlp(self.torso(x, training=training), training=training), 0)


class Critics(keras.Model):
    """Gives `[critics, batch]`. The action enters at `action_layer`, counted from 1."""

    def __init__(self, blueprint: Blueprint, action_size: int, action_layer: int) -> None:
        super().__init__()
        sizes, split = blueprint.settings.hidden_sizes, action_layer - 1
        self.torso = blueprint.torso()
        self.before_action = MLP(blueprint, self.torso.width, sizes[:split])
        plain = dataclasses.replace(blueprint, batch_norm=False)
        self.after_action = MLP(plain, self.before_action.width + action_size, sizes[split:], 1)
        self.built = True

    def call(self, x: Observed, action: tf.Tensor, training: bool = False) -> tf.Tensor:
        state = self.before_action(self.torso(x, training=training), training=training)
        joined = tf.concat([state, for_members(action[None], state.shape[0])], axis=-1)
        return tf.squeeze(self.after_action(joined), -1)
