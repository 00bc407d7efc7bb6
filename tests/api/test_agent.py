"""The agent for the user's own loop."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import toys
from gymnasium import spaces
from helpers import CHOICE, VECTOR, curves, long, transitions
from numpy.testing import assert_array_equal, assert_equal

import tfrl
from tfrl.storage.csv_logs import read_table

SMALL = dict(
    hidden_sizes=(8,), batch_size=8, log_every_steps=50, warmup_steps=10, execution="graph"
)


def play(agent, env, observation, steps, **options):
    for _ in range(steps):
        action = agent.act(observation)
        following, reward, terminated, truncated, _ = env.step(action)
        agent.observe(observation, action, reward, following, terminated, truncated, **options)
        observation = env.reset()[0] if terminated or truncated else following
    return observation


def state_of(agent):
    return agent._trainer.agent.state()


@pytest.mark.parametrize(
    ("name", "task"), [("ddpg", "Pendulum-v1"), long("rainbow", "CartPole-v1")]
)
def test_a_restored_agent_goes_on_exactly_and_frozen_acting_changes_nothing(name, task):
    states = []
    for interrupted in (False, True):
        env, logdir = gym.make(task), Path(f"logs-{interrupted}")
        agent = tfrl.Agent(name, env.observation_space, env.action_space, logdir=logdir, **SMALL)
        observation = play(agent, env, env.reset(seed=0)[0], 150)
        if interrupted:
            agent.act(observation, explore=False)
            agent.save("saved")
            agent.save("saved")
            agent = tfrl.Agent.restore("saved", logdir=logdir)
        play(agent, env, observation, 100)
        returns = [row["return"] for row in read_table(logdir / "episodes.csv")]
        states.append([state_of(agent), returns, curves(logdir)["train/loss"]])
    assert_equal(*states)
    agent.export("model")
    assert_array_equal(tfrl.load("model").act(observation), agent.act(observation, explore=False))


@pytest.mark.slow
def test_an_agent_learns_the_best_action_in_the_environments_own_units():
    space = spaces.Box(10, 20, (1,))
    agent = tfrl.Agent("ddpg", VECTOR, space, hidden_sizes=(32,), warmup_steps=200)
    here = np.zeros(3)
    for _ in range(200):
        action = agent.act(here)
        assert (
            agent.observe(here, action, -abs(action[0] - 17), here, True, False, learn=False) == {}
        )
    assert agent.learn(updates=1500)["td_error"] < 1
    assert agent.act(here, explore=False)[0] == pytest.approx(17, abs=0.5)


def test_observe_learns_when_due_and_owes_nothing_for_steps_that_it_was_told_to_skip():
    env = toys.Counter()
    agent = tfrl.Agent(
        "dqn", env.observation_space, CHOICE, updates_per_step=0.25, updates_per_cycle=1, **SMALL
    )
    assert agent.learn() == {}
    play(agent, env, env.reset()[0], 30)
    play(agent, env, env.reset()[0], 40, learn=False)
    play(agent, env, env.reset()[0], 8)
    assert (agent.steps, state_of(agent)["updates"]) == (78, 5 + 2)


def test_no_transition_spans_a_break_in_the_stream():
    agent = tfrl.Agent(
        "nstep_dqn", toys.Counter.observation_space, CHOICE, gamma=0.5, n_step=3, **SMALL
    )
    for position in (0, 1, 100):
        agent.observe([position], 0, 1, [position + 1], False, False)
    rows = transitions(agent._trainer.agent.buffer)
    assert (rows["next_observation"].tolist(), rows["discount"].tolist()) == (
        [[2], [2], [101]],
        [0.25, 0.5, 0.5],
    )


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (([0, 0], 0, 1, [0, 0, 0]), r"argument observation.*shape \(2,\)"),
        (([0, 0, 0], 0, 1, [0, 1e39, 0]), "argument next_observation.*float32"),
        (([0, 0, 0], 2, 1, [0, 0, 0]), "action 2 is not"),
        (([0, 0, 0], 0, np.nan, [0, 0, 0]), "reward is nan"),
    ],
)
def test_a_bad_step_is_named_and_not_stored(step, message):
    agent = tfrl.Agent("dqn", VECTOR, CHOICE, **SMALL)
    with pytest.raises(tfrl.UsageError, match=message):
        agent.observe(*step, False, False)
    assert agent.steps == 0


def test_saving_and_exporting_never_replace_other_files():
    agent = tfrl.Agent("dqn", VECTOR, CHOICE, **SMALL)
    Path("thesis").mkdir()
    Path("thesis/draft.txt").write_text("precious")
    for write in (agent.save, agent.export):
        with pytest.raises(tfrl.UsageError, match="Choose a new folder"):
            write("thesis")
    assert Path("thesis/draft.txt").read_text() == "precious"


def test_a_closure_torso_must_be_passed_again():
    agent = tfrl.Agent("dqn", VECTOR, CHOICE, torso=lambda spec: toys.small_torso(spec), **SMALL)
    agent.save("saved")
    with pytest.raises(tfrl.UsageError, match="Pass it again"):
        tfrl.Agent.restore("saved")
    assert_equal(state_of(tfrl.Agent.restore("saved", torso=toys.small_torso)), state_of(agent))
