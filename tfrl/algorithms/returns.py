"""Four readings of the last axis of a Q-network's output.

`parameters` and `next_parameters` are `[members, batch, size]`; `reward` and `discount` are
`[batch]`. A loss is `[members, batch]`.
"""

from typing import Protocol

import numpy as np

from tfrl.algorithms import losses
from tfrl.backend import distributions, tf
from tfrl.config.settings import Config


class Returns(Protocol):
    size: int

    def mean(self, parameters: tf.Tensor) -> tf.Tensor: ...

    def loss(
        self,
        parameters: tf.Tensor,
        reward: tf.Tensor,
        discount: tf.Tensor,
        next_parameters: tf.Tensor,
    ) -> tf.Tensor: ...


class Scalar:
    size = 1

    def __init__(self, loss: str) -> None:
        self._loss = losses.huber if loss == "huber" else losses.squared

    def mean(self, parameters: tf.Tensor) -> tf.Tensor:
        return tf.squeeze(parameters, -1)

    def loss(
        self,
        parameters: tf.Tensor,
        reward: tf.Tensor,
        discount: tf.Tensor,
        next_parameters: tf.Tensor,
    ) -> tf.Tensor:
        target = losses.td_target(reward, discount, self.mean(next_parameters))
        return self._loss(target - self.mean(parameters))


class Categorical:
    """Logits over fixed atoms."""

    def __init__(self, low: float, high: float, atoms: int) -> None:
        self.size = atoms
        self._atoms = np.linspace(low, high, atoms, dtype=np.float32)

    def mean(self, parameters: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.nn.softmax(parameters) * self._atoms, axis=-1)

    def loss(
        self,
        parameters: tf.Tensor,
        reward: tf.Tensor,
        discount: tf.Tensor,
        next_parameters: tf.Tensor,
    ) -> tf.Tensor:
        shifted = losses.td_target(reward[:, None], discount[:, None], self._atoms)
        target = losses.project(shifted, tf.nn.softmax(next_parameters), self._atoms)
        # Less the target's entropy: the same gradient, and as a priority the paper's KL.
        entropy = -tf.reduce_sum(target * tf.math.log(target + 1e-12), axis=-1)
        return losses.cross_entropy(parameters, target) - tf.stop_gradient(entropy)


class Quantile:
    def __init__(self, quantiles: int) -> None:
        self.size = quantiles

    def mean(self, parameters: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(parameters, axis=-1)

    def loss(
        self,
        parameters: tf.Tensor,
        reward: tf.Tensor,
        discount: tf.Tensor,
        next_parameters: tf.Tensor,
    ) -> tf.Tensor:
        targets = losses.td_target(reward[:, None], discount[:, None], next_parameters)
        return losses.quantile_huber(parameters, targets)


class Gaussian:
    """A mean, and the noise of the one-step target around it: not the spread of returns."""

    def __init__(self, fixed_std: float | None, min_std: float, beta: float) -> None:
        distributions()  # Importing while a function is being traced would trace the import.
        self.size = 2 if fixed_std is None else 1
        self._fixed_std, self._min_std, self._beta = fixed_std, min_std, beta

    def mean(self, parameters: tf.Tensor) -> tf.Tensor:
        return parameters[..., 0]

    def std(self, parameters: tf.Tensor) -> tf.Tensor:
        if self._fixed_std is not None:
            return tf.zeros_like(self.mean(parameters)) + self._fixed_std
        raw = parameters[..., 1]
        # Softplus, spelt out because TensorFlow Lite's expansion of it overflows.
        return self._min_std + tf.nn.relu(raw) + tf.math.log(1 + tf.exp(-tf.abs(raw)))

    def loss(
        self,
        parameters: tf.Tensor,
        reward: tf.Tensor,
        discount: tf.Tensor,
        next_parameters: tf.Tensor,
    ) -> tf.Tensor:
        target = losses.td_target(reward, discount, self.mean(next_parameters))
        return losses.gaussian_nll(self.mean(parameters), self.std(parameters), target, self._beta)


def returns_for(config: Config) -> Returns:
    match config.head:
        case "categorical":
            return Categorical(config.value_min, config.value_max, config.atoms)
        case "quantile":
            return Quantile(config.quantiles)
        case "gaussian":
            return Gaussian(config.fixed_noise_std, config.min_noise_std, config.nll_beta)
    return Scalar(config.loss)
