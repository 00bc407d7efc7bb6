import errno
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import toys
from helpers import (
    OFTEN,
    PLAIN,
    ROOT,
    TINY,
    as_flags,
    command,
    config_for,
    crashed_run,
    curves,
    flip_a_byte,
    is_continuous,
    last_checkpoint,
    long,
    replay_of,
    slow,
    tiny_fit,
    transitions,
    without_wall_time,
)
from numpy.testing import assert_array_equal, assert_equal

import tfrl
from tfrl.algorithms import AGENTS
from tfrl.algorithms.declaration import Task
from tfrl.config.files import Layer
from tfrl.storage import atomic
from tfrl.training.config import SCHEMA, resolve_resumed

CONTINUOUS_AGENTS = [name for name in AGENTS if is_continuous(name)]
# The others differ from one of these by switches that it also has.
RESUMED = [*CONTINUOUS_AGENTS, "rainbow", "bayes_dqn", "bootstrapped_dqn", "ppo", "recurrent_dqn"]
IN_CI = {"ddpg": "ddpg", "rainbow": slow("rainbow"), "ppo": slow("ppo")}


def outcome(run):
    state = last_checkpoint(run.logdir)
    points = {tag: line for tag, line in curves(run.logdir).items() if "speed" not in tag}
    logs = [without_wall_time(rows) for rows in (run.episodes, run.evaluations)]
    return state["agent"], state["envs"], logs, points


@pytest.mark.parametrize("agent", [IN_CI.get(name, long(name)) for name in RESUMED])
def test_a_crashed_run_resumes_bit_for_bit(agent):
    env = "Pendulum" if agent in CONTINUOUS_AGENTS else "CartPole"
    settings = dict(env_kwargs={"max_episode_steps": 13}, replay_capacity=50)
    settings |= {"samples": 2} if agent == "bayes_dqn" else {}
    settings |= {"ppo": dict(recurrent="lstm"), "td3": dict(history=3)}.get(agent, {})
    crashed_run(agent, env, **settings)
    resumed = tfrl.fit(logdir="run", resume=True)
    assert_equal(outcome(resumed), outcome(tiny_fit(agent, env, **OFTEN | settings)))
    wall_seconds = [row["wall_seconds"] for row in resumed.episodes]
    assert wall_seconds == sorted(wall_seconds)


@pytest.mark.slow
def test_a_killed_run_resumes_bit_for_bit(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT / "tools")
    import kill_and_resume

    flags = TINY | dict(agent="per_dqn", env="CartPole", n_step=2, execution="xla", steps=4000)
    flags |= dict(checkpoint_every_steps=200, eval_every_steps=1000)
    moments, differing = kill_and_resume.check(flags, 2, tmp_path, seed=0)
    assert "never" not in moments
    assert differing == []
    other = tiny_fit(**flags | dict(steps=20))
    assert "agent" in kill_and_resume.differences(tmp_path / "unbroken", other.logdir)


@pytest.mark.slow
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_checkpoints_exports_and_prints_the_resume_command(number, status):
    import os

    flags = as_flags(**TINY | dict(agent="dqn", env="CartPole", steps=10**7, env_workers=1))
    arguments = command("train", "--logdir=my run", *flags)
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as job:
        try:
            episodes = Path("my run/episodes.csv")
            while job.poll() is None and not (episodes.exists() and episodes.stat().st_size > 99):
                time.sleep(0.05)
            with pytest.raises(tfrl.UsageError, match="Another process is writing"):
                tfrl.fit(logdir="my run", resume=True)
        finally:
            os.killpg(job.pid, number)  # As a terminal or a scheduler does.
        output = job.communicate(timeout=120)[0]
    assert job.returncode == status
    assert "python -m tfrl.train --resume '--logdir=my run'" in output
    step = last_checkpoint("my run")["agent"]["steps"]
    assert atomic.numbered(Path("my run/export"))[-1].name == str(step)


@pytest.mark.slow
def test_extending_a_run_stretches_its_schedules_and_a_retry_changes_nothing():
    first = tiny_fit("dqn", "CartPole", logdir="r\xe9 [a]*", resume=True)
    before = outcome(first)
    assert_equal(outcome(tiny_fit("dqn", "cartpole", logdir=first.logdir, resume=True)), before)
    longer = tfrl.fit(logdir=first.logdir, resume=True, steps=99)
    assert (longer.steps, [row["step"] for row in longer.evaluations]) == (100, [64, 100])
    assert (first.config.epsilon_decay_steps, first.config.learning_rate_decay_steps) == (12, 64)
    assert (longer.config.epsilon_decay_steps, longer.config.learning_rate_decay_steps) == (20, 100)


