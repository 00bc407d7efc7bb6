"""From an observation's leaves to what a torso sees. Each leaf has an encoder of its own."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tfrl.backend import keras, tf
from tfrl.experience.carried import MEMORY, PAST, PAST_ACTION, PAST_IS_REAL, Carried, carried_fields
from tfrl.experience.moments import MOST_DEVIATIONS
from tfrl.networks.layers import add_weight
from tfrl.networks.sets import as_options
from tfrl.networks.units import soft_tail
from tfrl.spaces.actions import Actions, RowActions
from tfrl.spaces.interface import Interface
from tfrl.spaces.leaves import Leaf, zeros
from tfrl.spaces.masks import MASK
from tfrl.spaces.pictures import Picture
from tfrl.spaces.sets import COUNT, SetLeaf, padded_alike

VECTOR = "vector"
_ENOUGH_PIXELS = 84  # A larger picture is averaged down by a whole factor, to no less than this.


class Observed(NamedTuple):
    """A batch of observations, ready for a network."""

    # One tensor, if that is all. Else `vector`, and each picture, set or embedded leaf by name.
    features: Any
    mask: tf.Tensor | None = None  # [batch, options]: which of the agent's options are allowed.
    # What a recurrent layer remembered before each row, or before each sequence.
    memory: tf.Tensor | None = None
    # If the rows are sequences, `[sequences, steps]`: 1 where a row takes its memory from the row
    # before it, and 0 where it takes it from `memory`.
    follows: tf.Tensor | None = None
    rows: tf.Tensor | None = None  # If given, a torso gives features only for these.

    def only(self, rows: tf.Tensor) -> "Observed":
        """These rows, still seen in the light of those before them."""
        mask = None if self.mask is None else tf.gather(self.mask, rows)
        return self._replace(mask=mask, rows=rows)


def as_observed(x: Any) -> Observed:
    """A user who calls a model directly gives it bare features."""
    return x if isinstance(x, Observed) else Observed(x)


class Numbers(keras.layers.Layer):
    """Gives a vector, or a picture with its channels last."""

    def __init__(self, leaf: Leaf, normalize: bool) -> None:
        super().__init__(autocast=False)
        self._leaf = leaf
        self.moments = None
        if normalize and leaf.features:  # As `Moments.values` gives them.
            initial = np.outer([0.0, 1.0, MOST_DEVIATIONS], np.ones(leaf.features))
            self.moments = add_weight(self, "moments", initial, trainable=False)

    def call(self, x: tf.Tensor, may_compile: bool = False) -> tf.Tensor:
        leaf = self._leaf
        is_scaled = self.moments is None and (leaf.input_dtype is np.uint8 or not leaf.features)
        if is_scaled and leaf.picture:
            is_fused = may_compile and _is_transposed(leaf.picture)
            return (_fused_brightness if is_fused else _brightness)(x, leaf.picture)
        x = _laid_out(tf.cast(x, tf.float32), leaf)
        if self.moments is None:
            return x / 255 if is_scaled else x
        standard = (x - self.moments[0]) / self.moments[1]
        if not leaf.picture:
            standard = soft_tail(standard, self.moments[2])
        return tf.clip_by_value(standard, -MOST_DEVIATIONS, MOST_DEVIATIONS)


class Categories(keras.layers.Layer):
    """Gives one-hot codes side by side, or each element's row in a table of embeddings."""

    def __init__(self, leaf: Leaf) -> None:
        super().__init__(autocast=False)
        self._leaf = leaf

    def call(self, x: tf.Tensor, may_compile: bool = False) -> tf.Tensor:
        leaf, (starts, counts) = self._leaf, np.array(self._leaf.categories).T
        x = _laid_out(tf.cast(x, tf.int64), leaf)
        if leaf.is_embedded:
            return x + (np.cumsum(counts) - counts - starts)
        if np.ptp(counts) or np.ptp(starts):
            codes = [tf.one_hot(x[:, i] - starts[i], count) for i, count in enumerate(counts)]
            return tf.concat(codes, axis=1)
        width = x.shape[-1] * counts[0]
        return tf.reshape(tf.one_hot(x - starts[0], counts[0]), [-1, *x.shape[1:-1], width])


