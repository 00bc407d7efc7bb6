"""Which policy a run delivers, and whether it says to use it, for policies of known worth."""

import collections
import itertools
import signal
import warnings

import gymnasium as gym
import numpy as np
import pytest
import simulators
from helpers import codes
from stub import first_action, train

import tfrl
from tfrl.evaluation.verdict import verdict
from tfrl.storage import checkpoints
from tfrl.training.signals import StopSignals

CALLS = collections.Counter()
ROOMY = dict(steps=16_000, num_envs=16)


class Dial(gym.Env):
    """Ten rounds. Each pays 1 for telling whether a dial reads above zero."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gym.spaces.Discrete(2)
    rounds = 10

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.round = 0
        return self.show(), {}

    def step(self, action):
        CALLS[type(self)] += 1
        reward, self.round = float(self.pay(action)), self.round + 1
        info = {"paid": reward, "round": self.round} | ({"wrong": True} if not reward else {})
        return self.show(), reward, self.round == self.rounds, False, info

    def show(self):
        self.reading = self.np_random.uniform(-1, 1)
        return np.float32([self.reading])

    def pay(self, action):
        return action == (self.reading > 0)


def right(observations, step):
    return (observations[:, 0] > 0).astype(int)


def read_the_dial(observation):
    return int(observation[0] > 0)


def baseline(run, name):
    return next(one for one in run.summary["baselines"] if one["name"] == name)


def test_a_policy_that_beats_every_baseline_is_to_be_used():
    run = train(env=Dial, policy=right, info_keys="round,sum(paid),mean(paid),any(wrong)", **ROOMY)
    assert (run.summary["decision"], codes(run)) == ("use_policy", [])
    assert run.summary["info"] == {"round": 10, "sum(paid)": 10, "mean(paid)": 1, "any(wrong)": 0}
    for one in run.summary["baselines"]:
        assert one["mean_return"] == one["info"]["sum(paid)"] == pytest.approx(5, abs=1)
    first, headings, policy, *others = verdict(run.summary)
    assert first.startswith("Use the policy: it beats every baseline")
    assert "last round  sum(paid)" in headings
    assert [line.split()[0] for line in (policy, *others[:2])] == ["policy", "random", "constant"]
    assert run.exported[-1]["decision"] == "use_policy"


def test_the_best_constant_is_found_and_is_kept_if_it_wins():
    class Recipe(Dial):
        action_space = gym.spaces.Box(0, 100, (3,), np.int64)
        rounds = 2

        def pay(self, action):
            return -np.abs(action - [20, 35, 90]).sum() + self.reading

    run = train(env=Recipe, policy=lambda x, step: np.full((len(x), 3), 30), **ROOMY)
    assert run.summary["decision"] == "keep_baseline"
    assert (run.summary["baseline"], baseline(run, "constant")["action"]) == (
        "constant",
        [20, 35, 90],
    )
    assert run.summary["mean_advantage"] == pytest.approx(-150)
    assert verdict(run.summary)[0].startswith(
        "Keep the baseline (constant): it beats the policy by 150"
    )


def test_a_constant_and_a_rule_keep_to_the_mask_and_the_rule_hears_of_each_episode():
    class Greedy:
        starts = 0

        def reset(self):
            self.starts += 1

        def __call__(self, observation, mask):
            return np.flatnonzero(mask)[-1]

    def lowest(observations, step):
        return observations.argmax(axis=1)

    rule = Greedy()
    run = train(env=simulators.Lockers, policy=lowest, baseline=["constant", rule], steps=1_600)
    assert [one["mean_return"] for one in run.summary["baselines"]] == [4 + 3 + 2] * 2
    assert rule.starts > 1
    assert run.summary["mean_return"] == 0 + 1 + 2


@pytest.mark.parametrize(("best_until", "delivered"), [(10_000, 8_000), (20_000, 16_000)])
def test_the_best_snapshot_is_delivered_and_the_later_of_equals(best_until, delivered):
    def policy(observations, step):
        """A little worse outside its best stretch."""
        return right(observations - 0.2 * (not 4_000 <= step <= best_until), step)

    run = train(env=Dial, policy=policy, eval_every_steps=4_000, **ROOMY)
    assert (run.summary["delivered_step"], run.summary["mean_return"]) == (delivered, 10)
    assert run.exported[-1]["weights"] == run.exported[-1]["step"] == delivered
    assert run.agent.policy.calibration.fitted_for == [delivered]
    saved = checkpoints.read(run.logdir / "checkpoints" / "16000")
    assert saved["agent"]["variables"]["policy_step"] == 16_000


def test_a_snapshot_that_was_only_lucky_is_not_delivered():
    def policy(observations, step):
        """Each is wrong on a stretch of its own, of one width."""
        is_wrong = np.abs(observations[:, 0] - (step / 10_000 - 0.9)) < 0.1
        return right(observations, step) ^ is_wrong

    runs = [
        train(env=Dial, policy=policy, eval_every_steps=4_000, eval_episodes=2, seed=seed, **ROOMY)
        for seed in range(4)
    ]
    assert sum(run.summary["delivered_step"] == 16_000 for run in runs) >= 3


class Calendar(Dial):
    """Day d of 30 pays d a round, whatever is done, so the mean return is 155."""

    day = 0

    def reset(self, *, seed=None, options=None):
        self.day = self.next_day()
        return super().reset(seed=seed)

    def next_day(self):
        return self.day % 30 + 1

    def pay(self, action):
        return self.day


class Cycling(Calendar):
    def __init__(self):
        self.days = itertools.cycle(range(1, 31))

    def next_day(self):
        return next(self.days)


class OwnGenerator(Calendar):
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def next_day(self):
        return int(self.rng.integers(1, 31))


class TurnsAtTheEnd(Calendar):
    rounds, episodes = 40, 0

    def next_day(self):
        return self.episodes % 30 + 1

    def step(self, action):
        self.episodes += self.round == self.rounds - 1
        return super().step(action)

    def pay(self, action):
        return self.day / 4


@pytest.mark.parametrize("env", [Calendar, Calendar(), Cycling, OwnGenerator, TurnsAtTheEnd])
def test_all_players_meet_the_same_scenarios_and_these_span_the_list(env):
    run = train(env=env, eval_episodes=30 if env is TurnsAtTheEnd else 12, steps=32)
    assert [one["mean_advantage"] for one in run.summary["baselines"]] == [0, 0]
    assert run.summary["mean_return"] == pytest.approx(155, abs=60)  # The first 12 give 65.
    assert run.summary["decision"] == "unsure"
    assert run.summary["advantage_interval"][0] < 0 < run.summary["advantage_interval"][1]
    assert "unrepeatable" not in codes(run)


@pytest.mark.parametrize("env", [Cycling(), gym.vector.SyncVectorEnv([Calendar] * 4)])
def test_scenarios_that_cannot_be_wound_back_give_no_false_lead(env):
    run = train(env=env, eval_episodes=10, steps=320, baseline="random")
    assert run.summary["decision"] == "unsure"
    assert abs(run.summary["mean_advantage"]) < 100


class OneSeries(Dial):
    rounds = 100

    def __init__(self, level=0):
        self.readings = level + np.random.default_rng(0).uniform(-1, 1, 101)

    def show(self):
        self.reading = self.readings[self.round]
        return np.float32([self.reading])


def test_one_episode_counts_once_and_the_training_episode_names_eval_env():
    run = train(env=OneSeries, policy=right, **ROOMY)
    assert (run.summary["decision"], run.summary["episodes"]) == ("unsure", 1)
    assert run.summary["confidence_interval"] is run.summary["advantage_interval"] is None
    assert codes(run) == ["one_episode"]
    assert "eval_env" in run.summary["findings"][0]["message"]


def test_a_snapshot_that_leads_in_the_one_episode_that_could_be_afforded_is_delivered():
    def policy(observations, step):
        return right(observations, step) ^ (step > 1_000)

    run = train(env=OneSeries, policy=policy, steps=1_600, eval_every_steps=800)
    assert (run.summary["delivered_step"], run.summary["mean_return"]) == (800, 100)


def test_a_signal_during_the_choice_leaves_the_export_that_the_summary_names():
    signals = StopSignals()

    def policy(observations, step):
        if step == 800 and ended:
            signals.received = signal.SIGINT
        ended.extend([step] * (step == 1_600))
        return right(observations, step) ^ (step > 1_000)

    ended = []
    run = train(env=OneSeries, policy=policy, signals=signals, steps=1_600, eval_every_steps=800)
    assert (run.summary["decision"], run.summary["mean_return"]) == ("unsure", None)
    assert run.exported[-1]["weights"] == run.summary["delivered_step"] == 800


def test_an_input_far_outside_its_range_in_training_is_named():
    run = train(env=OneSeries, policy=right, eval_env_kwargs={"level": 9}, **ROOMY)
    found = {one["code"]: one["message"] for one in run.summary["findings"]}
    assert "observation[0] ran from 8.0" in found["outside_training_range"]
    assert "eval_env" not in found["one_episode"]


def test_an_episode_is_played_to_its_own_end_beyond_any_usual_cap():
    class Long(Dial):
        rounds = 10_500

    with warnings.catch_warnings(action="error", category=UserWarning):
        run = train(env=Long, policy=right, steps=11_200, baseline="none")
    assert run.summary["mean_return"] == 10_500
    assert run.exported[-1]["evaluation"]["cap_without_a_limit"] > 10_500


def test_an_endless_episode_is_cut_to_the_size_of_the_run():
    class Endless(Dial):
        rounds = None

    with pytest.warns(UserWarning, match="cap of 1,000 steps"):
        run = train(env=Endless, policy=right, steps=1_600)
    assert run.summary["mean_return"] == 1_000


def test_ties_prove_nothing_against_a_rare_gain():
    class Advert(Dial):
        rounds = 1

        def pay(self, action):
            return super().pay(action) and self.np_random.random() < 0.05

    run = train(env=Advert, policy=right, eval_episodes=3, **ROOMY)
    assert run.summary["decision"] == "use_policy"
    assert run.summary["episodes"] > 100


def test_a_loss_that_training_has_seen_counts_until_the_test_could_have_met_it():
    class Shortcut(Dial):
        """Action 1 gains 1, but one time in 2,000 it loses 10,000."""

        def pay(self, action):
            return action * (1 - 10_000 * (self.np_random.random() < 0.0005))

    def seldom(observations, step):
        return (observations[:, 0] > 0.9).astype(int)

    run = train(env=Shortcut, policy=seldom, baseline=lambda observation: 0, **ROOMY)
    assert run.summary["mean_advantage"] > 0  # In truth it is -2.
    assert run.summary["decision"] == "unsure"
    assert "rare_losses" in codes(run)


def test_a_step_that_merely_pays_nothing_is_no_rare_loss():
    class PaidAtTheEnd(Dial):
        rounds = 4

        def pay(self, action):
            return self.round == self.rounds - 1

    run = train(env=PaidAtTheEnd, baseline="none", eval_episodes=5, **ROOMY)
    assert "rare_losses" not in codes(run)


def test_a_fine_that_training_met_often_and_the_policy_never_does_not_count():
    class Fined(Dial):
        action_space = gym.spaces.Discrete(3)

        def pay(self, action):
            return -1e6 if action == 2 else super().pay(action)

    run = train(env=Fined, policy=right, **ROOMY)
    assert (run.summary["decision"], codes(run)) == ("use_policy", [])


@pytest.mark.parametrize(("ending", "is_found"), [(-5, True), (5, False)])
def test_a_policy_that_trips_at_once_is_told_from_one_that_reaches_a_goal(ending, is_found):
    class Breaker(Dial):
        def step(self, action):
            observation, *_ = super().step(action)
            return observation, ending if action == 0 else -1, action == 0, False, {}

    limited = [{gym.wrappers.TimeLimit: {"max_episode_steps": 50}}]
    run = train(env=Breaker, policy=first_action, wrappers=limited, baseline=lambda x: 1, **ROOMY)
    assert run.summary["decision"] == "use_policy"
    assert ("ends_episodes_early" in codes(run)) == is_found


def test_a_run_that_max_seconds_cut_off_says_so():
    assert "stopped_early" in codes(train(env=Dial, max_seconds=1e-9))


@pytest.mark.parametrize("rounds", [10, 100, 300])
def test_evaluation_takes_a_quarter_of_the_steps_and_every_call_is_counted(rounds):
    class Counted(Dial):
        pass

    Counted.rounds = rounds
    run = train(env=Counted, policy=lambda x, step: right(x - step / 8_000, step), steps=20_000)
    assert run.summary["simulator_steps"] == CALLS[Counted]
    probe = 200 + 2 * rounds
    assert 22_000 < CALLS[Counted] <= 25_000 + probe


def test_a_rule_with_attributes_like_a_runs_is_still_played_as_itself():
    class Planner:
        logdir, policy = "plans", staticmethod(lambda observation: 0)

        def __call__(self, observation):
            return read_the_dial(observation)

    summary = train(env=Dial, baseline=Planner(), eval_episodes=2).summary
    assert (summary["baseline"], summary["baseline_mean_return"]) == ("Planner", 10)


def test_a_baseline_that_raises_fails_no_run_and_is_not_beaten():
    with pytest.warns(UserWarning, match="the baseline raised ZeroDivisionError"):
        run = train(env=Dial, policy=right, baseline=["random", lambda x: 1 / 0], **ROOMY)
    assert (run.summary["stop_reason"], run.summary["decision"]) == ("steps", "unsure")


@pytest.mark.parametrize(
    ("given", "message"),
    [("constnat", "Did you mean constant"), (3, "not 3"), ("toys:nothing", "no function")],
)
def test_a_mistaken_baseline_is_named_before_training(given, message):
    with pytest.raises(tfrl.UsageError, match=message):
        train(env=Dial, baseline=given)
