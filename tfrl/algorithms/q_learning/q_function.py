"""The networks of a Q agent: online, target and prior, and the model of returns that reads them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from tfrl.algorithms.learner import Setup
from tfrl.algorithms.q_learning.settings import HeadSettings, QSettings
from tfrl.backend import tf
from tfrl.losses import returns
from tfrl.networks import layers
from tfrl.networks.q_network import QNetwork
from tfrl.networks.seeds import Seed
from tfrl.networks.variables import as_target

Head = Callable[[Seed | None], tf.Tensor]  # Gives [members, batch, actions, parameters].


class QFunction:
    def __init__(self, settings: QSettings, setup: Setup) -> None:
        self.returns = _returns(settings.returns)
        self._prior_scale = settings.ensemble.prior_scale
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

    def head(self, network: QNetwork, observation: tf.Tensor, training: bool = False) -> Head:
        """Runs the torso and the prior once, for any number of samples."""
        features = network.torso(observation, training=training)
        if self.prior is None:
            return lambda seed: network.head(features, seed, training)
        offset = self._prior_scale * tf.stop_gradient(self.prior(observation))
        return lambda seed: network.head(features, seed, training) + offset


def _network(settings: QSettings, setup: Setup, parameters: int) -> QNetwork:
    dense: Any = layers.Dense
    if settings.noisy:
        dense = functools.partial(layers.NoisyDense, sigma=settings.noisy_sigma)
    elif settings.bayesian:
        dense = functools.partial(layers.VariationalDense, sigma=settings.posterior.posterior_sigma)
    options = dict(members=settings.ensemble.members, dropout_rate=settings.dropout_rate)
    blueprint = setup.blueprint("q", settings.network, dense_layer=dense, **options)
    own_layers = int(settings.dueling and settings.dueling_streams)
    return QNetwork(blueprint, setup.action_size, parameters, settings.dueling, own_layers)


def _prior(settings: QSettings, setup: Setup, parameters: int) -> QNetwork:
    """A random network for each member that is never trained (Osband et al. 2018)."""
    plain = dataclasses.replace(settings.network, layer_norm=False, output_initializer="glorot")
    blueprint = setup.blueprint("prior", plain, members=settings.ensemble.members)
    return QNetwork(blueprint, setup.action_size, parameters)


def _returns(settings: HeadSettings) -> returns.Returns:
    match settings.head:
        case "categorical":
            return returns.Categorical(settings.value_min, settings.value_max, settings.atoms)
        case "quantile":
            return returns.Quantile(settings.quantiles)
        case "gaussian":
            noise = settings.fixed_noise_std, settings.min_noise_std
            return returns.Gaussian(*noise, settings.nll_beta)
    return returns.Scalar(settings.loss)
