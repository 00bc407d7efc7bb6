import itertools

import numpy as np
import pytest
from gymnasium import spaces
from helpers import config_for, learner_for, random_batches
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy import stats

from tfrl.algorithms.uncertainty import weight_prior
from tfrl.backend import tf
from tfrl.config.presets import AGENTS
from tfrl.networks.layers import NoisyDense, VariationalDense, dropout
from tfrl.networks.seeds import Seed

STATES = np.array([[0.1, 0.2, 0.3], [50, -80, 9], [-7, 0, 30]], np.float32)


def flat(learner, group):
    return np.concatenate([value.ravel() for value in learner.state()[group]])


def assert_states_close(first, second, **tolerance):
    for name, values in first.state().items():
        for ours, theirs in zip(values, second.state()[name], strict=True):
            assert_allclose(ours, theirs, err_msg=name, **tolerance)


@pytest.mark.parametrize(
    ("agent", "execution"), [("td3", "xla"), ("sac", "graph"), ("rainbow", "graph"), ("dqn", "xla")]
)
def test_k_updates_in_one_call_equal_k_calls(agent, execution):
    together, apart = (
        learner_for(agent, execution=execution, target_period_updates=2) for _ in "ab"
    )
    batches = random_batches(5, continuous=agent in ("td3", "sac"))
    together.run(batches, {})
    for k in range(5):
        apart.run({name: column[k : k + 1] for name, column in batches.items()}, {})
    assert_states_close(together, apart, rtol=1e-4, atol=1e-6)
    assert (together.traces, apart.traces) == (1, 1)


