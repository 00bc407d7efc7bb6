"""The units of rewards and observations do not matter, and outputs stay in the user's."""

import gymnasium as gym
import numpy as np
import pytest
import toys
from helpers import (
    ONLINE_AGENTS,
    TINY,
    curves,
    fitting,
    is_continuous,
    last_checkpoint,
    long,
    play,
    tiny_fit,
)
from numpy.testing import assert_allclose, assert_array_equal

import tfrl

STATES = np.float32([[1, 0], [-1, 3], [1, 7]])
IN_REWARD_UNITS = ("q_values", "q_std", "noise_std", "value", "return_low", "return_high")
# So few updates take less time than tracing one.
OWN_LOOP = TINY | dict(num_envs=1, progress=False, execution="eager", updates_per_step=0.25)
BRIEF = dict(steps=24, execution="eager", updates_per_step=0.5, baseline="none")
RECOMMENDED = ["d3qn", "sac", "ppo"]


def trained(name, steps=28, task=None, **settings):
    env = toys.Signpost(is_continuous(name), **task or {})
    agent = tfrl.Agent(
        name, env.observation_space, env.action_space, **fitting(name, OWN_LOOP | settings)
    )
    actions = play(agent, env, steps)
    policy = agent._trainer.agent.policy
    inputs = {"observation": STATES, "state": np.zeros((3, policy.interface.state_size))}
    return actions, policy.predict(policy.interface.as_inputs(inputs))


@pytest.mark.parametrize(
    "name", [name if name in RECOMMENDED else long(name) for name in ONLINE_AGENTS]
)
def test_rewards_times_a_power_of_two_give_the_same_actions(name):
    actions, outputs = trained(name, task=dict(prize=0.7))
    other_actions, other_outputs = trained(name, task=dict(prize=0.7 * 2**20))
    assert_array_equal(actions, other_actions)
    for output, values in outputs.items():
        factor = 2**20 if output in IN_REWARD_UNITS else 1
        assert_array_equal(values * factor, other_outputs[output])
        assert output not in IN_REWARD_UNITS or values.any()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("c51", dict(value_min=-2, value_max=9)),
        long("bootstrapped_dqn", dict(prior_scale=2)),
        long("ensemble_dqn", dict(min_noise_std=0.5)),
        ("dqn", dict(reward_clip=0.5, reward_scale="auto")),
    ],
)
def test_under_auto_a_given_value_is_in_the_environments_units(name, settings):
    scaled = {key: value if value == "auto" else value * 64 for key, value in settings.items()}
    _, outputs = trained(name, **settings)
    _, other_outputs = trained(name, task=dict(prize=64), **scaled)
    assert_array_equal(outputs["q_values"] * 64, other_outputs["q_values"])
    assert not np.allclose(outputs["q_values"], trained(name)[1]["q_values"])


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("c51", dict(value_min=-2, value_max=9, reward_clip=0.5)),
        ("ensemble_dqn", dict(min_noise_std=0.5, prior_scale=2)),
    ],
)
def test_under_a_fixed_scale_too_a_given_value_is_in_the_environments_units(name, settings):
    scaled = {key: value * 64 for key, value in settings.items()}
    _, outputs = trained(name, reward_scale=1, **settings)
    _, other_outputs = trained(name, task=dict(prize=64), reward_scale=1 / 64, **scaled)
    assert_array_equal(outputs["q_values"] * 64, other_outputs["q_values"])


@pytest.mark.slow
@pytest.mark.parametrize("scale", ["auto", 0.01])
def test_a_given_temperature_is_logged_as_it_was_given(scale):
    task = dict(continuous=True, prize=100)
    settings = dict(temperature=3, learn_temperature=False, reward_scale=scale, log_every_steps=24)
    points = curves(tiny_fit("sac", toys.Signpost, env_kwargs=task, **BRIEF | settings).logdir)
    assert points["train/reward_scale"][-1][1] < 0.1
    assert points["train/temperature"][-1][1] == pytest.approx(3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "task",
    [
        long(dict(prize=1e-6, units=(1e-4, 5.0))),
        long(dict(prize=1e6, units=(1e5, -3e6))),
        long(dict(dry_steps=400)),
        long(dict(windfall_step=300)),
    ],
    ids=["tiny", "huge", "late reward", "windfall"],
)
def test_the_defaults_learn_whatever_the_units_and_the_rewards_timing(task):
    settings = dict(eval_env_kwargs=task | dict(dry_steps=0, windfall_step=None), steps=16_000)
    # With a discount, the windfall's luck would also hide which of the earlier turns was right.
    settings |= dict(gamma=0) if "windfall_step" in task else {}
    run = tfrl.fit("auto", toys.Signpost, env_kwargs=task, eval_every_steps=0, **settings)
    assert run.summary["mean_return"] == pytest.approx(8 * task.get("prize", 1))