def test_a_schedule_that_the_user_gave_keeps_its_length():
    stored = config_for("per_dqn", steps=6400, epsilon_decay_steps=777).as_dict()
    changes = Layer(dict(steps=64_000, priority_beta_steps=5))
    longer = resolve_resumed(SCHEMA.parse_all(stored), [changes], Task())
    assert (longer.epsilon_decay_steps, longer.priority_beta_steps) == (777, 5)
    assert (longer.learning_rate_decay_steps, longer.hold_until_step) == (64_000, 6400)


def test_what_cannot_apply_to_a_run_in_progress_is_refused_and_nothing_is_lost():
    crashed_run(gamma=0.99)
    files = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    attempts = {
        "gamma cannot change": dict(resume=True, gamma=0.5),
        "agent cannot change": dict(resume=True, agent="c51"),
        "already at step 80": dict(resume=True, steps=10),
        "already holds a run": dict(agent="dqn", env="CartPole"),
    }
    for message, arguments in attempts.items():
        with pytest.raises(tfrl.UsageError, match=message):
            tfrl.fit(logdir="run", **arguments)
    assert {path: path.read_bytes() for path in files} == files
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("gamma: 0.99", "gamma: 0.5"))
    with pytest.raises(tfrl.UsageError, match="gamma cannot change"):
        tfrl.fit(logdir="run", resume=True)


@pytest.mark.slow
def test_a_corrupt_checkpoint_falls_back_to_the_one_before():
    crashed_run()
    flip_a_byte(Path("run/checkpoints/80/state.json"))
    with pytest.warns(UserWarning, match=r"80 is corrupt.*Using the checkpoint before"):
        resumed = tfrl.fit(logdir="run", resume=True)
    assert_equal(outcome(resumed), outcome(tiny_fit("dqn", "CartPole", **OFTEN)))
    assert [path.name for path in atomic.numbered(Path("run/checkpoints"))] == ["80", "120"]


@pytest.mark.slow
def test_a_full_disk_leaves_the_last_checkpoint_whole(monkeypatch):
    def half_written(path, data):
        with path.open("wb") as file:
            file.write(data[: len(data) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill_the_disk(progress):
        if progress.step == 50:
            patch.setattr(Path, "write_bytes", half_written)

    with monkeypatch.context() as patch, pytest.raises(tfrl.RunError, match=r"step 80.*No space"):
        tiny_fit("dqn", "CartPole", logdir="run", callback=fill_the_disk, **OFTEN)
    assert [path.name for path in Path("run/checkpoints").iterdir()] == ["40"]
    assert tfrl.fit(logdir="run", resume=True).steps == 120


@pytest.mark.slow
def test_an_environment_that_cannot_be_restored_is_truncated_and_no_row_spans_the_break():
    crashed_run("nstep_dqn", toys.Unseeded, **PLAIN | dict(gamma=1, n_step=3))
    with pytest.warns(UserWarning, match=r"2 of 2 environments.*closed as truncated"):
        run = tfrl.fit(logdir="run", resume=True)
    rows = transitions(replay_of("run"))
    assert_array_equal((rows["next_observation"] - rows["observation"])[:, 0], rows["reward"])
    assert rows["discount"].tolist().count(0) == 3 * sum(row["length"] == 7 for row in run.episodes)
    assert [row["length"] for row in run.episodes if row["step"] == 80] == [5, 5]


@pytest.mark.slow
def test_without_saved_replay_learning_waits_for_a_refill():
    crashed_run(save_replay=False, updates_per_step=1, updates_per_cycle=2)
    before = last_checkpoint("run")["agent"]
    with pytest.warns(UserWarning, match="holds no replay"):
        tfrl.fit(logdir="run", resume=True)
    assert before["replay"] is None
    assert last_checkpoint("run")["agent"]["updates"] == before["updates"] + 40 - 16 - 2


@pytest.mark.slow
def test_a_warm_start_takes_weights_and_nothing_else():
    source = tiny_fit("dqn", "CartPole")
    run = tiny_fit("dqn", "CartPole", init_from=source.logdir, seed=5, steps=8)
    batch = np.ones((1, 4))
    assert_equal(run.policy.predict(batch), source.policy.predict(batch))
    assert last_checkpoint(run.logdir)["agent"]["updates"] == 0
    with pytest.raises(tfrl.UsageError, match="stored weights do not fit"):
        tiny_fit("dqn", "CartPole", init_from=source.logdir, hidden_sizes=(9,), imitate=False)


@pytest.mark.slow
@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.long
def test_where_checkpoints_fall_changes_nothing(overlap):
    settings = dict(overlap=overlap, updates_per_cycle=3, n_step=2, log_every_steps=14)
    rarely, always = (
        outcome(tiny_fit("per_dqn", "CartPole", checkpoint_every_steps=period, **settings))
        for period in (0, 2)
    )
    assert_equal(rarely, always)
