"""What was stored in format 1 still opens, gives the same outputs, and trains on."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    STORED,
    assert_the_recorded_outputs,
    batches_at,
    cli,
    last_checkpoint,
    replay_of,
    run_command,
    slow,
)
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import tfrl
from tfrl.agents.warm_start import exported_names
from tfrl.config.files import read_config
from tfrl.envs.steps import Step
from tfrl.storage import checkpoints, migrations
from tfrl.storage.csv_logs import read_table
from tfrl.training.config import SCHEMA
from tfrl.training.resolve import plan_run
from tfrl.training.startup import start_agent

pytestmark = pytest.mark.filterwarnings("ignore:Evaluation cut")

FORMAT_1 = STORED / "1"
RUNS = sorted(path.name for path in FORMAT_1.glob("run-*"))
# Every run goes through the same code, so the quick suite takes only one.
SLOW_BUT_ONE = [name if name == "run-rainbow" else slow(name) for name in RUNS]


def copy_of(name):
    return shutil.copytree(FORMAT_1 / name, Path("run"))


def unmigrated_replay(checkpoint):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(migrations, "checkpoint", lambda state, version: state)
        return checkpoints.read(checkpoint)["agent"]["replay"]


def old_rows(old, capacity):
    """By slot: the finished rows, and over the oldest of them the sums that were still open."""
    names = ("observation", "action", "reward", "discount", "next_observation")
    columns = [old["ring"]["columns"][name] for name in names]
    rows, added = dict(enumerate(zip(*columns, strict=True))), old["ring"]["added"]
    for window in filter(None, old["windows"]):
        for row in zip(*(window[name] for name in names), strict=True):
            rows[added % capacity] = row
            added += 1
    return {name: np.array([row[i] for row in rows.values()]) for i, name in enumerate(names)}


def assert_drawn_as_stored(replay, rows, slots):
    drawn = batches_at(replay, slots)
    for name in ("action", "reward", "discount"):
        assert_array_equal(drawn[name], rows[name][slots].astype(drawn[name].dtype), name)
    for side in ("observation", "next_observation"):
        # Format 1 held each observation as one vector, or as the numbers of its frames.
        leaves = [replay.store.take(f"{side}/{leaf}", slots) for leaf in drawn[side]]
        joined = np.concatenate([leaf.reshape(len(slots), -1) for leaf in leaves], axis=1)
        assert_array_equal(joined, rows[side][slots], side)


@pytest.mark.parametrize("name", SLOW_BUT_ONE)
def test_a_run_loads_exports_and_resumes(name):
    logdir = copy_of(name)
    run_command("export", logdir="run", output="from_checkpoint")
    for model in ("run", "run/best", "from_checkpoint"):
        assert_the_recorded_outputs(model, FORMAT_1 / name)
    before, rows = last_checkpoint(logdir)["agent"], len(replay_of(logdir))
    old = batches_at(replay_of(logdir), np.arange(rows))

    run = tfrl.fit(logdir=logdir, resume=True, steps=100, eval_max_episode_steps=5)
    assert [row["step"] for row in run.evaluations] == [64, 100]
    after, replay = last_checkpoint(logdir)["agent"], replay_of(logdir)
    assert after["updates"] > before["updates"]
    assert after["variables"]["counters/updates"] == after["updates"]
    added_before = before["replay"]["store"]["added"]
    kept = np.flatnonzero(replay.store.numbers(np.arange(rows)) < added_before)
    assert len(kept) == min(rows, replay.store.capacity - 36)
    for column in ("reward", "discount"):
        assert_array_equal(batches_at(replay, kept)[column], old[column][kept])


@pytest.mark.parametrize("name", [*RUNS, "actors"])
def test_a_runs_rows_are_drawn_as_they_were_stored(name):
    replay = replay_of(FORMAT_1 / name)
    rows = old_rows(unmigrated_replay(FORMAT_1 / name / "checkpoints/64"), replay.store.capacity)
    assert len(replay) == len(rows["reward"]) == min(64, replay.store.capacity)
    assert_drawn_as_stored(replay, rows, np.arange(len(replay)))


def test_old_rows_are_not_scaled_or_summed_again_and_age_out():
    """The run has a capacity of 40, 3-step returns, a reward scale of 0.25 and a clip of 1."""
    replay = replay_of(FORMAT_1 / "run-td3")
    gamma = read_config(FORMAT_1 / "run-td3/config.yaml", SCHEMA).values["gamma"]
    rows = old_rows(unmigrated_replay(FORMAT_1 / "run-td3/checkpoints/64"), 40)
    assert rows["reward"].min() < -1  # A second clip would show.
    here, no = {"observation": np.zeros((2, 3), np.float32)}, np.zeros(2, bool)
    step = Step(here, np.array([2.0, -8.0]), no, no, here, {})
    for count in range(1, 23):
        replay.add(here, np.zeros((2, 1), np.float32), step, np.arange(2))
        if count < 20:
            assert_drawn_as_stored(replay, rows, np.arange(24 + 2 * count, 64) % 40)
        times = range(max(0, count - 20), count)
        sums = [sum(gamma**k for k in range(min(3, count - time))) for time in times]
        slots = np.arange(64 + 2 * times[0], 64 + 2 * count) % 40
        assert_allclose(
            batches_at(replay, slots)["reward"], np.outer(sums, [0.5, -1]).ravel(), 1e-6
        )


@pytest.mark.filterwarnings("ignore:An export holds only the policy")
@pytest.mark.parametrize("name", RUNS)
def test_an_exports_unnamed_weights_are_those_of_its_checkpoint(name):
    stored = FORMAT_1 / name
    expected = last_checkpoint(stored)["agent"]["variables"]
    for source in ("checkpoints", "export"):
        _, agent = start_agent(
            plan_run(dict(init_from=stored / source), stored / "config.yaml"), None
        )
        taken = agent.state()["variables"]
        # Novelty is a rank among the new run's own states.
        names = [name for name in exported_names(agent) if name != "reference_std"]
        assert len(names) >= 6
        assert_equal({n: taken[n] for n in names}, {n: expected[n] for n in names})
        assert (agent.updates, taken["counters/updates"]) == (0, 0)


@pytest.mark.parametrize(
    ("name", "source"), [("run-rainbow", "export"), slow("run-ddpg", "checkpoints")]
)
def test_a_new_run_starts_from_old_weights(name, source):
    stored = FORMAT_1 / name
    settings = dict(init_from=stored / source, steps=2, eval_episodes=1, eval_max_episode_steps=2)
    run = tfrl.fit(config=stored / "config.yaml", **settings)
    expected = json.loads((stored / "expected.json").read_text())
    old = tfrl.load(stored)
    old.observation_space.seed(0)
    batch = [*expected["observation"], *(old.observation_space.sample() for _ in range(3))]
    outputs = run.policy.predict(batch)
    for output, values in old.predict(batch).items():
        if output != "novelty":  # It is a rank among the new run's own states.
            assert_allclose(outputs[output], values, rtol=1e-3, atol=1e-5, err_msg=output)
    assert last_checkpoint(run.logdir)["agent"]["updates"] == 0


@pytest.mark.slow
def test_a_run_with_actors_exports_and_resumes():
    logdir, batch = copy_of("actors"), np.linspace(-1, 1, 8).reshape(2, 4)
    run_command("export", logdir="run", output="from_checkpoint")
    outputs = [tfrl.load(model).predict(batch)["q_values"] for model in ("run", "from_checkpoint")]
    assert_allclose(*outputs, rtol=1e-4)
    updates = last_checkpoint(logdir)["agent"]["updates"]
    cli("train", "--logdir=run", "--resume", "--steps=100")
    assert [row["step"] for row in read_table(logdir / "evaluations.csv")] == [64, 100]
    assert last_checkpoint(logdir)["agent"]["updates"] > updates
    rows = old_rows(unmigrated_replay(FORMAT_1 / "actors/checkpoints/64"), 200_000)
    assert_drawn_as_stored(replay_of(logdir), rows, np.arange(64))


def test_a_saved_agent_is_restored_and_learns():
    agent = tfrl.Agent.restore(FORMAT_1 / "agent")
    assert agent.steps == 12
    rows = old_rows(unmigrated_replay(FORMAT_1 / "agent"), agent.config.replay_capacity)
    assert_drawn_as_stored(agent._trainer.agent.buffer, rows, np.arange(12))
    # Each step had the reward 1, and ended its episode.
    assert agent.learn(200)["q_mean"] > 0.5


@pytest.mark.slow
def test_a_saved_agent_with_dict_observations_goes_on_with_its_episode_and_its_logs():
    logdir = copy_of("agent-dict-logs")
    agent = tfrl.Agent.restore(FORMAT_1 / "agent-dict", logdir=logdir)
    agent.export("again")
    for model in ("again", FORMAT_1 / "agent-dict-export"):
        assert_the_recorded_outputs(model, FORMAT_1 / "agent-dict-export")
    rows = old_rows(unmigrated_replay(FORMAT_1 / "agent-dict"), 20)
    assert_drawn_as_stored(agent._trainer.agent.buffer, rows, np.arange(12))

    last = {name: leaf[0] for name, leaf in agent._loop.state()["stream"]["observation"].items()}
    here = {key: last[f"observation_{key}"] for key in ("zone", "goal", "camera")}
    here["parts"] = last["observation_parts_0"], last["observation_parts_1"]
    metrics = {}
    for is_last in (False, False, True):
        metrics |= agent.observe(here, agent.act(here), 1.0, here, is_last)
    assert metrics["loss"] > 0
    episodes = [(row["step"], row["length"]) for row in read_table(logdir / "episodes.csv")]
    assert episodes == [(5, 5), (10, 5), (15, 5)]
    agent.save("saved")
    assert_equal(tfrl.Agent.restore("saved")._trainer.agent.state(), agent._trainer.agent.state())


@pytest.mark.parametrize("source", ["agent-dict", "agent-dict-export"])
def test_a_new_agent_with_dict_observations_starts_from_old_weights(source):
    old, config = (
        tfrl.load(FORMAT_1 / "agent-dict-export"),
        FORMAT_1 / "agent-dict-logs/config.yaml",
    )
    spaces = old.observation_space, old.action_space
    tfrl.Agent("quantile_rainbow", *spaces, config=config, init_from=FORMAT_1 / source).export(
        "new"
    )
    assert_the_recorded_outputs("new", FORMAT_1 / "agent-dict-export")


@pytest.mark.slow
def test_a_line_deleted_from_a_config_means_what_it_meant_in_its_release(monkeypatch):
    config = copy_of("run-sac") / "config.yaml"
    meant = dict(activation="relu", l2=0.0, reward_scale=1.0, temperature=0.2)
    others = dict(activation="tanh", l2=0.5, reward_scale=7.0, temperature=0.9)
    for name, default in others.items():
        changed = dataclasses.replace(SCHEMA.settings[name], default=default)
        monkeypatch.setitem(SCHEMA.settings, name, changed)
    lines = config.read_text().splitlines(keepends=True)
    kept = [line for line in lines if line.partition(":")[0] not in meant]
    assert len(kept) == len(lines) - len(meant)
    config.write_text("".join(kept))
    run = tfrl.fit(logdir="run", resume=True, steps=66)
    assert {name: getattr(run.config, name) for name in meant} == meant
    assert read_config(config, SCHEMA).values.items() >= meant.items()
