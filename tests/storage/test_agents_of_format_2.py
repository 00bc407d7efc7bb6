"""What format 2 stored of an agent keeps its meaning."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from tfrl.storage import migrations


def migrated(rewards, added, first_raw_row=0, variables=None, stream=None, **settings):
    store = {"added": added, "columns": {"reward": np.array(rewards, float)}}
    agent = {
        "variables": variables or {},
        **dict(steps=added, moments={}, rewards={}),
        "next_memory": "the memory",
        "replay": {"store": store, "first_raw_row": first_raw_row},
    }
    plan = {"settings": {"agent": "dqn"} | settings, "record": {"settings": settings}}
    return migrations.checkpoint({"agent": agent, "plan": plan, "stream": stream or {}}, 2)


def columns(state):
    return state["agent"]["replay"]["store"]["columns"]


@pytest.mark.parametrize(("scale", "factor"), [(0.25, 4), (1, 1), ("auto", 1)])
def test_settings_in_scaled_units_come_to_the_environments(scale, factor):
    old = dict(reward_clip=1.0, value_min=-10.0, fixed_noise_std=0.5, prior_scale=3, temperature=2)
    same = dict(reward_scale=scale, value_max="auto", gamma=0.9)
    plan = migrated([0], 1, **old, **same)["plan"]
    expected = {name: value * factor for name, value in old.items()} | same
    assert plan["record"]["settings"].items() >= expected.items()
    assert plan["settings"].items() >= (expected | {"agent": "dqn"}).items()


def test_a_learnt_temperature_keeps_its_scaled_value():
    variables = {"log_temperature": np.log(np.full((), 0.2, np.float32))}
    state = migrated([0], 1, variables=variables, reward_scale=0.25, temperature=1.0)
    assert_allclose(np.exp(state["agent"]["variables"]["log_temperature"]) * 0.25, 0.2, 1e-6)


def test_rewards_are_drawn_as_before_whichever_format_stored_them():
    # The slots hold the rows 4, 5, 2 and 3, of which only row 2 is a scaled sum from format 1.
    state = migrated([2, -8, -3, 8], added=6, first_raw_row=3, reward_scale=0.25, reward_clip=1.0)
    assert_equal(columns(state)["reward"] * 0.25, [0.5, -1, -3, 1])


def test_hindsight_keeps_the_rewards_that_were_paid():
    stored = columns(migrated([-5, 0.5], 2, hindsight=True, reward_scale="auto", reward_clip=1.0))
    assert_equal(stored, {"reward": [-1, 0.5], "paid_reward": [-5, 0.5]})


def test_ppo_in_mid_rollout_has_no_probabilities_yet():
    state = migrated([1, 1], 2, agent="ppo", stream={"choice": {"action": 1}})
    assert_equal(columns(state)["log_probability"], [np.nan, np.nan])
    assert state["stream"]["choice"] == {"action": 1, "memory": "the memory", "extras": {}}
