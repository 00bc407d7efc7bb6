"""Losses on a distribution of returns. Leading axes are free."""

from tfrl.backend import distributions, tf
from tfrl.losses.values import huber


def project(values: tf.Tensor, probabilities: tf.Tensor, atoms: tf.Tensor) -> tf.Tensor:
    """Shares each value's mass between its two nearest atoms (Bellemare et al. 2017, eq. 7)."""
    last = atoms.shape[0] - 1
    position = (values - atoms[0]) * (last / (atoms[last] - atoms[0]))
    position = tf.clip_by_value(position, 0.0, last)
    distance = tf.abs(position[..., None] - tf.range(last + 1.0))  # [..., values, atoms]
    return tf.reduce_sum(tf.nn.relu(1 - distance) * probabilities[..., None], axis=-2)


def cross_entropy(logits: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    return -tf.reduce_sum(tf.stop_gradient(target) * tf.nn.log_softmax(logits), axis=-1)


def quantile_huber(quantiles: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """Summed over quantiles and averaged over targets (Dabney et al. 2018, algorithm 1)."""
    count = quantiles.shape[-1]
    levels = (tf.range(count, dtype=tf.float32) + 0.5) / count
    error = targets[..., :, None] - quantiles[..., None, :]  # [..., targets, quantiles]
    weight = tf.where(error < 0, 1 - levels, levels)
    return tf.reduce_sum(weight * huber(error), axis=[-2, -1]) / targets.shape[-1]


def gaussian_nll(mean: tf.Tensor, std: tf.Tensor, target: tf.Tensor, beta: float) -> tf.Tensor:
    """With `beta` above 0, large errors are no longer muted by a large `std` (Seitzer 2022)."""
    return -distributions().Normal(mean, std).log_prob(target) * tf.stop_gradient(std ** (2 * beta))
