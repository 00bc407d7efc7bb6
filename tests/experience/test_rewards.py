import numpy as np
import pytest

from tfrl.experience.rewards import Rewards
from tfrl.experience.settings import RewardSettings


def after(rewards, terminal_steps=(), **settings):
    seen = Rewards(RewardSettings(**dict(gamma=0.5, reward_scale="auto") | settings), streams=1)
    for step, reward in enumerate(rewards):
        seen.observe(np.array([reward], float), np.array([step in terminal_steps]), np.array([0]))
    return seen


@pytest.mark.parametrize(("terminal_steps", "largest"), [((), 7), ((0,), 6), ((0, 1), 4)])
def test_the_largest_discounted_return_is_scaled_to_ten(terminal_steps, largest):
    rewards = after([-4, -4, -4], terminal_steps)
    rewards.follow(updates=1, learning_rate=1e-3)
    assert rewards.scale == 10 / largest


def test_the_scale_waits_for_the_first_reward():
    rewards = after([0, 0])
    rewards.follow(1, 1e-3)
    assert rewards.scale == 1
    rewards.observe(np.array([1e-5]), np.array([False]), np.array([0]))
    rewards.follow(1, 1e-3)
    assert rewards.scale == pytest.approx(1e6)


def test_a_windfall_moves_the_scale_only_as_fast_as_the_network_learns():
    rewards = after([1], [0])
    rewards.follow(1, 1e-3)
    rewards.observe(np.array([100.0]), np.array([True]), np.array([0]))
    rewards.follow(updates=250, learning_rate=1e-3)
    assert rewards.scale == pytest.approx(1)  # Halfway from 10 to 0.1, by ratio.


@pytest.mark.parametrize(("scale", "scaled"), [(4, [-8, 1, 8]), ("auto", [-10, 1.25, 10])])
def test_the_clip_precedes_any_scale(scale, scaled):
    rewards = after([50], reward_scale=scale, reward_clip=2)
    rewards.follow(1, 1e-3)
    assert (rewards.clipped(np.array([-3, 0.25, 50])) * rewards.scale).tolist() == scaled
