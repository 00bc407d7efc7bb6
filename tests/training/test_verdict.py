"""Each finding on a run that deserves it, and none on a healthy one."""

import json
import time

import gymnasium as gym
import numpy as np
import pytest
import toys
from helpers import PLAIN, codes, long, run_command, tiny_fit

import tfrl
from tfrl.evaluation import findings, verdict
from tfrl.evaluation.scores import Evaluation
from tfrl.evaluation.verdict import number

LEARNS = dict(steps=8_000, eval_every_steps=2_000)


def scripted(*lengths):
    """An environment whose score in each evaluation of one episode is given."""
    scores = iter([*lengths, lengths[-1]])  # The verdict plays the last.

    class Scripted(toys.Counter):
        def reset(self, *, seed=None, options=None):
            self.length = next(scores)
            return super().reset(seed=seed)

    return dict(eval_env=Scripted, eval_every_steps=16, eval_episodes=1, baseline="none")


@pytest.mark.slow
@pytest.mark.parametrize("continuous", [False, long(True)])
def test_a_healthy_run_has_a_verdict_and_no_findings(continuous, capsys):
    run = tfrl.fit("auto", toys.Signpost, env_kwargs={"continuous": continuous}, **LEARNS)
    assert run.summary == json.loads((run.logdir / "summary.json").read_text())
    assert (run.summary["stop_reason"], run.summary["device"], codes(run)) == ("steps", "cpu", [])
    assert run.summary["mean_return"] > 7 > 5 > run.summary["baseline_mean_return"] > 3
    printed = capsys.readouterr()
    assert "Finished at step 8,000.\nThe last policy scores" in printed.err
    assert "The baseline (random) scores" in printed.err
    assert not printed.out


def test_progress_false_is_silent(capsys):
    assert "no_updates" in codes(tiny_fit("dqn", toys.Counter, steps=8, progress=False))
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("code", "env", "settings"),
    [
        ("no_updates", toys.Signpost, dict(warmup_steps=64)),
        ("no_reward", toys.Signpost, dict(env_kwargs={"prize": 0}, log_every_steps=8)),
        ("no_reward", toys.OneState, dict(log_every_steps=8)),
    ],
)
def test_what_can_be_known_early_is_said_early(code, env, settings, capsys):
    said_by = {}
    run = tiny_fit(
        "dqn",
        env,
        callback=lambda at: said_by.update({at.step: capsys.readouterr().err}),
        **settings,
    )
    assert code in codes(run)
    assert [step <= 24 for step, text in said_by.items() if f"{code}: " in text] == [True]


def test_a_constant_reward_is_no_finding_where_episodes_terminate():
    assert "no_reward" not in codes(tiny_fit("dqn", toys.Counter))


@pytest.mark.slow
def test_values_that_run_away_are_found(capsys):
    # State 1 leads to state 2, which is never learnt, and a linear value doubles from one to the
    # other (Tsitsiklis and Van Roy 1996).
    task = dict(env_kwargs=dict(length=1, truncate=True, start=1), normalize_observations=False)
    linear = PLAIN | dict(hidden_sizes=(), gamma=0.9, learning_rate=0.2, updates_per_step=2)
    run = tiny_fit("dqn_nips", toys.Counter, steps=800, **task, **linear)
    assert "values_diverged" in codes(run)
    assert capsys.readouterr().err.count("values_diverged: ") == 2  # Early, and in the verdict.


def test_a_run_that_ends_in_nan_leaves_a_summary():
    with pytest.raises(tfrl.RunError, match="diverged"):
        tiny_fit("dqn", toys.Signpost, logdir="run", env_kwargs={"prize": 1e38}, reward_scale=1)
    with open("run/summary.json") as file:
        summary = json.load(file)
    assert (summary["stop_reason"], summary["mean_return"]) == ("error", None)
    assert "values_diverged" in [finding["code"] for finding in summary["findings"]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ((2, 30, 30, 4), ["collapsed"]),
        ((2, 10, 20, 30), ["still_improving"]),
        ((2, 30, 29, 30), []),
        ((100, 103, 101, 98), []),
    ],
)
def test_the_shape_of_the_curve(scores, expected, unprobed):
    assert codes(tiny_fit("dqn", toys.Counter, **scripted(*scores))) == expected


