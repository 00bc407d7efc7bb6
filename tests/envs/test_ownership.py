"""Instances, vectors, lone simulators, faults, wrappers and old habits."""

import functools
import random
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import simulators
import toys
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from helpers import OFTEN, codes, last_checkpoint, long, replay_of, slow, tiny_fit, transitions
from numpy.testing import assert_array_equal, assert_equal
from simulators import Lamp, press_if_lit

import tfrl
from tfrl.evaluation.verdict import verdict
from tfrl.training.resolve import plan_run

ALONE = dict(num_envs=1, baseline=press_if_lit, eval_every_steps=20)


def played(env, **settings):
    """A run that ends within its warm-up, which spares the tracing of an update."""
    return tiny_fit("dqn", env, warmup_steps=400, **settings)


def plan_for(env, **settings):
    return plan_run(dict(agent="dqn", env=env, **settings), None)


@pytest.mark.parametrize(
    ("env", "shares", "repeats", "is_global"),
    [
        ("Lamp", False, True, False),
        ("OldHabits", False, True, False),
        ("Jams", False, True, False),
        ("GloballySeeded", False, True, False),
        ("Sampled", False, True, False),
        ("OneSwitchboard", True, True, False),
        ("GlobalCoin", False, False, True),
        ("GlobalCoinAndSwitchboard", True, False, True),
        ("RealCoin", False, False, False),
    ],
)
def test_a_probe_tells_the_kinds_apart_and_leaves_the_global_generators(
    env, shares, repeats, is_global
):
    before = random.getstate()
    plan = plan_for(f"simulators:{env}")
    traits = plan.traits
    assert (traits.shares_state, traits.is_repeatable) == (shares, repeats)
    assert traits.uses_global_generators == is_global
    assert plan.config.num_envs == (1 if shares else 16)
    assert random.getstate() == before


@pytest.mark.parametrize("env", ["BipedalWalker", "LunarLander", "Hopper", "Taxi", "Blackjack"])
def test_sound_simulators_pass_the_probe(env):
    traits = plan_run(dict(agent="auto", env=env), None).traits
    assert (traits.why_lone, traits.is_repeatable) == (None, True)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["instance", "same object", "opens once"])
def test_a_lone_simulator_is_never_interrupted_and_is_closed_only_by_its_owner(kind, monkeypatch):
    monkeypatch.setattr(simulators.OpensOnce, "made", [])
    lamp = Lamp()
    env = {"instance": lamp, "same object": lambda: lamp, "opens once": simulators.OpensOnce}[kind]
    run = played(env, **ALONE)
    lamp = simulators.OpensOnce.made[0] if kind == "opens once" else lamp
    assert (lamp.interruptions, lamp.rounds_left, lamp.closed) == (0, 0, kind != "instance")
    assert [row["step"] for row in run.evaluations] == [24, 42, 60, 66]
    assert {row["length"] for row in run.episodes} == {6}
    assert run.summary["baseline_mean_return"] == 6


@pytest.mark.slow
def test_a_lone_simulator_resumes_bit_for_bit_and_a_finished_run_stays_finished():
    def crash(progress):
        if progress.step == 100:
            raise KeyError

    with pytest.raises(KeyError):
        tiny_fit("dqn", Lamp(), logdir="run", callback=crash, **ALONE | OFTEN | dict(steps=124))
    for _ in range(2):
        resumed = tfrl.fit(env=Lamp(), baseline=press_if_lit, logdir="run", resume=True)
    unbroken = tiny_fit("dqn", Lamp(), **ALONE | OFTEN | dict(steps=124))
    assert resumed.steps == 126
    assert_equal(*(last_checkpoint(run.logdir)["agent"] for run in (resumed, unbroken)))


