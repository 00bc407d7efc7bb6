"""Estimates from small logs, for policies whose true returns can be worked out."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import codes, run_command

import tfrl
from tfrl.evaluation.estimates import Estimator
from tfrl.evaluation.players import Predictor
from tfrl.training.resolve import plan_run


def estimator(table, **columns):
    dataset = plan_run(dict(agent="iql", dataset=table, dataset_columns=columns), None).dataset
    made = Estimator(dataset)

    def estimate(rule):
        def predict(inputs):
            return {"action": np.asarray(rule(inputs["observation"][:, 0]), int)}

        return made.estimate(Predictor(dataset.interface, predict))

    return estimate


def savings(share_invested, episodes=150):
    """Investing costs 1 and adds 1 to a capital, which pays half of itself in each of six steps."""
    rng, rows = np.random.default_rng(0), []
    for episode in range(episodes):
        capital = 0
        for step in range(6):
            invests = int(rng.random() < share_invested)
            rows.append(
                (episode, capital, invests, capital / 2 - invests + rng.normal(0, 0.3), step == 5)
            )
            capital += invests
    return pd.DataFrame(rows, columns=["episode", "observation", "action", "reward", "done"])


def assert_covers(estimate, truth, width):
    low, high = estimate.estimate_interval
    assert low < truth < high < low + width


def test_it_follows_what_an_action_earns_later_and_a_time_limit_is_no_termination():
    estimate = estimator(savings(0.5))
    early, never = estimate(lambda capital: capital < 3), estimate(lambda capital: 0 * capital)
    assert_covers(early, (0 + 1 + 2 + 3 + 3 + 3) / 2 - 3, width=1.2)
    assert_covers(never, 0, width=1.2)
    assert early.logged_mean_return == pytest.approx(0.75, abs=0.2)
    assert (early.decision, never.decision, early.findings) == ("use_policy", "keep_baseline", [])


def test_an_action_that_the_log_never_took_there_has_weak_support():
    table = savings(0.5, episodes=40)
    table["action"] = 1 * (table["observation"] > 1)
    estimate = estimator(table)(lambda capital: capital <= 1)
    assert (estimate.decision, estimate.findings[0]["code"]) == ("unsure", "weak_support")


@pytest.mark.long
def test_propensities_undo_a_choice_that_rested_on_something_unlogged():
    """Offers cost 0.2 and change nothing, but went mostly to those who were keen anyway."""
    rng = np.random.default_rng(0)
    is_keen, age = rng.random(1_500) < 0.5, rng.integers(3, size=1_500)
    chance = np.where(is_keen, 0.8, 0.2)
    offered = rng.random(1_500) < chance
    table = pd.DataFrame(dict(observation=age, action=offered, reward=is_keen - 0.2 * offered))
    table = table.assign(terminated=True, propensity=np.where(offered, chance, 1 - chance))
    assert_covers(estimator(table)(lambda age: age >= 0), 0.3, width=0.3)
    assert estimator(table, propensity=None)(lambda age: age >= 0).estimated_return > 0.5
    with pytest.raises(tfrl.UsageError, match=r"row 0, column 'propensity'.*above 0"):
        estimator(table.assign(propensity=0))


def test_an_episode_ends_when_the_policy_would_end_it():
    """Each step pays 1. Action 1 ends the episode, which is cut after five steps."""
    rng, rows = np.random.default_rng(0), []
    for episode in range(150):
        for step in range(5):
            quits = rng.random() < 0.3
            rows.append((episode, step, int(quits), 1.0, quits))
            if quits:
                break
    columns = ["episode", "observation", "action", "reward", "terminated"]
    estimate = estimator(pd.DataFrame(rows, columns=columns))
    rules = (lambda step: step == 1), (lambda step: step < 0)
    assert [estimate(rule).estimated_return for rule in rules] == pytest.approx([2, 5], abs=0.1)


@pytest.mark.long
def test_one_long_stream_is_estimated_in_its_own_terms():
    level, action = np.random.default_rng(0).integers(2, size=(2, 1_200))
    table = pd.DataFrame(dict(observation=level, action=action, reward=1.0 * (level == action)))
    assert_covers(estimator(table)(lambda level: level), 1_200, width=120)


def test_rows_in_no_order_give_no_estimate():
    table = savings(0.5, episodes=20).drop(columns="episode")
    table["next_observation"] = table["observation"] + table["action"]
    estimate = estimator(table.sample(frac=1, random_state=0))(lambda capital: capital < 3)
    assert (estimate.estimated_return, estimate.decision) == (None, "unsure")
    assert "in no order" in estimate.findings[0]["message"]


@pytest.mark.slow
def test_a_run_decides_by_its_estimate_and_its_policy_reads_another_log_by_name(capsys):
    rng = np.random.default_rng(0)
    sky, wear = rng.choice(["rain", "sun"], 900), rng.choice(["coat", "hat"], 900)
    table = pd.DataFrame(dict(day=np.arange(900) // 3, sky=sky, wear=wear))
    table["joy"] = 1.0 * ((sky == "sun") == (wear == "hat"))
    columns = dict(episode="day", observation="sky", action="wear", reward="joy")
    small = dict(hidden_sizes=(16,), learning_rate=0.01, execution="graph", steps=200, history=2)
    run = tfrl.fit("iql", dataset=table, dataset_columns=columns, **small)
    assert (run.summary["decision"], codes(run)) == ("use_policy", [])
    assert run.summary["held_out"]["estimated_return"] == pytest.approx(3, abs=0.1)
    assert "Use the policy: the policy's return is estimated at" in capsys.readouterr().err

    table[:300][::-1].query("sky == 'sun'")[["joy", "wear", "sky", "day"]].to_csv("sunny.csv")
    run_command("evaluate", model=str(run.logdir), dataset="sunny.csv", json=True)
    answer = json.loads(capsys.readouterr().out)
    assert answer["estimated_return"] == pytest.approx(2 * answer["logged_mean_return"], rel=0.25)
    assert (answer["findings"], len(answer["estimate_interval"])) == ([], 2)
    with pytest.raises(tfrl.UsageError, match="has not learnt this category"):
        run.policy.estimate(table.replace("rain", "snow"))
    with pytest.raises(tfrl.UsageError, match="remove --episodes"):
        run_command("evaluate", model=str(run.logdir), dataset="sunny.csv", episodes="5")
