"""A GraphEnv as an ordinary environment, and inside the agent's graph."""

import json
import pickle
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from graph_toys import Dials, Outsized, Shelf, Spoils, Uncompilable
from gymnasium import spaces
from helpers import (
    TINY,
    Crash,
    curves,
    last_checkpoint,
    long,
    run_command,
    slow,
    tiny_fit,
    without_wall_time,
)
from numpy.testing import assert_allclose, assert_equal

import tfrl
from tfrl.backend import calls, tf
from tfrl.cli.check import check
from tfrl.distributed.actors import Actor
from tfrl.graph_envs.simulator import Simulator
from tfrl.graph_envs.vector import GraphCopies
from tfrl.storage.csv_logs import read_table
from tfrl.training import collectors, run
from tfrl.training.resolve import plan_run

FOLDS = ("sold", "sum(sold)", "mean(late)", "max(late)", "late", "any(illegal)", "max(sold)")
SMALL = dict(num_envs=3, steps=72, baseline="none", log_every_steps=24, eval_every_steps=0)


def episodes_of(trained):
    return without_wall_time(read_table(trained.logdir / "episodes.csv"))


def assert_close(ours, theirs):
    ours, theirs = (dict(calls.named_leaves("", one)) for one in (ours, theirs))
    assert ours.keys() == theirs.keys()
    for name, values in ours.items():
        assert_allclose(values, theirs[name], rtol=1e-3, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_a_shipped_task_is_gymnasiums_step_for_step(name):
    ours, theirs, endings = gym.make(f"Graph{name}"), gym.make(name), set()
    assert (ours.observation_space, ours.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    for seed in range(3):
        observation, is_over = ours.reset(seed=seed)[0], False
        theirs.reset(seed=seed)
        while not is_over:
            # From the same state each time, since both tasks amplify rounding.
            x = np.float64(observation)
            theirs.unwrapped.state = x if len(x) == 4 else [np.arctan2(x[1], x[0]), x[2]]
            action = theirs.action_space.sample()
            if len(x) == 4 and seed:  # Balances until the time limit, or leaves the track.
                action = int(x @ [0.1, 0.5, 10, 2] > (0 if seed == 1 else 0.4))
            (observation, *rest, _), (expected, *others, _) = ours.step(action), theirs.step(action)
            assert_allclose(observation, expected, atol=1e-5)
            assert_allclose(rest, others, rtol=1e-5, atol=1e-5)
            is_over = any(rest[1:])
        endings.add((*rest[1:], len(x) == 4 and abs(observation[0]) > 2.4))
    assert len(endings) == (3 if len(x) == 4 else 1)


@pytest.mark.parametrize(("name", "widest"), [("CartPole", [0.05] * 4), ("Pendulum", [1, 1, 1])])
def test_a_shipped_task_starts_within_gymnasiums_ranges(name, widest):
    env = gym.make(f"Graph{name}-v1")
    starts = env.observe(env.initial(2_000, tf.constant([1, 2])))
    assert_allclose([-np.min(starts, 0), np.max(starts, 0)], [widest] * 2, rtol=0.02)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Shelf, dict(info_keys=FOLDS, history=2, reward_clip=2)),
        long(Dials, dict(info_keys=["any(illegal)"], recurrent="gru", sequence_steps=4)),
        long(Outsized, dict(info_keys=FOLDS)),
        long(Shelf, dict(info_keys=FOLDS, reward_scale=0.5, execution="xla")),
    ],
)
def test_rollouts_inside_the_graph_are_those_of_the_ordinary_path(env, settings, monkeypatch):
    def outcome(logdir):
        seen = []
        trained = tiny_fit("ppo", env, logdir=logdir, callback=seen.append, **SMALL | settings)
        saved = last_checkpoint(logdir)
        agent, logged = saved["agent"], curves(logdir)
        told = without_wall_time([row for one in seen for row in one.episodes])
        assert_equal(told, episodes_of(trained))
        numbers = {
            "episodes": episodes_of(trained),
            "curves": {
                tag: x for tag, x in logged.items() if not tag.startswith(("speed", "eval"))
            },
            "extremes": saved["extremes"],
            "rewards": [agent["rewards"]["seen"], agent["rewards"]["followed"] or 0],
            **{name: agent[name] for name in ("variables", "moments", "steps", "updates")},
        }
        return numbers, len(seen)

    # So few that the graph has to choose among a rollout's rewards.
    monkeypatch.setattr("tfrl.training.callbacks.extremes.KEPT", 4)
    monkeypatch.setattr(run, "KEPT", 4)
    monkeypatch.setattr("tfrl.experience.units._FEWEST_NEW_STEPS", 1)
    inside, calls = outcome("inside")
    if env is Outsized:
        assert inside["variables"]["return_offset"] > 4096
        assert inside["variables"]["encoder/observation_stock/moments"][1] < 20
    monkeypatch.setattr(collectors.GraphCollector, "suits", lambda *_: False)
    # XLA draws other numbers from a seed than a plain graph does.
    monkeypatch.setattr(Simulator, "execution", settings.get("execution", "graph"))
    outside, steps = outcome("outside")
    assert (calls, steps) == (3, 24)
    assert_close(inside, outside)
    assert len(inside["episodes"]) > 10
    assert not any(one["any(illegal)"] for one in inside["episodes"])


