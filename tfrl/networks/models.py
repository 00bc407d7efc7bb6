"""Whole networks: a torso and the dense layers after it, and the names of their variables."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tfrl.backend import keras, tf
from tfrl.backend.optimizers import Part
from tfrl.common.errors import UsageError
from tfrl.networks import layers
from tfrl.networks.encoder import Observed
from tfrl.networks.seeds import Seed, branch
from tfrl.networks.settings import MemorySettings, NetworkSettings
from tfrl.networks.torsos import Torso, TorsoSpec


@dataclasses.dataclass(frozen=True)
class Blueprint:
    """What the layers of one network have in common."""

    settings: NetworkSettings
    torso_spec: TorsoSpec
    rng: np.random.Generator  # For the initial weights.
    members: int = 1
    dense_layer: Callable[[np.ndarray, np.ndarray], keras.layers.Layer] = layers.Dense
    dropout_rate: float = 0.0
    drops_only_last: bool = False
    batch_norm: bool = False
    memory: MemorySettings = dataclasses.field(default_factory=MemorySettings)

    def torso(self, chooses: bool = False) -> Torso:
        return Torso(self.torso_spec, self.settings, self.rng, self.memory, chooses)

    def dense(self, inputs: int, units: int, initializer: str) -> keras.layers.Layer:
        def draw(rows: int) -> np.ndarray:
            shape = (self.members, rows, units)
            return layers.initial_kernel(initializer, shape, (inputs, units), self.rng)

        # As in the DDPG paper, its two schemes cover the biases too.
        has_random_bias = initializer in ("fan_in", "small")
        return self.dense_layer(draw(inputs), draw(1) * has_random_bias)

    def norm(self, units: int) -> keras.layers.Layer | None:
        if self.batch_norm:
            return layers.BatchNorm(self.members, units)
        return layers.LayerNorm(self.members, units) if self.settings.layer_norm else None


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
        self._dropout_rate, self._drops_only_last = (
            blueprint.dropout_rate,
            blueprint.drops_only_last,
        )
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
            if isinstance(dense, layers.Dense) and isinstance(norm, layers.LayerNorm):
                x = norm(dense(x, adds_bias=False), bias=dense.bias)
            else:
                x = dense(x, seed=branch(seed, depth))
                x = norm(x, training=training) if norm else x
            x = self._activation(x)
            if not self._drops_only_last:
                x = self._dropped(x, branch(seed, depth), training)
        if not self.last:
            return x
        if self._drops_only_last:
            x = self._dropped(x, seed, training)
        with layers.mixed_precision(False):  # bfloat16 cannot tell close values apart.
            return self.last(x, seed=branch(seed, "last"))

    def _dropped(self, x: tf.Tensor, seed: Seed | None, training: bool) -> tf.Tensor:
        if seed is None or not self._dropout_rate:
            return x
        return layers.dropout(x, self._dropout_rate, seed / "dropout", training)


def for_members(x: tf.Tensor, members: int) -> tf.Tensor:
    return x if x.shape[0] == members else tf.tile(x, [members, 1, 1])


class QNetwork(keras.Model):
    """Gives `[members, batch, actions, parameters]`, for every Q agent.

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
        self.torso = blueprint.torso(chooses=True)
        actions = self.torso.pointer.outputs if self.torso.pointer else actions
        self._shape = (-1, actions, parameters)
        self.trunk = MLP(blueprint, self.torso.width, sizes[:shared])
        width, own = self.trunk.width, sizes[shared:]
        self.per_action = MLP(blueprint, width, own, actions * parameters)
        self.value = MLP(blueprint, width, own, parameters) if dueling else None
        self.built = True

    def call(self, x: Observed, seed: Seed | None = None, training: bool = False) -> tf.Tensor:
        return self.head(self.torso(x, training=training), seed, training)

    def head(self, features: tf.Tensor, seed: Seed | None, training: bool = False) -> tf.Tensor:
        pointer = self.torso.pointer
        context = pointer.context(features) if pointer else features
        hidden = self.trunk(context, seed=branch(seed, "trunk"), training=training)
        outputs = self.per_action(hidden, seed=branch(seed, "actions"), training=training)
        outputs = tf.reshape(outputs, (outputs.shape[0], *self._shape))
        if self.value is None:
            return pointer.scores(features, outputs) if pointer else outputs
        value = self.value(hidden, seed=branch(seed, "value"), training=training)
        if pointer:
            return value[:, :, None] + pointer.scores(features, outputs, centred=True)
        return value[:, :, None] + outputs - tf.reduce_mean(outputs, axis=2, keepdims=True)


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


def named_variables(tree: Any) -> dict[str, tf.Variable]:
    """Of a layer, or of any dicts and lists of layers and variables.

    A name is a path of keys and public attributes, such as `actor/mlp/hidden/0/kernel`. Checkpoints
    and exports store variables by it, so renaming such an attribute changes the stored format.
    """
    if isinstance(tree, keras.layers.Layer):
        tree = {name: value for name, value in vars(tree).items() if not name.startswith("_")}
    elif isinstance(tree, list):
        tree = dict(enumerate(tree))
    named: dict[str, tf.Variable] = {}
    for key, value in tree.items() if isinstance(tree, Mapping) else ():
        if isinstance(value, tf.Variable | Part):
            named[str(key)] = value
        named |= {f"{key}/{name}": inner for name, inner in named_variables(value).items()}
    return named


def as_target(target: keras.Model, online: keras.Model) -> keras.Model:
    """Makes `target` an exact copy, however a user's torso seeds itself."""
    if {weight.ref() for weight in target.weights} & {weight.ref() for weight in online.weights}:
        raise UsageError(
            "The torso function returned the same weights twice. It must build a new model at "
            "each call, because target networks need their own."
        )
    target.set_weights(online.get_weights())
    return target
