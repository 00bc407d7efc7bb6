import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import psutil
import pytest
import toys
from game_toys import Shifts
from helpers import ROOT, Crash, as_flags, command, last_checkpoint, run_command
from numpy.testing import assert_equal
from timed import Timed, simulated_time  # noqa: F401

import tfrl
from tfrl.automl import candidates, lanes, laps, start
from tfrl.automl.candidates import Candidate, field_for, leaderboard
from tfrl.common.errors import RunError
from tfrl.training.budget import Costs
from tfrl.training.resolve import plan_run

ORDINARY = {"config.yaml", "summary.json", "checkpoints", "export", "best"}


def field(env="CartPole", step=1e-5, length=100, seconds=180, cores=2, **given):
    plan = plan_run(dict(agent="auto", env=env, **given), None)
    return field_for(plan, Costs(step, length), given, seconds, cores)


def names(of):
    return [one.name for one in of]


def test_candidates_suit_the_simulators_cost_and_the_time():
    cheap = field()
    assert (names(cheap.candidates), len(cheap.ends)) == (["d3qn", "cma_es", "ppo"], 3)
    assert (names(field(seconds=30).candidates), field(seconds=30).ends) == (
        ["d3qn", "cma_es"],
        [1],
    )
    assert names(field("Pendulum", 2e-4, 1_000).candidates) == ["sac", "ppo"]
    assert names(field(step=2e-3).candidates) == ["d3qn", "d3qn gamma=0.96"]
    assert [x.settings for x in field(step=0.01).candidates] == [dict(agent="d3qn", env_workers=2)]
    assert names(field(recurrent="gru").candidates) == ["d3qn", "ppo"]
    assert len(set(names(field(cores=16).candidates))) == 16


@pytest.mark.parametrize("cores", [2, 3, 4])
def test_sac_shares_no_core_in_the_first_round(cores):
    race = field("Pendulum", cores=cores)
    entrants = names(race.first_round())
    assert sorted(entrants) == sorted(names(race.candidates))
    assert len(entrants) > cores
    assert ["sac"] in [entrants[core::cores] for core in range(cores)]


def scored(name, *returns, **facts):
    return Candidate(name, {"agent": name.split()[0]}, returns=list(returns), **facts)


def test_each_kind_keeps_a_place_until_the_last_round_and_limits_come_first():
    search, learner = scored("cma_es", 1, 1), scored("ppo", 5, 5, 0)
    unsafe, failed = scored("sac", 9, 9, shortfall=0.1), scored("td3", 9, error="No.")
    everyone = [search, unsafe, failed, scored("d3qn", 4, 4, 99), learner]
    race = candidates.Field(everyone, [0.3, 0.6, 1], lanes=2, polishes=True)
    assert race.next_round(everyone, is_last=False) == [learner, search]
    assert race.next_round([search, learner], is_last=True) == [learner]
    assert race.to_polish(everyone) == [learner]


def with_actions(space):
    return lambda: gym.wrappers.TransformAction(gym.make("CartPole-v1"), lambda _: 0, space)


def test_the_agent_that_weighs_a_few_combinations_is_not_judged_early():
    race = field(with_actions(gym.spaces.MultiBinary(3)))
    for score, one in enumerate(race.candidates):
        one.returns = [score, score]
    assert names(race.next_round(race.candidates, is_last=True)) == ["d3qn", "ppo"]
    assert (len(race.ends), race.polishes) == (2, False)
    assert field(with_actions(gym.spaces.MultiBinary(3)), cores=4).polishes
    for space in gym.spaces.MultiBinary(6), gym.spaces.MultiBinary(1), gym.spaces.Discrete(8):
        assert not any(one.stays for one in field(with_actions(space)).candidates)


def test_in_a_team_the_q_agent_races_ppo_to_the_end():
    assert names(field(Shifts, seconds=30).candidates) == ["ppo", "d3qn"]
    race = field(Shifts)
    for one, score in zip(race.candidates, (3, 1, 2), strict=True):
        one.returns = [score, score]
    assert names(race.next_round(race.candidates, is_last=True)) == ["d3qn", "ppo"]


def test_a_leaderboard_compares_on_the_episodes_that_both_played():
    winner, early = scored("ppo", 110, 10, 0), scored("d3qn", 100)
    board = leaderboard(winner, [scored("sac", error="No."), early, winner])
    assert [(x["name"], x["mean_return"]) for x in board] == [
        ("ppo", 40),
        ("d3qn", 30),
        ("sac", None),
    ]
    assert board[2]["error"] == "No."


