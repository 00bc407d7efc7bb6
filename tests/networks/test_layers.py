import numpy as np
import pytest
from gymnasium import spaces
from helpers import config_for
from numpy.testing import assert_allclose
from scipy import stats

import tfrl
from tfrl.algorithms.q_learning.learner import weight_prior
from tfrl.algorithms.q_learning.settings import BayesianSettings
from tfrl.backend import keras, tf
from tfrl.networks.layers import (
    BatchNorm,
    Dense,
    LayerNorm,
    Motion,
    NoisyDense,
    VariationalDense,
    dropout,
    for_cpu_xla,
)
from tfrl.networks.seeds import Seed


def test_noisy_layers_draw_factorised_noise():
    layer = NoisyDense(np.zeros((1, 4, 3)), np.zeros((1, 1, 3)), sigma=0.5)
    assert_allclose(layer.kernel_sigma, 0.25)
    x = tf.eye(4)[None]
    noise = layer(x, seed=Seed(1, 0))[0] - layer(0 * x, seed=Seed(1, 0))[0]
    assert np.linalg.matrix_rank(noise, tol=1e-5) == 1
    assert (
        (layer(x, seed=Seed(1, 0) / "target") != layer(x, seed=Seed(1, 0) / "online")).numpy().all()
    )


@pytest.mark.parametrize(("members", "rows", "units"), [(1, 6, 7), (2, 512, 3)])
def test_the_forms_for_xla_on_a_cpu_give_the_plain_values_and_gradients(members, rows, units):
    draw = np.random.default_rng(0).normal
    dense = Dense(draw(size=(members, 5, units)), draw(size=(members, 1, units)))
    norm, x = LayerNorm(members, units), tf.constant(draw(size=(1, rows, 5)), tf.float32)
    norm.set_weights(draw(size=(2, members, 1, units)))

    def values_and_gradients(is_tuned):
        with tf.GradientTape() as tape, for_cpu_xla(is_tuned):
            tape.watch(x)
            y = tf.sin(norm(dense(x, adds_bias=False), bias=dense.bias)) + norm(dense(x)) ** 2
        return y, *tape.gradient(y, [x, *dense.weights, *norm.weights])

    tuned = tf.function(values_and_gradients, jit_compile=True, autograph=False)(True)
    for found, expected in zip(tuned, values_and_gradients(False), strict=True):
        assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


def test_batch_norm_trains_the_function_that_it_is_used_as():
    norm, x = BatchNorm(members=2, units=1), tf.constant([[[1.0], [3.0]], [[-3.0], [-1.0]]])
    used = norm(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        trained = norm(x, training=True)
    assert_allclose(trained, used, rtol=1e-5)
    assert_allclose(tape.gradient(trained, x), 0, atol=1e-6)  # Learning cannot shift a batch.
    assert_allclose(norm.moving_mean[:, 0, 0], [0.02, -0.02])


def test_dropout_keeps_the_mean():
    dropped = dropout(tf.ones([1, 100, 100]), 0.25, Seed(0, 0), per_row=True).numpy()
    assert_allclose([dropped.mean(), (dropped == 0).mean()], [1, 0.25], atol=0.02)


@pytest.mark.parametrize("prior", ["gaussian", "mixture"])
def test_the_weights_kl(prior):
    layer = VariationalDense(np.full((1, 100, 100), 0.3), np.zeros((1, 1, 100)), sigma=0.2)
    divergence = layer.divergence(
        weight_prior(config_for("bayes_dqn", weight_prior=prior).take(BayesianSettings)), Seed(0, 0)
    )
    w = np.linspace(-2, 2, 4001)
    density = stats.norm.pdf(w)
    if prior == "mixture":
        density = (density + stats.norm.pdf(w, scale=0.05)) / 2
    posterior = stats.norm.pdf(w, 0.3, 0.2)
    assert_allclose(
        divergence / 1e4, np.trapezoid(posterior * np.log(posterior / density), w), 0.02
    )


@pytest.mark.parametrize(("torso", "is_blind"), [("slim", True), ("nips", False)])
def test_the_slim_torso_sees_a_ball_and_not_the_brightness_behind_it(torso, is_blind):
    screen = spaces.Box(0, 255, (4, 84, 84), np.uint8)
    settings = dict(torso=torso, output_initializer="glorot", layer_norm=False, replay_capacity=9)
    tfrl.Agent("dqn", screen, spaces.Discrete(3), **settings).export("new")
    dark, with_ball = np.zeros((2, *screen.shape), np.uint8)
    with_ball[:, 40:42, 40:42] = 150
    q = tfrl.load("new").predict([dark, with_ball, with_ball + 100])["q_values"]
    assert not np.allclose(q[0], q[1], atol=1e-4)
    assert np.allclose(q[1], q[2], atol=1e-5) == is_blind


def motion_layer():
    layer = Motion(8, 8, strides=4, kernel_initializer=keras.initializers.RandomNormal(seed=0))
    layer.build([None, 16, 16, 4])
    return layer


def test_one_frame_shows_no_motion_and_is_refused():
    screen = spaces.Box(0, 255, (84, 84, 1), np.uint8)
    with pytest.raises(tfrl.UsageError, match="stack of frames"):
        tfrl.Agent("dqn", screen, spaces.Discrete(3), torso="motion", replay_capacity=9)


def test_most_motion_filters_see_a_ball_only_if_it_moves():
    resting, moving = np.zeros((2, 1, 16, 16, 4), np.float32)
    resting[0, 5, 5] = moving[0, 5, range(4, 8), range(4)] = 1
    sees = [np.abs(motion_layer()(x)).max(axis=(0, 1, 2)) > 1e-5 for x in (resting, moving)]
    assert [one.sum() for one in sees] == [3, 8]


def test_motion_filters_ignore_the_mean_of_the_pictures_that_they_trained_on():
    layer, pictures = motion_layer(), np.random.default_rng(0).random((3, 1, 16, 16, 4), np.float32)
    for picture in pictures:
        layer(picture, training=True)
    assert np.abs(layer(pictures[0])).max() > 1
    assert np.abs(layer(pictures.mean(axis=0))).max() < 1e-5
