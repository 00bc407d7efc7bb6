"""The one place where updates are compiled.

A call into TensorFlow costs more than a small update, so one call runs K updates and then
picks the next actions of all N environments.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tfrl.algorithms.deterministic import DeterministicPolicyGradient
from tfrl.algorithms.protocol import Algorithm, Batch
from tfrl.algorithms.q_learning import QLearning
from tfrl.algorithms.sac import SoftActorCritic
from tfrl.algorithms.uncertainty import REFERENCE_STATES
from tfrl.backend import tf
from tfrl.calls import ArrayFunction, Background
from tfrl.config.settings import Config
from tfrl.envs.actions import DiscreteActions
from tfrl.envs.interface import Interface
from tfrl.errors import UsageError
from tfrl.networks import precision
from tfrl.networks.factory import Networks
from tfrl.networks.seeds import Seed
from tfrl.networks.torsos import TorsoFunction
from tfrl.replay import Rows
from tfrl.runtime import device_scope
from tfrl.seeding import derive_seed

Tensors = dict[str, tf.Tensor]
Variables = dict[str, list[tf.Variable]]
_ALGORITHMS: dict[str, Callable[[Config, Networks], Algorithm]] = {
    "ddpg": DeterministicPolicyGradient,
    "td3": DeterministicPolicyGradient,
    "sac": SoftActorCritic,
}
_CALIBRATION_BATCH = 128
_FOR_ACTING = ("encoder", "actor", "online", "prior")


class Result(NamedTuple):
    metrics: dict[str, float]  # Means over the updates.
    priorities: np.ndarray | None  # [updates, batch]
    actions: np.ndarray | None


class Learner:
    reference_states = REFERENCE_STATES

    def __init__(self, config: Config, interface: Interface, torso: TorsoFunction | None) -> None:
        self._config, self._interface = config, interface
        with device_scope(config):
            networks = Networks(config, interface, torso)
            self.algorithm = _ALGORITHMS.get(config.agent, QLearning)(config, networks)
            # int32 variables stay on the host, which breaks XLA on a GPU.
            self._updates = tf.Variable(0, False, dtype=tf.int64)
            self._acts = tf.Variable(0, False, dtype=tf.int64)
        self._encoder = networks.encoder
        self.weights: Variables = self.algorithm.weights | {"encoder": self._encoder.weights}
        self.variables: Variables = self.weights | self.algorithm.training_state
        self.variables["counters"] = [self._updates, self._acts]
        self._compiled: dict[tuple[Any, ...], Any] = {}
        self._background = Background() if config.overlap else None
        self.traces = 0

    def run(self, batches: Rows, acting: Rows) -> Result:
        """Learns from `batches` (`[K, batch, ...]`), then acts. Either part may be empty.

        `batches` may also hold the normaliser's new `moments`. `acting` holds `current`
        observations and, for Thompson sampling, `episode_draws`.
        """
        return self.start(batches, acting)()

    def start(self, batches: Rows, acting: Rows) -> Callable[[], Result]:
        """As `run`, but with `overlap` it does not wait. Returns what fetches the result."""
        inputs = batches | acting
        key = tuple((name, array.shape) for name, array in inputs.items())
        with device_scope(self._config):
            if key not in self._compiled:
                self._compiled[key] = self._compile(inputs)
            fetch = self._compiled[key](inputs)

        def result() -> Result:
            outputs = fetch()
            values = outputs["metrics"].tolist() if batches else ()
            metrics = dict(zip(self.algorithm.metric_names, values, strict=False))
            return Result(metrics, outputs.get("priorities"), outputs.get("actions"))

        return result

    @functools.cached_property
    def serving_function(self) -> Any:
        """An export's signature, which evaluation calls too."""
        return self.trace_policy(self._interface.actions.space.dtype)

    def trace_policy(self, action_dtype: Any) -> Any:
        """The policy as a plain graph: TensorFlow Serving refuses XLA."""
        specs = {
            leaf.name: tf.TensorSpec([None, *leaf.shape], leaf.dtype, leaf.name)
            for leaf in self._interface.observations.leaves
        }

        def serve(**inputs: tf.Tensor) -> Tensors:
            outputs = self.algorithm.predict(self._encoder(self._encoder.pack(inputs)))
            return outputs | {"action": self._to_env(outputs["action"], action_dtype)}

        return tf.function(serve, autograph=False).get_concrete_function(**specs)

    def predict(self, inputs: Rows) -> Rows:
        self._wait()
        with device_scope(self._config):
            return self._serve(inputs)

    def calibrate(self, observations: np.ndarray) -> dict[str, float]:
        """Makes these states the yardstick for `novelty`, and returns their mean uncertainty."""
        assert isinstance(self.algorithm, QLearning)
        parts = np.array_split(observations, len(observations) // _CALIBRATION_BATCH)
        measured = [self.measure(part) for part in parts]
        chosen = {name: np.concatenate([part[name] for part in measured]) for name in measured[0]}
        self.algorithm.reference_std.assign(chosen["q_std"])
        return {name: float(values.mean()) for name, values in chosen.items()}

    def measure(self, observations: np.ndarray) -> Rows:
        """The chosen action's `q_std` and `noise_std`, for stored observations."""
        space, actions = self._interface.observations, self._interface.actions
        outputs = self.predict(space.unpack(observations))
        chosen = np.arange(len(observations)), [actions.from_env(one) for one in outputs["action"]]
        return {name: outputs[name][chosen] for name in ("q_std", "noise_std") if name in outputs}

    def state(self, weights_only: bool = False) -> dict[str, list[np.ndarray]]:
        self._wait()
        return _values(self.weights if weights_only else self.variables)

    def restore(self, state: dict[str, list[np.ndarray]], weights_only: bool = False) -> None:
        groups = self.weights if weights_only else self.variables
        for name, group in groups.items():
            stored, needed = [v.shape for v in state.get(name, ())], [tuple(v.shape) for v in group]
            if stored != needed:
                raise UsageError(
                    f"The stored weights do not fit this agent: its {name} has the shapes "
                    f"{needed}, and theirs has {stored or 'none'}. Use the same agent, spaces "
                    "and network settings."
                )
        self.assign({name: state.get(name, []) for name in groups})

    def acting_weights(self) -> dict[str, list[np.ndarray]]:
        return _values({name: self.weights[name] for name in _FOR_ACTING if name in self.weights})

    def assign(self, state: dict[str, list[np.ndarray]]) -> None:
        for name, values in state.items():
            for variable, value in zip(self.variables[name], values, strict=True):
                variable.assign(value, read_value=False)

    def _wait(self) -> None:
        if self._background:
            self._background.wait()

    @functools.cached_property
    def _serve(self) -> ArrayFunction:
        return ArrayFunction(self.serving_function)

    def _compile(self, examples: Rows) -> Callable[[Rows], Callable[[], Rows]]:
        @precision.mixed(self._config.mixed_precision)
        def cycle(**inputs: tf.Tensor) -> Tensors:
            if "moments" in inputs:
                self._encoder.moments.assign(inputs.pop("moments"), read_value=False)
            current, draws = inputs.pop("current", None), inputs.pop("episode_draws", None)
            outputs = self._learn(inputs) if inputs else {}
            if current is not None:
                seed = Seed(derive_seed(self._config.seed, "act"), self._acts.assign_add(1))
                outputs["actions"] = self.algorithm.explore(self._encoder(current), seed, draws)
            return outputs

        def eagerly(inputs: Rows) -> Callable[[], Rows]:
            outputs = cycle(**{name: tf.constant(array) for name, array in inputs.items()})
            return lambda: {name: output.numpy() for name, output in outputs.items()}

        if self._config.execution == "eager":
            return eagerly
        self.traces += 1
        function = tf.function(cycle, jit_compile=self._config.execution == "xla", autograph=False)
        specs = {name: tf.TensorSpec(array.shape, array.dtype) for name, array in examples.items()}
        traced = ArrayFunction(function.get_concrete_function(**specs))
        if self._background:
            return functools.partial(self._background.start, traced)
        return traced.start

    def _learn(self, batches: Tensors) -> Tensors:
        updates, rows = batches["reward"].shape
        names = self.algorithm.metric_names

        def update(index: tf.Tensor, totals: tf.Tensor, priorities: Any) -> tuple[Any, ...]:
            batch = {name: column[index] for name, column in batches.items()}
            for name in ("observation", "next_observation"):
                batch[name] = self._encoder(batch[name])
            count = self._updates.assign_add(1).value()
            seed = Seed(derive_seed(self._config.seed, "update"), count)
            result = self.algorithm.update(Batch(**batch), seed, count)
            totals += tf.stack([result.metrics[name] for name in names])
            return index + 1, totals, priorities.write(index, result.priorities)

        start = 0, tf.zeros(len(names)), tf.TensorArray(tf.float32, updates, element_shape=[rows])
        _, totals, priorities = tf.while_loop(
            lambda index, *_: index < updates, update, start, parallel_iterations=1
        )
        outputs = {"metrics": totals / updates}
        return outputs | ({"priorities": priorities.stack()} if self._config.prioritized else {})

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


def _values(groups: Variables) -> dict[str, list[np.ndarray]]:
    return {name: [np.asarray(v.numpy()) for v in group] for name, group in groups.items()}
