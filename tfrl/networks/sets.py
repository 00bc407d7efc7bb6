"""Layers for sets: one encoder for every item, pooling, and a score for each row.

Items are `[batch, items, features]`. The last feature is 1 for an item, and padding is all zeros.
"""

import numpy as np

from tfrl.backend import keras, tf
from tfrl.networks.choices import FORBIDDEN
from tfrl.networks.layers import Dense, initial_kernel
from tfrl.spaces.actions import RowActions

_NARROWEST, _WIDEST, _UNITS_PER_FEATURE = 32, 128, 4


class ItemEncoder(keras.layers.Layer):
    def __init__(self, features: int, rng: np.random.Generator, is_trained: bool) -> None:
        """A network whose torso is not trained does better with the features as they are."""
        super().__init__()
        units = int(np.clip(_UNITS_PER_FEATURE * features, _NARROWEST, _WIDEST))
        self.hidden = [_dense(x, units, rng) for x in (features, units)] if is_trained else []
        self.units = units if is_trained else features - 1

    def call(self, items: tf.Tensor) -> tf.Tensor:
        x = items
        for dense in self.hidden:
            x = tf.nn.relu(_for_each(dense, x))
        return _with_flags(x, items) if self.hidden else items


class Pool(keras.layers.Layer):
    """Each feature's mean and highest value, which keep their range as a set grows; its size."""

    def __init__(self, units: int) -> None:
        super().__init__()
        self.width = 2 * units + 1

    def call(self, items: tf.Tensor) -> tf.Tensor:
        sums = tf.reduce_sum(items, axis=1)
        count, is_padding = sums[:, -1:], 1 - items[:, :, -1:]
        highest = tf.reduce_max(items + is_padding * FORBIDDEN, axis=1)[:, :-1]
        means, highest = sums[:, :-1] / tf.maximum(count, 1.0), highest * tf.minimum(count, 1.0)
        return tf.concat([means, highest, tf.math.log(1 + count)], axis=1)


class Pointer(keras.layers.Layer):
    """Scores a row by the product of its key and of a query, which the dense layers give.

    So those run once for an observation, however many rows it has, and whatever they do to model
    uncertainty reaches every score. The keys travel behind the torso's features.
    """

    def __init__(
        self, actions: RowActions, units: int, context: int, rng: np.random.Generator
    ) -> None:
        super().__init__()
        self._actions, self._context, self._key_size = actions, context, units + 1
        self.of_item, self.of_context = _dense(units + 1, units, rng), _dense(context, units, rng)
        self.of_context.kernel.assign(self.of_context.kernel * 0.1)
        # What the dense layers give in place of a number for each action.
        self.outputs = self._key_size + actions.before + actions.after

    def call(self, context: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        shared = tf.reshape(self.of_context(context[None]), [-1, 1, self._key_size - 1])
        keys = _with_flags(tf.nn.relu(_for_each(self.of_item, items) + shared), items)
        return tf.concat([context, tf.reshape(keys, [-1, items_in(keys) * self._key_size])], axis=1)

    def context(self, features: tf.Tensor) -> tf.Tensor:
        return features[:, :, : self._context]

    def scores(self, features: tf.Tensor, outputs: tf.Tensor, centred: bool = False) -> tf.Tensor:
        """From `[members, batch, outputs, parameters]` to one with an entry for each action."""
        actions, size, flat = self._actions, self._key_size, features[0, :, self._context :]
        keys = tf.reshape(flat, [-1, items_in(flat) // size, size])
        query, others = outputs[:, :, :size], outputs[:, :, size:]
        before, after = others[:, :, : actions.before], others[:, :, actions.before :]
        rows = tf.matmul(tf.expand_dims(keys, 0), query)
        if centred:
            total = sum(
                tf.reduce_sum(x, 2, keepdims=True) for x in (rows, others) if x.shape[2] != 0
            )
            count = tf.reduce_sum(keys[:, :, -1], axis=1) + (actions.before + actions.after)
            mean = total / tf.reshape(tf.maximum(count, 1.0), [-1, 1, 1])
            rows, before, after = (x - mean for x in (rows, before, after))
        return as_options(actions, before, rows, after, axis=2)


def as_options(
    actions: RowActions, before: tf.Tensor, rows: tf.Tensor, after: tf.Tensor, axis: int
) -> tf.Tensor:
    """In training there is one for each action, and in an export for each row that it is given."""
    if (items := rows.shape[axis]) is not None:
        padding = [[0, max(0, actions.rows - items) * (x == axis)] for x in range(rows.shape.rank)]
        rows = tf.pad(rows[(*[slice(None)] * axis, slice(actions.rows))], padding)
    return tf.concat([*[before] * bool(actions.before), rows, *[after] * bool(actions.after)], axis)


def each_option(actions: RowActions, context: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
    """`[batch, options, features]`: the context, the row's item, and which other option it is."""
    others = actions.before + actions.after
    rows = tf.pad(items, [[0, 0], [0, 0], [0, others]])
    codes = np.eye(others, rows.shape[2], items.shape[2], np.float32) + tf.zeros_like(rows[:, :1])
    before, after = codes[:, : actions.before], codes[:, actions.before :]
    options = tf.concat([x for x in (before, rows, after) if x.shape[1] != 0], axis=1)
    shared = tf.tile(tf.expand_dims(context, 1), [1, items_in(options), 1])
    return tf.concat([shared, options], axis=2)


def from_each_option(actions: RowActions, scores: tf.Tensor) -> tf.Tensor:
    end = -actions.after or None
    parts = scores[:, : actions.before], scores[:, actions.before : end], scores[:, end:]
    return as_options(actions, *parts, axis=1)


def _dense(inputs: int, units: int, rng: np.random.Generator) -> Dense:
    kernel = initial_kernel("he", (1, inputs, units), (inputs, units), rng)
    return Dense(kernel, np.zeros((1, 1, units)))


def _for_each(dense: Dense, x: tf.Tensor) -> tf.Tensor:
    rows = dense(tf.reshape(x, [1, -1, x.shape[2]]))
    return tf.reshape(rows, [-1, items_in(x), rows.shape[2]])


def _with_flags(x: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
    flags = tf.stop_gradient(items[:, :, -1:])
    return tf.concat([x * flags, flags], axis=2)


def items_in(x: tf.Tensor) -> tf.Tensor:
    return tf.shape(x)[1] if x.shape[1] is None else x.shape[1]
