import json
import math
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from helpers import ROOT, TINY, as_flags, cli, command, last_checkpoint
from numpy.testing import assert_equal

import tfrl
from tfrl.distributed.tasks import share_out
from tfrl.training.plan import plan_run
from tfrl.training.signals import StopSignals
from tfrl.sweep import run as run_sweep
from tfrl.sweeping.grid import Grid
from tfrl.sweeping.record import Sweep
from tfrl.sweeping.request import requested_sweep
from tfrl.sweeping.runner import Interrupted, Runner
from tfrl.sweeping.search import Search
from tfrl.sweeping.space import read_space

SEARCH = {"agent": "dqn", "env": "CartPole", "search": "space.yaml"}


class InstantTasks:
    """Two cores, on which a run gives an evaluation per poll: the nearer to 1e-3, the higher."""

    def __init__(self, signals, interrupt_at=None):
        self.signals, self.interrupt_at = signals, interrupt_at
        self.running, self.started = {}, []

    def total(self, resource):
        return {"CPU": 2, "GPU": 0}[resource]

    def start(self, name, share, function):
        assert len(self.running) < 2
        self.running[name] = function.args
        self.started.append(name)
        if len(self.started) == self.interrupt_at:
            self.signals.received = signal.SIGINT

    def wait(self, seconds):
        ended = {}
        for name, (settings, logdir) in self.running.items():
            log = logdir / "evaluations.csv"
            lines = (
                log.read_text() if log.exists() else "step,mean_return,std_return,wall_seconds\n"
            )
            score = -abs(math.log10(settings["learning_rate"]) + 3)
            if (logdir / ".tfrl-stop").exists():
                ended[name] = "stopped", ""
            elif lines.count("\n") == 6:
                ended[name] = "finished", ""
            else:
                log.write_text(f"{lines}1,{score},0,0\n")
        self.running = {name: run for name, run in self.running.items() if name not in ended}
        return ended


def instant_sweep(interrupt_at=None, **flags):
    folder, signals = Path("sweep"), StopSignals()
    folder.mkdir(exist_ok=True)
    sweep, tasks = requested_sweep(flags, Sweep.read(folder)), InstantTasks(signals, interrupt_at)
    study = Search(sweep) if sweep.space else Grid(sweep)
    assert study.run(Runner(sweep, folder, tasks, None, signals, print))
    return sweep, tasks.started


def test_a_search_prunes_resumes_and_reruns_its_winner_on_fresh_seeds():
    Path("space.yaml").write_text(
        "learning_rate: {low: 1e-5, high: 0.1, log: yes}\nhidden_sizes: [[8], '8,8']"
    )
    with pytest.raises(Interrupted):
        instant_sweep(interrupt_at=9, trials="12", seeds="1,2", gamma="0.9", **SEARCH)
    before = Sweep.read(Path("sweep"))
    sweep, started = instant_sweep()
    assert sweep.candidates[: len(before.candidates)] == before.candidates
    assert not set(started) & set(before.outcomes)
    rates = [candidate["learning_rate"] for candidate in sweep.candidates]
    assert len(set(rates)) == 12

    pruned = [name for name, outcome in sweep.outcomes.items() if outcome == "pruned"]
    assert any(
        len(Path("sweep", name, "evaluations.csv").read_text().split()) < 6 for name in pruned
    )
    best = min(range(12), key=lambda index: abs(math.log10(rates[index]) + 3))
    assert started[-3:] == [f"winner/trial{best:03}-seed{seed}" for seed in (3, 4, 5)]
    winner = plan_run({}, "sweep/winner.yaml").config
    assert (winner.learning_rate, winner.gamma, winner.env) == (rates[best], 0.9, "CartPole-v1")
    assert instant_sweep()[1] == []


def test_a_grid_can_grow_on_a_resume_but_keeps_its_settings():
    flags = dict(agents="dqn,c51", env="cartpole", steps="1e3", hidden_sizes="8,8")
    assert len(instant_sweep(**flags)[1]) == 6
    assert instant_sweep(seeds="3,4", **flags)[1] == [
        f"{a}-CartPole-v1-seed4" for a in ("dqn", "c51")
    ]
    with pytest.raises(tfrl.UsageError, match="--steps cannot change"):
        instant_sweep(steps="2e3")