@pytest.mark.parametrize("agent", ["ppo", long("dqn")])
def test_a_resume_is_exact(agent):
    def crash(progress):
        if progress.step > 48:
            raise Crash

    settings = SMALL | dict(info_keys=FOLDS, history=2, checkpoint_every_steps=48, steps=96)
    whole = tiny_fit(agent, Shelf, logdir="whole", **settings)
    with pytest.raises(Crash):
        tiny_fit(agent, Shelf, logdir="broken", callback=crash, **settings)
    resumed = tfrl.fit(logdir="broken", resume=True)
    assert_equal(episodes_of(resumed), episodes_of(whole))
    assert_equal(*(last_checkpoint(x)["agent"]["variables"] for x in ("broken", "whole")))


@pytest.mark.parametrize(
    ("agent", "what", "message"),
    [
        ("ppo", "reward", "reward is nan"),
        slow("ppo", "stock", "observation_stock holds NaN, infinity"),
        slow("ppo", "day", "observation_when_0 holds a value outside"),
        slow("ppo", "mask", "the action mask allows no action"),
        slow("dqn", "reward", "reward is nan"),
    ],
)
def test_a_bad_value_is_named_with_its_copy_and_nothing_is_learnt_from_it(agent, what, message):
    with pytest.raises(tfrl.RunError, match=rf"environment 2 \(graph_toys:Spoils\).*{message}"):
        tiny_fit(agent, Spoils, env_kwargs={"what": what}, logdir="run", **SMALL)
    saved = last_checkpoint("run")
    assert saved["agent"]["variables"]["counters/updates"] == 0
    assert not saved["envs"][0].get("copies") and "place" not in saved["envs"][0]


def altered(**methods):
    return type("Altered", (Shelf,), methods)


