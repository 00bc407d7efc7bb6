import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from tfrl.backend import tf
from tfrl.losses import policies, values

ATOMS = np.linspace(-5, 5, 11, dtype=np.float32)


def with_gradient(function):
    def both(x, *rest):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x, *rest)
        return y, tape.gradient(y, x)

    return both


def loss_of(head):
    return with_gradient(lambda x, *outcome: head.loss(x, values.Outcome(*outcome)))


def test_huber(compiled):
    loss, gradient = compiled(with_gradient(values.huber), [0.5, 1, 2, 200, -200])
    assert_allclose(loss, [0.125, 0.5, 1.5, 199.5, 199.5])
    assert_allclose(gradient, [0.5, 1, 1, 1, -1])


def test_the_categorical_projection(compiled):
    spread = np.random.default_rng(0).dirichlet(np.ones(11))
    cases = [(0, 1), (1, 0), (100, 0.9), (-100, 0.9), (0.25, 0)]
    shifted = [reward + discount * ATOMS for reward, discount in cases]
    projected = compiled(lambda v, p: values.project(v, p, ATOMS), shifted, [spread] * 5)
    at = np.eye(11)
    assert_allclose(
        projected, [spread, at[6], at[10], at[0], 0.75 * at[5] + 0.25 * at[6]], atol=1e-6
    )
    assert_allclose(projected.sum(axis=1), 1, atol=1e-6)


def test_the_categorical_loss_is_the_kl_from_the_projected_target(compiled):
    loss = loss_of(values.Categorical(0, 1, atoms=2))
    value, gradient = compiled(loss, [[[0, 0]]], [0.25], [0], [[[3, -1]]])
    assert_allclose(value, [[stats.entropy([0.75, 0.25], [0.5, 0.5])]], rtol=1e-5)
    assert_allclose(gradient, [[[-0.25, 0.25]]], rtol=1e-5)


def test_the_quantile_loss(compiled):
    # At levels 0.25 and 0.75, the errors are 0.5 and 3 for the first, -0.5 and 2 for the second.
    loss, gradient = compiled(with_gradient(values.quantile_huber), [0, 1], [0.5, 3])
    assert_allclose(loss, (0.25 * (0.125 + 2.5) + 0.25 * 0.125 + 0.75 * 1.5) / 2)
    assert_allclose(gradient, [-0.25 * 1.5 / 2, (0.25 * 0.5 - 0.75) / 2])


@pytest.mark.parametrize(("beta", "weight"), [(0, 1), (0.5, 2), (1, 4)])
def test_the_gaussian_likelihood_and_its_reweighting(compiled, beta, weight):
    head = values.Gaussian(fixed_std=2.0, min_std=0.1, beta=beta)
    loss, gradient = compiled(loss_of(head), [[[1]]], [2], [0.5], [[[4]]])
    assert_allclose(loss, [[-weight * stats.norm(1, 2).logpdf(4)]], rtol=1e-6)
    assert_allclose(gradient, [[[-weight * 3 / 4]]], rtol=1e-6)


def test_the_learned_noise_has_a_floor_and_never_overflows(compiled):
    std = compiled(values.Gaussian(None, 0.1, 0).std, [[0, -1000], [0, 0], [0, 1000]])
    assert_allclose(std, [0.1, 0.1 + math.log(2), 1000.1], rtol=1e-6)


def test_the_squashed_gaussians_density(compiled):
    action, log_density = compiled(policies.squashed_gaussian, [0.3], [math.log(0.5)], [1])
    assert_allclose(action, [math.tanh(0.8)], rtol=1e-6)
    expected = stats.norm(0.3, 0.5).logpdf(0.8) - math.log(1 - math.tanh(0.8) ** 2)
    assert_allclose(log_density, expected, rtol=1e-5)


def test_a_saturated_policy_has_finite_densities_and_gradients(compiled):
    density = with_gradient(lambda *parts: policies.squashed_gaussian(*parts)[1])
    value, gradient = compiled(density, [[20], [-20]], [[0], [0]], [[0], [0]])
    assert_allclose(value, 40 - math.log(4) - 0.5 * math.log(2 * math.pi), rtol=1e-6)
    assert_allclose(gradient, [[2], [-2]])


def test_the_tail_is_straight_then_exponential_then_straight_again():
    outputs = np.float32([7, -2, -4, -8, -9])
    assert_allclose(values.Tail().value(outputs), outputs)
    steepest = np.e**3
    bent = [7, -2, -2 * np.e, -2 * steepest, -3 * steepest]
    assert_allclose(values.Tail(np.float32(steepest)).value(outputs), bent, rtol=1e-6)


def test_a_large_loss_counts_in_full_only_for_an_action_that_looks_as_good_as_the_policys():
    tail, gaps, value = values.Tail(1e4), np.float32([-1, 0, 0.15, 0.3, 9]), np.zeros(5, np.float32)
    fitted = tail.censored(value - 1e5, value, gaps, decisive=1e6)
    assert_allclose(fitted, [-1e5, -1e5, -200, -0.2, -2e-7], rtol=1e-4)
    assert tail.censored(value - 1e5, value, gaps, decisive=500.0)[1] == -500
    for ordinary in (-0.9, 50):
        assert_allclose(tail.censored(value + ordinary, value, gaps, 1e6), ordinary)


def test_in_the_tail_the_best_fit_of_a_rare_large_loss_is_its_mean():
    head, rewards = values.Scalar("squared", values.Tail(1e4)), np.float32([-1e4] + [0] * 99)
    outcome = values.Outcome(rewards, 0 * rewards, np.zeros((1, 100, 1), np.float32))

    def slope_at(value):
        output = tf.constant(-2 - 2 * np.log(value / -2), tf.float32)
        with tf.GradientTape() as tape:
            tape.watch(output)
            loss = tf.reduce_mean(head.loss(tf.fill([1, 100, 1], output), outcome))
        return tape.gradient(loss, output).numpy()

    assert slope_at(-101) < 0 < slope_at(-99)
