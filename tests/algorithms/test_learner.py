import itertools

import numpy as np
import pytest
from helpers import ONLINE_AGENTS, long
from learners import STATES, learner_for, random_batches
from numpy.testing import assert_allclose, assert_array_equal

from tfrl.backend import tf
from tfrl.networks.encoder import Observed
from tfrl.networks.seeds import Seed, StackedSeeds


def output_layer(learner, model):
    return [learner.variables[f"{model}/per_action/last/{name}"] for name in ("kernel", "bias")]


@pytest.mark.parametrize(("double", "next_value"), [(False, 5), (True, 3)])
def test_the_q_target_by_hand(double, next_value):
    learner = learner_for("dqn", hidden_sizes=(), double=double, loss="squared")
    for network, values in (("q", [1, 2]), ("target_q", [5, 3])):
        kernel, bias = output_layer(learner, network)
        kernel.assign(tf.zeros_like(kernel))
        bias.assign([[values]])
    batch = random_batches(1, continuous=False, rows=1)
    batch["action"][:], batch["reward"][:], batch["discount"][:] = 0, 1, 0.5
    metrics, error = learner.learn(batch), 1 + 0.5 * next_value - 1
    assert (metrics["td_error"], metrics["loss"]) == (error, error**2 / 2)


@pytest.mark.parametrize(("highest", "next_value"), [(np.inf, 5), (4, 4)])
def test_advantage_learning_widens_gaps_and_exports_the_true_ones(highest, next_value):
    learner = learner_for("dqn", hidden_sizes=(), advantage_learning=0.75, loss="squared")
    for network, values in (("q", [1.5, 2]), ("target_q", [5, 3])):
        kernel, bias = output_layer(learner, network)
        kernel.assign(tf.zeros_like(kernel))
        bias.assign([[values]])
    assert learner.predict(STATES)["q_values"][0].tolist() == [1.875, 2]
    batch = random_batches(1, continuous=False, rows=1) | {"highest_return": np.float32([highest])}
    batch["action"][:], batch["reward"][:], batch["discount"][:] = 0, 1, 0.5
    error = 1 + 0.5 * next_value - 0.75 * 0.5 - 1.5
    assert learner.learn(batch)["loss"] == error**2 / 2


@pytest.mark.parametrize(("shared_target", "next_value"), [(False, (8 + 6) / 2), (True, 4)])
def test_members_bootstrap_from_themselves_or_from_their_mean(shared_target, next_value):
    settings = dict(members=2, hidden_sizes=(), output_initializer="zero")
    learner = learner_for("dqn", shared_target=shared_target, **settings)
    output_layer(learner, "target_q")[1].assign([[[8, 0]], [[0, 6]]])
    batch = random_batches(1, continuous=False, rows=1)
    batch["reward"][:], batch["discount"][:] = 1, 0.5
    assert learner.learn(batch)["td_error"] == 1 + 0.5 * next_value


def test_twin_critics_bootstrap_from_the_lower_one():
    learner = learner_for("td3", hidden_sizes=(), output_initializer="zero")
    learner.variables["target_critics/after_action/last/bias"].assign([[[4]], [[2]]])
    batch = random_batches(1, continuous=True, rows=1)
    batch["reward"][:], batch["discount"][:] = 1, 0.5
    assert learner.learn(batch)["td_error"] == 2


def test_td3_delays_its_actor_and_targets():
    learner = learner_for("td3", actor_period_updates=2, target_period_updates=2)
    groups = ("critics", "actor", "target_critics")
    start, moved = {name: learner.flat(name) for name in groups}, []
    for _ in range(2):
        learner.learn(random_batches(1, continuous=True))
        moved.append([bool((learner.flat(name) != start[name]).any()) for name in groups])
    assert moved == [[True, False, False], [True, True, True]]