def test_the_three_execution_modes_agree():
    learners = [learner_for("ddpg", execution=mode) for mode in ("xla", "graph", "eager")]
    for learner in learners:
        learner.run(random_batches(3, continuous=True), {})
    for other in learners[1:]:
        assert_states_close(learners[0], other, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(("double", "next_value"), [(False, 5), (True, 3)])
def test_the_q_target_by_hand(double, next_value):
    learner = learner_for("dqn", hidden_sizes=(), double=double, loss="squared")
    for network, values in (("online", [1, 2]), ("target", [5, 3])):
        kernel, bias = learner.weights[network]
        kernel.assign(tf.zeros_like(kernel))
        bias.assign([[values]])
    batch = random_batches(1, continuous=False, rows=1)
    batch["action"][:], batch["reward"][:], batch["discount"][:] = 0, 1, 0.5
    metrics, error = learner.run(batch, {}).metrics, 1 + 0.5 * next_value - 1
    assert (metrics["td_error"], metrics["loss"]) == (error, error**2 / 2)


@pytest.mark.parametrize(("shared_target", "next_value"), [(False, (8 + 6) / 2), (True, 4)])
def test_members_bootstrap_from_themselves_or_from_their_mean(shared_target, next_value):
    settings = dict(members=2, hidden_sizes=(), output_initializer="zero")
    learner = learner_for("dqn", shared_target=shared_target, **settings)
    learner.weights["target"][1].assign([[[8, 0]], [[0, 6]]])
    batch = random_batches(1, continuous=False, rows=1)
    batch["reward"][:], batch["discount"][:] = 1, 0.5
    assert learner.run(batch, {}).metrics["td_error"] == 1 + 0.5 * next_value


def test_twin_critics_bootstrap_from_the_lower_one():
    learner = learner_for("td3", hidden_sizes=(), output_initializer="zero")
    learner.weights["target_critics"][1].assign([[[4]], [[2]]])
    batch = random_batches(1, continuous=True, rows=1)
    batch["reward"][:], batch["discount"][:] = 1, 0.5
    assert learner.run(batch, {}).metrics["td_error"] == 2


def test_td3_delays_its_actor_and_targets():
    learner = learner_for("td3")
    groups = ("critics", "actor", "target_critics")
    start, moved = {name: flat(learner, name) for name in groups}, []
    for _ in range(2):
        learner.run(random_batches(1, continuous=True), {})
        moved.append([bool((flat(learner, name) != start[name]).any()) for name in groups])
    assert moved == [[True, False, False], [True, True, True]]


def test_the_ddpg_papers_architecture():
    paper = dict(batch_norm=True, action_layer=2, initializer="fan_in", output_initializer="small")
    learner = learner_for("ddpg", execution="xla", tau=0.25, l2=0.01, **paper)
    critic = learner.algorithm.critic.online
    assert critic.after_action.hidden[0].kernel.shape == (1, 8 + 2, 8)
    assert 0 < np.abs(critic.after_action.last.kernel).max() <= 0.003
    assert 0.4 < np.abs(critic.before_action.hidden[0].kernel).max() <= 3**-0.5
    before = {name: flat(learner, name) for name in ("actor", "critics")}
    for name, weights in before.items():
        assert_array_equal(flat(learner, f"target_{name}"), weights)
    learner.run(random_batches(1, continuous=True), {})
    for name, weights in before.items():
        expected = weights + 0.25 * (flat(learner, name) - weights)
        assert_allclose(flat(learner, f"target_{name}"), expected, atol=1e-6)
        means = [v for v in learner.weights[f"target_{name}"] if "moving_mean" in v.name]
        assert means
        assert all(np.any(mean) for mean in means)


@pytest.mark.parametrize("execution", ["graph", "xla"])
def test_a_zero_weight_or_mask_gives_no_gradient(execution):
    learner = learner_for("per_dqn", members=2, mask_probability=0.5, execution=execution)
    before, batch = learner.state()["online"], random_batches(1, continuous=False, rows=2)
    batch |= {"weight": np.float32([[1, 0]]), "mask": np.float32([[[1, 0], [1, 1]]])}
    learner.run(batch, {})
    for old, new in zip(before, learner.state()["online"], strict=True):
        assert (old[0] != new[0]).any()
        assert_array_equal(old[1], new[1])


def test_l2_and_value_clipping_under_rmsprop():
    settings = dict(optimizer="rmsprop", rmsprop_decay=0.5, optimizer_epsilon=1, learning_rate=0.1)
    clipping = dict(clip_gradient_value=2, clip_gradient_norm=None)
    learner = learner_for("dqn", hidden_sizes=(), l2=0.5, **clipping, **settings)
    kernel, bias = learner.weights["online"]
    kernel.assign([[[2, 100]] * 3])
    bias.assign([[[3, 3]]])
    learner.run(random_batches(1, continuous=False) | {"weight": np.zeros((1, 8), np.float32)}, {})
    # Gradients 1 and 2. Centred RMSprop divides g by sqrt(g^2 / 2 - (g / 2)^2 + 1).
    assert_allclose(kernel[0, 0], [2 - 0.1 / 1.25**0.5, 100 - 0.2 / 2**0.5], rtol=1e-6)
    assert_array_equal(bias, [[[3, 3]]])


@pytest.mark.parametrize(("agent", "group"), [("ensemble_dqn", "online"), ("td3", "critics")])
def test_members_start_with_different_weights(agent, group):
    kernels = [v.numpy() for v in learner_for(agent).weights[group] if "kernel" in v.name]
    assert len(kernels) == 3
    for kernel in kernels:
        assert all((a != b).all() for a, b in itertools.combinations(kernel, 2))


@pytest.mark.parametrize(
    ("agent", "settings"),
    [*((agent, {}) for agent in AGENTS), ("ddpg", dict(batch_norm=True))],
)
def test_a_states_outputs_do_not_depend_on_its_batch(agent, settings):
    if agent in ("bayes_dqn", "dropout_dqn"):
        settings = dict(samples=3, dueling=True)
    learner = learner_for(agent, **settings)
    alone, together = (learner.predict({"observation": batch}) for batch in (STATES[:1], STATES))
    for name, values in alone.items():
        assert_allclose(values[0], together[name][0], rtol=1e-4, atol=1e-5, err_msg=name)


def test_priors_stay_frozen_and_shift_the_values():
    plain, shifted = (learner_for("bootstrapped_dqn", prior_scale=scale) for scale in (0, 3))
    values = [one.predict({"observation": STATES})["q_values"] for one in (plain, shifted)]
    prior = shifted.algorithm.prior(tf.constant(STATES))[..., 0].numpy().mean(axis=0)
    assert_allclose(values[1] - values[0], 3 * prior, rtol=1e-3, atol=1e-4)
    before = flat(shifted, "prior")
    shifted.run(random_batches(2, continuous=False), {})
    assert_array_equal(flat(shifted, "prior"), before)


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("bootstrapped_dqn", {}),
        ("bayes_dqn", dict(posterior_sigma=1, execution="xla")),
        ("dropout_dqn", dict(dropout_rate=0.5)),
    ],
)
def test_thompson_sampling_holds_one_sample_for_each_episode(agent, settings):
    learner = learner_for(agent, **settings)
    draws = np.arange(40)

    def act(draws):
        return learner.run(
            {}, {"current": np.tile(STATES[1], (40, 1)), "episode_draws": draws}
        ).actions

    assert set(act(draws)) == {0, 1}
    assert_array_equal(act(draws[::-1]), act(draws)[::-1])


