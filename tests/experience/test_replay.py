import itertools

import numpy as np
import pytest
from gymnasium import spaces
from helpers import (
    PLAIN,
    config_for,
    interface_for,
    transitions,
)
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_equal

from tfrl import UsageError
from tfrl.envs.steps import Step
from tfrl.experience.buffer import Buffer
from tfrl.training.plan import Plan
from tfrl.training.resolve import plan_run

ENDINGS = st.sampled_from(["", "", "", "terminated", "truncated"])


NUMBER = spaces.Box(-np.inf, np.inf, (1,))


def replay_for(space=NUMBER, agent="dqn", streams=1, **settings):
    spec = Plan(config_for(agent, **PLAIN | settings), interface_for(space), None).agent
    return Buffer(spec.sampler, spec.interface, spec.algorithm.extras(spec.settings), streams, 0)


def add(replay, observations, rewards, next_observations, endings, first_stream=0):
    endings = np.array(endings)
    observations, next_observations = np.array(observations), np.array(next_observations)
    if observations.ndim == 1:
        observations, next_observations = observations[:, None], next_observations[:, None]
    actions, flags = np.zeros(len(endings), int), (endings == "terminated", endings != "")
    before, after = {"observation": observations}, {"observation": next_observations}
    replay.add(
        before,
        actions,
        Step(after, np.array(rewards, float), *flags, after, {}),
        first_stream + np.arange(len(endings)),
    )


@pytest.mark.parametrize(
    ("ending", "discounts"), [("truncated", [0.25, 0.5]), ("terminated", [0, 0])]
)
def test_n_step_returns_at_an_episodes_end(ending, discounts):
    replay = replay_for(n_step=3, gamma=0.5)
    add(replay, [0], [1], [1], [""])
    add(replay, [1], [2], [2], [ending])
    rows = transitions(replay)
    assert rows["reward"].tolist() == [2, 2]
    assert rows["discount"].tolist() == discounts
    assert rows["next_observation"].tolist() == [[2], [2]]


def test_an_n_step_return_stops_before_a_detour():
    replay = replay_for(n_step=3, gamma=0.5, curiosity=0.5)
    for step in range(4):
        add(replay, [step], [1], [step + 1], [""])
    replay.store.columns["is_detour"][2] = 1
    rows = transitions(replay)
    assert rows["reward"].tolist() == [1.5, 1, 1.5, 1]
    assert rows["next_observation"].tolist() == [[2], [2], [4], [4]]


def naive_transition(steps, n, gamma):
    """From the first of one environment's `steps`, each a (position, reward, ending).

    It sums rewards until it has n, the episode ends or breaks, or there are no more steps yet.
    """
    total = 0
    for k, (position, reward, ending) in enumerate(steps, 1):
        total += gamma ** (k - 1) * reward
        if ending or k in (n, len(steps)):
            return steps[0][0], total, 0 if ending == "terminated" else gamma**k, position + 1


# An actor, whether its episodes broke off before this step, and what its two environments gave.
MOVES = st.tuples(
    st.integers(0, 2),
    st.sampled_from([False] * 7 + [True]),
    st.tuples(*[st.tuples(st.integers(-3, 3), ENDINGS)] * 2),
)


@given(
    moves=st.lists(MOVES, min_size=8, max_size=30),
    actors=st.integers(1, 3),
    n=st.integers(1, 4),
    capacity=st.sampled_from([1, 3, 8, 13, 100]),
    restore_at=st.integers(0, 30),
    scale=st.sampled_from([1, 0.25]),
    clip=st.sampled_from([None, 0.5]),
)
def test_replay_equals_a_naive_twin_across_a_restore(
    moves, actors, n, capacity, restore_at, scale, clip
):
    settings = dict(streams=6, n_step=n, gamma=0.5, replay_capacity=capacity, prioritized=True)
    settings |= dict(reward_scale=scale, reward_clip=clip)
    replay, limit = replay_for(**settings), clip or np.inf
    history, arrivals = [[] for _ in range(6)], []
    for time, (actor, is_broken, outcomes) in enumerate(moves):
        if time == restore_at:
            state, replay = replay.state(), replay_for(**settings)
            replay.restore(state)
        first = 2 * (actor % actors)
        if is_broken:
            replay.store.end_episodes(first + np.arange(2))
        now = np.array([100 * stream + len(history[stream]) for stream in (first, first + 1)])
        rewards, endings = zip(*outcomes, strict=True)
        add(replay, now, rewards, now + 1, endings, first)

        for steps, position, (reward, ending) in zip(history[first:], now, outcomes, strict=False):
            if is_broken and steps:
                steps[-1][2] = steps[-1][2] or "truncated"
            arrivals.append((steps, len(steps)))
            steps.append([position, np.clip(reward, -limit, limit) * scale, ending])
        expected = {
            number % capacity: naive_transition(steps[start:], n, 0.5)
            for number, (steps, start) in enumerate(arrivals)
        }
        rows, names = transitions(replay), ("observation", "reward", "discount", "next_observation")
        drawn = zip(*(rows[name].ravel().tolist() for name in names), strict=True)
        assert dict(enumerate(drawn)) == expected


