"""Every Q-network, from plain DQN's to an ensemble of noisy dueling distributions."""

from tfrl.backend import keras, tf
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.encoder import Observed
from tfrl.networks.mlp import MLP
from tfrl.networks.seeds import Seed, branch


class QNetwork(keras.Model):
    """Gives `[members, batch, actions, parameters]`.

    `torso` and `head` are apart so that Monte Carlo samples share one pass of the torso.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        actions: int,
        parameters: int,
        dueling: bool = False,
        own_layers: int = 0,
    ) -> None:
        """With `dueling`, the value and the advantages each get the last `own_layers`."""
        super().__init__()
        sizes = blueprint.settings.hidden_sizes
        shared = max(0, len(sizes) - own_layers)
        self._shape = (blueprint.members, -1, actions, parameters)
        self.torso = blueprint.torso()
        self.trunk = MLP(blueprint, self.torso.width, sizes[:shared])
        width, own = self.trunk.width, sizes[shared:]
        self.per_action = MLP(blueprint, width, own, actions * parameters)
        self.value = MLP(blueprint, width, own, parameters) if dueling else None
        self.built = True

    def call(self, x: Observed, seed: Seed | None = None, training: bool = False) -> tf.Tensor:
        return self.head(self.torso(x, training=training), seed, training)

    def head(self, features: tf.Tensor, seed: Seed | None, training: bool = False) -> tf.Tensor:
        hidden = self.trunk(features, seed=branch(seed, "trunk"), training=training)
        outputs = self.per_action(hidden, seed=branch(seed, "actions"), training=training)
        outputs = tf.reshape(outputs, self._shape)
        if self.value is None:
            return outputs
        value = self.value(hidden, seed=branch(seed, "value"), training=training)
        return value[:, :, None] + outputs - tf.reduce_mean(outputs, axis=2, keepdims=True)
