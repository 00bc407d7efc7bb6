"""Whole runs through `tfrl.fit`: that they learn, and what they leave behind."""

import csv
import itertools
import math
from pathlib import Path

import numpy as np
import pytest
import toys
from gymnasium import spaces
from helpers import PLAIN, TINY, curves, last_checkpoint, long, slow, tiny_fit, without_wall_time
from numpy.testing import assert_allclose, assert_equal
from stub import train

import tfrl
from tfrl.training.trainer import Callback

ONE_STATE = PLAIN | dict(
    steps=4000,
    gamma=0.9,
    learning_rate=0.03,
    tau=0.2,
    updates_per_step=0.5,
    final_learning_rate_fraction=0.1,
    target_period_updates=1,
    execution="xla",
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "both_flags", "value"),
    [
        ("dqn", False, 10),
        long("rainbow", False, 10),
        long("qr_dqn", False, 10),
        ("ddpg", False, 10),
        ("dqn_nips", True, 1 / (1 - 0.9 * 0.8)),
    ],
)
def test_values_bootstrap_through_truncation_but_not_termination(agent, both_flags, value):
    settings = ONE_STATE | dict(num_envs=16, batch_size=64, replay_capacity=4000)
    if agent == "rainbow":
        settings["n_step"] = 3
    if agent == "ddpg":
        settings["updates_per_step"] = 1
    if agent == "dqn_nips":
        del settings["tau"], settings["target_period_updates"]
    kwargs = dict(continuous=agent == "ddpg", terminate_too=both_flags)
    run = tiny_fit(agent, toys.OneState, env_kwargs=kwargs, **settings)
    assert curves(run.logdir)["train/q_mean"][-1][1] == pytest.approx(value, rel=0.06)


@pytest.mark.slow
def test_exported_values_are_in_the_environments_own_reward_units():
    run = tiny_fit("dqn", toys.OneState, **ONE_STATE | dict(num_envs=16, reward_scale=0.1))
    assert_allclose(run.policy.predict([[0]])["q_values"], 10, rtol=0.05)


@pytest.mark.slow
def test_pendulum_is_learnt_on_the_defaults():
    run = tfrl.fit("ddpg", "Pendulum", steps=12_000, eval_every_steps=0)
    assert run.evaluations[-1]["mean_return"] > -400  # Random play scores about -1,200.


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["bootstrapped_dqn", long("td3")])
def test_learning_from_pixels(agent):
    settings = dict(
        steps=800 if agent == "td3" else 400,
        num_envs=4,
        updates_per_step=0.5,
        learning_rate=3e-3,
        batch_size=16,
        hidden_sizes=(16, 16),
    )
    run = tiny_fit(agent, toys.LitSide, env_kwargs={"continuous": agent == "td3"}, **settings)
    assert run.policy.evaluate(episodes=20).mean_return > 0.5  # Blind play scores 0.


@pytest.mark.slow
@pytest.mark.parametrize("agent", [long("bayes_dqn"), "ensemble_dqn"])
@pytest.mark.long
def test_uncertainty_on_a_known_truth(agent):
    run = tfrl.fit(agent, toys.NoisyBandit, steps=24_000, eval_every_steps=0)
    inside = np.linspace(-0.9, 0.9, 19)[:, None]
    near, far = run.policy.predict(inside), run.policy.predict(inside + 8)
    assert np.abs(near["q_values"] - [1, 0] * inside).mean() < 0.15
    assert_allclose(near["noise_std"].mean(axis=0), [0.1, 1], rtol=0.25)
    assert near["q_std"].mean() < min(0.3, far["q_std"].mean() / 3)
    assert 0.2 < near["novelty"].mean() < 0.8 < far["novelty"].mean()
    assert {"train/q_std", "train/noise_std", "evaluation/novelty"} <= curves(run.logdir).keys()


@pytest.mark.slow
@pytest.mark.long
def test_every_switch_combines():
    switches = dict(members=5, prior_scale=1, mask_probability=0.5, dropout_rate=0.1, samples=2)
    run = tiny_fit("quantile_rainbow", "CartPole", eval_rule="vote", log_every_steps=32, **switches)
    outputs = run.policy.predict(np.zeros((3, 4)))
    shapes = {name: values.shape for name, values in outputs.items()}
    assert shapes == dict.fromkeys(["action", "novelty", "return_low", "return_high"], (3,)) | {
        "q_std": (3, 2),
        "q_values": (3, 2),
    }
    assert {"train/noisy_sigma", "train/priority_beta"} <= curves(run.logdir).keys()


@pytest.mark.slow
def test_a_seed_fixes_a_run_whatever_else_it_does():
    settings = dict(torso=toys.small_torso, steps=400, prioritized=True, n_step=2)
    runs = [
        tiny_fit("sac", "Pendulum", **settings),
        tiny_fit("sac", "Pendulum", env_workers=2, eval_every_steps=200, **settings),
        tiny_fit("sac", "Pendulum", seed=1, **settings),
    ]
    first, second, other = (last_checkpoint(run.logdir)["agent"] for run in runs)
    assert_equal(first, second)
    assert without_wall_time(runs[0].episodes) == without_wall_time(runs[1].episodes) != []
    assert (
        first["variables"]["actor/torso/own/0"] != other["variables"]["actor/torso/own/0"]
    ).all()


