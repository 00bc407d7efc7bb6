"""Weights outlive everything else."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import STORED, crashed_run, last_checkpoint, run_command, tiny_fit
from numpy.testing import assert_equal

import tfrl
from tfrl.storage import checkpoints

BATCH = np.linspace(-1, 1, 8).reshape(2, 4)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def damage_replay(checkpoint):
    state = json.loads((checkpoint / "state.json").read_text())["state"]
    replay = json.dumps(state["agent"]["replay"])
    blocks = [file for file in checkpoint.iterdir() if file.name in replay]
    assert blocks
    for block in blocks:
        block.write_bytes(b"damaged")


def assert_the_weights_can_be_had(expected, agent="dqn", env="CartPole", batch=BATCH):
    run_command("export", logdir="run", output="exported")
    assert_equal(tfrl.load("exported").predict(batch), expected)
    warm = tiny_fit(agent, env, init_from="run", steps=8, seed=5)
    assert_equal(warm.policy.predict(batch), expected)


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "env"), [("dqn", "CartPole"), ("sac", "Pendulum")])
def test_a_run_whose_checkpoints_are_gone_is_not_wiped_and_its_export_starts_a_new_one(agent, env):
    batch = BATCH if env == "CartPole" else BATCH[:, :3]
    expected = tiny_fit(agent, env, logdir="run").policy.predict(batch)
    shutil.rmtree("run/checkpoints")
    before = contents("run")
    with pytest.raises(tfrl.UsageError, match="--init_from=run and a new --logdir"):
        tfrl.fit(logdir="run", resume=True)
    assert contents("run") == before
    assert_the_weights_can_be_had(expected, agent, env, batch)


def test_a_run_of_the_first_release_whose_checkpoints_are_gone_is_not_wiped():
    shutil.copytree(STORED / "1/run-rainbow", "run", ignore=lambda *_: ["checkpoints"])
    with pytest.raises(tfrl.UsageError, match="init_from"):
        tfrl.fit(logdir="run", resume=True)


@pytest.mark.slow
@pytest.mark.parametrize("has_record", [True, False])
def test_a_run_that_never_had_a_checkpoint_starts_again(has_record):
    crashed_run(at=30, eval_every_steps=20)
    if not has_record:  # As in the first release.
        Path("run/.tfrl-run.json").unlink()
    run = tfrl.fit(logdir="run", resume=True, steps=40)
    assert [row["step"] for row in run.evaluations] == [20, 40]


@pytest.mark.slow
def test_damaged_replay_and_logs_cost_only_the_replay():
    run = tiny_fit("dqn", "CartPole", logdir="run", checkpoint_every_steps=32)
    expected, updates = run.policy.predict(BATCH), last_checkpoint("run")["agent"]["updates"]
    for checkpoint in Path("run/checkpoints").iterdir():
        damage_replay(checkpoint)
    shutil.copytree("run", "resumed")
    for log in ("episodes.csv", "evaluations.csv", "config.yaml"):
        Path("run", log).write_bytes(b"\xff\0")
    shutil.rmtree("run/export")
    assert_the_weights_can_be_had(expected)
    with pytest.warns(UserWarning, match="Only its replay is damaged|holds no replay") as caught:
        tfrl.fit(logdir="resumed", resume=True, steps=128)
    assert len(caught) == 2
    assert last_checkpoint("resumed")["agent"]["updates"] > updates


@pytest.mark.slow
def test_the_export_stands_in_for_the_only_checkpoint():
    expected = tiny_fit("dqn", "CartPole", logdir="run").policy.predict(BATCH)
    Path("run/checkpoints/64/state.json").write_text("{")
    with pytest.warns(UserWarning, match="is corrupt.*Using the export"):
        assert_the_weights_can_be_had(expected)


def test_a_saved_agent_with_a_damaged_replay_keeps_its_weights():
    space = tfrl.load(STORED / "1/run-rainbow").observation_space
    agent = tfrl.Agent("dqn", space, tfrl.load(STORED / "1/run-rainbow").action_space)
    agent.observe(BATCH[0], 0, 1.0, BATCH[1], True)
    agent.save("saved")
    damage_replay(Path("saved"))
    with pytest.warns(UserWarning, match="Only its replay is damaged"):
        assert tfrl.Agent.restore("saved").steps == 1


def test_a_damaged_block_is_not_linked_into_the_next_checkpoint():
    saved = checkpoints.Checkpoints(Path("saved"))
    state = {"agent": {"replay": np.arange(600_000)}}
    saved.save(1, state, keep=2)
    block = max(Path("saved/1").iterdir(), key=lambda path: path.stat().st_size)
    block.write_bytes(block.read_bytes()[::-1])
    saved.save(2, state, keep=2)
    assert_equal(checkpoints.read(Path("saved/2")), state)
