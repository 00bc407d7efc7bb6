"""Densities and losses of stochastic policies. Leading axes are free."""

import math

from tfrl.backend import tf


def squashed_gaussian(
    mean: tf.Tensor, log_std: tf.Tensor, noise: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """A tanh-Gaussian action and its log-density (Haarnoja et al. 2018, appendix C)."""
    unsquashed = mean + tf.exp(log_std) * noise
    gaussian = -0.5 * tf.square(noise) - log_std - 0.5 * math.log(2 * math.pi)
    # log(1 - tanh(u) ** 2), in a form that stays finite where tanh saturates.
    log_slope = 2 * (math.log(2) - unsquashed - tf.nn.softplus(-2 * unsquashed))
    return tf.tanh(unsquashed), tf.reduce_sum(gaussian - log_slope, axis=-1)
