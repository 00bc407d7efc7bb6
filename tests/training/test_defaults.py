"""Defaults follow from what can be observed of a task, and never from its name."""

import gymnasium as gym
import numpy as np
import pytest
import toys
from helpers import CHOICE, ONLINE_AGENTS, TORQUE, VECTOR, is_continuous, tiny_fit

import tfrl
from tfrl.algorithms import AGENTS
from tfrl.training.resolve import plan_run


def settings_for(agent, env, **settings):
    return plan_run(dict(agent=agent, env=env, **settings), None).config.as_dict()


@pytest.mark.parametrize("agent", ONLINE_AGENTS)
def test_a_known_task_under_another_name_gets_the_same_settings(agent):
    name = "Pendulum-v1" if is_continuous(agent) else "CartPole-v1"
    known = settings_for(agent, name, steps=30_000)
    unknown = settings_for(agent, lambda: gym.make(name), steps=30_000)
    assert known | {"env": ""} == unknown | {"env": ""}
    assert known["reward_scale"] == "auto"


def test_a_known_task_sets_the_steps_only_for_the_agents_that_need_so_few():
    assert settings_for("sac", "Pendulum-v1")["steps"] == 20_000
    assert settings_for("ppo", "Pendulum-v1")["steps"] >= 500_000


def test_dqn_is_the_plain_method():
    settings = settings_for("dqn", "CartPole")
    assert (settings["double"], settings["dueling"], settings["n_step"]) == (False, False, 1)


@pytest.mark.parametrize(("limit", "gamma"), [(5, 0.9), (50, 0.96), (5000, 0.99)])
def test_the_discount_follows_the_time_limit(limit, gamma):
    assert (
        settings_for("dqn", "CartPole", env_kwargs={"max_episode_steps": limit})["gamma"] == gamma
    )


class Season(gym.Env):
    observation_space, action_space = VECTOR, CHOICE

    def __init__(self, days):
        self.days = days

    def reset(self, *, seed=None, options=None):
        self.day = 0
        return np.zeros(VECTOR.shape, np.float32), {}

    def step(self, action):
        self.day += 1
        return np.zeros(VECTOR.shape, np.float32), 0.0, self.day == self.days, False, {}


@pytest.mark.parametrize(("days", "copies"), [(1500, 16), (2500, 2), (4000, 1), (None, 16)])
def test_there_are_only_as_many_copies_as_can_finish_a_long_episode(days, copies):
    assert settings_for("dqn", Season, env_kwargs=dict(days=days), steps=5000)["num_envs"] == copies


def test_clipped_rewards_keep_their_scale():
    assert settings_for("dqn", "Pong", replay_capacity=100)["reward_scale"] == 1


@pytest.mark.parametrize(("actions", "chosen"), [(CHOICE, "d3qn"), (TORQUE, "sac")])
def test_auto_takes_the_recommended_preset_and_says_so(actions, chosen, capsys):
    assert tfrl.Agent("auto", VECTOR, actions).config.agent == chosen
    printed = capsys.readouterr()
    assert f"Chosen for this task: agent={chosen} " in printed.err
    assert not printed.out


@pytest.mark.slow
def test_a_run_records_its_choices_and_keeps_them_when_the_defaults_move(monkeypatch):
    first = tiny_fit("auto", toys.Counter, logdir="run")
    assert "agent: d3qn" in (first.logdir / "config.yaml").read_text()
    monkeypatch.setitem(AGENTS["d3qn"].presets, "d3qn", dict(n_step=7, learning_rate=0.5))
    resumed = tfrl.fit("auto", logdir="run", resume=True, steps=128)
    stretched = dict(learning_rate_decay_steps=128, epsilon_decay_steps=25, hold_until_step=12)
    assert resumed.config.as_dict() == first.config.as_dict() | {"steps": 128} | stretched


@pytest.mark.slow
@pytest.mark.long
def test_the_defaults_explore_deeply_though_only_costs_have_been_seen():
    """Random play finds this treasure once in 1,024 episodes, and each step towards it costs."""
    returns = []

    def has_found_it_often(progress):
        returns.extend(episode["return"] for episode in progress.episodes)
        return sum(x > 0.5 for x in returns) >= 20

    settings = dict(env_kwargs={"size": 10}, steps=30_000, threads=1)
    settings |= dict(calibration_episodes=10, hidden_sizes=(32, 32), batch_size=64)
    run = tfrl.fit("bootstrapped_dqn", "DeepSea", callback=has_found_it_often, **settings)
    assert run.summary["stop_reason"] == "callback"
