"""Every Q-network, from plain DQN's to an ensemble of noisy dueling distributions."""

from tfrl.backend import keras, tf
from tfrl.networks.mlp import MLP, Blueprint
from tfrl.networks.seeds import Seed, branch
from tfrl.networks.torsos import Torso


class QNetwork(keras.Model):
    """Gives `[members, batch, actions, parameters]`.

    `torso` and `head` are apart so that Monte Carlo samples share one pass of the torso.
    """

    def __init__(self, blueprint: Blueprint, torso: Torso, actions: int, parameters: int) -> None:
        super().__init__()
        config = blueprint.config
        self._shape = (blueprint.members, -1, actions, parameters)
        shared = len(config.hidden_sizes) - (config.dueling and config.dueling_streams)
        own = config.hidden_sizes[shared:]
        self.torso = torso
        self.trunk = MLP(blueprint, torso.width, config.hidden_sizes[:shared])
        self.per_action = MLP(blueprint, self.trunk.width, own, actions * parameters)
        self.value = MLP(blueprint, self.trunk.width, own, parameters) if config.dueling else None
        self.built = True

    def call(self, x: tf.Tensor, seed: Seed | None = None, training: bool = False) -> tf.Tensor:
        return self.head(self.torso(x, training=training), seed, training)

    def head(self, features: tf.Tensor, seed: Seed | None, training: bool = False) -> tf.Tensor:
        hidden = self.trunk(features, seed=branch(seed, "trunk"), training=training)
        outputs = self.per_action(hidden, seed=branch(seed, "actions"), training=training)
        outputs = tf.reshape(outputs, self._shape)
        if self.value is None:
            return outputs
        value = self.value(hidden, seed=branch(seed, "value"), training=training)
        return value[:, :, None] + outputs - tf.reduce_mean(outputs, axis=2, keepdims=True)
