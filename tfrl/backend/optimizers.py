"""Keras 2's optimisers with fewer kernels, and what tfrl needs of their private parts."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfrl.backend.libraries import keras, tf

_SLOTS = ("momentums", "velocities", "average_gradients")
_MOST_ELEMENTS = 8_192  # For each member. Above this, the copies cost more than they save.


class OneKernelAdam(keras.optimizers.Adam):
    """Keras's Adam makes ten passes over a variable, unless XLA is there to fuse them."""

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable) -> None:
        index = self._index_dict[self._var_key(variable)]
        step = tf.cast(self.iterations + 1, tf.float32)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[index].handle,
            v=self._velocities[index].handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=self.learning_rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=gradient,
        )


def slots(optimizer: Any) -> dict[str, list[tf.Variable]]:
    """What a built optimiser keeps for each variable that it trains."""
    return {slot: found for slot in _SLOTS if (found := getattr(optimizer, f"_{slot}", None))}


class Bundles:
    """Lets an optimiser step many small variables as one, which shortens compiling.

    It steps `variables`: the large ones themselves, and then one for each bundle.
    A bundle holds no weights. It is stepped away from zero, and `hand_out` passes that change on.
    """

    def __init__(self, trained: Mapping[str, tf.Variable], members: Mapping[str, int]) -> None:
        """A variable with several `members` leads with their axis, and so does its bundle."""
        self._trained = trained
        self._sizes = {name: x.shape.num_elements() // members[name] for name, x in trained.items()}
        self._alone = [
            name
            for name, x in trained.items()
            if self._sizes[name] > _MOST_ELEMENTS or x.constraint or x.dtype != tf.float32
        ]
        small = sorted((x for x in trained if x not in self._alone), key=members.__getitem__)
        self._bundles = []
        for count, group in itertools.groupby(small, members.__getitem__):
            sizes = {name: self._sizes[name] for name in group}
            self._bundles.append((sizes, tf.Variable(tf.zeros([count, 1, sum(sizes.values())]))))
        self.variables = [trained[x] for x in self._alone] + [x for _, x in self._bundles]
        self.is_stacked = [members[name] > 1 for name in self._alone]
        self.is_stacked += [change.shape[0] > 1 for _, change in self._bundles]

    def join(self, gradients: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """From the trained variables' gradients to those of `variables`."""
        named = dict(zip(self._trained, gradients, strict=True))
        return [named[name] for name in self._alone] + [
            tf.concat([tf.reshape(named[x], [-1, 1, size]) for x, size in sizes.items()], axis=2)
            for sizes, _ in self._bundles
        ]

    def hand_out(self) -> None:
        for sizes, change in self._bundles:
            for name, part in zip(sizes, tf.split(change, [*sizes.values()], 2), strict=True):
                variable = self._trained[name]
                variable.assign_add(tf.reshape(part, variable.shape), read_value=False)
            change.assign(tf.zeros_like(change), read_value=False)

    def by_name(self, slot: Sequence[tf.Variable]) -> dict[str, Any]:
        """What the optimiser keeps for `variables`, by trained variable, as checkpoints hold it."""
        named = dict(zip(self._alone, slot, strict=False))
        for (sizes, _), whole in zip(self._bundles, slot[len(self._alone) :], strict=True):
            for name, end in zip(sizes, itertools.accumulate(sizes.values()), strict=True):
                named[name] = Part(whole, slice(end - sizes[name], end), self._trained[name].shape)
        return named


class Part:
    """Columns of a variable, which the host reads and assigns as if they were one of their own."""

    def __init__(self, whole: tf.Variable, columns: slice, shape: tf.TensorShape) -> None:
        self._whole, self._columns = whole, columns
        self.shape, self.dtype, self.device, self.ref = shape, whole.dtype, whole.device, whole.ref

    def numpy(self) -> np.ndarray:
        return self._whole.numpy()[..., self._columns].reshape(self.shape)

    def assign(self, value: np.ndarray, read_value: bool = False) -> None:
        whole = self._whole.numpy()
        whole[..., self._columns] = np.reshape(value, (len(whole), 1, -1))
        self._whole.assign(whole, read_value=read_value)