@pytest.mark.long
def test_huge_units_are_learnt_and_values_and_their_logs_are_in_them():
    task = dict(prize=1e6, units=(1e5, -3e6))
    settings = dict(steps=8_000, gamma=0.5, eval_every_steps=0, execution="graph")
    run = tfrl.fit("auto", toys.Signpost, env_kwargs=task, **settings)
    assert run.summary["mean_return"] == 8e6
    at_the_last_fork = run.policy.predict(np.array([[1, 7]]) * 1e5 - 3e6)["q_values"][0]
    assert_allclose(at_the_last_fork, [0, 1e6], atol=1e5)
    assert curves(run.logdir)["train/q_max"][-1][1] == pytest.approx(2e6, rel=0.1)


def test_a_warm_start_takes_the_scale_that_its_weights_were_trained_at():
    task = BRIEF | dict(env_kwargs=dict(prize=500))
    first = tiny_fit("dqn", toys.Signpost, **task)
    for source in (first.logdir, first.logdir / "export"):
        runs = first, tiny_fit("dqn", toys.Signpost, init_from=source, **task | dict(steps=8))
        scales = [last_checkpoint(x.logdir)["agent"]["variables"]["reward_scale"] for x in runs]
        assert scales[0] == scales[1] < 0.1
        assert_array_equal(*(run.policy.predict(STATES)["q_values"] for run in runs))


class Wager(gym.Env):
    """The first action earns the base. The second earns `gain` more, and may bring a windfall."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, gain, windfall=0.0, base=0.0, ends=False):
        self.gain, self.windfall, self.base, self.ends = gain, windfall, base, ends

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.float32([self.steps % 2]), {}

    def step(self, action):
        extra = self.gain + self.windfall * (self.np_random.random() < 0.03)
        self.steps += 1
        ending = bool(self.ends and action), self.steps == 10
        return np.float32([self.steps % 2]), self.base + action * extra, *ending, {}


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["dqn", long("ppo")])
@pytest.mark.parametrize(
    ("task", "values"),
    [
        (dict(gain=1, windfall=-300), [0, -8]),
        (dict(gain=-1, windfall=300), [8, 16]),
        (dict(gain=1, base=1000, ends=True), [2000, 1001]),
    ],
    ids=["rare loss", "rare win", "an offset that an end forfeits"],
)
def test_the_aim_is_the_expected_return_in_the_users_units(agent, task, values):
    settings = dict(gamma=0.5, eval_every_steps=0, eval_episodes=1, baseline="none")
    settings |= dict(steps=40_000) if agent == "ppo" else dict(steps=8_000, epsilon_end=0.15)
    outputs = tfrl.fit(agent, Wager, env_kwargs=task, **settings).policy.predict([[0.0]])
    assert outputs["action"][0] == np.argmax(values)
    if agent == "dqn":
        learnt = outputs["q_values"][0]
        assert learnt.max() == pytest.approx(max(values), abs=3)
        assert np.ptp(learnt) == pytest.approx(np.ptp(values), rel=0.5)


class Ledge(gym.Env):
    """The best amount is the observation. One above 0.8 costs a million."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.best = 0, self.np_random.uniform(-0.5, 0.5, 1).astype(np.float32)
        return self.best, {}

    def step(self, action):
        self.steps += 1
        reward = 1 - 2 * abs(action[0] - self.best[0]) - 1e6 * (action[0] > 0.8)
        return self.best, float(reward), False, self.steps == 10, {}


@pytest.mark.long
@pytest.mark.parametrize("agent", ["ddpg", "sac"])
def test_a_fine_beyond_a_threshold_does_not_blur_the_amounts_below_it(agent):
    policy = tfrl.fit(agent, Ledge, steps=16_000, eval_every_steps=0, baseline="none").policy
    best = np.linspace(-0.4, 0.4, 9)[:, None]
    assert_allclose(policy.predict(best)["action"], best, atol=0.1)
