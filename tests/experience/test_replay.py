import itertools

import numpy as np
import pytest
from gymnasium import spaces
from helpers import config_for, interface_for
from hypothesis import given
from hypothesis import strategies as st

from tfrl import UsageError
from tfrl.training.plan import plan_run
from tfrl.experience.replay import Replay, bytes_needed
from tfrl.experience.priorities import Priorities, SumTree

ENDINGS = st.sampled_from(["", "", "", "terminated", "truncated"])


def replay_for(space=spaces.Box(-np.inf, np.inf, (1,)), agent="dqn", **settings):  # noqa: B008
    settings = dict(num_envs=1, reward_scale=1) | settings
    return Replay(config_for(agent, **settings), interface_for(space))


def add(replay, observations, rewards, next_observations, endings):
    endings = np.array(endings)
    observations, next_observations = np.array(observations), np.array(next_observations)
    if observations.ndim == 1:
        observations, next_observations = observations[:, None], next_observations[:, None]
    actions, flags = np.zeros(len(endings), int), (endings == "terminated", endings != "")
    replay.add(observations, actions, np.array(rewards, float), next_observations, *flags)


def contents(replay):
    return replay.take(np.arange(len(replay)))


@pytest.mark.parametrize(
    ("ending", "discounts"), [("truncated", [0.25, 0.5]), ("terminated", [0, 0])]
)
def test_n_step_returns_at_an_episodes_end(ending, discounts):
    replay = replay_for(n_step=3, gamma=0.5)
    add(replay, [0], [1], [1], [""])
    add(replay, [1], [2], [2], [ending])
    rows = contents(replay)
    assert rows["reward"].tolist() == [2, 2]
    assert rows["discount"].tolist() == discounts
    assert rows["next_observation"].tolist() == [[2], [2]]


def naive_transitions(history, n, gamma):
    """Every finished transition of `history[time][env] = (reward, ending)`, in finishing order."""
    found = []
    for start, row in enumerate(history):
        for env in range(len(row)):
            total = 0
            for k, later in enumerate(history[start : start + n], 1):
                reward, ending = later[env]
                total += gamma ** (k - 1) * reward
                if ending or k == n:
                    discount = 0 if ending == "terminated" else gamma**k
                    transition = 10 * start + env, total, discount, 10 * (start + k) + env
                    found.append(((start + k, start, env), transition))
                    break
    return [transition for _, transition in sorted(found)]


@given(
    st.lists(st.tuples(*[st.tuples(st.integers(-3, 3), ENDINGS)] * 2), max_size=25),
    st.integers(1, 4),
    st.sampled_from([1, 3, 8]),
    st.integers(0, 25),
)
def test_replay_equals_a_naive_twin_across_a_restore(history, n, capacity, restore_at):
    settings = dict(num_envs=2, n_step=n, gamma=0.5, replay_capacity=capacity, prioritized=True)
    replay = replay_for(**settings)
    for time, row in enumerate(history):
        if time == restore_at:
            state, replay = replay.state(), replay_for(**settings)
            replay.restore(state)
        rewards, endings = zip(*row, strict=True)
        now = np.array([10 * time, 10 * time + 1])
        add(replay, now, rewards, now + 10, endings)
    rows = contents(replay)
    names = ("observation", "reward", "discount", "next_observation")
    stored = zip(*(rows[name].ravel().tolist() for name in names), strict=True)
    assert sorted(stored) == sorted(naive_transitions(history, n, 0.5)[-capacity:])


def play_stacks(replay, lengths, padding):
    """Plays episodes of numbered frames; returns each stack that the actor saw by its newest."""
    seen, number = {}, 0
    for length in lengths:
        number += 1
        stack = [0 if padding == "zeros" else number] * 3 + [number]
        for step in range(length):
            number += 1
            following = [*stack[1:], number]
            seen |= {stack[-1]: stack, number: following}
            before, after = (
                np.tile(np.uint8(s)[:, None, None], (1, 5, 5)) for s in (stack, following)
            )
            add(replay, [before], [1], [after], ["truncated" if step == length - 1 else ""])
            stack = following
            yield seen


