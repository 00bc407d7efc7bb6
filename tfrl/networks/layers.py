"""Layers over `[members, batch, features]`, so that an ensemble is one batched matmul."""

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tfrl.backend import distributions, keras, tf
from tfrl.backend.calls import barrier, own_gradient
from tfrl.common.errors import UsageError
from tfrl.networks.seeds import Seed

_SMALL_OUTPUT = 0.003
# Small objects are a few pixels of a filter's window, so without a gain they give faint features.
_CONTRAST_GAIN, _MOTION_GAIN, _STILL_GAIN = 4.0, 12.0, 3.0
_MOVING_SHARE = 5 / 8
_ROWS_IN_CACHE = 256
_NORM_EPSILON = 1e-5
_BATCH_NORM_EPSILON, _BATCH_NORM_SPEED = 1e-3, 0.01
_is_for_cpu_xla = contextvars.ContextVar("is_for_cpu_xla", default=False)
_is_mixed = contextvars.ContextVar("is_mixed", default=False)


def initial_kernel(
    kind: str, shape: tuple[int, ...], fans: tuple[int, int], rng: np.random.Generator
) -> np.ndarray:
    """Draws all members at once, since a Keras initialiser that is used twice repeats itself."""
    fan_in, fan_out = fans
    if kind == "he":
        return rng.normal(0, math.sqrt(2 / fan_in), shape)
    if kind == "orthogonal":
        return math.sqrt(2) * orthogonal(shape, rng)
    limit = {
        "glorot": math.sqrt(6 / (fan_in + fan_out)),
        "fan_in": 1 / math.sqrt(fan_in),
        "small": _SMALL_OUTPUT,
        "zero": 0.0,
    }[kind]
    return rng.uniform(-limit, limit, shape)