@pytest.mark.parametrize("execution", ["eager", long("xla")])
def test_the_ddpg_papers_architecture(execution):
    paper = dict(batch_norm=True, action_layer=2, initializer="fan_in", output_initializer="small")
    learner = learner_for(
        "ddpg", execution=execution, tau=0.25, target_period_updates=1, l2=0.01, **paper
    )
    critic = learner.model.learner.critic.online
    assert critic.after_action.hidden[0].kernel.shape == (1, 8 + 2, 8)
    assert 0 < np.abs(critic.after_action.last.kernel).max() <= 0.003
    assert 0.4 < np.abs(critic.before_action.hidden[0].kernel).max() <= 3**-0.5
    before = {name: learner.flat(name) for name in ("actor", "critics")}
    for name, weights in before.items():
        assert_array_equal(learner.flat(f"target_{name}"), weights)
    learner.learn(random_batches(1, continuous=True))
    for name, weights in before.items():
        expected = weights + 0.25 * (learner.flat(name) - weights)
        assert_allclose(learner.flat(f"target_{name}"), expected, atol=1e-6)
        means = [v for key, v in learner.values(f"target_{name}/").items() if "moving_mean" in key]
        assert means
        assert all(np.any(mean) for mean in means)


@pytest.mark.parametrize("execution", ["graph", "xla"])
def test_a_zero_weight_or_mask_gives_no_gradient(execution):
    learner = learner_for(
        "per_dqn", members=2, mask_probability=0.5, execution=execution, hidden_sizes=(4,)
    )
    before, batch = learner.values("q/"), random_batches(1, continuous=False, rows=2)
    batch |= {
        "weight": np.float32([[1, 0]]),
        "extras": {"bootstrap_mask": np.float32([[[1, 0], [1, 1]]])},
    }
    learner.learn(batch)
    for old, new in zip(before.values(), learner.values("q/").values(), strict=True):
        assert (old[0] != new[0]).any()
        assert_array_equal(old[1], new[1])


def test_l2_and_value_clipping_under_rmsprop():
    settings = dict(optimizer="rmsprop", rmsprop_decay=0.5, optimizer_epsilon=1, learning_rate=0.1)
    clipping = dict(clip_gradient_value=2, clip_gradient_norm=None)
    learner = learner_for("dqn", hidden_sizes=(), l2=0.5, **clipping, **settings)
    kernel, bias = output_layer(learner, "q")
    kernel.assign([[[2, 100]] * 3])
    bias.assign([[[3, 3]]])
    learner.learn(random_batches(1, continuous=False) | {"weight": np.zeros((1, 8), np.float32)})
    # Gradients 1 and 2. Centred RMSprop divides g by sqrt(g^2 / 2 - (g / 2)^2 + 1).
    assert_allclose(kernel[0, 0], [2 - 0.1 / 1.25**0.5, 100 - 0.2 / 2**0.5], rtol=1e-6)
    assert_array_equal(bias, [[[3, 3]]])


@pytest.mark.parametrize(("agent", "group"), [("iql", "critics/"), ("bc", "actor/")])
def test_l2_is_part_of_an_offline_loss(agent, group):
    learner, batch = learner_for(agent, l2=1000), random_batches(1, continuous=False)
    kernels = [x for name, x in learner.values(group).items() if "kernel" in name]
    penalty, metrics = 1000 * sum(np.square(x).sum() for x in kernels) / 2, learner.learn(batch)
    assert metrics["loss"] == pytest.approx(penalty, rel=1e-3)
    assert metrics.get("policy_loss", 0) < penalty / 10  # That of iql's actor has none.


@pytest.mark.parametrize(("agent", "group"), [("ensemble_dqn", "q"), ("td3", "critics")])
def test_members_start_with_different_weights(agent, group):
    kernels = [v for name, v in learner_for(agent).values(f"{group}/").items() if "kernel" in name]
    assert len(kernels) == 3
    for kernel in kernels:
        assert all((a != b).all() for a, b in itertools.combinations(kernel, 2))


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        *((agent, {}) for agent in ONLINE_AGENTS if agent not in ("ppo", "recurrent_dqn")),
        ("ddpg", dict(batch_norm=True)),
    ],
)
def test_a_states_outputs_do_not_depend_on_its_batch(agent, settings):
    if agent in ("bayes_dqn", "dropout_dqn"):
        settings = dict(samples=3, dueling=True)
    learner = learner_for(agent, **settings)
    alone, together = (learner.predict(batch) for batch in (STATES[:1], STATES))
    for name, values in alone.items():
        assert_allclose(values[0], together[name][0], rtol=1e-4, atol=1e-5, err_msg=name)


