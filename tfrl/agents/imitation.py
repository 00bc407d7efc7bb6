"""Fits an agent's policy to a teacher's actions, and holds it there while its values catch up."""

import math
from typing import Any

import numpy as np

from tfrl.agents.agent import LearningAgent
from tfrl.agents.spec import AgentSpec
from tfrl.algorithms.declaration import REACH
from tfrl.backend import calls, keras, tf
from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.common.seeding import derive_seed
from tfrl.experience.units import SAMPLED_STEPS, pivot_of
from tfrl.networks.choices import FORBIDDEN, Choices
from tfrl.networks.seeds import Seed
from tfrl.spaces.sets import padded_alike

ACTION = "teacher's action"  # In a lesson, beside the leaves and what the policy carried.
_MOST_ROWS, _MOST_BYTES = 16_384, 32 << 20
_BATCH, _BATCH_OF_PICTURES, _GUIDING_BATCH = 256, 32, 64
_FIRST_RATE, _LAST_RATE = 5e-3, 1e-4
_ASSUMED_OBSERVATIONS = 100_000  # Behind the units, so that they move only slowly.
_DOUBT = 0.03  # The share of a choice that is left to the other options, for exploring.
_LEAST_SPREAD, _NEAR, _BEFORE_SATURATION = 0.01, 0.1, 0.99
_FIRST_PULL = 2.0  # The teacher's gradient, as a multiple of the learner's own.