class Rows(Numbers):
    """Gives a set's items as `networks/sets.py` takes them."""

    def __init__(self, leaf: SetLeaf, normalize: bool) -> None:
        super().__init__(leaf.inputs[0], normalize)
        self._is_padded, self._categories = leaf.is_padded, tuple(leaf.item_categories)

    def items(self, rows: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
        rows, length = tf.convert_to_tensor(rows), rows.shape[1]
        if length is None:  # An export may get no row at all.
            length = tf.maximum(tf.shape(rows)[1], 1)
            rows = tf.pad(rows, [[0, 0], [0, length - tf.shape(rows)[1]], [0, 0]])
            rows = tf.reshape(rows, [-1, length, self._leaf.size])
        places = tf.range(tf.cast(length, tf.int64))
        present = tf.reshape(places, [1, -1, 1]) < tf.reshape(counts, [-1, 1, 1])
        if self._is_padded:
            present &= tf.reduce_max(tf.abs(rows), axis=2, keepdims=True) > 0
        rows = tf.where(present, rows, 0.0)
        parts = [tf.reshape(self(rows), [-1, length, self._leaf.size])]
        for place, start, count in self._categories:
            values = np.arange(start, start + count, dtype=np.float32)
            parts.append(tf.cast(rows[:, :, place : place + 1] == values, tf.float32))
        flags = tf.cast(present, tf.float32)
        return tf.concat([*(part * flags for part in parts), flags], axis=2)


class Encoder:
    def __init__(
        self, interface: Interface, history: int, normalize: bool, shrinks_pictures: bool
    ) -> None:
        self._interface, self._shrinks_pictures = interface, shrinks_pictures
        self._past_steps = history - 1
        self.leaves = {leaf.name: leaf for leaf in interface.observations.leaves}
        self._sets = {leaf.name: Rows(leaf, normalize) for leaf in interface.observations.sets}
        self._arrays = {
            leaf.name: Categories(leaf) if leaf.categories else Numbers(leaf, normalize)
            for leaf in interface.observations.arrays
        }
        self.layers: dict[str, Any] = self._arrays | self._sets
        self.has_sets = bool(self._sets)
        past = Carried(carried_fields(interface, history, 0), 1).arrays
        example = self(padded_alike(zeros(interface.leaves, 1)) | past).features
        self.spec = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape[1:], x.dtype), example)

    def __call__(self, leaves: dict[str, tf.Tensor], may_compile: bool = False) -> Observed:
        """An export may hold nothing that is compiled."""
        parts = {name: layer(leaves[name], may_compile) for name, layer in self._arrays.items()}
        if self._past_steps:
            parts = self._with_the_past(parts, leaves)
        flat = [x for x in parts.values() if x.shape.rank == 2 and x.dtype.is_floating]
        features = {name: self._shrunk(x) for name, x in parts.items() if x.shape.rank == 4}
        features |= {name: x for name, x in parts.items() if x.dtype.is_integer}
        if flat:
            features[VECTOR] = tf.concat(flat, axis=1) if len(flat) > 1 else flat[0]
        for name, layer in self._sets.items():
            features[name] = layer.items(leaves[name], leaves[name + COUNT])
        only, actions = next(iter(features.values())), self._interface.actions
        is_one_tensor = len(features) == 1 and only.dtype.is_floating and not self._sets
        if isinstance(actions, RowActions):
            mask = _rows_to_pick(actions, features[actions.leaf.name], leaves.get(MASK))
        else:
            mask = self._legal(leaves.get(MASK))
        return Observed(only if is_one_tensor else features, mask, leaves.get(MEMORY))

    def assign_moments(self, moments: dict[str, tf.Tensor]) -> None:
        for name, values in moments.items():
            self.layers[name].moments.assign(values, read_value=False)

    def _with_the_past(
        self, parts: dict[str, tf.Tensor], leaves: dict[str, tf.Tensor]
    ) -> dict[str, tf.Tensor]:
        """Earlier steps become more features or channels, which are zero before an episode."""
        is_real = leaves[PAST_IS_REAL]

        def side_by_side(encode: Callable[[tf.Tensor], tf.Tensor], name: str) -> tf.Tensor:
            x = encode(tf.reshape(leaves[name], [-1, *leaves[name].shape[2:]]))
            x *= tf.cast(tf.reshape(is_real, [-1] + [1] * (x.shape.rank - 1)), x.dtype)
            if x.shape.rank == 2:  # Lite cannot unstack the int64 indices of an embedding.
                return tf.reshape(x, [-1, self._past_steps * x.shape[1]])
            steps = tf.unstack(tf.reshape(x, [-1, self._past_steps, *x.shape[1:]]), axis=1)
            return tf.concat(steps, axis=-1)

        joined = {
            name: tf.concat([side_by_side(self.layers[name], PAST + name), now], axis=-1)
            for name, now in parts.items()
        }
        if not isinstance(actions := self._interface.actions, RowActions):  # Order means nothing.
            codes = functools.partial(action_codes, actions)
            joined[PAST_ACTION] = side_by_side(codes, PAST_ACTION)
        return joined | {PAST_IS_REAL: tf.convert_to_tensor(is_real)}

    def _shrunk(self, picture: tf.Tensor) -> tf.Tensor:
        factor = min(picture.shape[1:3]) // _ENOUGH_PIXELS if self._shrinks_pictures else 1
        return tf.nn.avg_pool2d(picture, factor, factor, "VALID") if factor > 1 else picture

    def _legal(self, mask: tf.Tensor | None) -> tf.Tensor | None:
        if mask is None:
            return None
        entries = tf.gather(tf.cast(mask, tf.float32), self._interface.actions.mask_columns, axis=1)
        return tf.reduce_min(entries, axis=2) > 0


