import collections
import json
import math
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import toys
from helpers import STORED, TINY, as_flags, cli, command, last_checkpoint
from numpy.testing import assert_equal

import tfrl
from tfrl.cli.sweep import run as run_sweep
from tfrl.config.files import config_text
from tfrl.sweeping.runner import Interrupted, Runner, run_trial
from tfrl.sweeping.strategies import Grid, Search
from tfrl.sweeping.sweep import Sweep, requested_sweep
from tfrl.training.config import SCHEMA
from tfrl.training.resolve import plan_run
from tfrl.training.signals import StopSignals

SEARCH = {"agent": "dqn", "env": "CartPole", "search": "space.yaml"}


class InstantTasks:
    """Two cores. At each poll a run scores its seed, less how far its rate is from 1e-3."""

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
            score = settings["seed"] - abs(math.log10(settings["learning_rate"]) + 3)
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


def test_a_search_without_pruning_finishes_every_trial_and_scores_the_mean_of_its_seeds(capsys):
    Path("space.yaml").write_text("learning_rate: {low: 1e-5, high: 0.1, log: yes}")
    sweep, _ = instant_sweep(trials="7", seeds="1,3", prune=False, **SEARCH)
    assert set(sweep.outcomes.values()) == {"finished"}
    nearest = min(abs(math.log10(one["learning_rate"]) + 3) for one in sweep.candidates)
    assert f"wins with {2 - nearest:.1f}:" in capsys.readouterr().out


def test_a_search_with_constraints_picks_among_those_that_keep_them(monkeypatch, capsys):
    def summary(folder):
        """Low rates earn more, and the lowest by losing too much."""
        rate = Sweep.read(Path("sweep")).candidates[int(str(folder.path).split("trial")[1][:3])]
        lost = -math.log10(rate["learning_rate"])
        limit = {"constraint": "prob <= 2.5", "value": lost, "interval": None}
        return {"mean_return": lost, "constraints": [limit]}

    monkeypatch.setattr("tfrl.storage.folder.RunFolder.summary", summary)
    Path("space.yaml").write_text("learning_rate: {low: 1e-5, high: 0.1, log: yes}")
    task = SEARCH | dict(env="Taxi", constraints="prob <= 2.5")
    sweep, _ = instant_sweep(trials="7", **task)
    assert set(sweep.outcomes.values()) == {"finished"}
    scores = [-math.log10(one["learning_rate"]) for one in sweep.candidates]
    assert max(scores) > 2.5
    assert f"wins with {max(x for x in scores if x <= 2.5):.1f}:" in capsys.readouterr().out


def test_a_search_in_which_every_trial_fails_has_no_winner(monkeypatch):
    def fail(tasks, seconds):
        return {tasks.running.popitem()[0]: ("failed", "It broke.")} if tasks.running else {}

    monkeypatch.setattr(InstantTasks, "wait", fail)
    Path("space.yaml").write_text("gamma: [0.9, 0.95]")
    with pytest.raises(tfrl.RunError, match="No trial finished"):
        instant_sweep(trials="2", **SEARCH)
    assert not Path("sweep/winner.yaml").exists()


def test_a_stored_sweep_is_never_overwritten():
    flags = dict(agents="dqn", envs="CartPole", seeds="1")
    instant_sweep(**flags)
    stored = Path("sweep/sweep.json")
    # With this address, a sweep that was not refused would end before it started Ray.
    flags |= dict(logdir="sweep", address="nowhere")
    with pytest.raises(tfrl.UsageError, match="already holds a sweep"):
        run_sweep(flags)
    for damaged in (stored.read_text()[:-9], "[]", '{"format_version": 3, "agnts": []}'):
        stored.write_text(damaged)
        with pytest.raises(tfrl.UsageError, match="is damaged"):
            run_sweep(flags | dict(resume=True))
        assert stored.read_text() == damaged


