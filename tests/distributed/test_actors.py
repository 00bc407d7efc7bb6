import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    PLAIN,
    ROOT,
    TINY,
    as_flags,
    cli,
    last_checkpoint,
    replay_of,
    transitions,
)
from numpy.testing import assert_allclose

from tfrl.common import arrays
from tfrl.distributed.actors import Actor
from tfrl.training.resolve import plan_run
from tfrl.training.startup import start_agent


def test_actors_explore_at_their_own_rates_and_never_share_a_seed():
    settings = dict(num_actors=3, epsilon_end=0.1, exploration_spread=2)
    plan = plan_run(dict(agent="dqn", env="CartPole", **settings), None)
    actors = [plan.actor(index, 0)[0] for index in range(3)]
    assert [actor.settings.exploration.epsilon_end for actor in actors] == [0.05, 0.1, 0.2]
    assert len({actor.seed for actor in (*actors, plan.actor(0, 1)[0])}) == 4


@pytest.mark.parametrize(
    ("agent", "env", "calm"),
    [
        ("td3", "Pendulum", dict(noise_sigma=0, output_initializer="he")),
        ("bootstrapped_dqn", "CartPole", dict(exploration="optimism", optimism=0, curiosity=0)),
    ],
)
def test_an_actor_acts_on_the_learners_weights(agent, env, calm):
    plan = plan_run(TINY | dict(agent=agent, env=env, num_actors=2, **calm), None)
    plan, learner = start_agent(plan, None)
    rollout = Actor(list, *plan.actor(1)).collect(learner.model.acting_weights(), 99)
    assert rollout.fault is None
    observations, acted, _ = zip(*rollout.moves, strict=True)
    actions = [one.action for one in acted]
    expected = learner.policy.predict(arrays.concatenate(observations))["action"]
    assert_allclose(plan.interface.actions.to_env(np.concatenate(actions)), expected, atol=1e-5)


@pytest.mark.slow
def test_a_run_with_actors_holds_its_ratio_and_resumes_without_spanning_the_break():
    settings = dict(PLAIN, agent="rainbow", env="toys:Counter", env_kwargs={"length": 9})
    settings |= dict(TINY, num_actors=1, steps=100, n_step=2, updates_per_step=0.5)
    cli("train", "--logdir=run", *as_flags(**settings))
    cli("train", "--logdir=run", "--resume", "--steps=200")
    assert json.loads(Path("run", "summary.json").read_text())["mean_return"] == 9
    agent = last_checkpoint("run")["agent"]
    assert (agent["steps"], agent["updates"]) == (200, (200 - 16) // 2)
    rows = transitions(replay_of("run"))
    steps_spanned = (rows["next_observation"] - rows["observation"])[:, 0]
    assert set(steps_spanned) == {1, 2}
    assert_allclose(rows["reward"], np.where(steps_spanned == 1, 1, 1.99))


@pytest.mark.slow
@pytest.mark.long
def test_a_sweep_and_actors_survive_the_loss_of_a_node():
    tool = [sys.executable, ROOT / "tools/cluster.py", "node_loss"]
    done = subprocess.run(tool, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert "with 1 of 2 runs resumed" in done.stdout
    assert "lost actor replaced" in done.stdout
