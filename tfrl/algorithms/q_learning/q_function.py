"""The networks of a Q agent: online, target and prior, and the model of returns that reads them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from tfrl.algorithms.learner import Setup
from tfrl.algorithms.q_learning.settings import QSettings
from tfrl.backend import distributions, tf
from tfrl.config.fields import AUTO
from tfrl.experience.rewards import SCALED_RETURN_BOUND
from tfrl.losses.values import Categorical, Gaussian, Quantile, Returns, Scalar
from tfrl.networks import layers
from tfrl.networks.encoder import Observed
from tfrl.networks.models import QNetwork, as_target
from tfrl.networks.seeds import Seed

Head = Callable[[Seed | None], tf.Tensor]  # Gives [members, batch, actions, parameters].
# What `auto` stands for, where the largest return is SCALED_RETURN_BOUND.
_SCALED_MIN_NOISE_STD = 0.02
_SCALED_WIDE_GAP = 1.0  # No error reorders actions that are further apart.
# A large prior explores deeply, but what is left of it inflates values and blurs their gaps.
_SCALED_PRIOR, _SCALED_PRIOR_WITH_CURIOSITY = 1.0, 0.1


class QFunction:
    def __init__(self, settings: QSettings, setup: Setup) -> None:
        self._head_settings, self._setup = settings.returns, setup
        if settings.returns.head == "gaussian":
            distributions()  # Importing while a function is being traced would trace the import.
        self.choices, self._advantage_learning = setup.choices, settings.advantage_learning
        self._prior_scale, is_curious = settings.ensemble.prior_scale, settings.curious.curiosity
        self._auto_prior = _SCALED_PRIOR_WITH_CURIOSITY if is_curious else _SCALED_PRIOR
        self.online = self.target = _network(settings, setup, self.returns.size)
        self.models = {"q": self.online}
        if settings.target_network:
            self.target = as_target(_network(settings, setup, self.returns.size), self.online)
            self.models["target_q"] = self.target
        self.prior = None
        if self._prior_scale:
            # One number shifts a value or all its quantiles, but would leave logits unchanged.
            size = self.returns.size if settings.returns.head == "categorical" else 1
            self.prior = self.models["prior"] = _prior(settings, setup, size)

    @property
    def returns(self) -> Returns:
        """Made anew each time, since its bounds may follow the reward scale."""
        settings, scaled, tail = self._head_settings, self._setup.scaled, self._setup.tail
        match settings.head:
            case "categorical":
                return Categorical(*self.value_range(), settings.atoms)
            case "quantile":
                return Quantile(settings.quantiles, tail)
            case "gaussian":
                fixed = settings.fixed_noise_std and scaled(settings.fixed_noise_std)
                floor = scaled(settings.min_noise_std, auto=_SCALED_MIN_NOISE_STD)
                return Gaussian(fixed, floor, settings.nll_beta, tail)
        return Scalar(settings.loss, tail)

    def value_range(self) -> tuple[Any, Any]:
        settings, setup = self._head_settings, self._setup

        def bound(given: float | str, auto: Any) -> Any:
            return auto if isinstance(given, str) else setup.scaled(given - setup.return_offset)

        largest = SCALED_RETURN_BOUND * setup.tail.steepness  # Even atoms have no tail.
        low, high = bound(settings.value_min, -largest), bound(settings.value_max, largest)
        if (settings.value_min == AUTO) == (settings.value_max == AUTO):
            return low, high
        # The user's one bound may lie beyond all that has been seen.
        if settings.value_max == AUTO:
            return low, tf.maximum(high, low + 1)
        return tf.minimum(low, high - 1), high

    def head(self, network: QNetwork, observation: Observed, training: bool = False) -> Head:
        """Runs the torso and the prior once, for any number of samples."""
        features, offset = network.torso(observation, training=training), self.offset(observation)
        if offset is None:
            return lambda seed: network.head(features, seed, training)
        return lambda seed: network.head(features, seed, training) + offset

    def offset(self, observation: Observed) -> tf.Tensor | None:
        if self.prior is None:
            return None
        scale = self._setup.scaled(self._prior_scale, auto=self._auto_prior)
        return scale * tf.stop_gradient(self.prior(observation))

    def select(self, outputs: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        """The parameters of `actions`, which lead with `[batch]` or `[members, batch]`.

        With a head for each part they are the parts' mean (Seyde et al. 2023), so the best
        action is the best option of each part.
        """
        return tf.reduce_sum(outputs * self.choices.shares(actions)[..., None], axis=2)

    def widening(self, values: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        """How far advantage learning lowers each of these values (Bellemare et al. 2016)."""
        gaps = self.choices.highest(values, mask) - values
        return self._advantage_learning * tf.clip_by_value(gaps, 0.0, _SCALED_WIDE_GAP)

    def values(self, outputs: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        """Each option's value, if every other part takes its best one."""
        q, choices = self.returns.mean(outputs), self.choices
        if choices.parts == 1:
            return q
        best = tf.reduce_mean(tf.reduce_max(choices.by_part(q, mask), -1), -1, keepdims=True)
        return best + (q - choices.highest(q, mask)) / choices.parts


def _network(settings: QSettings, setup: Setup, parameters: int) -> QNetwork:
    dense: Any = layers.Dense
    if settings.noisy:
        dense = functools.partial(layers.NoisyDense, sigma=settings.noisy_sigma)
    elif settings.bayesian:
        dense = functools.partial(layers.VariationalDense, sigma=settings.posterior.posterior_sigma)
    options = dict(members=settings.ensemble.members, dropout_rate=settings.dropout_rate)
    options["drops_only_last"] = settings.dropout_layers == "last"
    blueprint = setup.blueprint(
        "q", settings.network, dense_layer=dense, memory=settings.memory, **options
    )
    own_layers = int(settings.dueling and settings.dueling_streams)
    return QNetwork(blueprint, setup.action_size, parameters, settings.dueling, own_layers)


def _prior(settings: QSettings, setup: Setup, parameters: int) -> QNetwork:
    """A random network for each member that is never trained (Osband et al. 2018)."""
    plain = dataclasses.replace(settings.network, layer_norm=False, output_initializer="glorot")
    blueprint = setup.blueprint("prior", plain, members=settings.ensemble.members)
    return QNetwork(blueprint, setup.action_size, parameters)