def test_a_grid_can_grow_on_a_resume_but_keeps_its_settings():
    flags = dict(agents="dqn,c51", env="cartpole", steps="1e3", hidden_sizes="8,8")
    assert len(instant_sweep(**flags)[1]) == 6
    assert instant_sweep(seeds="3,4", **flags)[1] == [
        f"{a}-CartPole-v1-seed4" for a in ("dqn", "c51")
    ]
    with pytest.raises(tfrl.UsageError, match="--steps cannot change"):
        instant_sweep(steps="2e3")


@pytest.mark.parametrize("stored", sorted(STORED.glob("*/sweep")), ids=lambda p: p.parent.name)
def test_a_stored_sweep_resumes(stored):
    shutil.copytree(stored, "sweep")
    sweep, started = instant_sweep(trials="2")
    assert (len(sweep.candidates), started[0]) == (2, "trial001-seed1")


@pytest.mark.parametrize(("version", "clip", "is_masked"), [(1, 4, False), (3, 1, True)])
def test_a_stored_sweeps_new_runs_are_like_its_old_ones(version, clip, is_masked):
    Path("sweep").mkdir()
    stored = dict(file_settings={"reward_clip": 1.0}, flag_settings={"reward_scale": 0.25})
    stored |= dict(format_version=version, agents=["dqn"], envs=["Taxi"], seeds=[1])
    Path("sweep/sweep.json").write_text(json.dumps(stored))
    for seeds in ("1", "1,2"):  # The first resume writes the file again.
        config = instant_sweep(seeds=seeds)[0].plan(agent="dqn", env="Taxi").config
        assert (config.reward_clip, config.action_mask) == (clip, is_masked)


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


DAWDLER = """
import os, time
from gymnasium.envs.classic_control import CartPoleEnv

class Pole(CartPoleEnv):
    def step(self, action):
        time.sleep(0 if os.path.exists("hurry") else 0.02)
        return super().step(action)
"""


@pytest.mark.slow
def test_a_real_sweep_survives_a_failure_and_ctrl_c_and_equals_train(monkeypatch):
    Path("dawdler.py").write_text(DAWDLER)
    settings = TINY | dict(agent="dqn", steps=600, eval_every_steps=0)
    sweep = ["--logdir=s", "--envs=dawdler:Pole,toys:Unlucky", "--seeds=7", *as_flags(**settings)]
    episodes = Path("s/dqn-dawdler_Pole-seed7/episodes.csv")
    with subprocess.Popen(command("sweep", *sweep), start_new_session=True) as job:
        try:
            while job.poll() is None and not (episodes.exists() and episodes.stat().st_size > 99):
                time.sleep(0.02)
        finally:
            os.killpg(job.pid, signal.SIGINT)
    assert job.returncode == 130
    assert 0 < last_checkpoint(episodes.parent)["agent"]["steps"] < 600

    Path("hurry").touch()
    done = cli("sweep", "--resume", "--logdir=s", status=1)
    assert "the simulator broke" in done.stderr
    assert "toys.py" in Path("s/dqn-toys_Unlucky-seed7/error.txt").read_text()
    assert sorted(json.loads(Path("s/sweep.json").read_text())["outcomes"].values()) == [
        "failed",
        "finished",
    ]
    monkeypatch.syspath_prepend(".")
    tfrl.fit(logdir="alone", env="dawdler:Pole", seed=7, **settings)
    assert_equal(last_checkpoint(episodes.parent)["agent"], last_checkpoint("alone")["agent"])


class ScriptedTasks:
    """A large cluster, on which each run loses its process so many times and then finishes."""

    def __init__(self, losses=0, gpus=0):
        self.losses, self.gpus, self.most_at_once = losses, gpus, 0
        self.starts, self.shares, self.running = collections.Counter(), {}, []

    def total(self, resource):
        return {"CPU": 64, "GPU": self.gpus}[resource]

    def start(self, name, share, function):
        self.starts[name] += 1
        self.shares[name] = share
        self.running.append(name)
        self.most_at_once = max(self.most_at_once, len(self.running))

    def wait(self, seconds):
        name = self.running.pop(0)
        is_lost = self.starts[name] <= self.losses
        return {name: RuntimeError("details\nThe worker died.") if is_lost else ("finished", "")}


