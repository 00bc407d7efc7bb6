import collections

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import OFTEN, crashed_run, last_checkpoint, long, slow, tiny_fit
from numpy.testing import assert_allclose, assert_equal

import tfrl
from tfrl.envs.goals import Goals
from tfrl.envs.steps import Step
from tfrl.experience.buffer import Buffer
from tfrl.training.resolve import plan_run

PLACE = spaces.Box(-999, 999, (1,))


class Corridor(gym.Env):
    """Walk to a door. Each step costs 1 until it is reached, which ends the episode."""

    observation_space = spaces.Dict(observation=PLACE, achieved_goal=PLACE, desired_goal=PLACE)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.door, self.steps = 0, self.np_random.choice([-3, 2, 4]), 0
        return self.show(), {}

    def step(self, action):
        self.place += 2 * action - 1
        self.steps += 1
        goals = np.array([self.place]), np.array([self.door])
        return (
            self.show(),
            self.compute_reward(*goals, {}),
            self.compute_terminated(*goals, {}),
            self.steps == 7,
            {},
        )

    def show(self):
        return {
            "observation": [self.place],
            "achieved_goal": [self.place],
            "desired_goal": [self.door],
        }

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (achieved != desired).any(axis=-1)

    def compute_terminated(self, achieved, desired, info):
        return bool((achieved == desired).all())  # Right only for one pair at a time.


class Unspoken(gym.Env):
    """A corridor that does not say whether its door ends an episode."""

    compute_reward = Corridor.compute_reward


def walked(rules=Corridor, door=-7, ends_there=True, **settings):
    """Two walkers, from 0 and from 100, take 4 steps up. The first one's last step is a crash."""
    plan = plan_run(
        dict(
            agent="dqn",
            env=Corridor,
            hindsight=True,
            gamma=0.5,
            reward_scale=1,
            batch_size=4000,
            **settings,
        ),
        None,
    )
    replay = Buffer(plan.agent.sampler, plan.interface, {}, 2, 0)
    replay.goals = Goals(rules(), plan.interface.observations, "corridor")

    def seen(places):
        leaves = dict(observation=places, achieved_goal=places, desired_goal=[-7, door])
        return {f"observation_{name}": np.float32(x)[:, None] for name, x in leaves.items()}

    for place in range(4):
        crashes = np.array([place == 3, False])
        arrives = np.array([False, place + 101 == door])
        rewards, ends = arrives - 1 - 10.0 * crashes, crashes | (arrives & ends_there)
        step = Step(seen([place + 1, place + 101]), rewards, ends, ends, None, {})
        replay.add(seen([place, place + 100]), np.ones(2, int), step, np.arange(2))
    return replay


def rows_of(replay):
    batch = replay.sample(1, 0).batches
    before, after = (
        {k.removeprefix("observation_"): x[0, :, 0] for k, x in batch[side].items()}
        for side in ("observation", "next_observation")
    )
    assert_equal(before["desired_goal"], after["desired_goal"])
    columns = (
        before["observation"],
        before["desired_goal"],
        batch["reward"][0],
        batch["discount"][0],
    )
    return list(zip(*(column.tolist() for column in columns), strict=True))


@pytest.mark.parametrize("capacity", [100, 5])
def test_four_in_five_rows_take_a_goal_from_later_in_their_own_episode(capacity):
    rows = rows_of(walked(replay_capacity=capacity))
    assert np.mean([goal == -7 for _, goal, _, _ in rows]) == pytest.approx(0.2, abs=0.03)
    assert all(goal == -7 or place < goal <= place // 100 * 100 + 4 for place, goal, _, _ in rows)
    goals = collections.Counter(goal for place, goal, _, _ in rows if place == 101 and goal != -7)
    assert_allclose(np.array([goals[x] for x in (102, 103, 104)]) / goals.total(), 1 / 3, atol=0.07)


def test_rewards_and_terminations_are_worked_out_again_over_n_steps():
    outcomes = {(place, goal): rest for place, goal, *rest in rows_of(walked(n_step=2))}
    assert outcomes[0, 1] == [0, 0]  # Reached at once, so the second step does not count.
    assert outcomes[0, 2] == [-1, 0]
    assert outcomes[0, 3] == outcomes[0, -7] == [-1.5, 0.25]
    assert outcomes[2, 4] == [-1 + 0.5 * -10, 0]  # The crash still costs.
    assert outcomes[3, -7] == [-11, 0]
    assert outcomes[103, -7] == [-1, 0.5]


@pytest.mark.parametrize("door", [-7, 104])
def test_without_compute_terminated_a_reward_that_no_episode_outlived_ends_one(door):
    assert rows_of(walked(Unspoken, door, n_step=2)) == rows_of(walked(Corridor, door, n_step=2))


def test_a_goal_that_an_episode_has_outlived_ends_none():
    rows = rows_of(walked(Unspoken, door=102, ends_there=False, n_step=1))
    assert {place for place, _, _, discount in rows if discount == 0} == {3}


def test_a_history_has_the_new_goal_too():
    seen = walked(history=3).sample(1, 0).batches["observation"]
    expected = seen["observation_desired_goal"][:, :, None] * seen["past/is_real"][..., None]
    assert_equal(seen["past/observation_desired_goal"], expected)


@pytest.mark.parametrize("agent", [slow("per_dqn"), long("recurrent_dqn")])
def test_a_run_resumes_bit_for_bit(agent):
    settings = dict(hindsight=True, replay_capacity=30, n_step=2)
    crashed_run(agent, Corridor, **settings)
    runs = (
        tfrl.fit(logdir="run", resume=True, env=Corridor),
        tiny_fit(agent, Corridor, **OFTEN | settings),
    )
    assert_equal(*(last_checkpoint(run.logdir)["agent"] for run in runs))


def test_an_environment_without_the_convention_is_shown_the_fix():
    class Unruly(gym.Env):
        observation_space, action_space = Corridor.observation_space, Corridor.action_space

        def reset(self, *, seed=None, options=None):
            return self.observation_space.sample(), {}

    with pytest.raises(tfrl.UsageError, match=r"(?s)no compute_reward.*def compute_reward\(self"):
        tiny_fit("dqn", Unruly, hindsight=True)
    with pytest.raises(tfrl.UsageError, match="keys achieved_goal and desired_goal"):
        tiny_fit("dqn", "CartPole", hindsight=True)
