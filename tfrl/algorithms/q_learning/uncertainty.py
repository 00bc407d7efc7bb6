"""Reads a set of plausible Q-functions, given as `[functions, batch, actions]`."""

from typing import Any

from tfrl.algorithms.q_learning.settings import BayesianSettings
from tfrl.backend import distributions, tf
from tfrl.networks.choices import Choices


def spread(q: tf.Tensor) -> tf.Tensor:
    """The standard deviation among the functions, with Bessel's correction."""
    deviations = q - tf.reduce_mean(q, axis=0)
    return tf.sqrt(tf.reduce_sum(tf.square(deviations), axis=0) / (q.shape[0] - 1))


def pooled_std(std: tf.Tensor) -> tf.Tensor:
    """The root of the functions' mean variance."""
    return tf.sqrt(tf.reduce_mean(tf.square(std), axis=0))


def vote(q: tf.Tensor, choices: Choices, mask: tf.Tensor | None) -> tf.Tensor:
    """The action that most functions prefer. The mean breaks a tie."""
    votes = tf.reduce_sum(tf.sign(choices.shares(choices.best(q, mask))), axis=0)
    return choices.best(tf.reduce_mean(q, axis=0), votes == choices.highest(votes, None))


def rank(values: tf.Tensor, reference: tf.Tensor) -> tf.Tensor:
    """The share of `reference` below each value. TensorFlow Lite has no searchsorted."""
    return tf.reduce_mean(tf.cast(reference[None] < values[:, None], tf.float32), axis=1)


def weight_prior(settings: BayesianSettings) -> Any:
    tfd = distributions()
    if settings.weight_prior == "gaussian":
        return tfd.Normal(0.0, settings.weight_prior_sigma)
    share = settings.weight_prior_wide_share
    return tfd.MixtureSameFamily(
        tfd.Categorical(probs=[share, 1 - share]),
        tfd.Normal(0.0, [settings.weight_prior_sigma, settings.weight_prior_narrow_sigma]),
    )
