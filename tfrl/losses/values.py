"""Targets and losses for values. Leading axes are free, and no function sees a done flag.

Each class here models an action's return with the last axis of a Q-network's output. It has the
`size` of that axis, a `mean` and a `loss`. `parameters` are `[members, batch, size]`.
"""

from typing import Any, NamedTuple

import numpy as np

from tfrl.backend import distributions, tf
from tfrl.experience.rewards import STEEP

_KNEE = 2.0  # Usual returns reach to 10.
_WORST = 20.0  # Times the steepness, this is twice the largest loss.
_CLEAR_GAP = 0.15
_NOISE_SAY = 0.1


class Tail(NamedTuple):
    """Lets a network's output stand for a loss far beyond the usual ones.

    Below the knee a value grows exponentially with the output, until its slope is `steepness`.
    With a steepness of 1 the two are the same.
    """

    steepness: Any = 1.0

    def value(self, output: tf.Tensor) -> tf.Tensor:
        beyond = tf.nn.relu(-output / _KNEE - 1)
        bent = tf.minimum(beyond, tf.math.log(self.steepness))
        return output - _KNEE * ((tf.exp(bent) - 1) * (1 + beyond - bent) - bent)

    def slope(self, value: tf.Tensor) -> tf.Tensor:
        return tf.stop_gradient(tf.clip_by_value(-value / _KNEE, 1.0, self.steepness))

    def error(self, target: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
        """Ever less, the larger the loss that `value` expects.

        The weight does not depend on the target, so the best fit is still the mean.
        """
        slope = self.slope(value)
        return (target - value) / (slope * (1 + tf.math.log(slope)))

    def censored(
        self, target: tf.Tensor, value: tf.Tensor, gap: tf.Tensor, decisive: tf.Tensor
    ) -> tf.Tensor:
        """The target for an action whose output lies `gap` below that of the policy's own.

        It is enough to know that such an action is worse. To fit by how much, at the edge of a
        large fine, would shake every other value. With no gap a loss counts in full, up to the
        `decisive` size at which one alone outweighs all other rewards in the data.
        """
        falling = (self.steepness / STEEP) ** -tf.clip_by_value(gap / _CLEAR_GAP, 0.0, 4.0)
        floor = value - tf.minimum(_WORST * self.steepness * falling, decisive) * self.slope(value)
        is_surprise = self.error(target, value) < -1
        return tf.stop_gradient(tf.where(is_surprise, tf.maximum(target, floor), target))


_STRAIGHT = Tail()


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


class Outcome(NamedTuple):
    """What followed each action."""

    reward: tf.Tensor  # [batch]
    discount: tf.Tensor  # [batch]
    next_parameters: tf.Tensor


class Scalar:
    size = 1

    def __init__(self, loss: str, tail: Tail = _STRAIGHT) -> None:
        self._loss, self._tail = huber if loss == "huber" else squared, tail

    def mean(self, parameters: tf.Tensor) -> tf.Tensor:
        return self._tail.value(tf.squeeze(parameters, -1))

    def loss(self, parameters: tf.Tensor, outcome: Outcome) -> tf.Tensor:
        target = td_target(outcome.reward, outcome.discount, self.mean(outcome.next_parameters))
        return self._loss(self._tail.error(target, self.mean(parameters)))


class Categorical:
    """Logits over fixed atoms."""

    def __init__(self, low: float, high: float, atoms: int) -> None:
        self.size = atoms
        self._atoms = low + (high - low) * np.linspace(0, 1, atoms, dtype=np.float32)

    def mean(self, parameters: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.nn.softmax(parameters) * self._atoms, axis=-1)

    def loss(self, parameters: tf.Tensor, outcome: Outcome) -> tf.Tensor:
        shifted = td_target(outcome.reward[:, None], outcome.discount[:, None], self._atoms)
        target = project(shifted, tf.nn.softmax(outcome.next_parameters), self._atoms)
        # Subtracting the target's entropy keeps the gradient, and makes the priority a KL.
        entropy = -tf.reduce_sum(target * tf.math.log(target + 1e-12), axis=-1)
        return cross_entropy(parameters, target) - tf.stop_gradient(entropy)


class Quantile:
    def __init__(self, quantiles: int, tail: Tail = _STRAIGHT) -> None:
        self.size, self._tail = quantiles, tail

    def mean(self, parameters: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(self._tail.value(parameters), axis=-1)

    def loss(self, parameters: tf.Tensor, outcome: Outcome) -> tf.Tensor:
        reward, discount, following = outcome
        targets = td_target(reward[:, None], discount[:, None], self._tail.value(following))
        return quantile_huber(self._tail.value(parameters), targets, self._tail)


class Gaussian:
    """A mean, and the noise of the one-step target around it: not the spread of returns."""

    def __init__(
        self, fixed_std: float | None, min_std: float, beta: float, tail: Tail = _STRAIGHT
    ) -> None:
        self.size = 2 if fixed_std is None else 1
        self._fixed_std, self._min_std, self._beta, self._tail = fixed_std, min_std, beta, tail

    def mean(self, parameters: tf.Tensor) -> tf.Tensor:
        return self._tail.value(parameters[..., 0])

    def std(self, parameters: tf.Tensor) -> tf.Tensor:
        if self._fixed_std is not None:
            return tf.zeros_like(self.mean(parameters)) + self._fixed_std
        raw = parameters[..., 1]
        # Softplus, spelt out because TensorFlow Lite's expansion of it overflows.
        std = self._min_std + tf.nn.relu(raw) + tf.math.log(1 + tf.exp(-tf.abs(raw)))
        return std * self._tail.slope(self.mean(parameters))

    def loss(self, parameters: tf.Tensor, outcome: Outcome) -> tf.Tensor:
        target = td_target(outcome.reward, outcome.discount, self.mean(outcome.next_parameters))
        mean, std = self.mean(parameters), self.std(parameters)
        # A rare large error would shake the layers that the mean shares. Adam undoes the factor
        # for the weights that only the noise has.
        std = _NOISE_SAY * std + (1 - _NOISE_SAY) * tf.stop_gradient(std)
        unit = self._tail.slope(mean)
        return gaussian_nll(mean / unit, std / unit, target / unit, self._beta)


Returns = Scalar | Categorical | Quantile | Gaussian


def project(values: tf.Tensor, probabilities: tf.Tensor, atoms: tf.Tensor) -> tf.Tensor:
    """Shares each value's mass between its two nearest atoms (Bellemare et al. 2017, eq. 7)."""
    last = atoms.shape[0] - 1
    position = (values - atoms[0]) * (last / (atoms[last] - atoms[0]))
    position = tf.clip_by_value(position, 0.0, last)
    distance = tf.abs(position[..., None] - tf.range(last + 1.0))  # [..., values, atoms]
    return tf.reduce_sum(tf.nn.relu(1 - distance) * probabilities[..., None], axis=-2)


def cross_entropy(logits: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    return -tf.reduce_sum(tf.stop_gradient(target) * tf.nn.log_softmax(logits), axis=-1)


def quantile_huber(quantiles: tf.Tensor, targets: tf.Tensor, tail: Tail = _STRAIGHT) -> tf.Tensor:
    """Summed over quantiles and averaged over targets (Dabney et al. 2018, algorithm 1)."""
    count = quantiles.shape[-1]
    levels = (tf.range(count, dtype=tf.float32) + 0.5) / count
    error = tail.error(targets[..., :, None], quantiles[..., None, :])  # [..., targets, quantiles]
    weight = tf.where(error < 0, 1 - levels, levels)
    return tf.reduce_sum(weight * huber(error), axis=[-2, -1]) / targets.shape[-1]


def gaussian_nll(mean: tf.Tensor, std: tf.Tensor, target: tf.Tensor, beta: float) -> tf.Tensor:
    """With `beta` above 0, large errors are no longer muted by a large `std` (Seitzer 2022)."""
    return -distributions().Normal(mean, std).log_prob(target) * tf.stop_gradient(std ** (2 * beta))
