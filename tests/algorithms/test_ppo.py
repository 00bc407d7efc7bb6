import math

import numpy as np
import pytest
import toys
from gymnasium import spaces
from helpers import TORQUE, VECTOR, curves, tiny_fit
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import tfrl
from tfrl.algorithms.learner import Batch
from tfrl.algorithms.shared.policies import ActionDistribution
from tfrl.algorithms.shared.rollouts import RolloutValues
from tfrl.backend import tf
from tfrl.losses.policies import clipped_surrogate, generalized_advantages
from tfrl.networks.encoder import Observed
from tfrl.networks.seeds import Seed
from tfrl.spaces.action_spaces import actions_for

NUMBER = spaces.Box(-99, 99, (1,))
LINEAR = dict(hidden_sizes=(), normalize_observations=False, reward_scale=1, execution="eager")


def test_the_clipped_loss_and_its_gradient(compiled):
    def loss_and_gradient(log_ratio, advantage):
        with tf.GradientTape() as tape:
            tape.watch(log_ratio)
            loss = clipped_surrogate(log_ratio, advantage, 0.2)
        return loss, tape.gradient(loss, log_ratio)

    loss, gradient = compiled(
        loss_and_gradient, np.log([1.1, 1.5, 0.5, 1.5, 0.5]), [2, 2, 2, -2, -2]
    )
    assert_allclose(loss, [-2.2, -2.4, -1, 3, 1.6], rtol=1e-6)
    assert_allclose(gradient, [-2.2, 0, -1, 3, 0], rtol=1e-6)


@given(st.lists(st.tuples(st.floats(-9, 9), st.sampled_from([0, 0.5, 1])), min_size=1, max_size=20))
def test_advantages_equal_a_plain_backward_loop(rows):
    expected = [0.0]
    for error, decay in reversed(rows):
        expected.insert(0, error + decay * expected[0])
    errors, decays = tf.constant(np.array(rows).T, tf.float64)
    assert_allclose(generalized_advantages(errors, decays), expected[:-1], atol=1e-9)


@pytest.mark.parametrize("share", [0, 0.7, 1])
def test_a_next_observation_is_valued_apart_only_if_it_is_not_the_next_row(compiled, share):
    """The rows fill more than one chunk, and no whole number of them."""

    def values(rows, follows):
        extras = {"follows": follows[:, None], "minibatches": tf.zeros([1, 2, 3, 1])}
        batch = Batch(Observed(rows), None, rows, None, Observed(-rows), extras, None)
        return RolloutValues(batch)(lambda x: 10 * x.features)

    rows, follows = np.arange(1, 1_102), np.random.default_rng(0).random(1_101) < share
    own, following = compiled(values, rows, follows)
    assert_array_equal(own, 10 * rows)
    assert_array_equal(following, 10 * np.where([*follows[1:], 0], rows + 1, -rows))


def linear_agent(**settings):
    """Its value is its observation, and its two actions are equally likely."""
    agent = tfrl.Agent(
        "ppo",
        NUMBER,
        spaces.Discrete(2),
        gamma=0.5,
        gae_lambda=0.5,
        rollout_steps=6,
        **LINEAR | settings,
    )
    weights = {
        "critic/last/kernel": [[[1]]],
        "critic/last/bias": [[[0]]],
        "actor/last/kernel": [[[0, 0]]],
        "actor/last/bias": [[[0, 0]]],
    }
    agent._trainer.agent.model.assign(
        {f"actor_critic/{k}": np.float32(v) for k, v in weights.items()}
    )
    # Two steps to a termination, two to a truncation, and two of an episode that goes on.
    for before, after, ending in (
        (1, 2, ""),
        (2, 40, "end"),
        (3, 4, ""),
        (4, 20, "cut"),
        (5, 6, ""),
        (6, 8, ""),
    ):
        agent.observe(
            [before], before % 2, 1, [after], ending == "end", ending == "cut", learn=False
        )
    return agent


