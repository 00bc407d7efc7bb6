"""Four ways to model an action's return with the last axis of a Q-network's output.

`parameters` and `next_parameters` are `[members, batch, size]`; `reward` and `discount` are
`[batch]`. A loss is `[members, batch]`.
"""

from typing import Protocol

import numpy as np

from tfrl.backend import tf
from tfrl.losses.distributional import cross_entropy, gaussian_nll, project, quantile_huber
from tfrl.losses.values import huber, squared, td_target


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
        self._loss = huber if loss == "huber" else squared

    def mean(self, parameters: tf.Tensor) -> tf.Tensor:
        return tf.squeeze(parameters, -1)

    def loss(
        self,
        parameters: tf.Tensor,
        reward: tf.Tensor,
        discount: tf.Tensor,
        next_parameters: tf.Tensor,
    ) -> tf.Tensor:
        target = td_target(reward, discount, self.mean(next_parameters))
        return self._loss(target - self.mean(parameters))


class Categorical:
    """Logits over fixed atoms."""

    def __init__(self, low: float, high: float, atoms: int) -> None:
        self.size = atoms
        self._atoms = low + (high - low) * np.linspace(0, 1, atoms, dtype=np.float32)

    def mean(self, parameters: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.nn.softmax(parameters) * self._atoms, axis=-1)

    def loss(
        self,
        parameters: tf.Tensor,
        reward: tf.Tensor,
        discount: tf.Tensor,
        next_parameters: tf.Tensor,
    ) -> tf.Tensor:
        shifted = td_target(reward[:, None], discount[:, None], self._atoms)
        target = project(shifted, tf.nn.softmax(next_parameters), self._atoms)
        # Subtracting the target's entropy keeps the gradient, and makes the priority a KL.
        entropy = -tf.reduce_sum(target * tf.math.log(target + 1e-12), axis=-1)
        return cross_entropy(parameters, target) - tf.stop_gradient(entropy)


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
        targets = td_target(reward[:, None], discount[:, None], next_parameters)
        return quantile_huber(parameters, targets)


class Gaussian:
    """A mean, and the noise of the one-step target around it: not the spread of returns."""

    def __init__(self, fixed_std: float | None, min_std: float, beta: float) -> None:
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
        target = td_target(reward, discount, self.mean(next_parameters))
        return gaussian_nll(self.mean(parameters), self.std(parameters), target, self._beta)
