"""The units of rewards and observations do not matter, and outputs stay in the user's."""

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
    slow,
    tiny_fit,
)
from numpy.testing import assert_allclose, assert_array_equal

import tfrl

STATES = np.float32([[1, 0], [-1, 3], [1, 7]])
IN_REWARD_UNITS = ("q_values", "q_std", "noise_std", "value", "return_low", "return_high")
OWN_LOOP = TINY | dict(num_envs=1, progress=False)
RECOMMENDED = ["d3qn", "sac", "ppo"]


def trained(name, steps=60, task=None, **settings):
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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("c51", dict(value_min=-2, value_max=9)),
        ("bootstrapped_dqn", dict(prior_scale=2)),
        ("ensemble_dqn", dict(min_noise_std=0.5)),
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
    _, outputs = trained(name, steps=20, reward_scale=1, **settings)
    _, other_outputs = trained(name, steps=20, task=dict(prize=64), reward_scale=1 / 64, **scaled)
    assert_array_equal(outputs["q_values"] * 64, other_outputs["q_values"])


@pytest.mark.slow
@pytest.mark.parametrize("scale", ["auto", 0.01])
def test_a_given_temperature_is_logged_as_it_was_given(scale):
    task = dict(continuous=True, prize=100)
    settings = dict(temperature=3, learn_temperature=False, reward_scale=scale, log_every_steps=32)
    points = curves(tiny_fit("sac", toys.Signpost, env_kwargs=task, **settings).logdir)
    assert points["train/reward_scale"][-1][1] < 0.1
    assert points["train/temperature"][-1][1] == pytest.approx(3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "task",
    [
        long(dict(prize=1e-6, units=(1e-4, 5.0))),
        dict(prize=1e6, units=(1e5, -3e6)),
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


@pytest.mark.slow
def test_values_and_their_logs_are_in_the_environments_units():
    run = tfrl.fit("dqn", toys.Signpost, env_kwargs=dict(prize=300), steps=16_000, gamma=0.5)
    at_the_last_fork = run.policy.predict([[1, 7]])["q_values"][0]
    assert_allclose(at_the_last_fork, [0, 300], atol=30)
    assert curves(run.logdir)["train/q_max"][-1][1] == pytest.approx(600, rel=0.1)


@pytest.mark.parametrize("from_export", [False, slow(True)])
def test_a_warm_start_takes_the_scale_that_its_weights_were_trained_at(from_export):
    task = dict(env_kwargs=dict(prize=500))
    first = tiny_fit("dqn", toys.Signpost, **task)
    source = first.logdir / "export" if from_export else first.logdir
    second = tiny_fit("dqn", toys.Signpost, init_from=source, steps=8, **task)
    scales = [
        last_checkpoint(x.logdir)["agent"]["variables"]["reward_scale"] for x in (first, second)
    ]
    assert scales[0] == scales[1] < 0.1
    assert_array_equal(*(run.policy.predict(STATES)["q_values"] for run in (first, second)))