# The TD errors are 1 + next / 2 - value: 1, -1 (no next), 0, 7 (it bootstraps), -1, -1. Each first
# step of a pair adds gamma * lambda = 1/4 of the second's.
ADVANTAGES = np.array([0.75, -1, 1.75, 7, -1.25, -1])


def test_advantages_stop_at_a_termination_and_bootstrap_through_a_truncation():
    agent = linear_agent()._trainer.agent
    batch = tf.nest.map_structure(lambda x: tf.constant(x[0]), agent.buffer.sample(1, 0).batches)
    batch = agent.model.encode(batch)
    advantages, targets = agent.model.learner.estimator(batch, batch.observation)()
    assert_allclose(advantages, ADVANTAGES)
    assert_allclose(targets, ADVANTAGES + np.arange(1, 7))


@pytest.mark.parametrize("execution", ["graph", "xla"])
def test_the_loss_of_one_update(execution):
    metrics = linear_agent(epochs=1, entropy_weight=0.1, execution=execution).learn()
    # The ratios are 1, and standardised advantages have the mean 0.
    assert metrics["loss"] == pytest.approx(0.5 * np.mean(ADVANTAGES**2) - 0.1 * math.log(2), 1e-5)
    assert (metrics["approximate_kl"], metrics["clipped_share"]) == pytest.approx((0, 0), abs=1e-6)
    unexplained = ADVANTAGES.var() / (ADVANTAGES + np.arange(1, 7)).var()
    assert metrics["explained_variance"] == pytest.approx(1 - unexplained, 1e-5)


def test_a_ratio_too_large_for_a_float_does_not_end_the_run():
    agent = tfrl.Agent("ppo", NUMBER, NUMBER, rollout_steps=2, epochs=2, initial_std=1e-4, **LINEAR)
    # The rewarded action is thousands of deviations away, so any step towards it is a huge ratio.
    for action, reward in ((50, 1), (-50, -1)):
        agent.observe([0], [action], reward, [0], True, learn=False)
    metrics = agent.learn()
    assert 1e6 < metrics["approximate_kl"] < math.inf
    assert metrics["clipped_share"] == 0.5


def test_a_mixed_distribution_with_a_mask():
    actions = actions_for(spaces.Tuple([spaces.MultiDiscrete([3, 2]), spaces.Box(0, 1, (1,))]))
    outputs = tf.constant([[math.log(3), 9, 0, 0, 0, 0.5]] * 4000)
    mask = tf.constant([[True, False, True, True, True]] * 4000)
    distribution = ActionDistribution(actions, outputs, tf.constant([math.log(2)]), mask)
    gaussian = math.log(2 * math.sqrt(2 * math.pi))
    choices = -(0.75 * math.log(0.75) + 0.25 * math.log(0.25)) + math.log(2)
    assert_allclose(distribution.entropy()[0], choices + gaussian + 0.5, 1e-5)
    log_probability = distribution.log_probability(tf.constant([[2, 1, 2.5]] * 4000))
    assert_allclose(log_probability[0], math.log(0.25 * 0.5) - gaussian - 0.5, 1e-5)
    drawn = distribution.sample(Seed(0, 0)).numpy()
    assert_allclose(np.bincount(drawn[:, 0].astype(int)) / 4000, [0.75, 0, 0.25], atol=0.03)
    assert_allclose([drawn[:, 2].mean(), drawn[:, 2].std()], [0.5, 2], atol=0.1)
    assert_array_equal(distribution.mode()[0], [0, 0, 0.5])


