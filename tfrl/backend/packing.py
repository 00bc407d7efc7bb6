"""Many arrays as one buffer of 32-bit words, so that a call makes one copy to or from a GPU.

TensorFlow keeps int32 tensors on the host. So the words are unsigned, and an int32 array arrives
as int64. A bool array arrives as uint8.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from tfrl.backend.libraries import eager_context, tf

WORD = tf.uint32
_ALIGNMENT = 64  # In bytes. TensorFlow copies a slice that is not aligned so.


class _Part(NamedTuple):
    start: int  # In bytes.
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Packing:
    """The layout of a nest of arrays or tensors with the shapes and dtypes of `example`."""

    def __init__(self, example: Any, alignment: int = _ALIGNMENT) -> None:
        flat = tf.nest.flatten(example)
        self._positions = tf.nest.pack_sequence_as(example, range(len(flat)))
        self._parts, end = [], 0
        for one in flat:
            dtype = np.dtype(_travelling_as(one.dtype).as_numpy_dtype)
            self._parts.append(_Part(end, tuple(one.shape), dtype))
            end += -(-self._parts[-1].nbytes // alignment) * alignment
        self._words = end // 4
        self.spec = tf.TensorSpec([self._words], WORD)

    def to_device(self, flat: list[np.ndarray]) -> tf.Tensor:
        """Takes the arrays in the order of `tf.nest.flatten`."""
        buffer = np.empty(self._words, np.uint32)
        for (start, shape, dtype), array in zip(self._parts, flat, strict=True):
            np.ndarray(shape, dtype, buffer, start)[...] = array
        # This is where tf.constant ends, after checks that cost a small cycle 2% of its time.
        return tf.__internal__.EagerTensor(buffer, eager_context.context().device_name, None)

    def unpack(self, words: tf.Tensor, *keys: str) -> Any:
        """The nest inside a graph, or a list of its values under `keys`."""
        wanted = [self._positions[key] for key in keys] or self._positions
        return tf.nest.map_structure(lambda at: _read(words, self._parts[at]), wanted)

    def read(self, words: np.ndarray) -> dict[str, np.ndarray]:
        """A flat dict that `pack` made, on the host."""
        return {name: np.ndarray(x.shape, x.dtype, words, x.start) for name, x in self._by_name}

    @functools.cached_property
    def _by_name(self) -> list[tuple[str, _Part]]:
        return list(zip(sorted(self._positions), self._parts, strict=True))


def pack(tensors: dict[str, tf.Tensor]) -> tuple[tf.Tensor, Packing]:
    """Inside a graph, for tensors of 32 or 64 bits."""
    ordered = [tf.cast(x, _travelling_as(x.dtype)) for _, x in sorted(tensors.items())]
    words = [tf.reshape(tf.bitcast(one, WORD), [-1]) for one in ordered]
    return tf.concat(words, axis=0), Packing(tensors, alignment=4)


def _travelling_as(dtype: Any) -> tf.DType:
    return tf.int64 if tf.as_dtype(dtype) == tf.int32 else tf.as_dtype(dtype)


def _read(words: tf.Tensor, part: _Part) -> tf.Tensor:
    words = words[part.start // 4 : (part.start + part.nbytes + 3) // 4]
    if part.dtype.itemsize == 8:
        words = tf.reshape(words, [-1, 2])
    values = tf.bitcast(words, tf.uint8 if part.dtype == bool else part.dtype)
    if part.nbytes % 4:
        values = tf.reshape(values, [-1])[: math.prod(part.shape)]
    return tf.reshape(values, part.shape)
