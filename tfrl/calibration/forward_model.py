"""An ensemble of probabilistic models of the next observation."""

import numpy as np

from tfrl.backend import distributions, keras, tf
from tfrl.calibration.monitor import MOST_FEATURES, NEXT, Transitions
from tfrl.common.arrays import Arrays
from tfrl.networks.choices import Choices
from tfrl.networks.layers import add_weight
from tfrl.networks.models import MLP, Blueprint
from tfrl.networks.settings import NetworkSettings
from tfrl.networks.torsos import TorsoSpec
from tfrl.spaces.leaves import Leaf, zeros

Tensors = dict[str, tf.Tensor]
MEMBERS = 3
_NETWORK = NetworkSettings((64, 64), activation="silu", output_initializer="small")
_LEAST_STD = 1e-3  # Of a step's change, in its standard deviations.
_LARGEST_INPUT = 1e3


class ForwardModel(keras.Model):
    """Numbers change by a Gaussian amount, and categories are drawn afresh."""

    def __init__(self, transitions: Transitions, rng: np.random.Generator) -> None:
        super().__init__()
        self._transitions = transitions
        example = zeros(transitions.leaves, 1)
        inputs, self._numbers = self._inputs(example).shape[1], self._changes(example).shape[1]
        sizes = tuple(count for leaf in transitions.observations for _, count in leaf.categories)
        self._choices = Choices(sizes, is_scalar=False) if sizes else None
        self.residual_size = self._numbers + len(sizes)
        self.action_size = _features(transitions.actions, example).shape[1]
        blueprint = Blueprint(_NETWORK, TorsoSpec(None), rng, MEMBERS)
        self.mlp = MLP(blueprint, inputs, _NETWORK.hidden_sizes, 2 * self._numbers + sum(sizes))
        # Each is a row of means and a row of standard deviations.
        self.input_moments = add_weight(self, "inputs", np.ones((2, inputs)), trainable=False)
        self.change_moments = add_weight(
            self, "changes", np.ones((2, self._numbers)), trainable=False
        )
        self.built = True

    def standardise_by(self, steps: Arrays) -> None:
        pairs = (self.input_moments, self._inputs), (self.change_moments, self._changes)
        for moments, read in pairs:
            values = read(steps).numpy().astype(np.float64)
            spread = np.where(np.ptp(values, axis=0), values.std(axis=0), 1)
            moments.assign(np.array([values.mean(axis=0), spread], np.float32))

    def loss(self, steps: Tensors) -> tf.Tensor:
        """Each likelihood is weighted by its spread, so none is given up on (Seitzer 2022)."""
        gaussian, categorical = self._predict(steps)
        change = _standard(self._changes(steps), self.change_moments)
        nll = -tf.reduce_sum(gaussian.log_prob(change) * tf.stop_gradient(gaussian.scale), axis=2)
        if categorical is not None:
            nll -= tf.reduce_sum(categorical.log_prob(self._next_categories(steps)), axis=2)
        return tf.reduce_sum(tf.reduce_mean(nll, axis=1))

    def residuals(self, steps: Tensors) -> tf.Tensor:
        """`[batch, size]`: how far each part is from the ensemble's prediction, in its spreads."""
        mean, std, logits = self._outputs(steps)
        centre = tf.reduce_mean(mean, axis=0)
        variance = tf.reduce_mean(tf.square(std) + tf.square(mean - centre), axis=0)
        change = _standard(self._changes(steps), self.change_moments)
        parts = [(change - centre) * tf.math.rsqrt(variance)] * bool(self._numbers)
        if logits is not None:
            chances = tf.reduce_mean(tf.nn.softmax(logits), axis=0)
            seen = tf.one_hot(self._next_categories(steps), chances.shape[-1])
            # A Gaussian residual of this size would be as unlikely.
            chance = tf.clip_by_value(tf.reduce_sum(chances * seen, axis=-1), 1e-9, 1)
            parts.append(tf.sqrt(tf.abs(2 * tf.math.log(chance))))
        return tf.concat(parts, axis=1)

    def standard_actions(self, steps: Tensors) -> tf.Tensor:
        return _standard(self._inputs(steps), self.input_moments)[:, -self.action_size :]

    def _predict(self, steps: Tensors) -> tuple:
        tfd, (mean, std, logits) = distributions(), self._outputs(steps)
        return tfd.Normal(mean, std), None if logits is None else tfd.Categorical(
            logits, dtype=tf.int64
        )

    def _outputs(self, steps: Tensors) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor | None]:
        x = _standard(self._inputs(steps), self.input_moments)
        outputs, n = (
            self.mlp(tf.clip_by_value(x, -_LARGEST_INPUT, _LARGEST_INPUT)[None]),
            self._numbers,
        )
        std = _LEAST_STD + tf.exp(tf.minimum(outputs[..., n : 2 * n], 3.0))
        logits = self._choices.by_part(outputs[..., 2 * n :], None) if self._choices else None
        return outputs[..., :n], std, logits

    def _inputs(self, steps: Tensors) -> tf.Tensor:
        transitions = self._transitions
        return _features((*transitions.observations, *transitions.actions), steps)

    def _changes(self, steps: Tensors) -> tf.Tensor:
        leaves = self._transitions.observations
        changes = [_flat(steps[NEXT + x.name], x) - _flat(steps[x.name], x) for x in leaves]
        kept = [
            change[:, : 0 if x.categories else None]
            for x, change in zip(leaves, changes, strict=True)
        ]
        return tf.concat([x for x in kept if x.shape[1]] or kept[:1], axis=1)

    def _next_categories(self, steps: Tensors) -> tf.Tensor:
        leaves = [leaf for leaf in self._transitions.observations if leaf.categories]
        indices = [_indices(steps[NEXT + leaf.name], leaf) for leaf in leaves]
        return tf.concat(indices, axis=1)


def _features(leaves: tuple[Leaf, ...], steps: Tensors) -> tf.Tensor:
    features = []
    for leaf in leaves:
        counts = [count for _, count in leaf.categories]
        if 0 < sum(counts) <= MOST_FEATURES:
            indices = _indices(steps[leaf.name], leaf)
            features += [tf.one_hot(indices[:, i], count) for i, count in enumerate(counts)]
        else:
            features.append(_flat(steps[leaf.name], leaf))
    return tf.concat(features, axis=1)


def _flat(x: tf.Tensor, leaf: Leaf) -> tf.Tensor:
    return tf.reshape(tf.cast(x, tf.float32), [-1, leaf.size])


def _indices(x: tf.Tensor, leaf: Leaf) -> tf.Tensor:
    starts = np.array([start for start, _ in leaf.categories])
    return tf.reshape(tf.cast(x, tf.int64), [-1, leaf.size]) - starts


def _standard(x: tf.Tensor, moments: tf.Variable) -> tf.Tensor:
    return (x - moments[0]) / moments[1]
