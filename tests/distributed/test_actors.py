import dataclasses
import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces
from helpers import ROOT, TINY, as_flags, cli, config_for, interface_for, last_checkpoint
from numpy.testing import assert_allclose, assert_equal

from tfrl.distributed.actor import Actor, actor_config
from tfrl.training.plan import plan_run
from tfrl.experience.replay import Replay
from tfrl.trainee import Trainee


def test_actors_explore_at_their_own_rates_and_never_share_a_seed():
    config = config_for(env="CartPole-v1", num_actors=3, epsilon_end=0.1)
    actors = [actor_config(config, index, 0) for index in range(3)]
    assert [actor.epsilon_end for actor in actors] == [0.05, 0.1, 0.2]
    assert len({actor.seed for actor in (*actors, actor_config(config, 0, 1))}) == 4


@pytest.mark.parametrize(
    ("agent", "env", "calm"),
    [
        ("td3", "Pendulum", dict(noise_sigma=0, output_initializer="he")),
        ("bootstrapped_dqn", "CartPole", dict(exploration="optimism", optimism=0)),
    ],
)
def test_an_actor_acts_on_the_learners_weights(agent, env, calm):
    plan = plan_run(TINY | dict(agent=agent, env=env, num_actors=2, **calm), None)
    learner = Trainee(plan).agent.learner
    actor = Actor(list, dataclasses.replace(plan, config=actor_config(plan.config, 1)))
    observations, actions, _ = zip(*actor.collect(learner.acting_weights(), 99).moves, strict=True)
    expected = learner.predict({"observation": np.concatenate(observations)})["action"]
    assert_allclose(plan.interface.actions.to_env(np.concatenate(actions)), expected, atol=1e-5)


def test_interleaved_actors_keep_their_own_frames_and_n_step_sums():
    config = config_for(kind="image", env="x", num_actors=2, num_envs=1, n_step=2, gamma=1)
    replay = Replay(config, interface_for(spaces.Box(0, 255, (2, 5, 5), np.uint8)))
    no = np.array([False])
    for actor, time in [(1, 100), (1, 101), (0, 0), (1, 102), (0, 1)]:
        frames = np.arange(time, time + 3, dtype=np.uint8)[None, :, None, None] * np.ones(
            (5, 5), "B"
        )
        replay.add(frames[:, :2], np.array([0]), np.array([time]), frames[:, 1:], no, no, actor)
    rows = replay.take(np.arange(len(replay)))
    assert_equal(rows["reward"], [201, 203, 1])
    assert_equal(rows["observation"][..., 0, 0], [[100, 101], [101, 102], [0, 1]])
    assert_equal(rows["next_observation"][..., 0, 0], [[102, 103], [103, 104], [2, 3]])


def test_a_run_with_actors_holds_its_ratio_and_resumes_without_spanning_the_break():
    settings = dict(agent="rainbow", env="toys:Counter", env_kwargs={"length": 9}, reward_scale=1)
    settings |= dict(TINY, num_actors=1, steps=100, n_step=2, updates_per_step=0.5)
    cli("train", "--logdir=run", *as_flags(**settings))
    done = cli("train", "--logdir=run", "--resume", "--steps=200")
    assert "The last policy scores 9.0" in done.stdout
    agent = last_checkpoint("run")["agent"]
    assert (agent["steps"], agent["updates"]) == (200, (200 - 16) // 2)
    rows = agent["replay"]["ring"]["columns"]
    steps_spanned = (rows["next_observation"] - rows["observation"])[:, 0]
    assert set(steps_spanned) == {1, 2}
    assert_allclose(rows["reward"], np.where(steps_spanned == 1, 1, 1.99))


def test_a_sweep_and_actors_survive_the_loss_of_a_node():
    tool = [sys.executable, ROOT / "tools/cluster.py", "node_loss"]
    done = subprocess.run(tool, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert "with 1 of 2 runs resumed" in done.stdout
    assert "lost actor replaced" in done.stdout