class Imitation:
    def __init__(self, agent: LearningAgent, spec: AgentSpec) -> None:
        self._agent, self._spec, self._actions = agent, spec, spec.interface.actions
        self._learner: Any = agent.model.learner
        self._variables = [
            variable
            for name, variable in agent.model.weights.items()
            if name.partition("/")[0] in self._learner.acting_weights and variable.trainable
        ]
        self._doubt = _DOUBT * (not spec.sampler.pace.plays_whole_episodes)
        self._batch = _BATCH_OF_PICTURES if spec.inputs.has_convolutions else _BATCH
        self._programs: dict[Any, Any] = {}
        self._optimizer: Any = None
        self._fits = 0

    def take_units(self, lesson: Arrays) -> None:
        """From the teacher's own episodes."""
        agent, moments = self._agent, self._agent.moments
        moments.add(lesson)
        some = _spread_evenly(lesson, SAMPLED_STEPS)
        moments.narrow({name: some[name] for name in moments.vectors})
        moments.assume(moments.values(), _ASSUMED_OBSERVATIONS)
        agent.model.encoder.assign_moments(moments.values())
        if REACH in agent.model.units:
            usual = np.quantile(np.abs(lesson[ACTION] - pivot_of(self._actions)), 0.9, axis=0)
            reach = np.clip(2 * usual, _LEAST_SPREAD, 1).astype(np.float32)
            agent.model.assign({REACH: reach})
            agent.units.start_from(0, reach)

    def kept_of(self, lesson: Arrays) -> Arrays:
        """A fixed number of rows, so that what learns from them is compiled once."""
        row = sum(values[:1].nbytes for values in padded_alike(lesson).values())
        return _spread_evenly(lesson, min(_MOST_ROWS, _MOST_BYTES // row))

    def fit(self, lesson: Arrays, updates: int) -> None:
        if self._optimizer is None:
            self._rate = tf.Variable(_FIRST_RATE, False)
            self._optimizer = keras.optimizers.Adam(lambda: self._rate, jit_compile=False)
            self._optimizer.build(self._variables)
        counts = tf.constant([self._fits, self._fits + updates], tf.int64)
        given, self._fits = (self._on_device(lesson), counts), self._fits + updates
        if (key := tuple(tuple(x.shape) for x in tf.nest.flatten(given))) not in self._programs:
            assert self._spec.device.execution
            self._programs[key] = calls.compiled_nests(
                self._fit, given, self._spec.device.execution
            )
        self._programs[key](*given)
        model = self._agent.model
        taught = model.values(name for name in model.weights if f"target_{name}" in model.weights)
        model.assign({f"target_{name}": values for name, values in taught.items()})

    def guide(self, lesson: Arrays, until_step: int) -> None:
        """Each gradient of the policy gets a pull towards the teacher, which fades by that step.

        The pull is a multiple of that gradient's norm, so it needs no unit of any loss.
        """
        rows, pace = self._on_device(lesson), self._spec.sampler.pace
        updates = max(1, round(pace.updates_until(until_step) * pace.gradient_steps))
        ours = {variable.ref() for variable in self._variables}

        def pulled(variables: list[Any], gradients: list[Any], update: tf.Tensor) -> list[Any]:
            if ours.isdisjoint(variable.ref() for variable in variables):
                return gradients
            left = 1 - tf.cast(update / calls.as_argument(updates), tf.float32)

            def with_the_pull() -> list[Any]:
                with tf.GradientTape() as tape:
                    loss = self._loss(rows, update, min(_GUIDING_BATCH, self._batch), False)
                pairs = list(zip(gradients, tape.gradient(loss, variables), strict=True))
                own, theirs = (
                    tf.sqrt(sum(tf.nn.l2_loss(x) for x in side))
                    for side in zip(*(pair for pair in pairs if pair[1] is not None), strict=True)
                )
                factor = _FIRST_PULL * left**2 * own / (theirs + 1e-12)
                return [x if y is None else x + factor * tf.convert_to_tensor(y) for x, y in pairs]

            return list(tf.cond(left > 0, with_the_pull, lambda: gradients, name="guide"))

        self._agent.model.guide.pulled = pulled

    def _on_device(self, lesson: Arrays) -> dict[str, tf.Tensor]:
        taken = lesson[ACTION].reshape(len(lesson[ACTION]), -1)
        choices, amounts = np.split(taken, [len(self._actions.choices)], axis=1)
        if REACH in self._agent.model.units:  # Its actor would have no gradient left at a bound.
            amounts = amounts.clip(-_BEFORE_SATURATION, _BEFORE_SATURATION)
        spread = np.tile(np.maximum(amounts.std(axis=0), _LEAST_SPREAD), (len(taken), 1))
        leaves = padded_alike({name: x for name, x in lesson.items() if name != ACTION})
        rows = {
            "leaves": arrays.each(lambda x: x.astype(_TRAVELS_AS.get(x.dtype, x.dtype)), leaves),
            "choices": choices.astype(np.int64),
            "amounts": np.stack([amounts, spread], axis=1).astype(np.float32),
        }
        return dict(tf.nest.map_structure(tf.constant, rows))

    # All below is traced.

    def _fit(self, rows: dict[str, Any], counts: tf.Tensor) -> tf.Tensor:
        def step(update: tf.Tensor) -> tuple[tf.Tensor]:
            left = tf.cast((counts[1] - update) / (counts[1] - counts[0]), tf.float32)
            self._rate.assign(_LAST_RATE + left * (_FIRST_RATE - _LAST_RATE), read_value=False)
            with tf.GradientTape() as tape:
                loss = self._loss(rows, update, self._batch, True)
            pairs = zip(tape.gradient(loss, self._variables), self._variables, strict=True)
            self._optimizer.apply_gradients(
                [(tf.convert_to_tensor(x), variable) for x, variable in pairs if x is not None],
                skip_gradients_aggregation=True,
            )
            return (update + 1,)

        return tf.while_loop(lambda x: x < counts[1], step, (counts[0],), parallel_iterations=1)[0]

    def _loss(self, rows: dict[str, Any], update: tf.Tensor, count: int, training: bool) -> Any:
        actions, seed = self._actions, Seed(derive_seed(self._spec.seed, "imitation"), update)
        places = tf.cast(seed.uniform([count]) * rows["choices"].shape[0], tf.int64)
        batch = tf.nest.map_structure(lambda x: tf.gather(x, places), rows)
        observed = self._agent.model.encoder(batch["leaves"], may_compile=True)
        preferences = self._learner.preferences(observed, training)
        scores, amounts = tf.split(preferences, [sum(actions.choices), actions.amounts], axis=1)
        wanted, spread = tf.unstack(batch["amounts"], axis=1)
        loss = tf.reduce_sum(tf.sqrt(tf.square((amounts - wanted) / spread) + _NEAR**2))
        if actions.choices:
            logits = Choices(actions.choices, is_scalar=False).by_part(scores, observed.mask)
            is_legal = logits > FORBIDDEN / 2
            legal = tf.cast(is_legal, tf.float32)
            shares = (1 - self._doubt) * tf.one_hot(batch["choices"], logits.shape[2])
            shares += self._doubt * legal / tf.reduce_sum(legal, axis=2, keepdims=True)
            loss -= tf.reduce_sum(shares * tf.where(is_legal, tf.nn.log_softmax(logits), 0.0))
        return loss / count


_TRAVELS_AS = {np.dtype(np.int32): np.int64, np.dtype(bool): np.uint8}


def _spread_evenly(lesson: Arrays, count: int) -> Arrays:
    """The stride keeps step with no period of the episodes."""
    golden = np.arange(count) * (math.sqrt(5) - 1) / 2 % 1
    return arrays.rows(lesson, (golden * len(lesson[ACTION])).astype(np.int64))
