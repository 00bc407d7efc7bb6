"""bc, iql and demonstrations."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import TINY, codes, last_checkpoint, run_command, slow
from numpy.testing import assert_allclose, assert_equal
from simulators import Lamp

import tfrl
from tfrl.evaluation import held_out
from tfrl.experience.rewards import Rewards
from tfrl.experience.settings import RewardSettings
from tfrl.losses.policies import advantage_weights
from tfrl.losses.values import expectile
from tfrl.training.resolve import plan_run

SMALL = dict(
    hidden_sizes=(16,), batch_size=32, learning_rate=0.01, execution="graph", threads=1, steps=300
)


def write_log(right_share, episodes=60, prize=1):
    """Of a rule for `Lamp` that is right so often."""
    rng, lines = np.random.default_rng(0), ["episode,observation,action,reward,terminated"]
    for episode in range(episodes):
        for step in range(6):
            lit, is_right = rng.integers(2), rng.random() < right_share
            lines.append(
                f"{episode},{lit},{lit if is_right else 1 - lit},{is_right * prize},{step == 5}"
            )
    Path("log.csv").write_text("\n".join(lines))
    return dict(dataset="log.csv")


def test_the_losses(compiled):
    assert_allclose(compiled(lambda error: expectile(error, 0.8), [2, -2]), [3.2, 0.8])
    weights = compiled(lambda advantage: advantage_weights(advantage, 0.5), [4, -4])
    assert_allclose(weights, np.exp([0.5, -0.5]), rtol=1e-6)
    assert_allclose(
        compiled(lambda advantage: advantage_weights(advantage, 9), [4, -4])[0], 100, 1e-5
    )


def test_a_logs_rewards_set_the_scale_as_the_same_steps_would_one_by_one():
    rng = np.random.default_rng(0)
    rewards, terminated = rng.normal(1, 3, 200), rng.random(200) < 0.05
    logged, played = (Rewards(RewardSettings(0.9, "auto"), 1) for _ in range(2))
    logged.observe_in_order(rewards, terminated)
    for step in range(200):
        played.observe(rewards[step : step + 1], terminated[step : step + 1], np.array([0]))
    assert_allclose(logged.state()["seen"], played.state()["seen"])


@pytest.mark.slow
def test_bc_copies_a_poor_rule_and_iql_improves_on_it():
    log = write_log(0.3)
    scores = [
        tfrl.fit(agent, Lamp, **log, **SMALL).summary["mean_return"] for agent in ("bc", "iql")
    ]
    assert scores == [0, 6]


def test_with_no_environment_the_verdict_says_so_and_uses_held_out_episodes(capsys):
    run = tfrl.fit("bc", **write_log(0.9), **SMALL)
    figures = run.summary["held_out"]
    assert (run.summary["mean_return"], figures["episodes"], figures["steps"]) == (None, 6, 36)
    assert figures["agreement"] == pytest.approx(0.9, abs=0.11)
    assert "No return was measured" in capsys.readouterr().err
    assert codes(run) == []
    run_command("export", logdir=run.logdir, output="again")
    assert [tfrl.load("again").act([lit]) for lit in (0, 1)] == [0, 1]
    assert run.policy._record["columns"]["observation"] == ["observation"]


@pytest.mark.parametrize(
    ("agent", "right_share", "code"),
    [("bc", 0.5, "unexplained_actions"), slow("auto", 1, "little_variety")],
)
def test_a_log_that_cannot_support_a_policy_is_a_finding(agent, right_share, code):
    assert codes(tfrl.fit(agent, **write_log(right_share, episodes=3000), **SMALL)) == [code]


@pytest.mark.parametrize(
    ("rule", "noise", "policy", "found"),
    [(0.96, 0.025, 0.96, []), (1, 0.015, 1, ["unexplained_actions"])],
)
def test_a_rare_action_is_unexplained_only_if_the_policy_misses_it(rule, noise, policy, found):
    wear, chance = np.random.default_rng(0).random((2, 20_000))
    table = pd.DataFrame(dict(observation=wear, action=(wear > rule) | (chance < noise)))
    plan = plan_run(dict(agent="bc", dataset=table), None)

    def predict(observations):
        return {"action": 1 * (observations["observation"].ravel() > policy)}

    figures = held_out.judge(plan.dataset, plan.logged_rows[1], 1, predict)
    assert [finding.code for finding in held_out.about_held_out(figures, True)] == found


def test_a_run_from_a_dataframe_resumes_on_the_same_rows_and_answers_by_name():
    sky = np.random.default_rng(0).choice(["rain", "sun"], 200)
    table = pd.DataFrame(dict(sky=sky, take=np.where(sky == "sun", "hat", "coat"), hour=9))
    columns = dict(observation=["hour", "sky"], action="take")
    tfrl.fit("bc", dataset=table, dataset_columns=columns, logdir="run", **SMALL | dict(steps=50))
    for other, message in (({}, "Pass the same rows"), (dict(dataset=table[1:]), "not those")):
        with pytest.raises(tfrl.UsageError, match=message):
            tfrl.fit(logdir="run", resume=True, steps=100, **other)
    run = tfrl.fit(logdir="run", resume=True, steps=100, dataset=table)
    assert run.plot().axes[0].get_title() == "bc on DataFrame"
    assert run.policy.predict(table)["take"].tolist() == table["take"].tolist()


@pytest.mark.slow
def test_iql_resumes_bit_for_bit_on_the_same_episodes_only_and_ignores_the_rewards_unit():
    settings = SMALL | write_log(0.3) | dict(history=2)
    tfrl.fit("iql", logdir="run", callback=lambda progress: progress.step == 100, **settings)
    runs = tfrl.fit(logdir="run", resume=True), tfrl.fit("iql", **settings)
    assert_equal(*(last_checkpoint(run.logdir)["agent"] for run in runs))
    write_log(0.3, prize=1024)
    with pytest.raises(tfrl.UsageError, match="not those that this run began with"):
        tfrl.fit(logdir="run", resume=True)
    assert_equal(
        *(run.policy.predict([[0], [1]]) for run in (runs[0], tfrl.fit("iql", **settings)))
    )


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("dqn", {}),
        ("per_dqn", dict(n_step=2)),
        slow("recurrent_dqn", dict(sequence_steps=2, prioritized=True)),
    ],
)
def test_demonstrations_are_half_of_each_batch_and_stay_after_a_restore(agent, settings):
    lamp, settings = (
        Lamp(),
        TINY | write_log(1, prize=7) | dict(num_envs=1, reward_scale=1, n_step=1) | settings,
    )
    tfrl.Agent(agent, lamp.observation_space, lamp.action_space, **settings).save("saved")
    restored = tfrl.Agent.restore("saved")
    restored.observe([0], 0, -1, [0], True)
    batches = restored._trainer.agent.buffer.sample(3, 0).batches
    own, logged = np.split(batches["reward"], 2, axis=1)
    assert (own == -1).all()
    assert (logged >= 7).all()
    assert restored.learn(2)["loss"] > 0


@pytest.mark.parametrize(
    ("agent", "settings", "message"),
    [
        ("iql", dict(env=Lamp), "Name them with --dataset"),
        ("td3", dict(dataset="log.csv"), "overrates actions that were never tried. Use bc or iql"),
        ("ppo", dict(env=Lamp, dataset="log.csv"), "dataset has no effect on this ppo run"),
        ("bc", dict(dataset="log.csv", stop_at_return=1), "stop_at_return needs --env"),
        ("bc", dict(dataset="lost.csv"), "Cannot read the dataset lost.csv"),
    ],
)
def test_mistakes_are_named(agent, settings, message):
    write_log(1)
    with pytest.raises(tfrl.UsageError, match=message):
        tfrl.fit(agent, **settings)