def test_interleaved_actors_keep_their_own_frames_and_n_step_sums():
    replay = replay_for(spaces.Box(0, 255, (2, 5, 5), np.uint8), streams=2, n_step=2, gamma=1)
    for actor, time in [(1, 100), (1, 101), (0, 0), (1, 102), (0, 1)]:
        frames = np.tile(np.arange(time, time + 3, dtype=np.uint8)[:, None, None], (1, 5, 5))
        add(replay, [frames[:2]], [time], [frames[1:]], [""], actor)
    rows = transitions(replay)
    # The last two are each actor's newest step, which has no later one yet.
    assert_equal(rows["reward"], [201, 203, 1, 102, 1])
    assert_equal(
        rows["observation"][..., 0, 0], [[100, 101], [101, 102], [0, 1], [102, 103], [1, 2]]
    )
    assert_equal(
        rows["next_observation"][..., 0, 0], [[102, 103], [103, 104], [2, 3], [103, 104], [2, 3]]
    )


def test_a_slot_written_again_since_its_draw_keeps_the_top_priority():
    replay = replay_for(replay_capacity=4, prioritized=True, priority_alpha=1, batch_size=4)
    for step in range(4):
        add(replay, [step], [0], [step + 1], [""])
    sample = replay.sample(1, step=0)
    assert sample.slots.tolist() == [[0, 1, 2, 3]]
    add(replay, [4], [0], [5], [""])
    replay.update_priorities(sample, np.full((1, 4), 0.25))
    assert replay.state()["priorities"]["leaves"].tolist() == [1, 0.25, 0.25, 0.25]
    for step in range(5, 9):
        add(replay, [step], [0], [step + 1], [""])
    replay.update_priorities(sample, np.full((1, 4), 0.25))
    assert replay.state()["priorities"]["leaves"].tolist() == [1, 1, 1, 1]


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
            rows = transitions(replay)
            before, after = (rows[name][:, :, 0, 0] for name in ("observation", "next_observation"))
            assert all(seen[stack[-1]] == stack for stack in [*before.tolist(), *after.tolist()])
            assert (after[:, -1] - before[:, -1]).tolist() == rows["reward"].tolist()


def test_each_frame_is_stored_once_and_old_frames_are_dropped():
    replay = replay_for(spaces.Box(0, 255, (4, 5, 5), np.uint8), replay_capacity=10, n_step=3)
    list(play_stacks(replay, [200], "zeros"))
    frames = replay.store.state()["frames"]["observation"]
    assert frames["count"] == 200 + 2
    assert sum(map(len, frames["chunks"].values())) <= 30


@pytest.mark.parametrize("shape", [(3, 6, 7), (6, 7, 3)])
def test_images_that_are_no_stack_come_back_whole(shape):
    replay = replay_for(spaces.Box(0, 255, shape, np.uint8), replay_capacity=5)
    images = np.random.default_rng(0).integers(256, size=(21, *shape), dtype=np.uint8)
    for before, after in itertools.pairwise(images):
        add(replay, [before], [0], [after], [""])
    np.testing.assert_array_equal(transitions(replay)["observation"], images[15:20])
    np.testing.assert_array_equal(transitions(replay)["next_observation"], images[16:])


def test_a_million_atari_steps_fit_in_7_5_gb():
    plan = plan_run(dict(agent="rainbow", env="Pong", replay_capacity=1000), None)
    assert 7.056e6 < plan.replay_bytes < 7.5e6


def test_a_replay_too_large_for_memory_is_refused_with_its_size():
    with pytest.raises(UsageError, match=r"replay_capacity=1000000000 needs 7,1\d\d\.\d GB"):
        plan_run(dict(agent="dqn", env="Pong", replay_capacity=1e9), None)


@pytest.mark.parametrize("reward", [200, 256])
def test_large_rewards_clip_to_one(reward):
    replay = replay_for(reward_clip=1)
    add(replay, [0], [reward], [1], [""])
    assert transitions(replay)["reward"].tolist() == [1]


def test_masks_are_drawn_once_when_a_row_is_stored():
    replay = replay_for(agent="bootstrapped_dqn", members=5, mask_probability=0.3)
    for step in range(400):
        add(replay, [step], [0], [step + 1], [""])
    masks = transitions(replay)["extras"]["bootstrap_mask"]
    batch, slots, *_ = replay.sample(3, step=0)
    np.testing.assert_array_equal(batch["extras"]["bootstrap_mask"], masks[slots])
    np.testing.assert_allclose(masks.mean(axis=0), 0.3, atol=0.07)
    assert len(np.unique(masks, axis=0)) > 20
