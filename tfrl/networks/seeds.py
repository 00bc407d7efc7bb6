"""Stateless randomness, since XLA ignores the seeds of stateful ops."""

import contextlib
import math
from typing import Any

import numpy as np

from tfrl.backend import tf
from tfrl.backend.calls import as_argument
from tfrl.common.seeding import derive_seed

_PLACES_IN_A_POOL = 4096


class Seed:
    """A named stream and a position in it. `seed / "actor"` is an independent stream.

    With a Python int as its counter, a draw is made while tracing and becomes a constant. An
    export relies on that: it stays deterministic, and TensorFlow Lite has no random ops.
    """

    def __init__(self, stream: int, counter: Any) -> None:
        self._stream, self._counter = stream, counter

    def __truediv__(self, name: str | int) -> "Seed":
        return type(self)(derive_seed(self._stream, name), self._counter)

    def normal(self, shape: Any) -> tf.Tensor:
        return self._draw(tf.random.stateless_normal, shape)

    def uniform(self, shape: Any) -> tf.Tensor:
        return self._draw(tf.random.stateless_uniform, shape)

    def _draw(self, sampler: Any, shape: Any) -> tf.Tensor:
        is_constant = isinstance(self._counter, int)
        with tf.init_scope() if is_constant else contextlib.nullcontext():
            stream = as_argument(self._stream)  # So that agents with other seeds share code.
            values = sampler(shape, tf.stack([stream, tf.cast(self._counter, tf.int64)]))
        return tf.constant(values.numpy()) if is_constant else values


class PooledSeed(Seed):
    """Reads from a constant pool, at a place that the counter gives.

    For draws that are needed again at each step of an episode, and are slow to make.
    """

    def _draw(self, sampler: Any, shape: Any) -> tf.Tensor:
        size = math.prod(shape)
        pool = Seed(self._stream, 0)._draw(sampler, [size + _PLACES_IN_A_POOL])
        # With a slice, XLA would compile anew for each place.
        places = self._counter % _PLACES_IN_A_POOL + tf.range(size, dtype=tf.int64)
        return tf.reshape(tf.gather(pool, places), shape)


class StackedSeeds(Seed):
    """The constant draws of each counter below its own, so that samples run as members do."""

    def _draw(self, sampler: Any, shape: Any) -> tf.Tensor:
        one = [1, *shape[1:]]
        with tf.init_scope():
            draws = [Seed(self._stream, i)._draw(sampler, one) for i in range(self._counter)]
        return tf.constant(np.concatenate(draws))


def branch(seed: Seed | None, name: str | int) -> Seed | None:
    return None if seed is None else seed / name
