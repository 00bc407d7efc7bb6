"""The recurrent layer of a torso."""

import numpy as np

from tfrl.backend import keras, tf
from tfrl.networks.layers import Dense, LayerNorm, fixed, initial_kernel, orthogonal
from tfrl.networks.settings import MemorySettings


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