# Acting alone, and learning with acting. With overlap, learning is a call of its own.
@pytest.mark.parametrize(("overlap", "programs"), [slow(False, 2), (True, 3)])
@pytest.mark.long
def test_no_period_depends_on_counters_coinciding(overlap, programs, traces):
    periods = dict(
        num_envs=7,
        updates_per_step=0.1,
        target_period_updates=50,
        warmup_steps=0,
        tau=1,
        overlap=overlap,
    )
    settings = TINY | periods | dict(steps=5010, eval_every_steps=1001, log_every_steps=501)
    targets = set()

    def note_the_target(progress):
        agent = progress.agent._trainer.agent
        agent.cycle.wait()
        targets.add(agent.model.weights["target_q/trunk/hidden/0/kernel"].numpy().tobytes())

    run = tfrl.fit("dqn", "CartPole", callback=note_the_target, **settings)
    assert (last_checkpoint(run.logdir)["agent"]["updates"], len(targets) - 1) == (500, 10)
    assert len(traces) == programs
    points = curves(run.logdir)
    assert (len(points["evaluation/mean_return"]), len(points["train/loss"])) == (6, 10)


def test_the_runs_folder(unprobed):
    scores = itertools.chain([2, 5, 3], itertools.repeat(4))

    class Changing(toys.Counter):
        def reset(self, *, seed=None, options=None):
            self.length = next(scores)
            return super().reset(seed=seed)

    seen, best_so_far = [], []
    callbacks = [
        seen.append,
        lambda _: best_so_far.append([x.name for x in Path().glob("runs/*/best/*")]),
    ]
    schedule = dict(eval_every_steps=16, eval_episodes=1, log_every_steps=16, keep_exports=2)
    schedule["eval_max_episode_steps"] = 9
    keys = ["profit", "=cmd", "absent"]
    run = tiny_fit(
        "dqn", toys.Counter, eval_env=Changing, info_keys=keys, callback=callbacks, **schedule
    )

    assert run.logdir.parent == Path("runs")
    assert [row["mean_return"] for row in run.evaluations] == [2, 5, 3, 4]
    assert [row["profit"] for row in run.evaluations] == [5, 12.5, 7.5, 10]
    assert sorted(path.name for path in (run.logdir / "export").iterdir()) == ["48", "64"]
    assert [path.name for path in (run.logdir / "best").iterdir()] == ["64"]  # Delivered.
    assert best_so_far[24] == ["32"]
    with (run.logdir / "episodes.csv").open() as file:
        header, first, *_ = csv.reader(file)
    assert header == ["step", "return", "length", "wall_seconds", "profit", "'=cmd", "absent"]
    assert first[:3] + first[4:] == ["6", "3.0", "3", "7.5", "1.0", ""]
    assert run.episodes[0]["=cmd"] == 1
    assert math.isnan(run.episodes[0]["absent"])
    assert_equal([row for progress in seen for row in progress.episodes], run.episodes)
    assert [progress.step for progress in seen if progress.evaluation] == [16, 32, 48, 64]
    points = curves(run.logdir)
    assert points["episode/profit"] == [(step, 7.5) for step in (16, 32, 48, 64)]
    assert points["actions/0"][0][1] + points["actions/1"][0][1] == 1
    names = ("loss", "td_error", "q_mean", "q_max", "gradient_norm", "epsilon")
    assert {f"train/{name}" for name in names} | {"speed/steps_per_second"} <= points.keys()


@pytest.mark.parametrize(
    ("reason", "step"),
    [
        (dict(callback=lambda progress: progress.step >= 20), 20),
        (dict(stop_at_return=3, eval_every_steps=30), 30),
        (dict(max_seconds=1e-9), 0),
    ],
)
def test_a_run_that_stops_early_is_scored_exported_and_checkpointed(reason, step):
    run = tiny_fit("dqn", toys.Counter, **reason)
    assert (run.steps, last_checkpoint(run.logdir)["agent"]["steps"]) == (step, step)
    assert [row["step"] for row in run.evaluations] == [step]
    assert (run.logdir / "export" / str(step)).is_dir()


def test_a_value_range_that_does_not_suit_the_task_earns_a_warning():
    with pytest.warns(UserWarning, match="Widen value_min and value_max"):
        tiny_fit("c51", toys.Counter, value_min=-0.1, value_max=0.1, **PLAIN)


@pytest.mark.filterwarnings("error:Many targets")
def test_an_automatic_value_range_earns_no_advice_to_leave_it_automatic():
    class Clipping(Callback):
        def on_start(self, trainer):
            trainer.agent.learn = lambda updates: {"clipped_targets": 1.0}

    assert train(Clipping(), agent="c51").agent.steps >= 12


def test_a_profile_is_written_on_request():
    run = tiny_fit("dqn", toys.Counter, profile=True, steps=80)
    assert [path.stat().st_size > 0 for path in run.logdir.glob("plugins/profile/*/*.pb")] == [True]


def test_torsos_that_could_not_train_are_refused_with_the_fix():
    def keras_3(spec):
        import keras

        return keras.Sequential([keras.layers.Dense(3)])

    with pytest.raises(tfrl.UsageError, match=r"Keras 3.*import tf_keras as keras"):
        tiny_fit("dqn", "CartPole", torso=keras_3)
    shared = toys.small_torso(spaces.Box(0, 1, (4,)))
    with pytest.raises(tfrl.UsageError, match="same weights twice"):
        tiny_fit("dqn", "CartPole", torso=lambda spec: shared)
    assert not Path("runs").exists()


def test_a_users_own_keras_stays_keras_3():
    from tfrl.backend import keras, tf

    assert (keras.__version__[0], tf.keras.__version__[0]) == ("2", "3")
