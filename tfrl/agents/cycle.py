"""The one place where updates are compiled.

A call into TensorFlow costs more than a small update. So one cycle runs several updates and picks
the next actions of all environments, with one copy to the device and one back.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tfrl.agents.model import Model
from tfrl.algorithms.learner import Tensors
from tfrl.backend import calls, tf
from tfrl.backend.packing import WORD, Packing, pack
from tfrl.backend.settings import DeviceSettings
from tfrl.common.arrays import Arrays
from tfrl.common.seeding import derive_seed
from tfrl.experience.carried import MEMORY
from tfrl.networks.layers import for_cpu_xla, mixed_precision
from tfrl.networks.seeds import Seed
from tfrl.spaces.sets import padded_alike

# To learn: `batches`, whose arrays lead with [updates, batch], and `units`.
# To act: each environment's `observation` and `state`.
Inputs = dict[str, Any]


class Learned(NamedTuple):
    metrics: dict[str, float]  # Means over the updates.
    priorities: np.ndarray | None  # [updates, batch]


class _Program(NamedTuple):
    call: Callable[..., tf.Tensor]
    outputs: list[Packing]  # Holds their layout, once the function has been traced or has run.
    # Stand in for its outputs, which spares compiling a second program that does without them.
    blanks: list[tf.Tensor]


class Cycle:
    def __init__(self, model: Model, settings: DeviceSettings, seed: int) -> None:
        self._model, self._settings, self._seed = model, settings, seed
        self._packings: dict[tuple[Any, ...], Packing] = {}
        self._programs: dict[tuple[Any, ...], _Program] = {}
        self._metric_names: list[str] = []
        self._background = calls.Background()
        self._queued: tuple[_Program, tf.Tensor] | None = None  # Updates that may still be running.

    def run(self, inputs: Inputs) -> tuple[Learned | None, Arrays]:
        """Learns if `inputs` has batches, and then acts if it has observations.

        The arrays hold the `actions`, the algorithm's extras, and any next `memory`.
        """
        self.wait()
        with self._model.device.scope():
            packing, words = self._to_device(inputs)
            program = self._program(packing, "batches" in inputs, "observation" in inputs)
            outputs = program.call(words).numpy()
        named = program.outputs[-1].read(outputs)
        return self.learned(named), named

    def act_and_start_learning(self, inputs: Inputs) -> tuple[Learned | None, Arrays]:
        """Returns while the updates run. What was learned is that of the previous call."""
        earlier = self._queued
        with self._model.device.scope():
            packing, words = self._to_device(inputs)
            learning = self._program(packing, learns=True, acts=False)
            carried = [earlier[1]] if earlier else learning.blanks
            acting = self._program(packing, learns=False, acts=True, carried=carried)
            with self._background.queueing():
                acted = acting.call(words, *carried)
                # A copy from a GPU waits for all that was queued before it.
                early = acted.numpy() if self._model.device.kind == "gpu" else None
                self._queued = learning, learning.call(words)
        outputs, layout = acted.numpy() if early is None else early, acting.outputs[-1]
        rest = outputs[layout.spec.shape[0] :]
        learned = self.learned(earlier[0].outputs[-1].read(rest)) if earlier else None
        return learned, layout.read(outputs)

    def finish_learning(self) -> Learned | None:
        """Waits for the updates that `act_and_start_learning` began, and gives their result."""
        queued, self._queued = self._queued, None
        return self.learned(queued[0].outputs[-1].read(queued[1].numpy())) if queued else None

    def wait(self) -> None:
        """Call this before reading the model's variables."""
        if self._queued:
            self._background.wait()

    def _to_device(self, inputs: Inputs) -> tuple[Packing, tf.Tensor]:
        inputs = padded_alike(inputs) if self._model.encoder.has_sets else inputs
        flat = tf.nest.flatten(inputs)
        shapes = tuple(array.shape for array in flat)
        if shapes not in self._packings:
            self._packings[shapes] = Packing(inputs)
        return self._packings[shapes], self._packings[shapes].to_device(flat)

    def learned(self, outputs: Arrays) -> Learned | None:
        if "metrics" not in outputs:
            return None
        metrics = dict(zip(self._metric_names, outputs["metrics"].tolist(), strict=True))
        return Learned(metrics, outputs.get("priorities"))

    def _program(self, packing: Packing, learns: bool, acts: bool, carried: Any = ()) -> _Program:
        """`carried` are words already on the device, which ride back behind the outputs."""
        key = packing, learns, acts, len(carried)
        if key in self._programs:
            return self._programs[key]
        layouts: list[Packing] = []

        @mixed_precision(self._settings.mixed_precision)
        def cycle(words: tf.Tensor, *earlier: tf.Tensor) -> tf.Tensor:
            outputs: Tensors = {}
            if learns:
                outputs |= self.learn(*packing.unpack(words, "batches", "units"))
            if acts:
                outputs |= self.act(*packing.unpack(words, "observation", "state"))
            packed, layout = pack(outputs)
            layouts[:] = [layout]
            return tf.concat([packed, *earlier], axis=0)

        specs = [packing.spec, *(tf.TensorSpec(one.shape, WORD) for one in carried)]
        assert self._settings.execution
        call = calls.compiled(cycle, specs, self._settings.execution)
        blanks = [tf.constant(np.zeros(layout.spec.shape, np.uint32)) for layout in layouts]
        self._programs[key] = _Program(call, layouts, blanks)
        return self._programs[key]

    def act(self, observation: Tensors, state: Tensors) -> Tensors:
        """Inside a graph, as is `learn`."""
        model = self._model
        seed = Seed(derive_seed(self._seed, "act"), model.acts.assign_add(1))
        observed = model.encoder(observation, may_compile=True)
        action, memory, extras = model.learner.act(observed, state, seed)
        return {"actions": action, **extras} | ({} if memory is None else {MEMORY: memory})

    def learn(self, batches: Inputs, units: Inputs) -> Tensors:
        model, (updates, rows) = self._model, batches["reward"].shape
        model.set_units(units)

        def update(index: tf.Tensor, metrics: Any, priorities: Any) -> tuple[Any, ...]:
            batch = tf.nest.map_structure(lambda column: column[index], batches)
            count = model.updates.assign_add(1).value()
            seed = Seed(derive_seed(self._seed, "update"), count)
            with for_cpu_xla(self._settings.execution == "xla" and model.device.kind == "cpu"):
                result = model.learner.update(model.encode(batch), seed, count)
            self._metric_names = list(result.metrics)
            metrics = metrics.write(index, tf.stack(list(result.metrics.values())))
            return index + 1, metrics, priorities.write(index, result.priorities)

        start = [tf.TensorArray(tf.float32, updates, element_shape=x) for x in (None, [rows])]
        _, metrics, priorities = tf.while_loop(
            lambda index, *_: index < updates, update, (0, *start), parallel_iterations=1
        )
        means = tf.reduce_mean(tf.reshape(metrics.stack(), [updates, len(self._metric_names)]), 0)
        return {"metrics": means} | (
            {"priorities": priorities.stack()} if "weight" in batches else {}
        )