def test_priors_stay_frozen_and_shift_the_values():
    plain, shifted = (learner_for("bootstrapped_dqn", prior_scale=scale) for scale in (0, 3))
    values = [one.predict(STATES)["q_values"] for one in (plain, shifted)]
    prior = (
        shifted.model.learner.q.prior(Observed(tf.constant(STATES)))[..., 0].numpy().mean(axis=0)
    )
    assert_allclose(values[1] - values[0], 3 * prior, rtol=1e-3, atol=1e-4)
    before = shifted.flat("prior")
    shifted.learn(random_batches(2, continuous=False))
    assert_array_equal(shifted.flat("prior"), before)


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("bootstrapped_dqn", {}),
        ("bayes_dqn", dict(posterior_sigma=1, execution="xla", hidden_sizes=(8,))),
        ("dropout_dqn", dict(dropout_rate=0.5, execution="graph")),
    ],
)
def test_thompson_sampling_holds_one_sample_for_each_episode(agent, settings):
    learner = learner_for(agent, **settings)
    draws = np.arange(40)

    def act(draws):
        return learner.act(np.tile(STATES[1], (40, 1)), draws)

    assert set(act(draws)) == {0, 1}
    assert_array_equal(act(draws[::-1]), act(draws)[::-1])


@pytest.mark.parametrize(("optimism", "action"), [(0, 0), (2, 1)])
def test_optimism_counts_model_uncertainty_and_never_reward_noise(optimism, action):
    settings = dict(members=2, hidden_sizes=(), output_initializer="zero", optimism=optimism)
    learner = learner_for("ensemble_dqn", exploration="optimism", **settings)
    # Action 0 is a sure 1 with huge noise; the members disagree on action 1.
    output_layer(learner, "q")[1].assign([[[1, 99, -1, -9]], [[1, 99, 1, -9]]])
    assert learner.act(STATES).tolist() == [action] * 3


def test_curiosity_leads_by_way_of_a_familiar_action_to_one_that_was_never_taken():
    learner = learner_for("dqn", curiosity=0.5, execution="xla", output_initializer="zero")
    start, dead_end, fork = np.eye(3, dtype=np.float32)

    def learn(*steps):
        before, actions, after, discounts = (np.array([x] * 400) for x in zip(*steps, strict=True))
        batches = random_batches(400, continuous=False, rows=len(steps))
        batches |= dict(observation=before, action=actions, next_observation=after)
        batches |= dict(reward=0 * batches["reward"], discount=np.float32(discounts))
        learner.learn(batches | {"extras": {"is_detour": batches["reward"]}})

    known = [(start, 0, dead_end, 1), (start, 1, fork, 1), (fork, 0, start, 0)]
    known += [(dead_end, action, start, 0) for action in (0, 1)]
    learn(*known, known[0])
    states, curious, others = np.array([start, fork]), np.full(2, 2**31 - 1), np.zeros(2, np.int64)
    assert learner.act(states, curious).tolist() == [1, 1]
    assert learner.act(states, others).tolist() == [0, 0]
    learn(*known, (fork, 1, start, 0))
    # With nothing new left, a fifth of a curious episode's actions are random.
    forks = np.tile(fork, (2_000, 1))
    assert learner.act(forks, curious.repeat(1_000)).mean() == pytest.approx(0.1, abs=0.03)
    assert not learner.act(forks, others.repeat(1_000)).any()


def test_copies_in_the_same_new_state_take_different_detours():
    learner = learner_for("dqn", curiosity=1.0)
    assert set(learner.act(np.tile(STATES[1], (40, 1)))) == {0, 1}


def test_with_curiosity_q_std_grows_with_the_distance_where_members_agree():
    learner = learner_for("ensemble_dqn", curiosity=0.25, output_initializer="zero")
    near, far = learner.predict(np.float32([[0.5] * 3, [50] * 3]))["q_std"]
    assert (far > 20 * near).all()


