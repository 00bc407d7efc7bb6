"""A model's deterministic policy as a plain graph, which is both evaluated and exported."""

import functools
from typing import Any

import numpy as np

from tfrl.agents.model import Model
from tfrl.algorithms.learner import Tensors
from tfrl.backend import tf
from tfrl.backend.calls import Signature
from tfrl.backend.saved_models import variables_read
from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.spaces.actions import DiscreteActions
from tfrl.spaces.interface import Interface

_SPREADS = ("q_std", "noise_std")
_ROWS_AT_ONCE = 128


class PolicyGraph:
    def __init__(self, model: Model, interface: Interface) -> None:
        self._model, self._interface = model, interface

    @functools.cached_property
    def function(self) -> Any:
        return self.trace(self._interface.actions.space.dtype)

    @functools.cached_property
    def predict(self) -> Signature:
        return Signature(self.function, self._model.device)

    @property
    def variable_names(self) -> list[str]:
        """Of the variables that the policy reads, in the order in which an export holds them."""
        names = {variable.ref(): name for name, variable in self._model.variables.items()}
        return [names.get(variable.ref(), "") for variable in variables_read(self.function)]

    @property
    def has_spreads(self) -> bool:
        return any(name in self.function.structured_outputs for name in _SPREADS)

    def trace(self, action_dtype: Any) -> Any:
        """Without XLA, which TensorFlow Serving refuses."""
        specs = {
            leaf.name: tf.TensorSpec([None, *leaf.shape], leaf.input_dtype, leaf.name)
            for leaf in self._interface.observations.leaves
        }

        def serve(**inputs: tf.Tensor) -> Tensors:
            outputs = self._model.learner.predict(self._model.encoder(inputs))
            return outputs | {"action": self._to_env(outputs["action"], action_dtype)}

        return tf.function(serve, autograph=False).get_concrete_function(**specs)

    def chosen_spreads(self, observations: Arrays) -> Arrays:
        """The chosen action's `q_std` and `noise_std`, for stored observations."""
        inputs, parts = self._interface.observations.as_inputs(observations), []
        for start in range(0, len(next(iter(inputs.values()))), _ROWS_AT_ONCE):
            outputs = self.predict({k: x[start : start + _ROWS_AT_ONCE] for k, x in inputs.items()})
            columns = [self._interface.actions.from_env(action) for action in outputs["action"]]
            chosen = np.arange(len(columns)), columns
            parts.append({name: outputs[name][chosen] for name in _SPREADS if name in outputs})
        return arrays.concatenate(parts)

    def _to_env(self, action: tf.Tensor, action_dtype: Any) -> tf.Tensor:
        """`Actions.to_env`, inside the graph."""
        actions = self._interface.actions
        if isinstance(actions, DiscreteActions):
            return tf.gather(tf.constant(actions.table), action)
        dtype = np.promote_types(action_dtype, np.float32)
        centre, radius, low, high = (
            tf.constant(values.astype(dtype))
            for values in (actions.centre, actions.radius, actions.low, actions.high)
        )
        scaled = tf.minimum(tf.maximum(centre + radius * tf.cast(action, dtype), low), high)
        return tf.reshape(tf.cast(scaled, action_dtype), [-1, *actions.space.shape])
