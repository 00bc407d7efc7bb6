"""Densities and losses of stochastic policies. Leading axes are free."""

import math

from tfrl.backend import tf

_LARGEST_WEIGHT = 100.0
_LARGEST_LOG_RATIO = 20.0  # Beyond it the ratio overflows, and a clipped gradient would be NaN.


def squashed_gaussian(
    mean: tf.Tensor, log_std: tf.Tensor, noise: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """A tanh-Gaussian action and its log-density (Haarnoja et al. 2018, appendix C)."""
    unsquashed = mean + tf.exp(log_std) * noise
    gaussian = -0.5 * tf.square(noise) - log_std - 0.5 * math.log(2 * math.pi)
    # log(1 - tanh(u) ** 2), in a form that stays finite where tanh saturates.
    log_slope = 2 * (math.log(2) - unsquashed - tf.nn.softplus(-2 * unsquashed))
    return tf.tanh(unsquashed), tf.reduce_sum(gaussian - log_slope, axis=-1)


def probability_ratio(log_ratio: tf.Tensor) -> tf.Tensor:
    """Of the new policy to the one that acted. It is always finite."""
    return tf.exp(tf.minimum(log_ratio, _LARGEST_LOG_RATIO))


def clipped_surrogate(log_ratio: tf.Tensor, advantage: tf.Tensor, clip_range: float) -> tf.Tensor:
    """PPO's objective, as a loss (Schulman et al. 2017, eq. 7)."""
    ratio = probability_ratio(log_ratio)
    clipped = tf.clip_by_value(ratio, 1 - clip_range, 1 + clip_range)
    return -tf.minimum(ratio * advantage, clipped * advantage)


def advantage_weights(advantage: tf.Tensor, selectivity: float) -> tf.Tensor:
    """For advantage-weighted regression. Dividing by the batch's spread removes the units."""
    spread = tf.math.reduce_std(advantage) + 1e-12
    return tf.exp(tf.minimum(selectivity * advantage / spread, math.log(_LARGEST_WEIGHT)))


def generalized_advantages(td_errors: tf.Tensor, decay: tf.Tensor) -> tf.Tensor:
    """Solves A[t] = td_errors[t] + decay[t] * A[t + 1] along one axis (Schulman et al. 2016).

    `decay` is gamma * lambda, or 0 where the next row is not the next step. Each pass doubles the
    steps that a row has summed. The passes are a loop, or XLA would fuse them and so repeat each.
    """
    rows = td_errors.shape[0]

    def double(reach: tf.Tensor, sums: tf.Tensor, decay: tf.Tensor) -> tuple[tf.Tensor, ...]:
        later_sums, later_decay = (
            tf.slice(tf.pad(x, [[0, rows]]), [reach], [rows]) for x in (sums, decay)
        )
        return 2 * reach, sums + decay * later_sums, decay * later_decay

    return tf.while_loop(lambda reach, *_: reach < rows, double, (1, td_errors, decay))[1]