def answering(change):
    return altered(transition=lambda *given: change(*Shelf.transition(*given)))


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (
            answering(lambda s, r, t, i: (s, tf.reduce_sum(r), t, i)),
            "transition(): reward has shape (), but 11 copies need (11,)",
        ),
        (answering(lambda s, r, t, i: (s, r, r, i)), "terminated is float32, not bool"),
        (answering(lambda s, r, t, i: (s, r, t, t, i)), "must return four values"),
        (answering(lambda s, r, t, i: (s, r if t else 0, t, i)), "Use tf.where"),
        (answering(lambda s, r, t, i: (s, r + np.random.rand(), t, i)), "without its seed"),
        (answering(lambda s, r, t, i: (s, tf.random.normal([11]), t, i)), "without its seed"),
        (answering(lambda s, r, t, i: (s, r, t, {"action_mask": t})), "has 1 entries"),
        (answering(lambda s, r, t, i: (s, r, t, {"x": {"y": r}})), "info['x'] is a dict"),
        (
            answering(lambda s, r, t, i: (s | {"day": r}, r, t, i)),
            "state['day'] is float32 of shape () a copy, but from initial() it is int32",
        ),
        (
            altered(initial=lambda *_: {"stock": tf.zeros(1)}),
            "initial(): state['stock'] has shape (1,), but 11 copies need 11 rows",
        ),
        (altered(observe=lambda _, s: {"stock": s["stock"]}), "observation_when_0 is missing"),
        (
            altered(observe=lambda _, s: {"stock": s["stock"], "when": (s["stock"],)}),
            "observe(): observation_when_0 is float32, not int64",
        ),
        (altered(observe=lambda _, s: s["absent"]), "observe(): KeyError: 'absent'"),
        (altered(max_episode_steps=0.5), "max_episode_steps is 0.5"),
        (altered(action_space=None), "has no action_space"),
        (altered(observation_space=spaces.Dict(a=spaces.Text(3), b=spaces.Discrete(2))), "Text"),
    ],
)
def test_a_mistake_in_the_class_is_named_before_anything_runs(env, message):
    report = check({"env": env}, None)
    assert not report["can_train"]
    assert message in report["findings"][0]["message"]


@pytest.mark.slow
@pytest.mark.long
def test_commands_take_it_and_an_episode_depends_on_its_seed_alone(capsys):
    settings = dict(env_kwargs={"price": 2.0}, baseline=["random", "constant"])
    trained = tiny_fit("dqn", "graph_toys:Shelf", logdir="run", **SMALL | settings)
    assert len(trained.summary["baselines"]) == 2
    assert check({"env": "graph_toys:Shelf"}, None)["time_limit"] == 6
    capsys.readouterr()
    assert not run_command("evaluate", model="run", episodes=3, seed=4, json=True)
    printed = json.loads(capsys.readouterr().out)
    many = trained.policy.evaluate(Shelf(2.0), episodes=30, seed=4).returns
    assert len(set(many)) == 30
    assert printed["mean_return"] == pytest.approx(np.mean(many[:3]))
    # With a wrapper it is stepped one copy at a time, as any other environment is.
    wrapped = trained.policy.evaluate(lambda: gym.Wrapper(Shelf(2.0)), episodes=2, seed=4)
    assert_allclose(wrapped.returns, many[:2], rtol=1e-5)


@pytest.mark.slow
def test_an_actor_steps_its_copies_as_one_vector():
    plan = plan_run(TINY | dict(agent="dqn", env=Shelf(), num_actors=2), None)
    actor = Actor(lambda: None, *pickle.loads(pickle.dumps(plan.actor(0))))
    rollout = actor.collect({}, 0)
    assert rollout.fault is None
    assert isinstance(actor._envs, GraphCopies)
    assert sum(len(step.rewards) for _, _, step in rollout.moves) == 64


@pytest.mark.slow
def test_an_op_that_xla_lacks_keeps_the_simulator_outside_the_graph():
    seen = []
    with pytest.warns(UserWarning, match="XLA cannot compile .*StatelessRandomPoisson"):
        tiny_fit("ppo", Uncompilable(), callback=seen.append, **SMALL | dict(steps=24))
    assert [one.step for one in seen] == [*range(3, 25, 3)]


@pytest.mark.slow
def test_the_class_needs_no_tensorflow_and_its_probe_leaves_the_threads_to_the_run():
    script = """
import sys, tfrl
assert tfrl.GraphEnv and "tensorflow" not in sys.modules
from tfrl.training.resolve import plan_run
from tfrl.training.startup import start_device
plan = plan_run(dict(agent="ppo", env="GraphCartPole", threads=3), None)
assert start_device(plan)[1].threads == 3
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
