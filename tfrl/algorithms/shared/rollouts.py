"""What the learners that draw `Rollouts` have in common."""

import math
from collections.abc import Callable
from typing import Any

from tfrl.algorithms.learner import Batch
from tfrl.backend import tf
from tfrl.networks.encoder import Observed


def rows_of(columns: Any, rows: tf.Tensor) -> Any:
    """Of each tensor in a nest."""
    return tf.nest.map_structure(lambda x: None if x is None else tf.gather(x, rows), columns)


def is_followed(batch: Batch) -> tf.Tensor:
    """1 for each row whose next step is the next row."""
    return tf.pad(tf.reshape(batch.extras["follows"], [-1])[1:], [[0, 1]])


class RolloutValues:
    """Values each row's observation and its next one, in little more than one pass.

    Most next observations are the next row's own, so only the others are valued apart. A pass takes
    a minibatch's worth of rows at a time, whose activations stay in the processor's cache.
    """

    def __init__(self, batch: Batch) -> None:
        self._batch, self._rows = batch, batch.reward.shape[0]
        self._size = math.prod(batch.extras["minibatches"].shape[2:])
        self._chunks = math.ceil(self._rows / self._size)
        padded = self._chunks * self._size
        self._every_row = tf.minimum(tf.range(padded, dtype=tf.int64), self._rows - 1)
        rows, self._is_last = self._every_row[: self._rows], is_followed(batch) == 0
        self._place = tf.cumsum(tf.cast(self._is_last, tf.int64)) - 1  # Among the last rows.
        places = tf.where(self._is_last, self._place, padded)[:, None]
        self._last_rows = tf.scatter_nd(places, rows, [padded + 1])[:padded]

    def __call__(self, value: Callable[[Observed], tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        """`value` gives a number for each row, and has no memory."""
        batch, last_rows = self._batch, self._place[-1] + 1
        values = self._in_chunks(value, batch.observation, self._every_row, self._rows)
        apart = self._in_chunks(value, batch.next_observation, self._last_rows, last_rows)
        apart = tf.gather(apart, tf.maximum(self._place, 0))
        return values, tf.where(self._is_last, apart, tf.pad(values[1:], [[0, 1]]))

    def _in_chunks(
        self, value: Callable[[Observed], tf.Tensor], x: Observed, rows: tf.Tensor, count: Any
    ) -> tf.Tensor:
        """The values of the first `count` of `rows`."""
        rows = tf.reshape(rows, [self._chunks, self._size])
        _, _, values = tf.while_loop(
            lambda index, done, _: done < count,
            lambda index, done, values: (
                index + 1,
                done + self._size,
                values.write(index, value(rows_of(x, rows[index]))),
            ),
            (
                0,
                tf.constant(0, tf.int64),
                tf.TensorArray(tf.float32, self._chunks, element_shape=[self._size]),
            ),
            parallel_iterations=1,
        )
        return tf.reshape(values.stack(), [self._chunks * self._size])[: self._rows]