def grid_on(tasks, parallel=None, **flags):
    """Returns each run's outcome, and what the sweep said."""
    sweep, said = requested_sweep(dict(agents="dqn", envs="CartPole", seeds="1") | flags, None), []
    Path("sweep").mkdir(exist_ok=True)
    Grid(sweep).run(Runner(sweep, Path("sweep"), tasks, parallel, StopSignals(), said.append))
    return list(Sweep.read(Path("sweep")).outcomes.values()), said


@pytest.mark.parametrize(
    ("losses", "starts", "outcome"), [(1, 2, "finished"), (3, 4, "finished"), (99, 4, "failed")]
)
def test_a_run_whose_process_is_lost_is_retried_three_times(losses, starts, outcome):
    tasks = ScriptedTasks(losses)
    outcomes, said = grid_on(tasks, seeds="1,2")
    assert (list(tasks.starts.values()), outcomes) == ([starts] * 2, [outcome] * 2)
    assert ("Its process was lost: The worker died." in said[0]) == (outcome == "failed")


@pytest.mark.parametrize(("device", "gpus"), [("auto", 0.25), ("cpu", 0)])
def test_at_most_four_runs_share_a_gpu(device, gpus):
    tasks = ScriptedTasks(gpus=1)
    grid_on(tasks, seeds=",".join(map(str, range(12))), device=device)
    assert [share.gpus for share in tasks.shares.values()] == [gpus] * 12


@pytest.mark.parametrize(("parallel", "threads", "at_once"), [(2, 1, 2), (None, 20, 3)])
def test_parallel_or_the_cores_limit_the_runs_at_once(parallel, threads, at_once):
    grid_on(tasks := ScriptedTasks(), parallel, seeds="1,2,3,4,5", threads=threads)
    assert tasks.most_at_once == at_once
    assert [share.cores for share in tasks.shares.values()] == [threads] * 5


def test_an_agent_that_cannot_act_in_an_environment_fails_alone():
    outcomes, said = grid_on(tasks := ScriptedTasks(), envs="Pendulum,CartPole")
    assert (outcomes, list(tasks.starts)) == (["failed", "finished"], ["dqn-CartPole-v1-seed1"])
    assert "These agents can" in said[0]


def test_a_node_that_cannot_see_the_sweeps_folder_writes_nothing():
    outcome, cause = run_trial(dict(agent="dqn", env="toys:Unlucky"), Path("unmounted"))
    assert (outcome, os.listdir()) == ("failed", [])
    assert "shared storage" in cause


def test_a_run_reserves_memory_for_its_replay_and_its_process():
    reserved = []
    for capacity in (1, 1_000_001):
        grid_on(tasks := ScriptedTasks(), replay_capacity=capacity, prioritized=False)
        reserved += [share.memory_bytes for share in tasks.shares.values()]
    assert reserved[0] > 1e9
    # Two observations of four floats, an action, a reward, a discount and two links.
    assert reserved[1] - reserved[0] == 1_000_000 * (2 * 16 + 8 + 8 + 8 + 2 * 4)


def finished_search():
    Path("space.yaml").write_text("learning_rate: {low: 1e-5, high: 0.1, log: yes}")
    instant_sweep(trials="2", **SEARCH)
    return Path("sweep/winner.yaml")


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text + b"steps: 5000\n",
        lambda text: text + b"# The best so far.\n",
        lambda text: text.replace(b"dqn", b"c51"),
        lambda text: b"[not: yaml \xff",
    ],
)
def test_an_edited_winner_survives_a_resume(edit):
    winner = finished_search()
    winner.write_bytes(edited := edit(winner.read_bytes()))
    with pytest.warns(UserWarning, match="winner.yaml.*Then resume"):
        instant_sweep(trials="4")
    assert winner.read_bytes() == edited


