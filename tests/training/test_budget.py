import re

import pytest
from helpers import Crash, codes, last_checkpoint, long, without_wall_time
from numpy.testing import assert_equal
from timed import Timed, simulated_time  # noqa: F401

import tfrl
from tfrl.experience import footprint
from tfrl.training import budget
from tfrl.training.config import SCHEMA
from tfrl.training.resolve import open_plan, plan_run

SMALL = dict(hidden_sizes=(8,), execution="graph", progress=False, eval_every_steps=400)
DQN = SMALL | dict(agent="dqn", env=Timed, num_envs=4, batch_size=8, updates_per_step=0.125)


@pytest.fixture
def clock(simulated_time):  # noqa: F811
    return simulated_time


@pytest.mark.parametrize(
    ("text", "seconds"),
    [(90, 90), ("90s", 90), ("1.5 min", 90), ("5M", 300), ("2h", 7200), ("1h 30m", 5400)],
)
def test_a_time_is_read_in_any_unit(text, seconds):
    assert SCHEMA.parse("time_budget", text) == seconds


@pytest.mark.parametrize("text", [0, -5, "soon", "500ms", "1:30", "1h30", "5d", True, "1e999"])
def test_a_time_that_is_unclear_is_refused(text):
    with pytest.raises(tfrl.UsageError, match="such as 90s, 5m or 2h"):
        SCHEMA.parse("time_budget", text)


@pytest.mark.parametrize(
    ("steps", "capacity"), [(150_000, 50_000), (900_000, 300_000), (10**8, 1_000_000)]
)
def test_an_actor_critics_replay_grows_with_a_long_run_as_far_as_memory_allows(
    steps, capacity, monkeypatch
):
    task = dict(agent="sac", env="Pendulum")
    assert plan_run(task | dict(steps=steps), None).config.replay_capacity == capacity
    timed = plan_run(task | dict(time_budget="1h"), None)
    assert timed.with_steps(steps).config.replay_capacity == capacity
    monkeypatch.setattr(footprint, "machine_bytes", lambda: 4 * timed.replay_bytes)
    assert timed.with_steps(steps).config.replay_capacity == min(capacity, 100_000)


def outcome(run):
    state = last_checkpoint(run.logdir)
    logs = [without_wall_time(rows) for rows in (run.episodes, run.evaluations)]
    return state["agent"]["variables"], run.summary["delivered_step"], logs


@pytest.mark.parametrize("later", [0.03, long(0.01), long(0.003)])
def test_a_run_ends_in_time_at_any_pace_and_its_config_repeats_it(clock, later):
    clock.seconds_per_step = lambda now: 0.01 if now < 5 else later
    run = tfrl.fit(time_budget="20s", **DQN)
    assert 15 < clock.now <= 22
    assert run.summary["simulator_steps"] == clock.steps
    config, planned = run.config, run.config.budget_steps["planned"]
    assert (config.steps, config.learning_rate_decay_steps) == (run.steps, planned)
    assert (run.steps > planned, run.steps < planned) == (later < 0.01, later > 0.01)
    assert ("stopped_early" in codes(run)) == (later > 0.01)
    clock.seconds_per_step = lambda now: 1
    again = tfrl.fit(config=run.logdir / "config.yaml", progress=False)
    assert_equal(outcome(again), outcome(run))


@pytest.mark.long
@pytest.mark.parametrize("agent", [dict(agent="cma_es"), dict(agent="ppo", rollout_steps=16)])
def test_agents_that_learn_in_long_cycles_end_in_time_and_repeat(clock, agent):
    clock.seconds_per_step = lambda now: 0.002 if now < 10 else 0.004
    run = tfrl.fit(env=Timed, time_budget=20, **SMALL | agent)
    assert 15 < clock.now <= 22
    assert run.steps == run.config.steps
    assert_equal(outcome(tfrl.fit(config=run.logdir / "config.yaml")), outcome(run))


@pytest.mark.long
def test_a_crashed_run_resumes_to_the_steps_that_were_chosen(clock):
    def crash(progress):
        if progress.step >= 700:
            raise Crash

    with pytest.raises(Crash):
        tfrl.fit(time_budget=20, logdir="run", callback=crash, **DQN)
    resumed = tfrl.fit(logdir="run", resume=True, progress=False)
    assert resumed.steps == resumed.config.budget_steps["planned"]
    assert_equal(outcome(tfrl.fit(config="run/config.yaml")), outcome(resumed))
    longer = tfrl.fit(logdir="run", resume=True, steps=resumed.steps + 80, progress=False)
    assert (longer.steps, longer.config.budget_steps) == (resumed.steps + 80, {})


class Lasting(Timed):
    def __init__(self, length):
        super().__init__()
        self.length = length

    def step(self, action):
        return *super().step(action)[:2], False, self.forks == self.length, {}


@pytest.mark.parametrize(("length", "expected"), [(90, 90), (None, 300)])
def test_a_slow_simulator_with_no_declared_limit_has_time_for_its_verdict(clock, length, expected):
    settings = dict(agent="d3qn", env=Lasting, env_kwargs=dict(length=length), time_budget=150)
    whole = budget.Budget(150, 150)
    with open_plan(settings, None) as (plan, probed, _):
        plan, costs = budget.measured(plan, probed, whole.seconds)
    plan = budget.with_bounded_episodes(plan, costs, whole)
    assert costs.within(plan).episode_steps == expected
    assert costs.within(plan).of_the_end(plan, 0, None) < 0.25 * whole.seconds


def test_a_budget_that_is_too_short_says_what_would_do(clock, tmp_path):
    clock.seconds_per_step = lambda now: 0.5
    with pytest.raises(tfrl.UsageError, match="500 ms a step") as refusal:
        tfrl.fit(time_budget="1m", **DQN)
    assert not list(tmp_path.iterdir())
    enough = re.search(r"time_budget=(\w+) would do", str(refusal.value))[1]
    clock.now = 0
    run = tfrl.fit(time_budget=enough, steps=300, **DQN)
    assert clock.now <= SCHEMA.parse("time_budget", enough)
    assert run.steps == run.config.steps == 304


def test_a_sweep_leaves_the_steps_and_their_schedules_to_each_run():
    settings = plan_run(dict(agent="dqn", env=Timed, time_budget=60), None).settings_to_repeat()
    assert settings.keys().isdisjoint({"steps", "epsilon_decay_steps", "warmup_steps"})
    assert {"time_budget", "learning_rate"} <= settings.keys()


@pytest.mark.parametrize("paused_step", [1, 3, 8, 20, 60, 200])
def test_one_pause_is_not_taken_for_the_simulators_cost(clock, paused_step):
    with open_plan(dict(agent="dqn", env=Timed, time_budget=60), None) as (plan, probed, _):
        at = clock.steps + paused_step
        clock.seconds_per_step = lambda now: 0.3 if clock.steps == at else 1e-4
        assert budget.measured(plan, probed, 60)[1].step == pytest.approx(1e-4, rel=0.5)


def test_a_costly_step_that_recurs_is_the_simulators_cost(clock):
    class SlowToEnd(Timed):
        def step(self, action):
            outcome = super().step(action)
            clock.now += 0.3 * any(outcome[2:4])
            return outcome

    clock.seconds_per_step = lambda now: 1e-4
    with open_plan(dict(agent="dqn", env=SlowToEnd, time_budget=60), None) as (plan, probed, _):
        costs = budget.measured(plan, probed, 60)[1]
    assert costs.step * costs.episode_steps == pytest.approx(0.3, rel=0.1)
