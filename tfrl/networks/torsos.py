"""What precedes a network's dense layers: convolutions or the user's own model, and memory."""

import dataclasses
import math
import random
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfrl.backend import keras, tf
from tfrl.common.errors import UsageError
from tfrl.networks.encoder import VECTOR, Observed, as_observed
from tfrl.networks.layers import (
    Contrast,
    Convolution,
    Dense,
    LayerNorm,
    Motion,
    add_weight,
    fixed,
    initial_kernel,
    orthogonal,
)
from tfrl.networks.sets import ItemEncoder, Pointer, Pool
from tfrl.networks.settings import CONVOLUTIONS, MemorySettings, NetworkSettings
from tfrl.spaces.actions import RowActions
from tfrl.spaces.leaves import Leaf

TorsoFunction = Callable[[Any], Any]


_EMBEDDING_SIZE = 32
# Beside other leaves a picture is reduced to so many features, or it would drown them.
_PICTURE_FEATURES = 128
# With so few first filters, ReLU would switch most of them off for good.
_LINEAR_FIRST_LAYERS = {"slim": Contrast, "motion": Motion}


@dataclasses.dataclass(frozen=True)
class TorsoSpec:
    inputs: Any  # A `tf.TensorSpec`, or several by name.
    kind: str | TorsoFunction = "mlp"
    pads_lone_images: bool = False
    leaves: Mapping[str, Leaf] = dataclasses.field(default_factory=dict)
    picks: RowActions | None = None
    encodes_items: bool = True