def test_with_dropout_in_the_last_layer_the_plain_network_is_the_samples_mean():
    q = learner_for("dropout_dqn", dropout_rate=0.5, layer_norm=True).model.learner.q.online
    states = Observed(tf.constant(np.tile(STATES[:1], (4_000, 1))))
    samples = q(states, Seed(0, 0), training=True).numpy()[0]
    assert samples.std(axis=0).max() > 0.5
    assert_allclose(samples.mean(axis=0), q(states)[0, 0], atol=0.1)


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("bayes_dqn", dict(posterior_sigma=0.3)),
        ("dropout_dqn", dict(dueling=True)),
        ("dropout_dqn", dict(dropout_layers="all")),
    ],
)
def test_samples_that_run_together_are_those_that_run_apart(agent, settings):
    q = learner_for(agent, layer_norm=True, **settings).model.learner.q.online
    states = Observed(tf.constant(STATES))
    apart = np.concatenate([q(states, Seed(7, index)) for index in range(3)])
    assert_allclose(q(states, StackedSeeds(7, 3)), apart, atol=1e-5)
    assert apart.std(axis=0).max() > 0.1


def test_a_bayesian_target_is_as_high_as_the_samples_that_are_fitted():
    """With mean weights of 0 a ReLU gives 0, but under unit noise 1 / sqrt(2 pi) on average."""
    settings = dict(hidden_sizes=(400,), output_initializer="zero")
    learner = learner_for("bayes_dqn", posterior_sigma=1e-6, **settings)
    for name in ("kernel", "log_sigma"):
        variable = learner.variables[f"target_q/trunk/hidden/0/{name}"]
        variable.assign(tf.zeros_like(variable))
    kernel = output_layer(learner, "target_q")[0]
    kernel.assign(tf.ones_like(kernel) / 400)
    batch = random_batches(1, continuous=False, rows=1)
    batch["next_observation"][:], batch["reward"][:], batch["discount"][:] = [1, 0, 0], 0, 1
    assert learner.learn(batch)["td_error"] == pytest.approx((2 * np.pi) ** -0.5, rel=0.2)


def test_a_target_is_as_high_as_the_samples_when_dropout_precedes_a_relu():
    """Weights that cancel give the second layer 0 without dropout, and unit noise with it."""
    settings = dict(hidden_sizes=(400, 4000), output_initializer="zero", dropout_rate=0.5)
    learner = learner_for("dqn", **settings)
    signs = np.random.default_rng(0).permuted(np.tile([[1], [-1]], (200, 4000)), axis=0)
    for name, value in {"0/kernel": 0, "0/bias": 1, "1/kernel": signs / 20, "1/bias": 0}.items():
        variable = learner.variables[f"target_q/trunk/hidden/{name}"]
        variable.assign(tf.zeros_like(variable) + value)
    kernel = output_layer(learner, "target_q")[0]
    kernel.assign(tf.ones_like(kernel) / 4000)
    batch = random_batches(1, continuous=False, rows=1)
    batch["reward"][:], batch["discount"][:] = 0, 1
    assert learner.learn(batch)["td_error"] == pytest.approx((2 * np.pi) ** -0.5, rel=0.2)


def test_noisy_agents_act_with_fresh_noise_and_export_the_mean():
    learner = learner_for("noisy_dqn", output_initializer="zero")
    assert {learner.act(STATES)[0] for _ in range(20)} == {0, 1}
    assert not learner.predict(STATES)["q_values"].any()


def test_the_kl_weight_follows_the_amount_of_data_alone():
    for rows, samples in ((4, 1), (16, 3)):
        batch = random_batches(1, continuous=False, rows=rows)
        batch |= {"weight": np.zeros((1, rows), np.float32), "replay_size": np.float32([500])}
        metrics = learner_for("bayes_dqn", train_samples=samples, kl_weight=None).learn(batch)
        assert metrics["loss"] == pytest.approx(0.1 * metrics["kl"] / 500)


def test_an_automatic_kl_weight_shrinks_with_the_likelihoods_weight():
    batch = random_batches(1, continuous=False) | {"weight": np.zeros((1, 8), np.float32)}
    metrics = learner_for("bayes_dqn", fixed_noise_std=0.1).learn(batch)
    assert metrics["loss"] == pytest.approx(0.1 * metrics["kl"] * 0.1**2 / 100, rel=1e-5)


def test_sacs_noise_is_independent_across_rows_dimensions_and_calls():
    learner = learner_for("sac", output_initializer="zero", execution="xla")
    observations = np.zeros((4, 3), np.float32)
    actions = np.array([learner.act(observations).ravel() for _ in range(400)])
    assert_allclose(np.corrcoef(actions.T), np.eye(8), atol=0.2)
