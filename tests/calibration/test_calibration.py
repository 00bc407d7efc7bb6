"""Intervals and the monitor."""

import gymnasium as gym
import numpy as np
import pytest
import toys
from gymnasium import spaces
from helpers import last_checkpoint, play, run_command, tiny_fit
from numpy.testing import assert_equal

import tfrl
from tfrl.calibration import intervals


class Tank(gym.Env):
    """A noisy level, a pump with three settings, and a valve that flips at each step.

    From step 20 the pump has `strength`, or the valve sticks.
    """

    observation_space = spaces.Dict(
        level=spaces.Box(-99, 99, (1,)), valve=spaces.Discrete(2, start=5)
    )
    action_space = spaces.Discrete(3, start=1)

    def __init__(self, strength=1.0, sticks=False):
        self.strength, self.sticks = strength, sticks

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.valve, self.steps = self.np_random.normal(), 0, 0
        return self.show(), {}

    def step(self, action):
        self.steps += 1
        is_late = self.steps >= 20
        pumped = action * (self.strength if is_late else 1)
        self.level = 0.7 * self.level + pumped + self.np_random.normal(0, 0.3)
        self.valve ^= not (self.sticks and is_late)
        return self.show(), -abs(self.level - 6), False, self.steps == 50, {}

    def show(self):
        return {"level": np.float32([self.level]), "valve": 5 + self.valve}


WATCHED = dict(
    steps=3_200, num_envs=8, updates_per_step=0.05, replay_capacity=3_200, eval_max_episode_steps=50
)


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    logdir = tmp_path_factory.mktemp("watched")
    return tiny_fit("dqn", Tank, monitor=True, calibration_episodes=60, logdir=logdir, **WATCHED)


def test_returns_end_at_a_termination_and_go_on_from_a_like_state_after_a_cut():
    states = np.array([[1, value, 0, 0] for value in (7, 7, 7)], float)
    ended = intervals.outcomes_of(states, [1, 2, 4], True, 0.5)
    assert intervals.whole_returns([ended] * 4).tolist() == [3, 4, 4] * 4
    cut = intervals.outcomes_of(states, [3, 3, 3], False, 0.5)
    assert intervals.whole_returns([cut] * 4) == pytest.approx(6)


def test_intervals_cover_the_returns_that_go_on_past_a_time_limit():
    """A week of noisy pay, valued with an error for each day. Every episode is cut on one day."""
    rng, gamma, day = np.random.default_rng(0), 0.97, np.arange(250) % 7
    paid = rng.normal(5 * day, 3, (600, 250))
    real = np.stack([paid[:, t:] @ gamma ** np.arange(250 - t) for t in range(28)], axis=1)
    values = real.mean(axis=0)[:7].round() + np.array([0, 9, -4, 3, -8, 1, 20])
    inputs = np.array([[1, values[one], 1, 0] for one in day[:28]])
    episodes = [intervals.outcomes_of(inputs, rewards[:28], False, gamma) for rewards in paid]
    weights, figures = intervals.calibrate(episodes)
    low, high = weights @ inputs.T
    assert np.mean((low <= real) & (real <= high)) == pytest.approx(0.9, abs=0.025)
    assert figures["coverage"] == pytest.approx(0.9, abs=0.025)


@pytest.mark.parametrize("slope", [0, 3])
def test_a_biased_value_at_the_time_limit_does_not_reach_the_interval(slope):
    rng = np.random.default_rng(0)

    def episode(pay):
        inputs = np.tile([1, 500 + slope * pay, 1, 0], (10, 1))
        return intervals.outcomes_of(inputs, [pay] * 10, False, 0.9)

    pays = rng.uniform(1, 2, 20) if slope else np.ones(20)
    weights, figures = intervals.calibrate([episode(pay) for pay in pays])
    assert weights @ [1, 500 + slope, 1, 0] == pytest.approx([10, 10], abs=0.01)
    assert (figures["width_without_the_state"] == 0) == (slope == 0)


def test_calibration_mends_a_biased_value_and_a_spread_that_is_too_small():
    rng = np.random.default_rng(0)

    def episode():
        truth, noise = rng.normal(0, 10, 50), rng.uniform(0.1, 2, 50)
        inputs = np.stack([np.ones(50), 2 * truth + 30, noise / 10, np.zeros(50)], axis=1)
        return intervals.Outcomes(inputs, rng.normal(truth, noise), 0 * inputs)

    weights, figures = intervals.calibrate([episode() for _ in range(40)])
    inputs, returns, _ = map(np.concatenate, zip(*(episode() for _ in range(100)), strict=True))
    low, high = weights @ inputs.T
    for some in (inputs[:, 2] < 0.1, inputs[:, 2] > 0.1):
        assert np.mean(((low < returns) & (returns < high))[some]) == pytest.approx(0.9, abs=0.04)
    assert figures["coverage"] == pytest.approx(0.9, abs=0.02)
    assert figures["mean_width"] < 0.15 * figures["width_without_the_state"]


