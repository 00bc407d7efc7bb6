import numpy as np
import pytest
from gymnasium import spaces
from helpers import (
    CHOICE,
    config_for,
    interface_for,
)
from numpy.testing import assert_allclose

from tfrl.agents.acting import Explorer
from tfrl.training.plan import Plan

STILL = np.zeros((4, 3), np.float32)


THREE_TORQUES = spaces.Box(-1, 1, (3,))


def explorer_for(agent="ddpg", actions=THREE_TORQUES, num_envs=4, **settings):
    config = config_for(agent, num_envs=num_envs, **settings)
    return Explorer(Plan(config, interface_for(action_space=actions), None).agent)


@pytest.mark.parametrize(
    ("settings", "std", "memory"),
    [
        (dict(noise="gaussian"), 0.1, 0),
        (dict(noise="ou", ou_theta=0.4, ou_dt=0.5), 0.1 * (0.5 / (1 - 0.8**2)) ** 0.5, 0.8),
    ],
)
def test_noise_has_its_statistics_and_is_independent_everywhere(settings, std, memory):
    explorer = explorer_for(noise_sigma=0.1, noise_mean=0.2, **settings)
    noise = np.array([explorer.perturb(STILL, 0, None).ravel() for _ in range(8000)])
    assert_allclose([noise.mean(), noise.std()], [0.2, std], rtol=0.03)
    assert_allclose(np.corrcoef(noise.T), np.eye(12), atol=0.08)
    assert np.corrcoef(noise[1:, 0], noise[:-1, 0])[0, 1] == pytest.approx(memory, abs=0.03)


def test_ou_noise_restarts_only_where_an_episode_ended():
    explorer = explorer_for(noise="ou", noise_sigma=0, ou_dt=1, ou_start=0.8, ou_theta=0.5)
    explorer.perturb(STILL, 0, None)
    draws = explorer.acting_state["episode_seed"].copy()
    explorer.end_episodes(np.array([False, True, False, False]))
    assert_allclose(explorer.perturb(STILL, 0, None)[:, 0], [0.2, 0.4, 0.2, 0.2])
    assert (explorer.acting_state["episode_seed"] != draws).tolist() == [False, True, False, False]


def test_noisy_actions_are_clipped():
    assert np.abs(explorer_for(noise_sigma=50).perturb(STILL, 0, None)).max() == 1


@pytest.mark.parametrize(("schedule", "halfway"), [("linear", 0.505), ("exponential", 0.1)])
def test_epsilon_schedules(schedule, halfway):
    settings = dict(epsilon_end=0.01, epsilon_decay_steps=100, epsilon_schedule=schedule)
    explorer = explorer_for(
        "dqn", CHOICE, num_envs=9000, epsilon_start=1, longest_hold_steps=1, **settings
    )
    assert_allclose(
        [explorer.metrics(step)["epsilon"] for step in (0, 50, 100, 999)], [1, halfway, 0.01, 0.01]
    )
    assert explorer.perturb(np.zeros(9000, int), 50, None).mean() == pytest.approx(
        halfway / 2, abs=0.015
    )
