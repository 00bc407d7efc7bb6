import numpy as np
import pytest
from gymnasium.spaces import Box

from tfrl.experience.moments import Moments, ObservationMoments
from tfrl.experience.rewards import Rewards
from tfrl.experience.settings import RewardSettings
from tfrl.experience.units import SAMPLED_STEPS, Units
from tfrl.spaces.actions import ContinuousActions

DEVIATIONS = np.linspace(-1, 1, SAMPLED_STEPS)[np.random.default_rng(0).permutation(SAMPLED_STEPS)]


def reach_after(*stretches, bounds=(-100, 100), prize=0.0, episodes=0):
    """Each stretch is so many steps, with amounts of at most this size."""
    actions = ContinuousActions(Box(*bounds, (1,)))
    rewards = Rewards(RewardSettings(gamma=0.9, reward_scale="auto"), 1)
    units = Units(ObservationMoments(()), rewards, actions, streams=1)
    for steps, size in stretches:
        amounts = np.clip(size * DEVIATIONS, *bounds)
        paid = -np.square(size * DEVIATIONS)
        rewards.note(np.append(paid, prize))
        units.count(steps, episodes)
        taken = np.array([actions.from_env([x]) for x in amounts])
        units.look({}, taken, paid, np.full(SAMPLED_STEPS, 0.9))
    units.follow(1, 1.0)
    return units.values()["reach"][0]


@pytest.mark.parametrize(
    ("bounds", "size", "reach"),
    [((-100, 100), 100, 1), ((-100, 100), 1, 0.01), ((0, 500), 1, 0.002)],
)
def test_the_reach_is_the_share_of_the_bounds_that_is_in_use(bounds, size, reach):
    assert reach_after((1000, size), bounds=bounds) == pytest.approx(reach, rel=0.1)


def test_amounts_do_not_narrow_where_a_large_prize_has_been_seen():
    assert reach_after((1000, 1), prize=100) == 1


def test_steps_stay_recent_until_each_copy_has_played_an_episode_since():
    assert reach_after((1000, 100), (500, 1), episodes=10) == pytest.approx(0.01, rel=0.1)
    assert reach_after((1000, 100), (500, 1), episodes=0) > 0.9


@pytest.mark.parametrize(
    ("lengths", "steps", "is_even"),
    [([10, 10], 20, True), ([10, 9], 19, False), ([10, 10], 100, False), ([], 5, False)],
    ids=["the same", "one sooner", "one goes on", "none"],
)
def test_an_offset_is_spread_evenly_only_if_no_episode_has_had_another_length(
    lengths, steps, is_even
):
    rewards = Rewards(RewardSettings(gamma=0.9, reward_scale="auto"), 1)
    units, paid = Units(ObservationMoments(()), rewards, None, streams=1), 1000 + DEVIATIONS
    rewards.observe_in_order(paid, np.arange(SAMPLED_STEPS) % 10 == 9)
    for length in lengths:
        units.count(0, 1, [length])
    units.count(steps, 0)
    units.look({}, paid, paid, np.full(SAMPLED_STEPS, 0.9))
    assert rewards.even_leak == pytest.approx(0.19 * is_even)


def test_a_scale_is_never_so_small_that_float32_takes_it_for_zero():
    tiny = 1e-40 * np.random.default_rng(0).normal(size=(100, 1))
    moments = Moments((1,))
    moments.add(tiny)
    assert moments.values()[1] >= np.finfo(np.float32).tiny
    moments.add(np.ones((1, 1)))
    moments.narrow(tiny)
    assert moments.values()[1] >= np.finfo(np.float32).tiny
