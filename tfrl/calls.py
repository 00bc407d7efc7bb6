"""Calls a traced function on NumPy arrays, now or in the background."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfrl.backend import eager_context, eager_executor, tf

Arrays = dict[str, np.ndarray]


class ArrayFunction:
    """Wraps a concrete function from keyword tensors to a dict of tensors.

    The usual call spends more time on matching each argument to the signature than a small
    network takes to run. This one skips that, so shapes are the caller's to check.
    """

    def __init__(self, function: Any) -> None:
        self._specs = sorted(function.structured_input_signature[1].items())
        self._outputs = sorted(function.structured_outputs)
        self._captured, self._call = function.captured_inputs, function.inference_fn.call_flat

    def __call__(self, inputs: Arrays) -> Arrays:
        return self.start(inputs)()

    def start(self, inputs: Arrays) -> Callable[[], Arrays]:
        """Returns the function that fetches the outputs."""
        tensors = [tf.constant(inputs[name], spec.dtype) for name, spec in self._specs]
        results = dict(zip(self._outputs, self._call(*tensors, *self._captured), strict=True))
        return lambda: {name: result.numpy() for name, result in results.items()}


class Background:
    """Runs calls in order on a thread of TensorFlow's own, which needs no interpreter lock."""

    def __init__(self) -> None:
        self._executor = eager_executor.new_executor(enable_async=True)

    def start(self, function: ArrayFunction, inputs: Arrays) -> Callable[[], Arrays]:
        context = eager_context.context()
        usual, context.executor = context.executor, self._executor
        try:
            return function.start(inputs)
        finally:
            context.executor = usual

    def wait(self) -> None:
        self._executor.wait()
