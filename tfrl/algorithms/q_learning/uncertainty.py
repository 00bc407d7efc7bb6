"""Reads a set of plausible Q-functions, given as `[functions, batch, actions]`."""

from typing import Any

from tfrl.algorithms.q_learning.settings import BayesianSettings
from tfrl.backend import distributions, tf


def spread(q: tf.Tensor) -> tf.Tensor:
    """The standard deviation among the functions, with Bessel's correction."""
    deviations = q - tf.reduce_mean(q, axis=0)
    return tf.sqrt(tf.reduce_sum(tf.square(deviations), axis=0) / (q.shape[0] - 1))


def pooled_std(std: tf.Tensor) -> tf.Tensor:
    """The root of the functions' mean variance."""
    return tf.sqrt(tf.reduce_mean(tf.square(std), axis=0))


def vote(q: tf.Tensor) -> tf.Tensor:
    """The action that most functions prefer. The mean breaks a tie."""
    votes = tf.reduce_sum(tf.one_hot(tf.argmax(q, axis=-1), q.shape[-1]), axis=0)
    is_leading = votes == tf.reduce_max(votes, axis=-1, keepdims=True)
    return tf.argmax(tf.where(is_leading, tf.reduce_mean(q, axis=0), tf.float32.min), axis=-1)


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
