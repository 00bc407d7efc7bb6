"""A small policy whose weights are one vector, so that a population of them is a batch axis."""

import dataclasses
import itertools
import math
from typing import Any

import numpy as np

from tfrl.algorithms.cma_es import SearchSettings
from tfrl.algorithms.cma_es.search import Layout, Search
from tfrl.algorithms.declaration import Acted
from tfrl.algorithms.learner import Setup, Tensors
from tfrl.algorithms.shared.policies import ActionDistribution
from tfrl.backend import keras, tf
from tfrl.common.seeding import generator
from tfrl.experience.moments import MOST_DEVIATIONS
from tfrl.networks.encoder import Observed
from tfrl.networks.layers import add_weight
from tfrl.networks.models import MLP
from tfrl.networks.seeds import Seed
from tfrl.networks.sets import each_option, from_each_option, items_in
from tfrl.spaces.actions import Actions, RowActions

_SHARPNESS = 8.0  # With it, outputs of about 1 make a choice nearly sure. Only imitation minds.
_LEAST_FOR_SCORES, _LEAST_FOR_AMOUNTS = 0.3, 1e-6


class _Outputs:
    """An ordered choice has one output, which meets its first option at -1 and its last at 1."""

    def __init__(self, actions: Actions, is_ordered: bool) -> None:
        columns, slopes, offsets, least = list[int](), list[float](), list[float](), list[float]()
        self._are_scores = isinstance(actions, RowActions)  # One output scores every option.
        least += [_LEAST_FOR_SCORES] * self._are_scores
        for count in () if self._are_scores else actions.choices:
            options = np.arange(count) - (count - 1) / 2
            if is_ordered or count == 2:  # The score of the nearest option is the highest.
                columns += [len(least)] * count
                slopes += list(_SHARPNESS * options * count / 2)
                offsets += list(-_SHARPNESS * options**2 / 2)
                least += [min(2 / count, _LEAST_FOR_SCORES)]
            else:
                columns += range(len(least), len(least) + count)
                slopes, offsets = slopes + [_SHARPNESS] * count, offsets + [0.0] * count
                least += [_LEAST_FOR_SCORES] * count
        amounts = actions.amounts
        self._columns = np.array([*columns, *range(len(least), len(least) + amounts)], np.int64)
        self._slopes = np.array(slopes + [1.0] * amounts, np.float32)
        self._offsets = np.array(offsets + [0.0] * amounts, np.float32)
        # A smaller change of an output would seldom change the action.
        self.least_spreads = np.array(least + [_LEAST_FOR_AMOUNTS] * amounts)

    def preferences(self, outputs: tf.Tensor) -> tf.Tensor:
        if self._are_scores:
            return outputs * _SHARPNESS
        return tf.gather(outputs, self._columns, axis=1) * self._slopes + self._offsets