@pytest.mark.parametrize(
    ("env", "found"),
    [("OneSwitchboard", "shared_state"), ("RealCoinAndSwitchboard", "unrepeatable")],
)
def test_copies_that_disturb_each_other_are_never_scored_side_by_side(env, found):
    from tfrl.api.policy import Policy

    run = played(f"simulators:{env}", num_envs=1)
    assert found in codes(run)
    perfect = Policy(
        {"serving_default": lambda x: {"action": x["observation"][:, 0].astype(int)}},
        run.policy._record,
    )
    assert perfect.evaluate(episodes=20).returns == [6] * 20


def test_asking_for_copies_that_cannot_exist_names_the_fix():
    with pytest.warns(UserWarning, match=r"num_envs is 1, not 4.*share state\. env_workers=4"):
        assert plan_for(simulators.OneSwitchboard, num_envs=4).config.num_envs == 1
    assert plan_for(simulators.OneSwitchboard, env_workers=2).config.num_envs == 2
    with pytest.raises(tfrl.UsageError, match="need an id or a function"):
        plan_for(Lamp(), env_workers=1)
    lamp = Lamp()
    for makers, fault in (
        ([lambda: lamp] * 2, "are one object"),
        ([simulators.OneSwitchboard] * 2, "share state"),
    ):
        with pytest.raises(tfrl.UsageError, match=fault):
            plan_for(SyncVectorEnv(makers))


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_env_gives_only_real_steps_in_every_autoreset_mode(mode):
    makers = [functools.partial(toys.Counter, 2), functools.partial(toys.Counter, 5, truncate=True)]
    copying = gym.wrappers.TransformObservation  # Gymnasium does not copy a final observation.
    makers = [lambda make=make: copying(make(), np.copy, None) for make in makers]
    vector = SyncVectorEnv(makers, autoreset_mode=mode)
    run = played(
        vector,
        info_keys="profit",
        eval_episodes=4,
        eval_every_steps=25,
        reward_scale=1,
        gamma=0.5,
    )
    rows = transitions(replay_of(run.logdir))
    assert len(rows["reward"]) == run.steps
    assert_array_equal(rows["next_observation"], rows["observation"] + 1)
    assert (rows["reward"] == 1).all()
    assert set(rows["next_observation"][rows["discount"] == 0, 0]) == {2}
    assert {(row["return"], row["profit"]) for row in run.episodes} == {(2, 5), (5, 12.5)}
    assert {row["mean_return"] for row in run.evaluations} == {3.5}
    assert not vector.closed


@pytest.mark.parametrize(
    ("kind", "start"),
    [("vector_entry_point", functools.partial(tiny_fit, "ppo")), slow("async", played)],
)
def test_native_and_asynchronous_vectors_train_and_resume(kind, start):
    vector = gym.make_vec("CartPole-v1", 2, vectorization_mode=kind)
    start(vector, logdir="run")
    with pytest.warns(UserWarning, match="closed as truncated"):
        run = tfrl.fit(env=vector, logdir="run", resume=True, steps=128)
    assert all(row["return"] == row["length"] for row in run.episodes)
    assert run.policy.evaluate(vector, 3).episodes == 3
    vector.close()


@pytest.mark.parametrize(("moment", "workers"), [("reset", 0), ("step", 0), long("step", 2)])
def test_each_fault_leaves_a_checkpoint_and_a_resume_gets_past_it(moment, workers):
    # With this seed, one episode of training jams, and one of evaluation.
    settings = dict(env_kwargs={"moment": moment}, env_workers=workers, baseline="none", seed=54)
    stops = []
    for _ in range(8):
        try:
            run = played(simulators.Jams, logdir="run", resume=True, **settings)
            break
        except tfrl.RunError as error:
            assert "jammed" in str(error.__cause__)
            stops.append((last_checkpoint("run")["agent"]["steps"], "evaluation" in str(error)))
    assert {in_evaluation for _, in_evaluation in stops} == {False, True}
    assert run.summary["episodes"] == 2
    assert len(replay_of("run")) == run.steps