@given(
    st.just([1, 2, 9] * 2) | st.lists(st.integers(1, 9), min_size=1, max_size=12),
    st.sampled_from(["zeros", "repeat"]),
    st.integers(1, 3),
)
def test_every_stored_stack_is_one_that_the_actor_saw(lengths, padding, n):
    space = spaces.Box(0, 255, (4, 5, 5), np.uint8)
    replay = replay_for(space, replay_capacity=7, n_step=n, gamma=1)
    for seen in play_stacks(replay, lengths, padding):
        if len(replay):
            rows = contents(replay)
            before, after = (rows[name][:, :, 0, 0] for name in ("observation", "next_observation"))
            assert all(seen[stack[-1]] == stack for stack in [*before.tolist(), *after.tolist()])
            assert (after[:, -1] - before[:, -1]).tolist() == rows["reward"].tolist()


def test_each_frame_is_stored_once_and_old_frames_are_dropped():
    replay = replay_for(spaces.Box(0, 255, (4, 5, 5), np.uint8), replay_capacity=10, n_step=3)
    list(play_stacks(replay, [200], "zeros"))
    frames = replay.state()["frames"]
    assert frames["count"] == 200 + 2
    assert sum(map(len, frames["chunks"].values())) <= 30


@pytest.mark.parametrize("shape", [(3, 6, 7), (6, 7, 3)])
def test_images_that_are_no_stack_come_back_whole(shape):
    replay = replay_for(spaces.Box(0, 255, shape, np.uint8), replay_capacity=5)
    images = np.random.default_rng(0).integers(256, size=(21, *shape), dtype=np.uint8)
    for before, after in itertools.pairwise(images):
        add(replay, [before], [0], [after], [""])
    np.testing.assert_array_equal(contents(replay)["observation"], images[15:20])
    np.testing.assert_array_equal(contents(replay)["next_observation"], images[16:])


def test_a_million_atari_steps_fit_in_7_5_gb():
    plan = plan_run(dict(agent="rainbow", env="Pong", replay_capacity=1000), None)
    assert 7.056e6 < bytes_needed(plan.config, plan.interface) < 7.5e6


def test_a_replay_too_large_for_memory_is_refused_with_its_size():
    with pytest.raises(UsageError, match=r"replay_capacity=1000000000 needs 7,1\d\d\.\d GB"):
        plan_run(dict(agent="dqn", env="Pong", replay_capacity=1e9), None)


@pytest.mark.parametrize("reward", [200, 256])
def test_large_rewards_clip_to_one(reward):
    replay = replay_for(reward_clip=1)
    add(replay, [0], [reward], [1], [""])
    assert contents(replay)["reward"].tolist() == [1]


def test_masks_are_drawn_once_when_a_row_is_stored():
    replay = replay_for(agent="bootstrapped_dqn", members=5, mask_probability=0.3)
    for step in range(400):
        add(replay, [step], [0], [step + 1], [""])
    masks = contents(replay)["mask"]
    slots, batch = replay.sample(3)
    np.testing.assert_array_equal(batch["mask"], masks[slots])
    np.testing.assert_allclose(masks.mean(axis=0), 0.3, atol=0.07)
    assert len(np.unique(masks, axis=0)) > 20


@given(st.lists(st.lists(st.tuples(st.integers(0, 2), st.integers(-8, 8)), min_size=1), min_size=1))
def test_the_sum_tree_equals_a_naive_twin(batches):
    tree, naive = SumTree(5), np.zeros(5)
    for batch in batches:
        slots, exponents = np.array(batch).T
        tree.set(slots, 10.0**exponents)
        for slot, exponent in batch:
            naive[slot] = 10.0**exponent
    assert tree.total == pytest.approx(naive.sum(), rel=1e-14)
    assert naive[tree.find(np.array([0, 0.5, 1 - 1e-16, 1]))].all()
    wide = np.flatnonzero(naive > 1e-12 * naive.sum())
    middles = (np.cumsum(naive) - naive / 2)[wide] / naive.sum()
    assert tree.find(middles).tolist() == wide.tolist()


def test_priorities_of_one_and_three():
    priorities, rng = Priorities(5, alpha=1), np.random.default_rng(0)
    priorities.add(np.array([0, 1]))
    priorities.update(np.array([0, 1]), np.array([1.0, 3.0]))
    slots, weights = priorities.sample(rng, (1, 100), beta=1)
    assert np.bincount(slots[0]).tolist() == [25, 75]
    np.testing.assert_allclose(weights, np.where(slots == 0, 1, 1 / 3))
    priorities.add(np.array([2]))
    assert np.bincount(priorities.sample(rng, (1, 70), beta=1)[0][0]).tolist() == [10, 30, 30]
