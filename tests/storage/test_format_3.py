"""What was stored in format 3 still opens, gives the same outputs, and trains on."""

import shutil
from pathlib import Path

import pytest
from helpers import (
    ROOT,
    STORED,
    assert_the_recorded_outputs,
    last_checkpoint,
    long,
    run_command,
    slow,
)

import tfrl

FORMAT_3 = STORED / "3"
RUNS = sorted(path.name for path in FORMAT_3.glob("run-*"))
NEW_KINDS = set(RUNS) - {path.name for path in STORED.glob("2/run-*")}


def copy_of(name):
    return shutil.copytree(FORMAT_3 / name, Path("run"))


@pytest.mark.filterwarnings("ignore:Evaluation cut")
@pytest.mark.parametrize("name", [(slow if name in NEW_KINDS else long)(name) for name in RUNS])
def test_a_run_loads_exports_and_resumes(name, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")  # Some of the environments are there.
    before = last_checkpoint(copy_of(name))["agent"]
    run_command("export", logdir="run", output="from_checkpoint")
    for model in ("run", "from_checkpoint"):
        assert_the_recorded_outputs(model, FORMAT_3 / name)

    changes = dict(eval_max_episode_steps=5)
    if name in ("run-bc", "run-iql"):
        changes = dict(dataset=FORMAT_3 / "log.csv")
    run = tfrl.fit(logdir="run", resume=True, steps=2 * before["steps"], **changes)
    assert last_checkpoint(run.logdir)["agent"]["updates"] > before["updates"] > 0


@pytest.mark.slow
@pytest.mark.long
def test_a_race_goes_on():
    run = tfrl.fit(logdir=copy_of("race"), resume=True)
    assert {one["name"] for one in run.summary["leaderboard"]} == {"d3qn", "cma_es"}
    assert not any("error" in one for one in run.summary["leaderboard"])


@pytest.mark.parametrize("name", ["policy.onnx", "policy.tflite"])
def test_a_portable_file_acts_as_its_run_does(name):
    assert_the_recorded_outputs(FORMAT_3 / name, FORMAT_3 / "run-monitor")


@pytest.mark.slow
def test_a_saved_agent_gives_its_outputs():
    tfrl.Agent.restore(FORMAT_3 / "agent-dict").export("again")
    for model in ("again", FORMAT_3 / "agent-dict-export"):
        assert_the_recorded_outputs(model, FORMAT_3 / "agent-dict-export")