@pytest.fixture
def short_race(simulated_time, monkeypatch):  # noqa: F811
    """Three candidates and three rounds, in a few thousand steps."""
    limits = dict(_STEPS_TO_RACE=0, _STEPS_FOR_PPO=0, _EPISODES_FOR_A_SEARCH=0)
    for name, value in (limits | dict(_TO_POLISH=0, _FOR_A_THIRD=0)).items():
        monkeypatch.setattr(candidates, name, value)
    monkeypatch.setattr(start, "available_cores", lambda: 1)
    settings = dict(num_envs=4, batch_size=8, updates_per_step=0.03, execution="graph")
    return settings | dict(agent="auto", env=Timed, time_budget=80, logdir="run", progress=False)


def break_ppo(monkeypatch):
    def train(settings, *arguments, **keywords):
        if settings["agent"] == "ppo":
            raise ZeroDivisionError("by design")
        return real(settings, *arguments, **keywords)

    real = laps.train
    monkeypatch.setattr(laps, "train", train)


@pytest.mark.slow
def test_a_race_outlives_a_failure_and_a_crash_and_leaves_a_run_that_repeats(
    short_race,
    simulated_time,  # noqa: F811
    monkeypatch,
):
    def crash(progress):
        if simulated_time.now > 30:
            raise Crash

    break_ppo(monkeypatch)
    with pytest.raises(Crash):
        tfrl.fit(callback=crash, **short_race)
    simulated_time.now = 0
    run = tfrl.fit(logdir="run", resume=True, progress=False)
    assert 0.5 * 80 < simulated_time.now <= 0.72 * 80 * 1.1  # The first round is not played again.

    board = run.summary["leaderboard"]
    assert {x["name"] for x in board} == {"d3qn", "cma_es", "ppo", "d3qn + cma_es"}
    assert board[-1]["error"] == "ZeroDivisionError: by design"
    assert (board[0]["steps"], board[0]["mean_return"]) == (run.steps, 8)
    assert run.summary["mean_return"] == 8
    assert set(os.listdir("run")) >= ORDINARY and not Path("run/candidates").exists()
    assert "d3qn + cma_es" in run._repr_html_()
    run_command("report", folders=["run"], output="report.html")
    assert "d3qn + cma_es" in Path("report.html").read_text()

    again = tfrl.fit(config="run/config.yaml", progress=False)
    assert_equal(*(last_checkpoint(x.logdir)["agent"]["variables"] for x in (again, run)))
    assert tfrl.fit(resume=True, **short_race).summary["leaderboard"] == board


def test_if_every_candidate_fails_the_first_cause_is_given(short_race, monkeypatch):
    def train(settings, *arguments, **keywords):
        raise RunError(f"{settings['agent']} met a broken simulator.")

    monkeypatch.setattr(laps, "train", train)
    with pytest.raises(RunError, match="d3qn met a broken simulator"):
        tfrl.fit(**short_race)


class Errand:
    def __init__(self, status):
        self.status = status

    def run(self):
        print("This must not reach the pipe.")
        return os._exit(self.status) if self.status else laps.Outcome(steps=os.getpid())


@pytest.mark.slow
def test_a_lane_is_reused_and_one_that_dies_is_replaced():
    def outcome(status):
        pool.start("one", Errand(status))
        return pool.wait(60)["one"]

    pool = lanes.ProcessLanes()
    first, second, lost, third = map(outcome, (0, 0, 7, 0))
    pool.close()
    assert first.steps == second.steps != third.steps
    assert "status 7" in str(lost.error)
    assert not psutil.pid_exists(third.steps)


@pytest.mark.long
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_race_in_processes_takes_them_with_it_and_resumes(number):
    settings = dict(agent="auto", env="toys:Signpost", time_budget="9m", steps=10_000)
    process = subprocess.Popen(command("train", *as_flags(logdir="run", **settings)))
    while not list(Path("run").glob("candidates/d3qn/checkpoints/[0-9]*")):
        assert process.poll() is None
        time.sleep(0.1)
    children = psutil.Process(process.pid).children()
    process.send_signal(number)
    assert process.wait(60) in (128 + number, -number)
    assert len(children) >= 2
    assert not psutil.wait_procs(children, 30)[1]
    subprocess.run(command("train", "--logdir=run", "--resume"), check=True)
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["mean_return"] == 8
    assert not any("error" in row for row in summary["leaderboard"])
    assert tfrl.load("run").act(toys.Signpost().reset(seed=0)[0]) in (0, 1)


@pytest.mark.long
def test_a_race_runs_on_a_cluster():
    tool = [sys.executable, ROOT / "tools/cluster.py", "race"]
    done = subprocess.run(tool, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    assert len(re.findall(r"\| -?\d+ \|$", done.stdout, re.MULTILINE)) == 4, done.stdout