@pytest.mark.parametrize(
    "stored", sorted((ROOT / "tests/stored").glob("*/sweep")), ids=lambda p: p.parent.name
)
def test_a_stored_sweep_resumes(stored):
    shutil.copytree(stored, "sweep")
    sweep, started = instant_sweep(trials="2")
    assert (len(sweep.candidates), started[0]) == (2, "trial001-seed1")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gamma: 0.9", "line 1: gamma needs a list"),
        ("\ngama: [0.9]", "line 2: Unknown setting 'gama'. Did you mean gamma"),
        ("gamma: {low: 0.9, high: 2}", "gamma must be from 0 to 1"),
        ("gamma: {low: 0.9, hihg: 1}", "Did you mean high"),
        ("gamma: {low: 0, high: 1, log: true}", "above 0"),
        ("loss: {low: huber, high: squared}", "list of choices"),
        ("seed: [1, 2]", "seed cannot be searched"),
        ("# nothing", "is empty"),
    ],
)
def test_a_bad_search_space_is_refused_by_line(text, message):
    Path("space.yaml").write_text(text)
    with pytest.raises(tfrl.UsageError, match=message):
        read_space(Path("space.yaml"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (dict(agents="dqn,rainbo", envs="CartPole"), "Did you mean rainbow"),
        (dict(agents="dqn", envs="CartPole,Acrobt"), "Did you mean Acrobot"),
        (dict(agents="dqn", envs="CartPole,cartpole-v1"), "twice"),
        (dict(agents="dqn", envs="Pendulum"), "These agents can"),
        (dict(agents="dqn", envs="CartPole", seeds="1,1"), "no repeats"),
        (dict(agents="dqn", envs="CartPole", trials="3"), "no effect without --search"),
        (dict(agents="dqn", envs="CartPole", address="nowhere"), "Nothing answers"),
        (dict(SEARCH, final_seeds="1"), "must differ"),
        (dict(SEARCH, gamma="0.5"), "both searched and set"),
        (dict(SEARCH, logdir="."), "not empty"),
    ],
)
def test_bad_usage_is_refused_before_anything_is_written(flags, message):
    Path("space.yaml").write_text("gamma: [0.9]")
    with pytest.raises(tfrl.UsageError, match=message):
        run_sweep(flags)
    assert os.listdir() == ["space.yaml"]


@pytest.mark.parametrize(
    ("cores", "gpus", "at_once", "wanted", "share"),
    [
        (16, 0, 4, 16, (4, 0)),
        (16, 0, 4, 1, (1, 0)),
        (2, 1, 9, 2, (1, 0.5)),
        (16, 2, 5, 16, (3, 1 / 3)),
        (16, 4, 2, 16, (8, 1)),
    ],
)
def test_cores_and_gpus_are_shared_out(cores, gpus, at_once, wanted, share):
    assert share_out(cores, gpus, at_once, wanted) == share


def test_a_real_sweep_survives_a_failure_and_ctrl_c_and_equals_train():
    flags = as_flags(**TINY | dict(agent="dqn", steps=6000, eval_every_steps=0))
    sweep = ["--logdir=s", "--envs=CartPole,toys:Unlucky", "--seeds=7", *flags]
    episodes = Path("s/dqn-CartPole-v1-seed7/episodes.csv")
    with subprocess.Popen(command("sweep", *sweep), start_new_session=True) as job:
        try:
            while job.poll() is None and not (episodes.exists() and episodes.stat().st_size > 99):
                time.sleep(0.02)
        finally:
            os.killpg(job.pid, signal.SIGINT)
    assert job.returncode == 130
    assert 0 < last_checkpoint(episodes.parent)["agent"]["steps"] < 6000

    done = cli("sweep", "--resume", "--logdir=s", status=1)
    assert "the simulator broke" in done.stderr
    assert "toys.py" in Path("s/dqn-toys_Unlucky-seed7/error.txt").read_text()
    assert sorted(json.loads(Path("s/sweep.json").read_text())["outcomes"].values()) == [
        "failed",
        "finished",
    ]
    cli("train", "--logdir=alone", "--env=CartPole", "--seed=7", *flags)
    assert_equal(last_checkpoint(episodes.parent)["agent"], last_checkpoint("alone")["agent"])