@pytest.mark.parametrize(("optimism", "action"), [(0, 0), (2, 1)])
def test_optimism_counts_model_uncertainty_and_never_reward_noise(optimism, action):
    settings = dict(members=2, hidden_sizes=(), output_initializer="zero", optimism=optimism)
    learner = learner_for("ensemble_dqn", exploration="optimism", **settings)
    # Action 0 is a sure 1 with huge noise; the members disagree on action 1.
    learner.weights["online"][1].assign([[[1, 99, -1, -9]], [[1, 99, 1, -9]]])
    assert learner.run({}, {"current": STATES}).actions.tolist() == [action] * 3


def test_noisy_agents_act_with_fresh_noise_and_export_the_mean():
    learner = learner_for("noisy_dqn", output_initializer="zero")
    assert {learner.run({}, {"current": STATES}).actions[0] for _ in range(20)} == {0, 1}
    assert not learner.predict({"observation": STATES})["q_values"].any()


def test_noisy_layers_draw_factorised_noise():
    layer = NoisyDense(np.zeros((1, 4, 3)), np.zeros((1, 1, 3)), sigma=0.5)
    assert_allclose(layer.kernel_sigma, 0.25)
    x = tf.eye(4)[None]
    noise = layer(x, seed=Seed(1, 0))[0] - layer(0 * x, seed=Seed(1, 0))[0]
    assert np.linalg.matrix_rank(noise, tol=1e-5) == 1
    assert (
        (layer(x, seed=Seed(1, 0) / "target") != layer(x, seed=Seed(1, 0) / "online")).numpy().all()
    )


def test_dropout_keeps_the_mean():
    dropped = dropout(tf.ones([1, 100, 100]), 0.25, Seed(0, 0), per_row=True).numpy()
    assert_allclose([dropped.mean(), (dropped == 0).mean()], [1, 0.25], atol=0.02)


@pytest.mark.parametrize("prior", ["gaussian", "mixture"])
def test_the_weights_kl(prior):
    layer = VariationalDense(np.full((1, 100, 100), 0.3), np.zeros((1, 1, 100)), sigma=0.2)
    divergence = layer.divergence(
        weight_prior(config_for("bayes_dqn", weight_prior=prior)), Seed(0, 0)
    )
    w = np.linspace(-2, 2, 4001)
    density = stats.norm.pdf(w)
    if prior == "mixture":
        density = (density + stats.norm.pdf(w, scale=0.05)) / 2
    posterior = stats.norm.pdf(w, 0.3, 0.2)
    assert_allclose(
        divergence / 1e4, np.trapezoid(posterior * np.log(posterior / density), w), 0.02
    )


def test_the_kl_weight_follows_the_amount_of_data_alone():
    for rows, samples in ((4, 1), (16, 3)):
        batch = random_batches(1, continuous=False, rows=rows)
        batch |= {"weight": np.zeros((1, rows), np.float32), "replay_size": np.float32([500])}
        metrics = learner_for("bayes_dqn", train_samples=samples).run(batch, {}).metrics
        assert metrics["loss"] == pytest.approx(metrics["kl"] / 500)


def test_sacs_noise_is_independent_across_rows_dimensions_and_calls():
    learner = learner_for("sac", output_initializer="zero", execution="xla")
    acting = {"current": np.zeros((4, 3), np.float32)}
    actions = np.array([learner.run({}, acting).actions.ravel() for _ in range(400)])
    assert_allclose(np.corrcoef(actions.T), np.eye(8), atol=0.2)


def test_no_variable_would_stay_on_the_host_of_a_gpu():
    groups = learner_for("td3").variables.values()
    assert_equal(
        {variable.dtype.name for group in groups for variable in group}, {"float32", "int64"}
    )


@pytest.mark.parametrize(("agent", "execution"), [("ddpg", "xla"), ("dqn", "graph")])
def test_mixed_precision_is_close_in_training_and_absent_from_exports(agent, execution):
    continuous, options = agent == "ddpg", dict(execution=execution)
    batches = random_batches(1, continuous)  # Over several, Adam magnifies each CPU's own rounding.
    if not continuous:
        options |= dict(observation_space=spaces.Box(0, 255, (9, 9, 3), np.uint8), torso="nips")
        images = np.random.default_rng(0).integers(256, size=(2, 1, 8, 9, 9, 3), dtype=np.uint8)
        batches["observation"], batches["next_observation"] = images
    full, mixed = (learner_for(agent, mixed_precision=on, **options) for on in (False, True))
    inputs = {"observation": batches["observation"][0]}
    assert_equal(mixed.predict(inputs), full.predict(inputs))
    expected, found = (learner.run(batches, {}).metrics for learner in (full, mixed))
    assert found != expected
    assert found == pytest.approx(expected, rel=0.05, abs=0.01)
    assert all(v.dtype == np.float32 for group in mixed.state(True).values() for v in group)
