"""What the learners that draw `Rollouts` have in common."""

import math
from collections.abc import Callable
from typing import Any

from tfrl.algorithms.learner import Batch
from tfrl.backend import tf
from tfrl.networks.encoder import Observed

_ROWS_AT_ONCE = 1_024  # Or a minibatch, if that is larger.
_SMALLER = 8  # Few rows are the last of a stretch, so their chunks are this many times smaller.


def rows_of(columns: Any, rows: tf.Tensor) -> Any:
    """Of each tensor in a nest."""
    return tf.nest.map_structure(lambda x: None if x is None else tf.gather(x, rows), columns)


def is_followed(batch: Batch) -> tf.Tensor:
    """1 for each row whose next step is the next row."""
    return tf.pad(tf.reshape(batch.extras["follows"], [-1])[1:], [[0, 1]])


class RolloutValues:
    """Values each row's observation and its next one, in little more than one pass.

    Most next observations are the next row's own, so only the others are valued apart. A pass takes
    a chunk of rows at a time, whose activations stay in the processor's cache.
    """

    def __init__(self, batch: Batch) -> None:
        self._batch, count = batch, batch.reward.shape[0]
        most = max(_ROWS_AT_ONCE, math.prod(batch.extras["minibatches"].shape[2:]))
        chunks = math.ceil(count / most)
        padded = math.ceil(count / (chunks * _SMALLER)) * chunks * _SMALLER
        rows = tf.minimum(tf.range(padded, dtype=tf.int64), count - 1)
        self._is_last = is_followed(batch) == 0
        self._place = tf.cumsum(tf.cast(self._is_last, tf.int64)) - 1  # Among the last rows.
        places = tf.where(self._is_last, self._place, padded)[:, None]
        last_rows = tf.scatter_nd(places, rows[:count], [padded + 1])[:padded]
        self._every_row = tf.reshape(rows, [chunks, -1])
        self._last_rows = tf.reshape(last_rows, [chunks * _SMALLER, -1])

    def __call__(self, value: Callable[[Observed], tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        """`value` gives a number for each row, and has no memory."""
        batch, count = self._batch, self._batch.reward.shape[0]
        values = _in_chunks(value, batch.observation, self._every_row, count)[:count]
        apart = _in_chunks(value, batch.next_observation, self._last_rows, self._place[-1] + 1)
        apart = tf.gather(apart, tf.maximum(self._place, 0))
        return values, tf.where(self._is_last, apart, tf.pad(values[1:], [[0, 1]]))


def _in_chunks(
    value: Callable[[Observed], tf.Tensor], x: Observed, rows: tf.Tensor, count: Any
) -> tf.Tensor:
    """The values of at least the first `count` of `rows`, which is `[chunks, size]`."""
    chunks, size = rows.shape

    def chunk(index: tf.Tensor, done: tf.Tensor, values: Any) -> tuple[Any, ...]:
        return index + 1, done + size, values.write(index, value(rows_of(x, rows[index])))

    start = 0, tf.constant(0, tf.int64), tf.TensorArray(tf.float32, chunks, element_shape=[size])
    *_, values = tf.while_loop(
        lambda _, done, __: done < count, chunk, start, parallel_iterations=1
    )
    return tf.reshape(values.stack(), [chunks * size])
