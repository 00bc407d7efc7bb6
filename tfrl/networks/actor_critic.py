"""Networks for continuous actions, which run from -1 to 1."""

from tfrl.backend import keras, tf
from tfrl.networks.mlp import MLP, Blueprint, for_members
from tfrl.networks.torsos import Torso


class Actor(keras.Model):
    """Gives `[batch, outputs]`, not yet squashed."""

    def __init__(self, blueprint: Blueprint, torso: Torso, outputs: int) -> None:
        super().__init__()
        config = blueprint.config
        self.torso = torso
        self.mlp = MLP(blueprint, torso.width, config.hidden_sizes, outputs, config.batch_norm)
        self.built = True

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        return tf.squeeze(self.mlp(self.torso(x, training=training), training=training), 0)


class Critics(keras.Model):
    """Gives `[critics, batch]`."""

    def __init__(self, blueprint: Blueprint, torso: Torso, action_size: int) -> None:
        super().__init__()
        config = blueprint.config
        sizes, split = config.hidden_sizes, config.action_layer - 1
        self.torso = torso
        self.before_action = MLP(blueprint, torso.width, sizes[:split], None, config.batch_norm)
        self.after_action = MLP(blueprint, self.before_action.width + action_size, sizes[split:], 1)
        self.built = True

    def call(self, x: tf.Tensor, action: tf.Tensor, training: bool = False) -> tf.Tensor:
        state = self.before_action(self.torso(x, training=training), training=training)
        joined = tf.concat([state, for_members(action[None], state.shape[0])], axis=-1)
        return tf.squeeze(self.after_action(joined), -1)
