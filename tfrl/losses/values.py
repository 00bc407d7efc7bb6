"""Targets and losses for values. Leading axes are free, and no function sees a done flag."""

from tfrl.backend import tf


def td_target(reward: tf.Tensor, discount: tf.Tensor, next_value: tf.Tensor) -> tf.Tensor:
    return tf.stop_gradient(reward + discount * next_value)


def squared(error: tf.Tensor) -> tf.Tensor:
    return 0.5 * tf.square(error)


def huber(error: tf.Tensor) -> tf.Tensor:
    """Squared within 1 and linear beyond, so its gradient is the error clipped to +-1."""
    clipped = tf.stop_gradient(tf.clip_by_value(error, -1.0, 1.0))
    return clipped * (error - 0.5 * clipped)


def expectile(error: tf.Tensor, level: float) -> tf.Tensor:
    """Squared, with the weight `level` above 0 and 1 - `level` below."""
    return tf.where(error > 0, level, 1 - level) * tf.square(error)


def l2_penalty(variables: list[tf.Variable]) -> tf.Tensor:
    """Half the sum of squares of the kernels."""
    return tf.add_n([tf.nn.l2_loss(kernel) for kernel in kernels(variables)])


def kernels(variables: list[tf.Variable]) -> list[tf.Variable]:
    """What a penalty applies to, which is not biases or norms."""
    return [variable for variable in variables if variable.name.endswith("kernel:0")]
