"""Notices that the world no longer moves as it did in training.

A forward model gives each step's residuals. Several signs of trouble are read from them, and each
adds up over an episode in a CUSUM of its own (Page 1954). The alarm goes off when one of the sums
is far above anything that it reached in healthy episodes.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrl.backend import calls, distributions, keras, tf
from tfrl.backend.devices import Device
from tfrl.calibration.forward_model import ForwardModel, Tensors
from tfrl.calibration.monitor import EVIDENCE, Transitions
from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.common.seeding import generator
from tfrl.networks.models import named_variables
from tfrl.spaces.interface import Interface

_BATCH, _UPDATES_PER_CALL, _MOST_UPDATES, _MOST_EPOCHS = 128, 100, 8_000, 100
_LEARNING_RATE = 5e-3
_REFERENCE_STEPS = 256  # `surprise` is a rank among so many healthy steps.
_LARGEST_RESIDUAL = 3.0  # One wild step must not fill the sums that are for lasting changes.
_DRIFT = 0.5  # What a sum loses at each step, in standard deviations of its sign.
_MOST_PRODUCTS = 256
_HEALTHY_SHARE, _MARGIN = 0.98, 1.1


class MonitorGraph:
    def __init__(self, interface: Interface, device: Device, seed: int) -> None:
        distributions()  # Importing while a function is being traced would trace the import.
        self._device, self._rng = device, generator(seed, "monitor")
        with device.scope():
            self.model = ForwardModel(Transitions(interface), self._rng)
            residuals, actions = self.model.residual_size, self.model.action_size
            self._reads_actions = residuals * actions <= _MOST_PRODUCTS
            signs = 1 + residuals * (2 + actions * self._reads_actions)
            self.sign_moments = tf.Variable(tf.ones([2, signs]), trainable=False)
            self.limits = tf.Variable(tf.ones(2 * signs), trainable=False)
            self.reference = tf.Variable(tf.zeros(_REFERENCE_STEPS), trainable=False)
        # Each sign is summed upwards and downwards. The last entry holds the alarm.
        self.transitions = Transitions(interface, evidence_size=2 * signs + 1)
        self.variables = named_variables({k: x for k, x in vars(self).items() if k[0] != "_"})

    @functools.cached_property
    def function(self) -> Any:
        def monitor(**inputs: tf.Tensor) -> Tensors:
            before, signs = inputs.pop(EVIDENCE), self._signs(inputs)
            standard = (signs - self.sign_moments[0]) / self.sign_moments[1]
            change = (tf.concat([standard, -standard], axis=1) - _DRIFT) / self.limits
            sums = tf.nn.relu(before[:, :-1] + change)
            alarm = tf.reduce_max(tf.concat([sums, before[:, -1:]], axis=1), axis=1) >= 1
            surprise = tf.reduce_mean(
                tf.cast(self.reference[None] < signs[:, :1], tf.float32), axis=1
            )
            after = tf.concat([sums, tf.cast(alarm, tf.float32)[:, None]], axis=1)
            return {"surprise": surprise, "next_evidence": after, "alarm": alarm}

        leaves = self.transitions.inputs
        specs = {x.name: tf.TensorSpec([None, *x.shape], x.input_dtype, x.name) for x in leaves}
        return tf.function(monitor, autograph=False).get_concrete_function(**specs)

    def fit(self, steps: Arrays, execution: str) -> None:
        rows = len(next(iter(steps.values())))
        calls_needed = -(
            -min(_MOST_UPDATES, _MOST_EPOCHS * rows // _BATCH + 1) // _UPDATES_PER_CALL
        )
        with self._device.scope():
            self.model.standardise_by(steps)
            rate = keras.optimizers.schedules.CosineDecay(
                _LEARNING_RATE, calls_needed * _UPDATES_PER_CALL
            )
            optimizer = keras.optimizers.Adam(rate, global_clipnorm=10.0, jit_compile=False)
            optimizer.build(self.model.trainable_variables)

            def learn(*columns: tf.Tensor) -> tf.Tensor:
                def update(index: tf.Tensor) -> list[tf.Tensor]:
                    batch = {name: x[index] for name, x in zip(steps, columns, strict=True)}
                    optimizer.minimize(
                        lambda: self.model.loss(batch), self.model.trainable_variables
                    )
                    return [index + 1]

                return tf.while_loop(
                    lambda i: i < _UPDATES_PER_CALL, update, [0], parallel_iterations=1
                )[0]

            shape = _UPDATES_PER_CALL, _BATCH
            specs = [tf.TensorSpec([*shape, *x.shape[1:]], x.dtype) for x in steps.values()]
            call = calls.compiled(learn, specs, execution)
            for _ in range(calls_needed):
                drawn = self._rng.integers(rows, size=shape)
                call(*(tf.constant(values[drawn]) for values in steps.values()))

    def set_limits(self, episodes: Sequence[Arrays]) -> None:
        """From healthy episodes that the model has not seen.

        Half of them put the sums on one scale. All of them then say how high on it a healthy
        episode gets, so that the limit also holds for episodes that did not shape the scale.
        """
        with self._device.scope():
            signs = self._signs(arrays.concatenate(episodes)).numpy().astype(np.float64)
            mean, std = signs.mean(axis=0), np.maximum(signs.std(axis=0), 0.05)
            ends = np.cumsum([len(next(iter(episode.values()))) for episode in episodes])
            peaks = np.array([_peaks(x) for x in np.split((signs - mean) / std, ends[:-1])])
            scale = np.maximum(np.sqrt(np.mean(peaks[::2] ** 2, axis=0)), 2.0)
            highest = np.quantile((peaks / scale).max(axis=1), _HEALTHY_SHARE, method="higher")
            self.sign_moments.assign(np.array([mean, std], np.float32))
            self.limits.assign(np.float32(scale * max(highest, 1) * (_MARGIN + 5 / len(episodes))))
            levels = (np.arange(_REFERENCE_STEPS) + 0.5) / _REFERENCE_STEPS
            self.reference.assign(np.float32(np.quantile(signs[:, 0], levels)))

    def _signs(self, steps: Tensors) -> tf.Tensor:
        """A wild step; each residual's lean and size; and its lean with each action feature."""
        residuals = tf.clip_by_value(self.model.residuals(steps), -1e6, 1e6)
        wildness = tf.math.log(1 + tf.reduce_mean(tf.square(residuals), axis=1, keepdims=True))
        tame = tf.clip_by_value(residuals, -_LARGEST_RESIDUAL, _LARGEST_RESIDUAL)
        signs = [wildness, tame, tf.sqrt(tf.abs(tame))]
        if self._reads_actions:
            products = tame[:, :, None] * tf.tanh(self.model.standard_actions(steps))[:, None]
            signs.append(tf.reshape(products, [-1, products.shape[1] * products.shape[2]]))
        return tf.concat(signs, axis=1)


def _peaks(standard: np.ndarray) -> np.ndarray:
    """The highest that each CUSUM gets in an episode: the largest rise of the plain sum."""
    totals = np.cumsum(np.concatenate([standard, -standard], axis=1) - _DRIFT, axis=0)
    return np.asarray((totals - np.minimum(np.minimum.accumulate(totals, axis=0), 0)).max(axis=0))