def orthogonal(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """For `[members, in, out]`, or for a convolution's `[height, width, in, out]`."""
    flat = shape if len(shape) == 3 else (1, math.prod(shape[:-1]), shape[-1])
    left, _, right = np.linalg.svd(rng.normal(size=flat), full_matrices=False)
    return np.reshape(left @ right, shape)


def fixed(value: np.ndarray) -> Any:
    """A Keras initialiser that gives `value`."""
    return lambda shape, dtype=None: value.astype(np.float32)


def add_weight(layer: Any, name: str, value: np.ndarray, trainable: bool = True) -> tf.Variable:
    return layer.add_weight(name, value.shape, initializer=fixed(value), trainable=trainable)


def affine(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    return linear(x, kernel) + bias


def linear(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Takes `x` as `[members, batch, in]`. If the members share it or the kernel, that has one."""
    members, matmul = kernel.shape[0], _matmul if _is_for_cpu_xla.get() else tf.matmul
    if members < x.shape[0]:
        rows = linear(tf.reshape(x, [1, -1, x.shape[2]]), kernel)
        return tf.reshape(rows, [x.shape[0], -1, kernel.shape[2]])
    if members == 1:  # Outside XLA a plain matmul is faster than a batch of one.
        return tf.expand_dims(product(matmul, tf.squeeze(x, 0), tf.squeeze(kernel, 0)), 0)
    if x.shape[0] == 1:
        x = tf.tile(x, [members, 1, 1])
    return product(matmul, x, tf.convert_to_tensor(kernel))


@own_gradient
def _matmul(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
    def gradients(above: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.matmul(above, kernel, transpose_b=True), _kernel_gradient(x, above)

    return x @ kernel, gradients


def _kernel_gradient(x: tf.Tensor, above: tf.Tensor) -> tf.Tensor:
    """XLA's fast kernels take no transposed left side, which this product has.

    So the narrower side is transposed first, behind a barrier that keeps XLA from undoing that.
    """
    *members, rows, inputs = x.shape
    if inputs > above.shape[-1]:
        return tf.linalg.matrix_transpose(barrier(_kernel_gradient(above, x)))
    blocks = 1 if rows % _ROWS_IN_CACHE else rows // _ROWS_IN_CACHE
    x, above = (tf.reshape(one, [*members, blocks, rows // blocks, -1]) for one in (x, above))
    return tf.reduce_sum(barrier(barrier(tf.linalg.matrix_transpose(x)) @ above), axis=-3)


class Dense(keras.layers.Layer):
    def __init__(self, kernel: np.ndarray, bias: np.ndarray) -> None:
        super().__init__()
        self.kernel = add_weight(self, "kernel", kernel)  # [members, in, out]
        self.bias = add_weight(self, "bias", bias)  # [members, 1, out]

    def call(self, x: tf.Tensor, seed: Seed | None = None, adds_bias: bool = True) -> tf.Tensor:
        return affine(x, self.kernel, self.bias) if adds_bias else linear(x, self.kernel)


class NoisyDense(keras.layers.Layer):
    """Factorised Gaussian noise of a learned size (Fortunato et al. 2018)."""

    def __init__(self, kernel: np.ndarray, bias: np.ndarray, sigma: float) -> None:
        super().__init__()
        initial = sigma / math.sqrt(kernel.shape[1])
        self.kernel = add_weight(self, "kernel", kernel)
        self.bias = add_weight(self, "bias", bias)
        self.kernel_sigma = add_weight(self, "kernel_sigma", np.full(kernel.shape, initial))
        self.bias_sigma = add_weight(self, "bias_sigma", np.full(bias.shape, initial))

    def call(self, x: tf.Tensor, seed: Seed | None = None) -> tf.Tensor:
        if seed is None:
            return affine(x, self.kernel, self.bias)
        members, inputs, outputs = self.kernel.shape
        noise = seed.normal([members, inputs + outputs])
        noise = tf.sign(noise) * tf.sqrt(tf.abs(noise))
        per_input, per_output = noise[:, :inputs, None], noise[:, None, inputs:]
        kernel = self.kernel + self.kernel_sigma * (per_input * per_output)
        return affine(x, kernel, self.bias + self.bias_sigma * per_output)


class VariationalDense(keras.layers.Layer):
    """An independent Gaussian posterior for each kernel weight (Blundell et al. 2015).

    TensorFlow Probability's stock layers draw stateful noise, so this one builds on its
    distributions.
    """

    def __init__(self, kernel: np.ndarray, bias: np.ndarray, sigma: float) -> None:
        super().__init__()
        self.kernel = add_weight(self, "kernel", kernel)
        self.bias = add_weight(self, "bias", bias)
        self.log_sigma = add_weight(self, "log_sigma", np.full(kernel.shape, math.log(sigma)))

    def call(self, x: tf.Tensor, seed: Seed | None = None) -> tf.Tensor:
        return affine(x, self.kernel if seed is None else self._sample(seed), self.bias)

    def divergence(self, prior: Any, seed: Seed) -> tf.Tensor:
        """KL(posterior, prior): exact for a Gaussian prior, else from one sample."""
        tfd = distributions()
        posterior = tfd.Normal(self.kernel, tf.exp(self.log_sigma))
        if isinstance(prior, tfd.Normal):
            return tf.reduce_sum(tfd.kl_divergence(posterior, prior))
        return -tf.reduce_sum(posterior.entropy() + prior.log_prob(self._sample(seed)))

    def _sample(self, seed: Seed) -> tf.Tensor:
        return self.kernel + tf.exp(self.log_sigma) * seed.normal(self.kernel.shape)


class Convolution(keras.layers.Conv2D):
    def convolution_op(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return product(super().convolution_op, inputs, kernel)


class Contrast(Convolution):
    """Filters whose weights sum to zero, so that they answer to what differs from the background.

    Where nearly every pixel is background, an ordinary filter mostly measures its brightness.
    """

    def convolution_op(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        centred = kernel - tf.reduce_mean(kernel, axis=[0, 1, 2])
        return super().convolution_op(inputs, _CONTRAST_GAIN * centred)


class Motion(Convolution):
    """For a stack of grey frames. Most filters sum to zero over time, and see only what moves.

    Scores and scenery are far larger than a ball, and a network would learn them by heart. The
    other filters see what differs from the mean picture.
    """

    def build(self, shape: Any) -> None:
        if shape[-1] == 1:
            raise UsageError("torso=motion needs a stack of frames, not one. Use torso=slim.")
        super().build(shape)
        self.background = add_weight(self, "background", np.zeros(shape[1:]), trainable=False)
        self.pictures = add_weight(self, "pictures", np.zeros(()), trainable=False)

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        if training:
            share = 1 / self.pictures.assign_add(1.0)
            self.background.assign_add(share * (x[0] - self.background), read_value=False)
        return super().call(x - self.background)

    def convolution_op(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        moves = np.arange(self.filters) < _MOVING_SHARE * self.filters
        still, flat = (tf.reduce_mean(kernel, axes, keepdims=True) for axes in (2, [0, 1, 2]))
        kernel = tf.where(moves, _MOTION_GAIN * (kernel - still), _STILL_GAIN * (kernel - flat))
        return super().convolution_op(inputs, kernel)


class LayerNorm(keras.layers.Layer):
    """Layer normalisation with a scale for each member, which Keras's own layer lacks."""

    def __init__(self, members: int, units: int) -> None:
        super().__init__()
        self.scale = add_weight(self, "scale", np.ones((members, 1, units)))
        self.offset = add_weight(self, "offset", np.zeros((members, 1, units)))

    def call(self, x: tf.Tensor, bias: Any = None, training: bool = False) -> tf.Tensor:
        """Normalises `x + bias`. Given apart, that sum need never be written to memory."""
        if _is_for_cpu_xla.get():
            shift = tf.zeros_like(self.offset) if bias is None else bias.value()
            return _layer_norm(x, shift, self.scale.value(), self.offset.value())
        x = x if bias is None else x + bias
        centred = x - tf.reduce_mean(x, -1, keepdims=True)
        variance = tf.reduce_mean(tf.square(centred), -1, keepdims=True)
        return centred * tf.math.rsqrt(variance + _NORM_EPSILON) * self.scale + self.offset


@own_gradient
def _layer_norm(
    x: tf.Tensor, bias: tf.Tensor, scale: tf.Tensor, offset: tf.Tensor
) -> tuple[tf.Tensor, Callable[..., Any]]:
    """XLA writes out whatever it reduces, so each derived sum would cost two passes over `x`."""

    def row_means(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        return tf.matmul(values, weights / x.shape[-1], transpose_b=True)

    def column_sums(values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(values, axis=1, keepdims=True)

    ones = tf.ones_like(scale)
    centred = x + (bias - tf.reduce_mean(bias, -1, keepdims=True)) - row_means(x, ones)
    inverse = tf.math.rsqrt(row_means(tf.square(centred), ones) + _NORM_EPSILON)
    standard = centred * inverse

    def gradients(above: tf.Tensor) -> tuple[tf.Tensor, ...]:
        along = above * standard
        for_x = above * scale - row_means(above, scale) - standard * row_means(along, scale)
        for_x = barrier(for_x * inverse)  # Or each of its readers would work it out anew.
        return for_x, column_sums(for_x), column_sums(along), column_sums(above)

    return standard * scale + offset, gradients


class BatchNorm(keras.layers.Layer):
    """Batch renormalisation (Ioffe 2017), with statistics for each member.

    In training its gradient goes through the batch's statistics, but its output is that of the
    running ones. Otherwise a critic is fitted as one function, and used for targets as another.
    """

    def __init__(self, members: int, units: int) -> None:
        super().__init__()
        zeros, ones = np.zeros((members, 1, units)), np.ones((members, 1, units))
        self.gamma, self.beta = add_weight(self, "gamma", ones), add_weight(self, "beta", zeros)
        self.moving_mean = add_weight(self, "moving_mean", zeros, trainable=False)
        self.moving_variance = add_weight(self, "moving_variance", ones, trainable=False)

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        running_std = tf.sqrt(self.moving_variance + _BATCH_NORM_EPSILON)
        if not training:
            return (x - self.moving_mean) / running_std * self.gamma + self.beta
        mean, variance = tf.nn.moments(x, [1], keepdims=True)
        std = tf.sqrt(variance + _BATCH_NORM_EPSILON)
        # The paper's limits, for the time until the running statistics have caught up.
        stretch = tf.stop_gradient(tf.clip_by_value(std / running_std, 1 / 3, 3))
        shift = tf.stop_gradient(tf.clip_by_value((mean - self.moving_mean) / running_std, -5, 5))
        for running, now in (self.moving_mean, mean), (self.moving_variance, variance):
            running.assign_add(_BATCH_NORM_SPEED * (now - running), read_value=False)
        return ((x - mean) / std * stretch + shift) * self.gamma + self.beta


def dropout(x: tf.Tensor, rate: float, seed: Seed, per_row: bool) -> tf.Tensor:
    """Without `per_row` the batch shares one mask, and so is seen by one sampled network."""
    members, rows, units = x.shape
    draws = seed.uniform([members, 1, units])
    if per_row:  # Drawing is slow. Shifted by a fixed table, each row's draws are as independent.
        draws += np.random.default_rng(0).random((rows, units), np.float32)
        draws -= tf.floor(draws)
    kept = draws >= rate
    return x * tf.cast(kept, x.dtype) / (1 - rate)


@contextlib.contextmanager
def mixed_precision(enabled: bool) -> Iterator[None]:
    """Chosen while a function is traced. A Keras dtype policy would reach the export too.

    bfloat16 has float32's range, so it needs no loss scaling.
    """
    token = _is_mixed.set(enabled)
    try:
        yield
    finally:
        _is_mixed.reset(token)


@contextlib.contextmanager
def for_cpu_xla(enabled: bool) -> Iterator[None]:
    """While a function is traced, picks the forms that XLA runs fastest on a CPU."""
    token = _is_for_cpu_xla.set(enabled)
    try:
        yield
    finally:
        _is_for_cpu_xla.reset(token)


def product(multiply: Callable[..., tf.Tensor], x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    if not _is_mixed.get():
        return multiply(x, kernel)
    return tf.cast(multiply(tf.cast(x, tf.bfloat16), tf.cast(kernel, tf.bfloat16)), tf.float32)