@pytest.mark.slow
def test_a_runs_intervals_cover_and_are_kept_with_its_checkpoint():
    run = tiny_fit("bootstrapped_dqn", toys.NoisyBandit, members=3, calibration_episodes=300)
    assert run.policy.calibration["intervals"] == {"level": 0.9} | run.summary["intervals"]
    run_command("export", logdir=run.logdir, output="again")
    env, policy = toys.NoisyBandit(), tfrl.load("again")
    contexts = [env.reset(seed=seed)[0] for seed in range(1000)]
    outputs, paid = policy.predict(contexts), []
    for env.context, action in zip(contexts, outputs["action"], strict=True):
        paid.append(env.step(action)[1])
    is_covered = (outputs["return_low"] < paid) & (paid < outputs["return_high"])
    assert is_covered.mean() == pytest.approx(0.9, abs=0.06)
    assert_equal(outputs, run.policy.predict(contexts))


def test_an_export_from_an_own_loop_allows_for_any_return_and_says_so():
    two = spaces.Discrete(2)
    agent = tfrl.Agent("bootstrapped_dqn", two, two, members=2, gamma=0.75)
    for reward in (-1, 3):
        agent.observe(0, 1, reward, 1, terminated=False)
    agent.export("policy")
    policy = tfrl.load("policy")
    outputs = policy.predict([0])
    assert (outputs["return_low"], outputs["return_high"]) == (-4, 12)
    assert policy.calibration == {"intervals": {"level": 0.9, "calibrated": False}}
    with pytest.raises(tfrl.UsageError, match="has no monitor"):
        policy.monitor()


@pytest.mark.slow
@pytest.mark.parametrize("fault", [dict(strength=0.6), dict(sticks=True)])
def test_a_fault_raises_the_alarm_soon_and_health_does_not(watched, fault):
    healthy = watched.policy.evaluate(Tank, 60).alarm_steps
    assert sum(step is not None for step in healthy) <= 3
    alarms = watched.policy.evaluate(Tank, 20, env_kwargs=fault).alarm_steps
    assert sum(step is not None and 20 <= step < 45 for step in alarms) >= 18


@pytest.mark.slow
@pytest.mark.parametrize("output", ["again", "policy.onnx", "policy.tflite"])
def test_every_kind_of_export_has_the_same_monitor(watched, output):
    run_command("export", logdir=watched.logdir, output=output)
    policies = watched.policy, tfrl.load(output)
    monitors, env = [policy.monitor() for policy in policies], Tank(sticks=True)
    observation, _ = env.reset(seed=0)
    for step in range(1, 31):
        action = policies[0].act(observation)
        following = env.step(action)[0]
        alarms = [monitor.update(observation, action, following) for monitor in monitors]
        assert alarms[0] == alarms[1]
        assert monitors[0].surprise == pytest.approx(monitors[1].surprise, abs=0.01)
        assert step >= 20 or not alarms[0]
        observation = following
    assert (monitors[1].alarm, monitors[1].surprise) == (True, 1)
    monitors[1].reset()
    assert not monitors[1].alarm


@pytest.mark.slow
def test_the_monitor_changes_nothing_of_the_policy(watched):
    plain = tiny_fit("dqn", Tank, **WATCHED)
    states = [
        last_checkpoint(run.logdir)["agent"] | {"calibration": None} for run in (plain, watched)
    ]
    assert_equal(*states)


@pytest.mark.slow
def test_with_no_environment_stored_episodes_set_the_alarm(watched):
    watched.policy.evaluate(Tank, 40, record="log.csv")
    run = tfrl.fit(
        "bc", dataset="log.csv", monitor=True, steps=50, execution="graph", hidden_sizes=4
    )
    assert run.policy.calibration["monitor"]["source"] == "held-out logged episodes"
    settings = dict(monitor=True, execution="graph", rollout_steps=500)
    agent = tfrl.Agent("ppo", toys.Counter.observation_space, toys.Counter.action_space, **settings)
    with pytest.warns(UserWarning, match="has no monitor: its alarm needs at least 4"):
        agent.export("early")
    play(agent, gym.wrappers.TransformObservation(toys.Counter(), np.copy, None), 90)
    agent.export("policy")
    assert tfrl.load("policy").calibration["monitor"]["episodes"] == 6


def test_pictures_are_refused_before_training():
    with pytest.raises(tfrl.UsageError, match=r"monitor cannot work here.*is a picture"):
        tiny_fit("dqn", toys.LitSide, monitor=True)
