"""What was stored in format 2 still opens, gives the same outputs, and trains on."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    ROOT,
    STORED,
    assert_the_recorded_outputs,
    cli,
    last_checkpoint,
    run_command,
    slow,
)
from numpy.testing import assert_allclose

import tfrl
from tfrl.storage.csv_logs import read_table
from tfrl.training.resolve import plan_run

FORMAT_2 = STORED / "2"
RUNS = sorted(path.name for path in FORMAT_2.glob("run-*"))
FROM_A_LOG = ("run-bc", "run-iql")


def copy_of(name):
    return shutil.copytree(FORMAT_2 / name, Path("run"))


@pytest.mark.filterwarnings("error:The dataset's episodes")
@pytest.mark.filterwarnings("ignore:Evaluation cut")
@pytest.mark.parametrize("name", [name if name == "run-ppo" else slow(name) for name in RUNS])
def test_a_run_loads_exports_and_resumes(name, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")  # Two of the environments are there.
    logdir = copy_of(name)
    run_command("export", logdir="run", output="from_checkpoint")
    for model in ("run", "from_checkpoint"):
        assert_the_recorded_outputs(model, FORMAT_2 / name)

    before = last_checkpoint(logdir)["agent"]
    if name in FROM_A_LOG:
        changes, evaluated = dict(steps=128, dataset=FORMAT_2 / "log.csv"), []
    else:
        changes, evaluated = dict(steps=80, eval_max_episode_steps=5), [64, 80]
    run = tfrl.fit(logdir=logdir, resume=True, **changes)
    assert [row["step"] for row in run.evaluations] == evaluated
    assert last_checkpoint(logdir)["agent"]["updates"] > before["updates"] > 0


def test_a_run_resumes_on_a_log_that_is_now_read_otherwise():
    copy_of("run-bc")
    header, first, _, *rows = (FORMAT_2 / "log.csv").read_text().splitlines()
    Path("log.csv").write_text("\n".join([header, first, *rows]))
    with pytest.warns(UserWarning, match="have 1 gap|goes on with those read now") as warned:
        run = tfrl.fit(logdir="run", resume=True, steps=150, dataset="log.csv")
    assert "goes on with those read now" in " ".join(str(one.message) for one in warned)
    assert last_checkpoint(run.logdir)["agent"]["updates"] == 150


@pytest.mark.slow
@pytest.mark.long
def test_a_run_with_actors_resumes():
    logdir = copy_of("actors")
    updates = last_checkpoint(logdir)["agent"]["updates"]
    cli("train", "--logdir=run", "--resume", "--steps=100")
    assert [row["step"] for row in read_table(logdir / "evaluations.csv")] == [64, 100]
    assert last_checkpoint(logdir)["agent"]["updates"] > updates


@pytest.mark.parametrize("name", ["policy.onnx", "policy.tflite"])
def test_a_portable_file_acts_and_monitors_as_its_run_does(name):
    run = FORMAT_2 / "run-monitor"
    assert_the_recorded_outputs(FORMAT_2 / name, run)
    upright = np.array([0.01, 0, 0.02, 0])
    for model in (FORMAT_2 / name, run):
        monitor, alarms, surprises = tfrl.load(model).monitor(), [], []
        # The cart ignores a push, obeys it, and then jumps.
        for move in ([0, 0, 0, 0], [0, 0.19, 0, -0.28], [0.5, 0.5, 0.5, 0.5]):
            alarms.append(monitor.update(upright, 1, upright + move))
            surprises.append(monitor.surprise)
        assert alarms == [False, False, True]
        assert_allclose(surprises, [1, 0.64, 1], atol=0.02)


def test_a_searchs_winner_means_what_it_meant_in_its_release():
    def read(version):
        text = f"format_version: {version}\nagent: dqn\nenv: Taxi\ntorso: toys:small_torso\n"
        Path("winner.yaml").write_text(text)
        config = plan_run({}, "winner.yaml").config
        return config.action_mask, config.channels, config.one_hot_limit

    assert read(2) == (False, "lone_image", 2**31)
    assert read(3) == (True, "guess", 1024)


def test_an_old_preset_keeps_its_networks_in_a_config_file_and_in_a_warm_start():
    Path("winner.yaml").write_text("format_version: 2\nagent: dropout_dqn\nenv: CartPole\n")
    config = plan_run({}, "winner.yaml").config
    assert (config.dropout_rate, config.dropout_layers, config.n_step) == (0.02, "all", 1)
    assert (config.curiosity, config.dueling) == (0, False)
    for source in ("checkpoints", "export"):
        for run, is_dueling in ("run-monitor", False), ("run-ensemble", True):
            start = dict(agent="ensemble_dqn", env="CartPole", init_from=FORMAT_2 / run / source)
            config = plan_run(start, None).config
            assert (config.curiosity, config.dueling) == (0, is_dueling)


def test_a_saved_agent_is_restored_and_learns():
    agent = tfrl.Agent.restore(FORMAT_2 / "agent")
    assert agent.steps == 12
    # Each step had the reward 1, and ended its episode.
    assert agent.learn(200)["q_mean"] > 0.5


@pytest.mark.slow
def test_a_saved_agent_with_dict_observations_gives_its_outputs():
    agent = tfrl.Agent.restore(FORMAT_2 / "agent-dict", logdir=copy_of("agent-dict-logs"))
    agent.export("again")
    for model in ("again", FORMAT_2 / "agent-dict-export"):
        assert_the_recorded_outputs(model, FORMAT_2 / "agent-dict-export")