def test_noise_is_neither_a_collapse_nor_progress():
    for scores in ((2, 30, 30, 4), (2, 10, 20, 30)):
        rows = [dict(step=i, mean_return=x, std_return=40) for i, x in enumerate(scores)]
        assert not list(findings.about_the_curve(rows, episodes=10))


def test_a_policy_that_loses_to_the_users_rule_is_told_so(capsys):
    run = tiny_fit("dqn", toys.Signpost, steps=8, eval_episodes=9, baseline="toys:follow_the_sign")
    assert run.summary["baseline_mean_return"] == 8
    assert "is worse than the baseline (toys:follow_the_sign)" in capsys.readouterr().err
    assert "no_better_than_baseline" in codes(run)

    run_command("evaluate", model=str(run.logdir), baseline="toys:follow_the_sign", json=True)
    scores = json.loads(capsys.readouterr().out)
    assert scores["baseline_mean_return"] == 8
    assert scores["mean_advantage"] == pytest.approx(scores["mean_return"] - 8)


@pytest.mark.parametrize(("steps", "episodes", "is_told"), [(1_600, 40, False), (80, 4, True)])
def test_a_lead_that_chance_could_explain_gets_a_second_look(steps, episodes, is_told, capsys):
    class Gamble(gym.Env):
        """Full throttle earns nothing. Anything else wins 3 or loses 1."""

        observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return np.zeros(1, np.float32), {}

        def step(self, action):
            reward = self.np_random.choice([3, -1]) * (action[0] < 1)
            return np.zeros(1, np.float32), reward, True, False, {}

    untrained = dict(steps=steps, warmup_steps=steps, eval_every_steps=steps, eval_episodes=4)
    run = tiny_fit("ddpg", Gamble, seed=1, baseline=lambda observation: np.ones(1), **untrained)
    assert (run.summary["episodes"], run.summary["baseline_episodes"]) == (4, episodes)
    assert ("no_better_than_baseline" in codes(run)) == is_told
    assert ("on those and 36 more" in capsys.readouterr().err) != is_told


def test_the_interval_of_the_lead_is_paired():
    scores = Evaluation([101, 202, 303], [1] * 3, 0, {}, {}, baseline_returns=[100, 200, 300])
    margin = 4.303 / 3**0.5  # Student's t for 2 degrees of freedom, and a deviation of 1.
    assert scores.advantage_interval == pytest.approx((2 - margin, 2 + margin), abs=1e-3)


def test_the_baseline_plays_the_policys_episodes():
    run = tiny_fit("dqn", toys.Signpost, steps=8)
    scores = run.policy.evaluate(episodes=6, baseline=run.policy.act)
    assert scores.baseline_returns == scores.returns
    assert len(set(scores.returns)) > 1


def test_a_slow_baseline_is_cut_off_and_the_verdict_says_so(monkeypatch, capsys):
    def ponder(observation):
        time.sleep(0.2)
        return 0

    monkeypatch.setattr(verdict, "_BASELINE_SECONDS", 0.1)
    run = tiny_fit("dqn", toys.Signpost, steps=8, baseline=ponder)
    assert (run.summary["baseline_episodes"], run.summary["baseline_mean_return"]) == (0, None)
    assert "The baseline finished no episode" in capsys.readouterr().err


def test_a_baseline_that_raises_does_not_fail_the_run():
    with pytest.warns(UserWarning, match="the baseline raised ZeroDivisionError"):
        run = tiny_fit("dqn", toys.Signpost, steps=8, baseline=lambda observation: 1 / 0)
    assert run.summary["stop_reason"] == "steps"


@pytest.mark.parametrize(("value", "text"), [(500, "500.0"), (-0.00123, "-0.00123"), (0, "0.0")])
def test_returns_in_any_unit_keep_their_digits(value, text):
    assert number(value) == text