class Torso(keras.layers.Layer):
    """Gives `[1, batch, width]`: features that all members share."""

    def __init__(
        self,
        spec: TorsoSpec,
        settings: NetworkSettings,
        rng: np.random.Generator,
        memory: MemorySettings,
        chooses: bool = False,
    ) -> None:
        """If the network `chooses` actions and those are rows, its features are for a `pointer`."""
        super().__init__()
        named = spec.inputs if isinstance(spec.inputs, dict) else {}
        self.sets = {
            name: ItemEncoder(x.shape[1], rng, spec.encodes_items)
            for name, x in named.items()
            if x.shape.rank == 2
        }
        if callable(spec.kind):
            model, shape = _own_model(spec.kind, spec.inputs, rng)
            self._stack = [model]
            # A user's layers get new names in each process, so their weights go by position.
            self.own = [*model.trainable_weights, *model.non_trainable_weights]
        elif isinstance(spec.inputs, dict):
            self.joined = _Joined(spec, settings, rng, self.sets)
            self._stack, shape = [self.joined], [self.joined.width]
        else:
            self.convolutions, shape = _convolutions(spec.kind, spec.inputs.shape, settings, rng)
            self._stack = list(self.convolutions)
        has_pictures = any(one.shape.rank == 3 for one in tf.nest.flatten(spec.inputs))
        self._pads = spec.pads_lone_images and has_pictures and bool(self._stack)
        self._inputs = math.prod(shape)
        self.recurrent = Recurrent(self._inputs, memory, rng) if memory.width else None
        self.width = self.recurrent.width if self.recurrent else self._inputs
        self.pointer, self._picked = None, spec.picks and spec.picks.leaf.name
        if chooses and spec.picks:
            self.pointer = Pointer(spec.picks, self.sets[self._picked].units, self.width, rng)

    def call(self, observed: Observed, training: bool = False) -> tf.Tensor:
        return self.features_and_memory(observed, training)[0]

    def features_and_memory(
        self, observed: Observed, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        observed = as_observed(observed)
        features = observed.features
        if self.sets:
            features = features | {name: x(features[name]) for name, x in self.sets.items()}
        x, memory = self._feed_forward(features, training), None
        if self.recurrent:
            x, memory = self.recurrent(x, observed.memory, observed.follows)
        x = self.pointer(x, features[self._picked]) if self.pointer else x
        x = x if observed.rows is None else tf.gather(x, observed.rows)
        return tf.expand_dims(x, 0), memory

    def _feed_forward(self, x: Any, training: bool) -> tf.Tensor:
        is_padded = self._pads and tf.nest.flatten(x)[0].shape[0] == 1
        if is_padded:
            x = tf.nest.map_structure(lambda one: tf.concat([one, one], axis=0), x)
        for layer in self._stack:
            x = layer(x, training=training)
        return tf.reshape(x[:1] if is_padded else x, [-1, self._inputs])


class _Joined(keras.layers.Layer):
    """Gives the features of several kinds of leaf side by side."""

    def __init__(
        self,
        spec: TorsoSpec,
        settings: NetworkSettings,
        rng: np.random.Generator,
        sets: Mapping[str, ItemEncoder],
    ) -> None:
        super().__init__()
        self.parts: dict[str, keras.layers.Layer] = {}
        has_camera = any(leaf.is_camera for leaf in spec.leaves.values())
        for name, inputs in spec.inputs.items():
            if name in sets:
                self.parts[name] = Pool(sets[name].units)
            elif inputs.dtype.is_integer:
                self.parts[name] = _Embedding(spec.leaves[name], inputs.shape[0], rng)
            elif name != VECTOR and spec.kind != "mlp":
                kind = "board" if has_camera and not spec.leaves[name].is_camera else str(spec.kind)
                self.parts[name] = _Picture(kind, inputs.shape, settings, rng)
        self._widths = tuple(
            (name, self.parts[name].width if name in self.parts else inputs.shape.num_elements())
            for name, inputs in sorted(spec.inputs.items())
        )
        self.width = sum(width for _, width in self._widths)
        # A few numbers get as much say in the next layer as a picture's many features.
        self._gain = 1.0
        if VECTOR in spec.inputs and any(isinstance(x, _Picture) for x in self.parts.values()):
            self._gain = max(1.0, math.sqrt(_PICTURE_FEATURES / spec.inputs[VECTOR].shape[0]))

    def call(self, x: dict[str, tf.Tensor], training: bool = False) -> tf.Tensor:
        x = x | {name: layer(x[name]) for name, layer in self.parts.items()}
        if self._gain != 1:
            x[VECTOR] *= self._gain
        return tf.concat([tf.reshape(x[name], [-1, width]) for name, width in self._widths], axis=1)


class _Embedding(keras.layers.Layer):
    def __init__(self, leaf: Leaf, elements: int, rng: np.random.Generator) -> None:
        super().__init__()
        rows = sum(count for _, count in leaf.categories)
        self.table = add_weight(self, "table", rng.normal(0, 0.1, (rows, _EMBEDDING_SIZE)))
        self.width = elements * _EMBEDDING_SIZE

    def call(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.identity(self.table), rows)


class _Picture(keras.layers.Layer):
    def __init__(
        self, kind: str, shape: tf.TensorShape, settings: NetworkSettings, rng: np.random.Generator
    ) -> None:
        super().__init__()
        self.convolutions, shape = _convolutions(kind, shape, settings, rng)
        self._inputs, self.width = math.prod(shape), _PICTURE_FEATURES
        fans = self._inputs, self.width
        kernel = initial_kernel(settings.initializer, (1, *fans), fans, rng)
        self.dense = Dense(kernel, np.zeros((1, 1, self.width)))
        self.norm = LayerNorm(1, self.width)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        for layer in self.convolutions:
            x = layer(x)
        return tf.tanh(self.norm(self.dense(tf.reshape(x, [1, -1, self._inputs]))))


def _convolutions(
    kind: str, shape: tf.TensorShape, settings: NetworkSettings, rng: np.random.Generator
) -> tuple[list[Convolution], tf.TensorShape]:
    layers: list[Convolution] = []
    for filters, size, stride in CONVOLUTIONS.get(kind, []):
        height, width, channels = shape
        fans = (size * size * channels, size * size * filters)
        kernel = initial_kernel(settings.initializer, (size, size, channels, filters), fans, rng)
        # A stride made for 84 x 84 would leave nothing of a small image, such as a board.
        is_small = min(height, width) < size + stride
        linear = None if layers else _LINEAR_FIRST_LAYERS.get(kind)
        layer = (linear or Convolution)(
            filters,
            size,
            strides=1 if is_small else stride,
            padding="same" if is_small else "valid",
            activation=None if linear else getattr(tf.nn, settings.activation),
            kernel_initializer=fixed(kernel),
            data_format="channels_last",
        )
        layer.build([None, *shape])
        shape = layer.compute_output_shape([None, *shape])[1:]
        layers.append(layer)
    return layers, shape


def _own_model(
    function: TorsoFunction, spec: Any, rng: np.random.Generator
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
        example = tf.nest.map_structure(lambda one: tf.zeros([2, *one.shape], one.dtype), spec)
        return model, model(example).shape[1:]
    except (AttributeError, TypeError, ValueError) as error:
        if isinstance(error, UsageError) or not isinstance(spec, dict):
            raise
        raise UsageError(
            f"The torso failed on a dict of {', '.join(spec)}: {error}. For one flat vector, set "
            "channels=lone_image."
        ) from error
    finally:
        random.setstate(users_state)


class Recurrent(keras.layers.Layer):
    """Gives its input's embedding beside the cell's output, so the present needs no memory."""

    def __init__(self, inputs: int, settings: MemorySettings, rng: np.random.Generator) -> None:
        super().__init__()
        units, is_lstm = settings.memory_size, settings.recurrent == "lstm"
        self.width, self._states = 2 * units, 1 + is_lstm
        kernel = initial_kernel("he", (1, inputs, units), (inputs, units), rng)
        self.embedding, self.norm = Dense(kernel, np.zeros((1, 1, units))), LayerNorm(1, units)
        shape = units, units * (4 if is_lstm else 3)
        self.cell = (keras.layers.LSTMCell if is_lstm else keras.layers.GRUCell)(
            units,
            kernel_initializer=fixed(initial_kernel("glorot", shape, (units, units), rng)),
            recurrent_initializer=fixed(orthogonal(shape, rng)),
        )
        self.cell.build([None, units])

    def call(
        self, x: tf.Tensor, memory: tf.Tensor, follows: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Gives each row's features, and the memory after it. See `Observed` for the arguments."""
        embedded = tf.nn.relu(self.norm(self.embedding(x[None])))[0]
        if follows is None:
            after = self._step(embedded, memory)
        else:
            after = self._unroll(embedded, memory, follows)
        return tf.concat([embedded, after[:, : self.cell.units]], axis=1), after

    def _step(self, x: tf.Tensor, memory: tf.Tensor) -> tf.Tensor:
        return tf.concat(self.cell(x, tf.split(memory, self._states, axis=1))[1], axis=1)

    def _unroll(self, x: tf.Tensor, memory: tf.Tensor, follows: tf.Tensor) -> tf.Tensor:
        (sequences, steps), width = follows.shape, memory.shape[1]

        def by_time(values: tf.Tensor) -> tf.Tensor:
            return tf.transpose(tf.reshape(values, [sequences, -1, values.shape[-1]]), [1, 0, 2])

        def advance(carried: tf.Tensor, step: tuple[tf.Tensor, ...]) -> tf.Tensor:
            inputs, kept, given = step
            return self._step(inputs, kept * carried + given)

        kept = by_time(follows[..., None])
        given = (1 - kept) * by_time(memory)
        after = tf.scan(advance, (by_time(x), kept, given), tf.zeros([sequences, width]))
        return tf.reshape(tf.transpose(after, [1, 0, 2]), [sequences * steps, width])
