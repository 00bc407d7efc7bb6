"""What is found out about an environment before training: masks, limits, wrappers, bad starts."""

import contextlib
import functools
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import simulators
from gymnasium import wrappers
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from helpers import CHOICE
from simulators import Lamp, Lockers

import tfrl
from tfrl.config.files import Layer
from tfrl.envs.layers import time_limit
from tfrl.training.resolve import open_plan, plan_run


def plan_for(env, **settings):
    return plan_run({"agent": "dqn", "env": env} | settings, None)


@pytest.mark.parametrize("offers", ["info", "method", "observation"])
@pytest.mark.parametrize("form", ["function", "instance", "sync", "async"])
def test_an_offered_mask_is_obeyed_unless_it_is_turned_off(offers, form):
    make = functools.partial(Lockers, offers)
    vectors = {"sync": SyncVectorEnv, "async": AsyncVectorEnv}
    with contextlib.closing(vectors[form]([make] * 2) if form in vectors else make()) as made:
        env = make if form == "function" else made
        for given, is_obeyed in ((None, True), (False, False)):
            plan = plan_for(env, action_mask=given)
            assert plan.config.action_mask is plan.interface.is_masked is is_obeyed


@pytest.mark.parametrize("was_obeyed", [False, True])
def test_a_resume_keeps_to_what_the_run_did_with_the_mask(was_obeyed):
    stored = Layer(plan_for(Lockers, action_mask=was_obeyed).config.as_dict())
    with open_plan({}, None, stored) as (plan, _, _):
        assert plan.interface.is_masked is was_obeyed
    with (
        pytest.raises(tfrl.UsageError, match="action_mask cannot change"),
        open_plan({"action_mask": not was_obeyed}, None, stored),
    ):
        pass


def test_no_mask_is_expected_where_none_is_offered_or_none_can_be_obeyed():
    class Dial(Lamp):
        action_space = gym.spaces.Box(0, 1, (1,))

        def action_masks(self):
            return [1]

    assert plan_for(Lamp).config.action_mask is False
    assert plan_for(Dial, agent="sac").config.action_mask is False


def test_an_agent_in_the_users_loop_obeys_the_mask_in_its_observation():
    space = gym.spaces.Dict(action_mask=gym.spaces.MultiBinary(2))
    agent = tfrl.Agent("dqn", space, CHOICE, replay_capacity=9, hidden_sizes=(2,))
    assert {agent.act({"action_mask": [0, 1]}) for _ in range(20)} == {1}


def limited(inner, outer):
    return wrappers.TimeLimit(gym.make("CartPole-v1", max_episode_steps=inner), outer)


def cart_poles(mode, **arguments):
    return gym.make_vec("CartPole-v1", 2, vectorization_mode=mode, **arguments)


@pytest.mark.parametrize(
    "make",
    [
        lambda: limited(50, 500),
        lambda: limited(500, 50),
        lambda: cart_poles("sync", max_episode_steps=50),
        lambda: cart_poles("async", max_episode_steps=50),
        lambda: cart_poles("vector_entry_point", max_episode_steps=50),
        lambda: wrappers.vector.ClipReward(CartPoleVectorEnv(2, max_episode_steps=50), 0, 1),
        lambda: SyncVectorEnv([lambda: limited(50, 500)]),
        lambda: AsyncVectorEnv([lambda: limited(50, 500)]),
        lambda: AsyncVectorEnv([lambda: wrappers.TimeLimit(Lamp(), 50)]),
    ],
)
def test_the_least_time_limit_counts_and_sets_gamma(make):
    gammas = [plan_for("CartPole", env_kwargs={"max_episode_steps": n}) for n in (50, 500)]
    with contextlib.closing(make()) as env:
        assert time_limit(env) == 50
        assert plan_for(env).config.gamma == gammas[0].config.gamma != gammas[1].config.gamma


