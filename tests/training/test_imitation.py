import gymnasium as gym
import numpy as np
import pytest
import toys
from gymnasium import spaces
from helpers import OFTEN, crashed_run, last_checkpoint, long, tiny_fit
from numpy.testing import assert_allclose, assert_equal

import tfrl
from tfrl.training.resolve import plan_run

LEVELS = np.float32([[4_950], [5_000], [5_030]])


class Tank(gym.Env):
    """Far from the usual units, and nothing is paid, so only a teacher can move the policy."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, whole=False):
        self.action_space = spaces.Discrete(2) if whole else spaces.Box(0, 1_000, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 10
        return self.level(), {}

    def step(self, action):
        self.left -= 1
        return self.level(), 0.0, not self.left, False, {}

    def level(self):
        return np.float32([self.np_random.uniform(4_900, 5_100)])


def top_up(observation):
    return 5_100 - observation


def open_if_low(observation):
    return int(observation[0] < 4_975)


def baselines(**settings):
    plan = plan_run(dict(agent="ppo", env=Tank, **settings), None)
    return [one.name for one in plan.baselines]


def test_a_rule_becomes_a_baseline_once_unless_there_are_to_be_none():
    name = "test_imitation:top_up"
    assert baselines(init_from=top_up) == [*baselines(), name]
    assert baselines(init_from=name, baseline=[top_up, "random"]).count(name) == 1
    assert baselines(init_from=top_up, baseline="none") == []


def test_what_cannot_be_imitated_is_refused_with_the_reason():
    with pytest.raises(tfrl.UsageError, match="no weights to take"):
        baselines(init_from=top_up, imitate=False)
    with pytest.raises(tfrl.UsageError, match=r"init_from.*missing"):
        baselines(init_from="test_imitation:missing")
    with pytest.raises(tfrl.UsageError, match="one rule"):
        baselines(init_from=[top_up, top_up])
    with pytest.raises(tfrl.UsageError, match="needs fit or train with an env"):
        tfrl.Agent("sac", Tank.observation_space, Tank().action_space, init_from=top_up)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["sac", long("td3"), long("ppo"), long("cma_es")])
def test_a_rule_is_imitated_in_its_own_units_and_passed_on(agent):
    brief = dict(steps=8, imitation_steps=2_000, execution="graph", progress=False)
    still = dict(learning_rate=1e-9)  # With nothing paid, an update is a random walk.
    run = tfrl.fit(agent, Tank, init_from=top_up, **brief, **{} if agent == "cma_es" else still)
    assert_allclose([run.policy.act(x) for x in LEVELS], top_up(LEVELS), atol=12)
    assert run.summary["simulator_steps"] > 2_000
    if agent == "sac":
        other = tfrl.fit("ppo", Tank, init_from=run, **brief, **still)
        assert other.config.imitate
        assert_allclose([other.policy.act(x) for x in LEVELS], top_up(LEVELS), atol=6)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["d3qn", long("rainbow"), long("ensemble_dqn"), long("ppo")])
@pytest.mark.long
def test_a_guided_run_resumes_bit_for_bit(agent):
    settings = dict(init_from=open_if_low, env_kwargs=dict(whole=True), guided_steps=110)
    whole = tiny_fit(agent, Tank, **OFTEN | settings)
    crashed_run(agent, Tank, **settings)
    resumed = tfrl.fit(logdir="run", resume=True)
    assert_equal(*(last_checkpoint(x.logdir)["agent"]["variables"] for x in (whole, resumed)))
    assert resumed.summary["simulator_steps"] == whole.summary["simulator_steps"]
    assert [whole.policy.act([x]) for x in (4_910, 5_080)] == [1, 0]


@pytest.mark.slow
def test_a_teachers_bad_action_is_blamed_on_it():
    with pytest.raises(tfrl.RunError, match="init_from"):
        tiny_fit("dqn", toys.Signpost, init_from=lambda observation: 7)


@pytest.mark.long
def test_weights_that_do_not_fit_are_imitated():
    source = tiny_fit("dqn", toys.Signpost, init_from=toys.follow_the_sign)
    run = tiny_fit("dqn", toys.Signpost, init_from=source.logdir, hidden_sizes=(9,))
    assert run.config.imitate
    assert run.summary["mean_return"] == 8
