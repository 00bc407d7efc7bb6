"""Choices with several parts, whose options lie side by side on a tensor's last axis."""

import numpy as np

from tfrl.backend import tf

# Below any score, yet finite, so that multiplying it by a probability of 0 gives 0.
FORBIDDEN = -1e30


class Choices:
    """Actions are `[..., parts]`, or `[...]` if `is_scalar`. A mask is `[batch, options]`."""

    def __init__(self, sizes: tuple[int, ...], is_scalar: bool) -> None:
        self.parts, self.options, self._is_scalar = len(sizes), sum(sizes), is_scalar
        self._starts = np.cumsum(sizes) - sizes
        self._part_of = np.repeat(np.arange(self.parts), sizes)
        position = np.arange(max(sizes))
        self._exists = position < np.array(sizes)[:, None]  # [parts, most options]
        self._columns = np.where(self._exists, self._starts[:, None] + position, 0)

    def by_part(self, scores: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        """`[..., parts, most options]`, with FORBIDDEN for what is masked or does not exist."""
        scores = masked(scores, mask)
        if scores.shape[-1] is None:  # An export that picks from a list of any length.
            return tf.expand_dims(scores, -2)
        if self._exists.all():
            return tf.reshape(scores, _leading(scores, *self._exists.shape))
        return tf.where(self._exists, tf.gather(scores, self._columns, axis=-1), FORBIDDEN)

    def side_by_side(self, by_part: tf.Tensor) -> tf.Tensor:
        flat = tf.reshape(by_part, _leading(by_part[..., 0], self._exists.size))
        return (
            flat if self._exists.all() else tf.gather(flat, np.flatnonzero(self._exists), axis=-1)
        )

    def best(self, scores: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        return tf.argmax(
            masked(scores, mask) if self._is_scalar else self.by_part(scores, mask), -1
        )

    def highest(self, scores: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        """In each option's place, the highest allowed score of its part."""
        highest = tf.reduce_max(self.by_part(scores, mask), -1)
        return highest if scores.shape[-1] is None else tf.gather(highest, self._part_of, axis=-1)

    def shares(self, actions: tf.Tensor, scores: tf.Tensor | None = None) -> tf.Tensor:
        """`[..., options]`: weights that take the mean of the chosen options.

        An export passes its `scores`, since they may have any number of options.
        """
        if scores is not None and scores.shape[-1] is None:
            options = tf.range(tf.shape(scores, tf.int64)[-1])
            return tf.cast(tf.expand_dims(actions, -1) == options, tf.float32)
        if self._is_scalar:
            return tf.one_hot(actions, self.options)
        return self.side_by_side(tf.one_hot(actions, self._exists.shape[1])) / self.parts


def masked(scores: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
    return scores if mask is None else tf.where(mask, scores, FORBIDDEN)


def _leading(x: tf.Tensor, *last: int) -> list[int]:
    """The shape of `x` with `last` in place of its last axis."""
    return [*(-1 if size is None else size for size in x.shape[:-1]), *last]