class SearchedPolicy(keras.Model):
    """Its last layer sees the inputs too, so it holds every linear policy.

    The torso is not searched. It keeps its first weights, or those that imitation gave it.
    """

    def __init__(self, settings: SearchSettings, setup: Setup, outputs: int) -> None:
        super().__init__()
        self._activation = getattr(tf.nn, settings.network.activation)
        blueprint = setup.blueprint(
            "policy", dataclasses.replace(settings.network, activation="relu")
        )
        plain_items = dataclasses.replace(setup.torso, encodes_items=False)
        self.torso = dataclasses.replace(blueprint, torso_spec=plain_items).torso()
        self.imitator, width, features, self._picks = None, 0, self.torso.width, setup.torso.picks
        if picks := self._picks:
            features += setup.torso.inputs[picks.leaf.name].shape[1] + picks.before + picks.after
        if settings.imitator_sizes:
            self.imitator = MLP(blueprint, features, settings.imitator_sizes, outputs)
            width = outputs
        widths = [width + features, *settings.network.hidden_sizes]
        last = widths[0] + (widths[-1] if len(widths) > 1 else 0), outputs
        self._layout = Layout(tuple((a + 1, b) for a, b in (*itertools.pairwise(widths), last)))
        first = self._layout.initial(generator(setup.seed, "weights", "search"))
        self.searched = add_weight(self, "searched", first, trainable=False)
        # The centre and the scale of each input, which follow the states that good policies meet.
        self.units = add_weight(self, "units", np.outer([0, 1], np.ones(widths[0])), False)
        self.built = True

    @property
    def layout(self) -> Layout:
        return self._layout

    def call(
        self, observed: Observed, weights: tf.Tensor | None = None, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """What the searched layers take and give, and the outputs. `weights` go by row.

        Where the action is a row, they score each option in turn, and the first row stands for all.
        """
        features = self.torso(observed, training=training)
        if not (picks := self._picks):
            inputs, outputs = self._apply(features, weights, training)
            return tf.concat([inputs, outputs], axis=1), outputs
        items = observed.features[picks.leaf.name]
        options = each_option(picks, features[0], items)
        count = items_in(options)
        weights = None if weights is None else tf.repeat(weights, count, axis=0)
        inputs, scores = self._apply(
            tf.reshape(options, [1, -1, options.shape[2]]), weights, training
        )
        both = tf.reshape(tf.concat([inputs, scores], axis=1), [-1, count, inputs.shape[1] + 1])
        return both[:, picks.before], from_each_option(picks, both[:, :, -1])

    def _apply(
        self, features: tf.Tensor, weights: tf.Tensor | None, training: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        inputs, imitated = features[0], 0.0
        if self.imitator:
            imitated = self.imitator(features, training=training)[0]
            inputs = tf.concat([inputs, imitated], axis=1)
        standard = (inputs - self.units[0]) / self.units[1]
        standard = tf.clip_by_value(standard, -MOST_DEVIATIONS, MOST_DEVIATIONS)
        weights = self.searched[None] if weights is None else weights
        return inputs, imitated + self.from_standard(standard, weights)

    def from_standard(self, inputs: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        shapes, x = self._layout.shapes, inputs
        layers = tf.split(weights, [math.prod(shape) for shape in shapes], axis=1)
        for depth, (layer, shape) in enumerate(zip(layers, shapes, strict=True), 1):
            is_last, layer = depth == len(shapes), tf.reshape(layer, [-1, *shape])
            x = tf.concat([inputs, x], axis=1) if is_last and depth > 1 else x
            if layer.shape[0] == 1:
                x = x @ layer[0, :-1] + layer[0, -1]
            else:
                x = tf.reduce_sum(x[:, :, None] * layer[:, :-1], axis=1) + layer[:, -1]
            x = x if is_last else self._activation(x)
        return x


class SearchLearner:
    """In place of `update`, whoever plays the generations calls `propose` and then `take_in`."""

    acting_weights = ("policy",)

    def __init__(self, settings: SearchSettings, setup: Setup) -> None:
        self._settings, self._setup = settings, setup
        self._outputs = _Outputs(setup.actions, bool(settings.ordered_choices))
        self.policy = SearchedPolicy(settings, setup, len(self._outputs.least_spreads))
        self.weights, self.training_state = {"policy": self.policy}, dict[str, Any]()

    def start_search(self, population: int, saved: dict[str, Any] | None) -> Search:
        """From the policy as it is now."""
        policy = self.policy

        def outputs(standard: np.ndarray, weights: np.ndarray) -> np.ndarray:
            given = (tf.constant(x, tf.float32) for x in (standard, weights[None]))
            return np.asarray(policy.from_standard(*given))

        self._population = tf.Variable(tf.zeros([population, *policy.searched.shape]), False)
        self._search = Search(
            policy.layout,
            outputs,
            self._outputs.least_spreads,
            population,
            self._settings.search_std,
            self._setup.seed,
        )
        if saved:
            self._search.restore(saved)
        else:
            self._search.begin(policy.searched.numpy(), policy.units.numpy(), bool(policy.imitator))
        return self._search

    def propose(self) -> None:
        self._population.assign(self._search.ask().astype(np.float32), read_value=False)

    def take_in(self, order: np.ndarray, seen: np.ndarray, is_early: bool) -> dict[str, float]:
        """Takes the members from best to worst, and rows of each one's `seen`."""
        metrics = self._search.tell(order, seen, may_restart=is_early)
        self.policy.searched.assign(self._search.average.astype(np.float32), read_value=False)
        self.policy.units.assign(self._search.units.astype(np.float32), read_value=False)
        return metrics

    def act(self, observation: Observed, state: Tensors, seed: Seed) -> Acted:
        """`state` may name the `member` of the population that acts in each row."""
        weights = tf.gather(self._population, state["member"]) if "member" in state else None
        seen, outputs = self.policy(observation, weights)
        action = self._action(outputs, observation)
        return Acted(action, None, {"seen": seen})

    def predict(self, observation: Observed) -> Tensors:
        return {"action": self._action(self.policy(observation)[1], observation)}

    def preferences(self, observation: Observed, training: bool) -> tf.Tensor:
        return self._outputs.preferences(self.policy(observation, training=training)[1])

    def _action(self, outputs: tf.Tensor, observation: Observed) -> tf.Tensor:
        actions, preferences = self._setup.actions, self._outputs.preferences(outputs)
        log_std = np.zeros(actions.amounts, np.float32)
        return ActionDistribution(actions, preferences, log_std, observation.mask).mode()
