"""Histories, sequences and rollouts, against plain lists of episodes."""

import numpy as np
import pytest
from gymnasium import spaces
from helpers import batches_at, config_for, interface_for
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tfrl.envs.steps import Step
from tfrl.experience.buffer import Buffer
from tfrl.experience.carried import Carried, carried_fields
from tfrl.training.plan import Plan

INTERFACE = interface_for(spaces.Box(0, 1e6, (1,)), spaces.Discrete(1000))
# What each of two environments does at each step. A lost life ends only the return.
SCRIPTS = st.lists(
    st.tuples(*[st.sampled_from(["", "", "", "end", "life", "cut", "skip"])] * 2),
    min_size=6,
    max_size=30,
)


def filled(script, agent, memory_width=0, **settings):
    """Step number k observes k, takes action k, pays k, remembers -k and leads to k + 0.5."""
    experience = Plan(
        config_for(agent, reward_scale=1, gamma=0.5, **settings), INTERFACE, None
    ).agent.sampler
    replay = Buffer(experience, INTERFACE, {}, 2, 0, memory_width)
    episodes, playing, terminal, number = [], [None, None], set(), 0
    for endings in [("", "")] * 4 + script:
        for stream, ending in enumerate(endings):
            if ending == "skip":
                replay.store.end_episodes(np.array([stream]))
            else:
                number += 1
                if playing[stream] is None:
                    playing[stream] = []
                    episodes.append(playing[stream])
                playing[stream].append(number)
                terminal |= {number} if ending in ("end", "life") else set()
                seen = {"observation": np.float32([[number]])}
                memory = {"memory": np.float32([[-number]])} if memory_width else {}
                flags = np.array([ending in ("end", "life")]), np.array([ending in ("end", "cut")])
                step = Step(
                    {"observation": np.float32([[number + 0.5]])},
                    np.array([number], float),
                    *flags,
                    None,
                    [],
                )
                replay.add(seen, np.array([number]), step, np.array([stream]), memory)
            playing[stream] = playing[stream] if ending in ("", "life") else None
    return replay, {k: episode for episode in episodes for k in episode}, terminal


@given(SCRIPTS, st.integers(3, 80))
def test_a_history_holds_its_own_episodes_earlier_steps_and_nothing_else(script, capacity):
    replay, episode_of, _ = filled(script, "dqn", history=4, replay_capacity=capacity)
    rows, oldest = batches_at(replay, np.arange(len(replay))), len(episode_of) - capacity
    for row, k in enumerate(rows["action"].tolist()):
        for side, newest in ("observation", k - 1), ("next_observation", k):
            past = [0, 0, 0, *(j for j in episode_of[k] if oldest < j <= newest)][-3:]
            assert rows[side]["past/action"][row].tolist() == past
            assert rows[side]["past/observation"][row, :, 0].tolist() == past
            assert rows[side]["past/is_real"][row].tolist() == [j > 0 for j in past]


def test_acting_carries_what_replay_rebuilds_even_after_a_lost_life():
    replay, episode_of, _ = filled([("life", ""), ("", ""), ("", "")], "dqn", history=4)
    carried = Carried(carried_fields(INTERFACE, 4, 0), 1)
    for k in episode_of[1]:
        stored = replay.store.observations(np.array([k - 1]))
        for name, values in carried.arrays.items():
            assert_array_equal(values, stored[name])
        carried.advance({"observation": stored["observation"]}, np.array([k]), None)


@given(SCRIPTS, st.integers(3, 80), st.booleans())
def test_a_sequence_stays_in_its_episode_and_burns_in(script, capacity, prioritized):
    sizes = dict(burn_in_steps=2, sequence_steps=3, batch_size=12, n_step=2, history=1)
    replay, episode_of, terminal = filled(
        script, "recurrent_dqn", 1, replay_capacity=capacity, prioritized=prioritized, **sizes
    )
    sample = replay.sample(1, 0)
    batch = {name: x[0].reshape(4, 5) for name, x in sample.batches.items() if np.ndim(x) == 2}
    seen = sample.batches["observation"]["observation"].ravel()
    for index, first in enumerate(batch["action"][:, 0].tolist()):
        episode = episode_of[first]
        steps = episode[episode.index(first) :][:5]
        assert sample.batches["observation"]["memory"][0, index, 0] == -first
        for t in range(5):
            counts = t < len(steps) and (t >= 2 or first == episode[0])
            assert (batch["weight"][index, t] > 0) == counts
            if counts:
                span = steps[t : t + 2]
                assert batch["action"][index, t] == span[0]
                assert seen[batch["rows"][index, t]] == (steps[t - 1] + 0.5 if t else first)
                assert seen[batch["next_rows"][index, t]] == span[-1] + 0.5
                shares = [1, 0.5 * (span[0] not in terminal)][: len(span)]
                assert_allclose(batch["reward"][index, t], np.dot(span, shares))
                assert batch["discount"][index, t] == 0.5 ** len(span) * terminal.isdisjoint(span)
    replay.update_priorities(sample, np.ones((1, 20)))


@given(SCRIPTS)
def test_a_rollout_is_the_newest_steps_in_order_and_each_epoch_has_each_once(script):
    sizes = dict(
        num_envs=2, rollout_steps=4, batch_size=4, epochs=3, recurrent="gru", sequence_steps=2
    )
    replay, episode_of, _ = filled(script, "ppo", 1, **sizes)
    batch = replay.sample(1, 0).batches
    steps, follows = batch["action"][0].tolist(), batch["extras"]["follows"].ravel().tolist()
    assert sorted(steps) == sorted(episode_of)[-8:]
    for row, k in enumerate(steps):
        earlier = [j for j in episode_of[k] if j < k and j in steps]
        assert follows[row] == bool(earlier)
        assert not earlier or steps[row - 1] == earlier[-1]
    minibatches = batch["extras"]["minibatches"][0]
    assert minibatches.shape == (3, 2, 2, 2)
    assert (np.diff(minibatches) == 1).all()
    assert_array_equal(np.sort(minibatches.reshape(3, -1)), [range(8)] * 3)


@pytest.mark.parametrize("rollout_steps", [100, 101, 365])
def test_a_rollout_of_any_length_is_learnt_through_whole_sequences(rollout_steps):
    sizes = dict(num_envs=2, rollout_steps=rollout_steps, batch_size=16, epochs=1)
    replay, _, _ = filled([("", "")] * rollout_steps, "ppo", 1, recurrent="gru", **sizes)
    minibatches = replay.sample(1, 0).batches["extras"]["minibatches"]
    assert minibatches.shape[-1] == 16
    assert (np.diff(minibatches) == 1).all()
    assert_array_equal(np.unique(minibatches), range(2 * rollout_steps))
