"""A model's deterministic policy as a plain graph, which is both evaluated and exported."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from tfrl.agents.model import Model
from tfrl.algorithms.learner import Tensors
from tfrl.backend import tf
from tfrl.backend.calls import Signature
from tfrl.backend.saved_models import variables_read
from tfrl.calibration.fitting import Calibration
from tfrl.calibration.monitor import MONITOR
from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.experience.carried import MEMORY, PAST_IS_REAL, as_state, newest_past, state_size
from tfrl.spaces.actions import (
    Actions,
    CompositeActions,
    DiscreteActions,
    PartActions,
    RowActions,
    of_chosen,
    output_names,
)
from tfrl.spaces.interface import NEXT_STATE, SIGNATURE, STATE, Interface

_SPREADS = ("q_std", "noise_std")
_ROWS_AT_ONCE = 128
_LARGEST_EXACT_FLOAT32 = 2**24


class PolicyGraph:
    def __init__(self, model: Model, interface: Interface) -> None:
        self._model, self.calibration = model, Calibration(interface, model.device)
        self.interface = dataclasses.replace(interface, state_size=state_size(model.carried))

    @functools.cached_property
    def function(self) -> Any:
        return self.trace()

    @functools.cached_property
    def predict(self) -> Signature:
        return Signature.of(self.function, self._model.device)

    @property
    def variable_names(self) -> list[str]:
        """Of the variables that the policy reads, in the order in which an export holds them."""
        names = {variable.ref(): name for name, variable in self._model.variables.items()}
        return [names.get(variable.ref(), "") for variable in variables_read(self.function)]

    @property
    def has_spreads(self) -> bool:
        return any(name in self.function.structured_outputs for name in _SPREADS)

    @property
    def has_intervals(self) -> bool:
        return "return_low" in self.function.structured_outputs

    def record(self) -> dict[str, Any]:
        """What an export says of its signatures."""
        return self.interface.record() | self.calibration.record(self.has_intervals)

    def signatures(self, only_float32: bool = False) -> dict[str, Any]:
        monitor = self.calibration.monitor
        policy = self.trace(only_float32) if only_float32 else self.function
        return {SIGNATURE: policy} | ({MONITOR: monitor.function} if monitor else {})

    def trace(self, only_float32: bool = False) -> Any:
        """Without XLA, which TensorFlow Serving refuses."""
        specs = {
            leaf.name: tf.TensorSpec(
                [None, *[None] * leaf.is_ragged, *leaf.shape], leaf.input_dtype, leaf.name
            )
            for leaf in self.interface.inputs
        }

        def serve(**inputs: tf.Tensor) -> Tensors:
            state = self._unpack(inputs.pop(STATE)) if STATE in inputs else {}
            observed = self._model.encoder(inputs | state)
            outputs = self._model.learner.predict(observed)
            action, memory = outputs.pop("action"), outputs.pop(MEMORY, None)
            if "q_std" in outputs:
                outputs |= self.calibration.interval(outputs, action)
            if state:
                outputs[NEXT_STATE] = self._next_state(inputs, state, memory, action)
            return to_env(self.interface.actions, action, only_float32) | outputs

        return tf.function(serve, autograph=False).get_concrete_function(**specs)

    def on_stored(self, observations: Arrays) -> Arrays:
        """The outputs for observations as the store gives them."""
        if carried := self._model.carried:
            observations = observations | {STATE: as_state(carried, observations)}
        return self.predict(self.interface.as_inputs(observations))

    def chosen_spreads(self, observations: Arrays) -> Arrays:
        """The chosen action's `q_std` and `noise_std`, for stored observations."""
        parts = []
        for start in range(0, len(next(iter(observations.values()))), _ROWS_AT_ONCE):
            outputs = self.on_stored(
                {k: x[start : start + _ROWS_AT_ONCE] for k, x in observations.items()}
            )
            parts.append(of_chosen(self.interface.actions, outputs, _SPREADS))
        return arrays.concatenate(parts)

    def _unpack(self, state: tf.Tensor) -> Tensors:
        fields = self._model.carried
        pieces = tf.split(state, [math.prod(field.shape) for field in fields.values()], axis=1)
        return {
            name: tf.reshape(piece, [-1, *field.shape])
            for (name, field), piece in zip(fields.items(), pieces, strict=True)
        }

    def _next_state(
        self, inputs: Tensors, state: Tensors, memory: tf.Tensor | None, action: tf.Tensor
    ) -> tf.Tensor:
        """`Carried.advance`, inside the graph."""
        after = {MEMORY: memory}
        if PAST_IS_REAL in state:
            newest = newest_past(inputs, action, tf.ones_like(state[PAST_IS_REAL][:, 0]))
            for name in (name for name in state if name != MEMORY):
                latest = tf.cast(newest[name], tf.float32)[:, None]
                after[name] = tf.concat([state[name][:, 1:], latest], axis=1)
        fields = self._model.carried.items()
        return tf.concat(
            [tf.reshape(after[x], [-1, math.prod(f.shape)]) for x, f in fields], axis=1
        )


def to_env(actions: Actions, action: tf.Tensor, only_float32: bool) -> Tensors:
    """`Actions.to_env`, inside the graph."""
    if isinstance(actions, RowActions):
        return {"action": tf.cast(action - actions.before, actions.space.dtype)}
    if isinstance(actions, DiscreteActions):
        return {"action": tf.gather(tf.constant(actions.table), action)}
    if isinstance(actions, CompositeActions):
        pieces = zip(actions.leaves.values(), tf.split(action, actions.widths, 1), strict=True)
        values = [to_env(leaf, piece, only_float32)["action"] for leaf, piece in pieces]
        return dict(zip(output_names(actions), values, strict=True))
    dtype = np.dtype(actions.space.dtype)
    dtype = np.dtype(np.float32) if only_float32 and dtype.kind == "f" else dtype
    if isinstance(actions, PartActions):
        value = tf.cast(action, tf.int64) + actions.starts
    else:
        is_large = np.abs([actions.low, actions.high]).max() > _LARGEST_EXACT_FLOAT32
        is_wide = is_large if actions.is_rounded else dtype.itemsize > 4
        working = np.float64 if is_wide and not only_float32 else np.float32
        centre, radius, low, high = (
            tf.constant(values.astype(working))
            for values in (actions.centre, actions.radius, actions.low, actions.high)
        )
        value = tf.minimum(tf.maximum(centre + radius * tf.cast(action, working), low), high)
        value = tf.round(value) if actions.is_rounded else value
    return {"action": tf.reshape(tf.cast(value, dtype), [-1, *(actions.space.shape or ())])}
