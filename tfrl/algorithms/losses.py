"""Pure, unreduced pieces of the papers. Leading axes are free; no function sees a done flag."""

import math

from tfrl.backend import distributions, tf


def td_target(reward: tf.Tensor, discount: tf.Tensor, next_value: tf.Tensor) -> tf.Tensor:
    return tf.stop_gradient(reward + discount * next_value)


def squared(error: tf.Tensor) -> tf.Tensor:
    return 0.5 * tf.square(error)


def huber(error: tf.Tensor) -> tf.Tensor:
    """Squared within 1 and linear beyond, so its gradient is the error clipped to +-1."""
    clipped = tf.stop_gradient(tf.clip_by_value(error, -1.0, 1.0))
    return clipped * (error - 0.5 * clipped)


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


def squashed_gaussian(
    mean: tf.Tensor, log_std: tf.Tensor, noise: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """A tanh-Gaussian action and its log-density (Haarnoja et al. 2018, appendix C)."""
    unsquashed = mean + tf.exp(log_std) * noise
    gaussian = -0.5 * tf.square(noise) - log_std - 0.5 * math.log(2 * math.pi)
    # log(1 - tanh(u) ** 2), in a form that stays finite where tanh saturates.
    log_slope = 2 * (math.log(2) - unsquashed - tf.nn.softplus(-2 * unsquashed))
    return tf.tanh(unsquashed), tf.reduce_sum(gaussian - log_slope, axis=-1)


def l2_penalty(variables: list[tf.Variable]) -> tf.Tensor:
    """Half the sum of squares of the kernels; biases and norms go free."""
    kernels = [variable for variable in variables if variable.name.endswith("kernel:0")]
    return tf.add_n([tf.nn.l2_loss(kernel) for kernel in kernels])