def test_wrappers_apply_in_order_everywhere_and_are_recorded():
    Path("a.yaml").write_text(
        "wrappers:\n- simulators:Tipped\n- simulators:Doubled: {factor: 10}\n"
    )
    run = played(Lamp, config="a.yaml", baseline=press_if_lit)
    assert run.summary["baseline_mean_return"] == 6 * (1 + 1) * 10
    assert min(row["return"] for row in run.episodes) >= 60
    for row in run.episodes:
        assert row["return"] == (row["task_return"] + 6) * 10
    own = run.summary["mean_return"] / 10 - 6
    assert run.summary["mean_task_return"] == own
    assert f"The task's own return is {own:.1f}." in "\n".join(verdict(run.summary))
    assert run.evaluations[-1]["task_return"] == run.evaluations[-1]["mean_return"] / 10 - 6
    scores = tfrl.load(run.logdir).evaluate(baseline=press_if_lit)
    assert scores.baseline_mean_return == 120
    assert scores.mean_task_return == pytest.approx(scores.mean_return / 10 - 6)
    assert run.policy.evaluate(baseline=press_if_lit, wrappers=[]).baseline_mean_return == 6
    for same in (
        "[simulators:Tipped, {simulators:Doubled: {factor: 10}}]",
        [simulators.Tipped, functools.partial(simulators.Doubled, factor=10)],
    ):
        assert plan_for(Lamp, wrappers=same).config.wrappers == run.config.wrappers


@pytest.mark.parametrize(
    ("wrappers", "message"),
    [
        ("Doubled", "must be a list of module:Name"),
        ("simulators:Dubled", "Did you mean Doubled"),
        ("[{simulators:Doubled: {size: 1}}]", "simulators:Doubled failed.*size"),
        ([lambda env: None], "gave a NoneType"),
    ],
)
def test_mistakes_with_wrappers_are_named(wrappers, message):
    with pytest.raises(tfrl.UsageError, match=message):
        plan_for(Lamp, wrappers=wrappers)


def test_old_habits_give_the_run_of_the_tidy_environment():
    def steps_of(run):
        """No loss reads what follows a terminal step."""
        rows = transitions(replay_of(run.logdir))
        rows["next_observation"][rows["discount"] == 0] = 0
        return rows

    old = played(lambda: gym.wrappers.TimeLimit(simulators.OldHabits(), 900))
    tidy = played(Lamp)
    assert old.steps == 64
    assert_equal(steps_of(old), steps_of(tidy))


def test_a_row_of_a_table_is_an_observation():
    observations = plan_for(simulators.TableRow).interface.observations
    row = simulators.TableRow().reset(seed=0)[0]
    for form in (row, row.to_frame().T):
        assert observations.read(form)["observation"].tolist() == [row["lit"], 6, 0.5]


def test_no_observation_is_invented_for_a_truncated_step():
    class Vanishing(Lamp):
        def step(self, action):
            return None, 0.0, False, True, {}

    with pytest.raises(tfrl.RunError, match="None, which only a terminal step may give"):
        played(Vanishing)


def test_the_old_gym_package_gets_the_fix(monkeypatch):
    old = type("Env", (), {"__module__": "gym.core"})
    lamp = Lamp()
    lamp.action_space = type("Discrete", (), {"__module__": "gym.spaces.discrete"})()
    Path("old_code.py").write_text("import gym\n")
    monkeypatch.setitem(sys.modules, "gym", None)
    for env in (old, old(), lamp, "old_code:Robot"):
        with pytest.raises(tfrl.UsageError, match="import gymnasium as gym"):
            plan_for(env)


def test_instances_of_one_task_are_one_task_however_far_they_have_been_played():
    used = gym.make("CartPole-v1")
    used.reset(seed=3)
    envs = used, gym.make("CartPole-v1"), gym.make("CartPole-v1", sutton_barto_reward=True)
    first, second, other = (plan_for(env).fingerprints for env in envs)
    assert first == second != other
