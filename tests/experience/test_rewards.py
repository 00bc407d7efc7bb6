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


def settled(earlier, recent, terminal_steps=(), length=0):
    seen = after([*earlier, *recent], terminal_steps)
    seen.narrow(np.array(recent, float), np.full(len(recent), 0.5), length)
    seen.follow(1, 1.0)
    seen.zoom_in(1.0)
    return seen


def test_a_fine_that_has_become_rare_does_not_set_the_scale():
    seen = settled([-1e6], [0, 1] * 50 + [-1e6])
    # A reward of 1 at every step would be a return of 2.
    assert seen.values() == pytest.approx([5, 0, 1e6 / 2], rel=1e-3)
    assert seen.has_outsized_losses


@pytest.mark.parametrize("recent", [[0, 1] * 50 + [1e6], [0, 1, -1e6] * 30], ids=["win", "common"])
def test_a_large_gain_or_a_common_loss_sets_the_scale(recent):
    seen = settled([], recent)
    assert seen.zoom == 1
    assert not seen.has_outsized_losses


def test_an_offset_is_taken_from_every_step_and_forfeited_by_a_termination():
    seen = settled([], [1000, 1000, 1001] * 30, terminal_steps=[5])
    assert seen.offset == 2000
    scaled = seen.scaled(np.array([1001.0, 1000, 1000]), np.array([0.5, 0.5, 0]))
    assert scaled / seen.scale == pytest.approx([1, 0, -1000])
    assert seen.scale == pytest.approx(5)


@pytest.mark.parametrize("recent", [[1] * 90, [-1000, -1001] * 45], ids=["constant", "negative"])
def test_there_is_no_offset_where_ending_is_all_that_matters(recent):
    seen = settled([], recent, terminal_steps=[5])
    assert (seen.offset, seen.zoom) == (0, 1)


@pytest.mark.parametrize("base", [1000, -1000])
def test_an_end_that_always_comes_at_the_same_step_forfeits_nothing_until_one_comes_sooner(base):
    recent = [base, base, base + 1] * 30
    seen, last_step = settled([], recent, terminal_steps=[3], length=4), np.array([[base], [0]])
    assert seen.offset == base / (1 - 0.5 * 3 / 4)
    assert seen.scaled(*last_step) == 0
    seen.narrow(np.array(recent, float), np.full(len(recent), 0.5))
    assert seen.scaled(*last_step) / seen.scale == pytest.approx(-1000)