def _rows_to_pick(actions: RowActions, items: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
    """An export's mask may have any width. What lies beyond it is forbidden."""
    present = items[:, :, -1]
    ones = tf.ones_like(present[:, :1])
    before, after = (tf.tile(ones, [1, count]) for count in (actions.before, actions.after))
    options = as_options(actions, before, present, after, axis=1)
    if mask is None:
        return options > 0
    mask = tf.cast(mask, tf.float32)
    if options.shape[1] is None:
        mask = tf.concat([mask, tf.zeros_like(options)], axis=1)[:, : tf.shape(options)[1]]
    return options * mask > 0


def action_codes(actions: Actions, chosen: tf.Tensor) -> tf.Tensor:
    """A batch of the agent's actions as features: one-hot choices, and amounts from -1 to 1."""
    chosen, count = tf.reshape(chosen, [-1, *(actions.shape or [1])]), len(actions.choices)
    codes = [tf.one_hot(tf.cast(chosen[:, i], tf.int64), n) for i, n in enumerate(actions.choices)]
    amounts = [tf.clip_by_value(chosen[:, count:], -1, 1)] if actions.amounts else []
    return tf.concat(codes + amounts, axis=1)


def _laid_out(x: tf.Tensor, leaf: Leaf) -> tf.Tensor:
    return _channels_last(x, leaf.picture) if leaf.picture else tf.reshape(x, [-1, leaf.size])


def _is_transposed(picture: Picture) -> bool:
    return list(picture.axes) != sorted(picture.axes)


def _channels_last(x: tf.Tensor, picture: Picture) -> tf.Tensor:
    if _is_transposed(picture):
        x = tf.transpose(x, [0, *(axis + 1 for axis in picture.axes)])
    return tf.reshape(x, [-1, picture.height, picture.width, picture.channels])


def _brightness(x: tf.Tensor, picture: Picture) -> tf.Tensor:
    # Floats transpose faster than bytes.
    return _channels_last(tf.cast(x, tf.float32) * (1 / 255), picture)


# In a plain graph those three passes take a fifth of a small network's update.
_fused_brightness = tf.function(_brightness, jit_compile=True, autograph=False)
