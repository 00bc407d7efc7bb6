"""Calls a traced function on NumPy arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfrl.backend import tf

Arrays = dict[str, np.ndarray]


def on_arrays(function: Any) -> Callable[[Arrays], Arrays]:
    """Wraps a concrete function from keyword tensors to a dict of tensors.

    The usual call spends more time on matching each argument to the signature than a small
    network takes to run. This one skips that, so shapes are the caller's to check.
    """
    specs = sorted(function.structured_input_signature[1].items())
    outputs = sorted(function.structured_outputs)
    captured, call = function.captured_inputs, function.inference_fn.call_flat

    def run(inputs: Arrays) -> Arrays:
        results = call(*[tf.constant(inputs[name], spec.dtype) for name, spec in specs], *captured)
        return {name: result.numpy() for name, result in zip(outputs, results, strict=True)}

    return run