def test_an_untouched_winner_is_replaced_by_a_better_one():
    before = finished_search().read_text()
    sweep, _ = instant_sweep(trials="12")
    rates = [candidate["learning_rate"] for candidate in sweep.candidates]
    best = min(rates, key=lambda rate: abs(math.log10(rate) + 3))
    assert Path("sweep/winner.yaml").read_text() != before
    assert plan_run({}, "sweep/winner.yaml").config.learning_rate == best


def test_a_run_replaces_and_removes_only_its_own_error_file(monkeypatch):
    def outcomes(logdir):
        for is_mended in (False, False, True):
            monkeypatch.setattr(toys.Unlucky, "is_mended", is_mended)
            yield run_trial(TINY | dict(agent="dqn", env="toys:Unlucky", steps=8), logdir)

    for name in ("ours", "theirs"):
        Path(name).mkdir()
    Path("theirs/error.txt").write_text("My notes on an error.")
    for outcome, cause in outcomes(Path("ours")):
        assert Path("ours/error.txt").exists() == ("error.txt" in cause) == (outcome == "failed")
    assert outcome == "finished"
    results = list(outcomes(Path("theirs")))
    assert [outcome for outcome, _ in results] == ["failed", "failed", "finished"]
    assert "the simulator broke" in results[0][1]
    assert "error.txt" not in results[0][1]
    assert Path("theirs/error.txt").read_text() == "My notes on an error."


class TasksInThisProcess(ScriptedTasks):
    def start(self, name, share, function):
        self.running.append({name: function()})

    def wait(self, seconds):
        return self.running.pop(0) if self.running else {}


def test_an_array_in_a_runs_config_reaches_the_runs_of_a_sweep():
    given = TINY | dict(steps=8, env_kwargs={"prices": np.linspace(1, 2, 25_000)})
    Path("market.yaml").write_text(config_text(SCHEMA.parse_all(given), {}))
    outcomes, said = grid_on(TasksInThisProcess(), envs="toys:Market", config="market.yaml")
    assert (outcomes, said[-1][-11:]) == (["finished"], "scores 4.0.")


FOREIGN_NAMES = ("notes.txt", "error.txt", ".stop", "sweep.json.bak", "7/readme", "winner.yml")


def scatter(foreign):
    folders = [path for path in Path("sweep").glob("**/") if ".tfrl-" not in str(path)]
    for path in (folder / name for folder in folders for name in FOREIGN_NAMES):
        if not path.exists() and "7" not in path.parts[:-2]:
            path.parent.mkdir(exist_ok=True)
            foreign[path] = f"Mine, at {path}.".encode()
            path.write_bytes(foreign[path])


def test_foreign_files_survive_the_resumes_of_a_search():
    Path("space.yaml").write_text("learning_rate: {low: 1e-5, high: 0.1, log: yes}")
    with pytest.raises(Interrupted):
        instant_sweep(interrupt_at=5, trials="8", **SEARCH)
    foreign = {}
    for trials in (8, 10):
        scatter(foreign)
        assert len(instant_sweep(trials=str(trials))[0].candidates) == trials
        assert {path: path.read_bytes() for path in foreign} == foreign


@pytest.mark.slow
def test_foreign_files_survive_in_a_run_that_a_sweep_resumes():
    settings = TINY | dict(checkpoint_every_steps=16, eval_every_steps=32, keep_checkpoints=1)
    logdir, foreign = Path("sweep/dqn-CartPole-v1-seed1"), {}
    settings |= dict(keep_exports=1)
    tfrl.fit("dqn", "CartPole", logdir=logdir, callback=lambda at: at.step >= 32, **settings)
    scatter(foreign)
    assert grid_on(TasksInThisProcess(), **settings)[0] == ["finished"]
    assert last_checkpoint(logdir)["agent"]["steps"] == 64
    assert {path: path.read_bytes() for path in foreign} == foreign