@pytest.mark.slow
def test_a_run_learns_once_a_rollout_in_one_traced_call_and_exports_values(traces):
    run = tiny_fit("ppo", "CartPole", log_every_steps=16)
    assert sorted(map(tuple, traces)) == [("actions", "log_probability"), ("metrics",)]
    tags = {f"train/{name}" for name in ("approximate_kl", "clipped_share", "explained_variance")}
    assert tags <= curves(run.logdir).keys()
    outputs = run.policy.predict(np.ones((3, 4)))
    assert outputs.keys() == {"action", "value", "probabilities"}
    assert_allclose(outputs["probabilities"].sum(axis=1), 1, 1e-6)


def test_an_own_loop_learns_from_the_action_before_it_was_clipped():
    agent = tfrl.Agent("ppo", VECTOR, TORQUE, initial_std=50, execution="eager")
    action = agent.act([0, 0, 0])
    agent.observe([0, 0, 0], action, 0, [0, 0, 0], False)
    stored = agent._trainer.agent.buffer.store.columns["action"][0]
    assert_array_equal(np.sign(stored), action)
    assert np.abs(stored).min() > 1


def shifting_agent(**settings):
    """Its policy depends strongly on observations, whose moments move at the first update."""
    sizes = dict(rollout_steps=8, epochs=1, hidden_sizes=(), output_initializer="he")
    return tfrl.Agent("ppo", NUMBER, NUMBER, execution="eager", **sizes | settings)


def log_probabilities(agent):
    return agent._trainer.agent.buffer.store.columns["log_probability"][: agent.steps]


def test_an_update_compares_with_the_probabilities_that_it_acted_with():
    agent, means, actions = shifting_agent(initial_std=0.05), [], []
    for x in np.linspace(0.1, 0.3, 8):
        means.append(agent.act([x], explore=False)[0] / 99)
        actions.append(agent.act([x])[0] / 99)
        metrics = agent.observe([x], [99 * actions[-1]], 1, [x], True)
    z = (np.array(actions) - means) / 0.05
    assert_allclose(
        log_probabilities(agent), -z * z / 2 - math.log(0.05 * math.tau**0.5), 1e-3, 1e-3
    )
    # Its one gradient step met the weights that acted, but behind new moments.
    assert metrics["approximate_kl"] > 1


def test_an_action_that_it_did_not_choose_counts_as_the_present_policys():
    agent = shifting_agent()
    for x in np.linspace(0.1, 0.3, 8):
        agent.act([x])
        metrics = agent.observe([x], [50], 1, [x], True)
    assert np.isnan(log_probabilities(agent)).all()
    assert metrics["approximate_kl"] == pytest.approx(0, abs=1e-6)


def test_a_recurrent_policy_is_unchanged_when_its_update_begins():
    """Seven steps are no multiple of the sequence, and end in mid-episode."""
    sizes = dict(rollout_steps=7, sequence_steps=3, memory_size=4, learning_rate=1e-12)
    agent = shifting_agent(recurrent="gru", normalize_observations=False, **sizes)
    for x in range(7):
        metrics = agent.observe([x], agent.act([x]), 1, [x + 1], x == 3)
    assert np.isfinite(log_probabilities(agent)).all()
    assert metrics["approximate_kl"] == pytest.approx(0, abs=1e-6)


def test_actors_and_settings_of_replay_are_refused_with_the_reason():
    with pytest.raises(tfrl.UsageError, match="learns only from its newest policy"):
        tiny_fit("ppo", "CartPole", num_actors=2)
    with pytest.raises(tfrl.UsageError, match="n_step has no effect on this ppo run"):
        tfrl.fit("ppo", "CartPole", n_step=3)


@pytest.mark.slow
def test_it_learns_and_its_value_is_in_the_environments_units():
    run = tfrl.fit(
        "ppo",
        toys.Signpost,
        env_kwargs=dict(prize=300),
        steps=20_000,
        execution="graph",
        gamma=0.5,
        eval_every_steps=0,
    )
    assert (run.summary["mean_return"], run.summary["findings"]) == (8 * 300, [])
    assert run.policy.predict([[1, 7]])["value"][0] == pytest.approx(300, rel=0.15)
