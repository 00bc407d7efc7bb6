"""Constraints are read, checked, and decide what is delivered, for policies of known worth."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import codes
from stub import StubAgent, train

import tfrl
from tfrl.envs.constraints import Constraint
from tfrl.evaluation.compliance import Standing
from tfrl.evaluation.verdict import verdict
from tfrl.training.config import SCHEMA
from tfrl.training.resolve import plan_run

ROOMY = dict(steps=8_000, num_envs=16, eval_every_steps=1_600)


class Kiln(gym.Env):
    """Five firings. Each pays its heat times the load, and burns its heat in fuel, on average."""

    observation_space = gym.spaces.Box(0, 2, (1,))
    action_space = gym.spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.firing = 0
        return self.show(), {}

    def step(self, heat):
        self.firing, pay = self.firing + 1, heat * self.load
        info = {"fuel": heat * self.np_random.uniform(0.5, 1.5), "label": "kiln"}
        info |= {"cracked": True} if self.np_random.random() < 0.1 * (heat - 3) else {}
        return self.show(), pay, self.firing == 5, False, info

    def show(self):
        self.load = 2.0 * self.np_random.integers(2)
        return np.float32([self.load])


def when_loaded(heat):
    """It earns 5 * heat, and burns half of that."""
    return lambda observations, step: (observations[:, 0] > 0) * heat


def flat_out(observation):
    return 5


def baselines(run):
    return {one["name"].rpartition(":")[2]: one for one in run.summary["baselines"]}


@pytest.mark.parametrize(
    "given",
    [
        "sum(lost)<=25,mean( served ) >= 95%; won > .5",
        '["sum(lost) <= 25.0", "mean(served) ≥ 0.95", "won >= 5e-1"]',
        ["sum('lost') < 25", "mean(served)>=0.95", "won>=0.5", "won >= 0.5"],
    ],
)
def test_every_spelling_is_recorded_in_one_form(given):
    recorded = ("sum(lost) <= 25", "mean(served) >= 0.95", "won >= 0.5")
    assert SCHEMA.parse("constraints", given) == SCHEMA.parse("constraints", recorded) == recorded


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sum(fuel) = 3", "<= or >="),
        ("sum(fuel) <= 1,000", "cannot read '000'"),
        ("1 <= sum(fuel) <= 3", "<= or >="),
        ("3 >= sum(fuel)", "one number, on the right"),
        ("sum(fuel) <= nan", "one number"),
        ("sum(fuel) <= open('made', 'w')", "one number"),
        ("meen(fuel) <= 3", "Did you mean mean"),
        ("sum(fuel) + sum(gas) <= 3", "a key of info"),
        ("any(cracked) <= 5", "share of episodes"),
        ("sum(fule) <= 3", "never had the key 'fule'. Did you mean fuel"),
        ("length <= 3", "already have a column"),
    ],
)
def test_a_bad_constraint_is_refused_before_training(text, message):
    with pytest.raises(tfrl.UsageError, match=message):
        plan_run(dict(agent="auto", env=Kiln, constraints=text), None)


def test_a_shortfall_is_a_share_of_the_limit_at_the_mean_and_at_each_end():
    near = Standing(Constraint.of("mean(served) >= 0.8"), 0.76, (0.6, 0.84))
    assert (near.least_shortfall, near.shortfall, near.worst_shortfall) == (0, 0.05, 0.25)
    far = near._replace(interval=(0.6, 0.78))
    assert (near.is_clearly_missed, far.is_clearly_missed, far.least_shortfall) == (0, 1, 0.025)


def test_a_key_must_hold_numbers_in_both_environments():
    with pytest.raises(tfrl.RunError, match=r"info\['label'\] is 'kiln'"):
        plan_run(dict(agent="auto", env=Kiln, constraints="sum(label) <= 1"), None)

    class Silent(Kiln):
        def step(self, heat):
            return *super().step(heat)[:4], {}

    with pytest.raises(tfrl.UsageError, match="Silent, info never had"):
        plan_run(dict(agent="auto", env=Kiln, eval_env=Silent, constraints="fuel <= 1"), None)


def test_a_users_own_loop_has_no_info_to_constrain():
    with pytest.raises(tfrl.UsageError, match="runs with an env"):
        tfrl.Agent("dqn", Kiln.observation_space, Kiln.action_space, constraints="fuel <= 1")


def test_the_best_policy_within_the_limits_is_delivered_and_a_baseline_beyond_them_cannot_win():
    def hotter_with_time(observations, step):
        return when_loaded(step // 1_600)(observations, step)

    limits = ["sum(fuel) <= 11", "any(cracked) <= 0.1"]  # Heat 4 keeps only the first.
    rivals = ["constant", flat_out]
    run = train(env=Kiln, policy=hotter_with_time, constraints=limits, baseline=rivals, **ROOMY)
    assert (run.summary["decision"], run.summary["delivered_step"] // 1_600) == ("use_policy", 3)
    fuel, cracks = run.summary["constraints"]
    assert (fuel["constraint"], fuel["is_met"]) == (limits[0], True)
    assert fuel["interval"][0] < 7.5 < fuel["interval"][1] < 11
    assert cracks["value"] == cracks["interval"][0] == 0 < cracks["interval"][1] <= 0.102
    assert (run.summary["baseline"], baselines(run)["constant"]["action"]) == ("constant", 2)
    assert baselines(run)["flat_out"]["mean_advantage"] < 0
    assert not any(one["is_met"] for one in baselines(run)["flat_out"]["constraints"])
    first, headings, policy, _, rule, *_ = verdict(run.summary)
    assert first.startswith("Use the policy: it meets the constraints, and beats the best baseline")
    assert (limits[1] in headings, policy.count("met: "), rule.count("missed: ")) == (True, 2, 2)
    assert codes(run) == []


def test_weights_that_swing_about_a_limit_are_steadied(monkeypatch):
    class Swinging(StubAgent):
        def observe(self, *step):
            super().observe(*step)
            self.policy_step = 5.0 if self.steps // 640 % 2 else 1.0  # Its weight is its heat.

    def as_weighted(observations, heat):
        return when_loaded(round(heat))(observations, 0)

    monkeypatch.setattr("stub.StubAgent", Swinging)
    run = train(env=Kiln, policy=as_weighted, constraints="sum(fuel) <= 7", **ROOMY)
    assert run.exported[-1]["weights"] == pytest.approx(2, abs=0.3)  # Halfway from 1 to about 3.
    assert run.summary["constraints"][0]["value"] == pytest.approx(5, abs=0.3)


def test_a_policy_that_misses_a_limit_loses_to_a_baseline_that_earns_less():
    run = train(env=Kiln, policy=when_loaded(5), constraints="sum(fuel) <= 6", **ROOMY)
    assert (run.summary["decision"], codes(run)) == ("keep_baseline", ["constraint_not_met"])
    assert run.summary["mean_advantage"] > 0
    assert verdict(run.summary)[0].startswith(
        "Keep the baseline (constant): it meets the constraints, and the policy misses sum(fuel)"
    )


def test_when_nothing_meets_a_limit_the_nearest_is_delivered():
    def coolest_in_the_middle(observations, step):
        return np.full(len(observations), 1 + abs(step // 1_600 - 3))

    run = train(env=Kiln, policy=coolest_in_the_middle, constraints="sum(fuel) <= -1", **ROOMY)
    assert (run.summary["decision"], run.summary["delivered_step"] // 1_600) == ("unsure", 3)
    assert run.summary["constraints"][0]["value"] == pytest.approx(5, abs=0.3)
    assert "misses its limit of -1 by" in run.summary["findings"][0]["message"]
    assert "No baseline meets them" in run.summary["findings"][0]["message"]


def test_too_few_episodes_cannot_show_that_an_event_is_rare():
    run = train(env=Kiln, policy=when_loaded(3), constraints="any(cracked) <= 0.001", **ROOMY)
    assert (run.summary["decision"], run.summary["constraints"][0]["is_met"]) == ("unsure", True)
    assert "may yet miss any(cracked) <= 0.001" in verdict(run.summary)[0]


def test_a_return_that_is_reached_beyond_a_limit_stops_no_run():
    settings = dict(env=Kiln, policy=when_loaded(5), stop_at_return=10, **ROOMY)
    assert train(constraints="sum(fuel) <= 6", **settings).summary["stop_reason"] == "steps"
    assert train(constraints="sum(fuel) <= 30", **settings).summary["step"] == 1_600