def test_a_vector_without_a_time_limit_has_none():
    for env in (AsyncVectorEnv([Lamp]), cart_poles("sync", max_episode_steps=-1)):
        with contextlib.closing(env):
            assert time_limit(env) is None


class Centred(gym.ObservationWrapper):
    mean = 0.0

    def observation(self, observation):
        self.mean += 0.01 * (observation - self.mean)
        return observation - self.mean


class Noisy(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.generator = np.random.default_rng(0)

    def observation(self, observation):
        return observation + self.generator.normal(0, 0.1, 4).astype(np.float32)


class Late(gym.ObservationWrapper):
    last = np.zeros(4, np.float32)

    def observation(self, observation):
        shown, self.last = self.last, observation
        return shown


def frozen(env):
    env = wrappers.NormalizeObservation(env)
    env.update_running_mean = False
    return env


@pytest.mark.parametrize(
    "wrapper", [wrappers.NormalizeObservation, wrappers.NormalizeReward, Centred]
)
def test_a_wrapper_with_running_statistics_is_refused_by_name(wrapper):
    for settings in (
        dict(env="CartPole", wrappers=[wrapper]),
        dict(env=lambda: wrapper(gym.make("CartPole-v1"))),
    ):
        with pytest.raises(tfrl.UsageError, match=f"{wrapper.__name__} keeps running statistics"):
            plan_for(**settings)


@pytest.mark.parametrize(
    "make",
    [
        lambda: wrappers.NormalizeObservation(Lamp()),
        lambda: wrappers.vector.NormalizeObservation(cart_poles("vector_entry_point")),
        lambda: cart_poles("sync", wrappers=[wrappers.NormalizeObservation]),
        lambda: cart_poles("async", wrappers=[wrappers.NormalizeObservation]),
    ],
)
def test_running_statistics_are_found_in_instances_and_vectors(make):
    with contextlib.closing(make()) as env, pytest.raises(tfrl.UsageError, match="the export none"):
        plan_for(env)


@pytest.mark.parametrize("wrapper", [Noisy, Late, frozen, simulators.Doubled])
def test_other_wrappers_with_state_are_not_taken_for_statistics(wrapper):
    assert plan_for("CartPole", wrappers=[wrapper]).traits.running_statistics is None


class Starting(Lamp):
    observation_space = gym.spaces.Box(0, 9, (2,))

    def __init__(self, observation=(0, 0), info=None):
        super().__init__()
        self.answer = observation, info or {}

    def reset(self, *, seed=None, options=None):
        return self.answer


@pytest.mark.parametrize(
    ("start", "message"),
    [
        (dict(observation=np.float32([0, np.inf])), r"entry \[1\] is inf\. Clip it"),
        (dict(observation=pd.Series({"a": 1, "gap": np.nan})), r"entry \[1\] \('gap'\) is nan"),
        (
            dict(observation=pd.Series({"day": pd.Timestamp(0), "price": 1})),
            r"entry \[0\] \('day'\) is a Timestamp\. Leave that out, or turn it into a number",
        ),
        (dict(observation=[1, "high"]), r"entry \[1\] is a str"),
        (
            dict(info={"action_mask": [1, 1, 0]}),
            r"info\['action_mask'\] has 3 entries, not 2.*action_mask=false",
        ),
    ],
)
def test_a_bad_first_reset_is_named_before_anything_is_written(start, message):
    for env in (lambda: Starting(**start), Starting(**start)):
        with pytest.raises(tfrl.RunError, match=message) as caught:
            tfrl.fit("dqn", env, logdir="run")
        assert "resume" not in str(caught.value)
        assert not Path("run").exists()


def test_a_bad_first_reset_of_a_vector_names_its_copy():
    vector = SyncVectorEnv([Starting, lambda: Starting([np.inf, 0])])
    with pytest.raises(tfrl.RunError, match=r"^environment 1 .*entry \[0\] is inf"):
        plan_for(vector)
