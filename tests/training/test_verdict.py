"""Each finding on a run that deserves it, and none on a healthy one."""

import itertools
import json
import types

import numpy as np
import pytest
import stub
import toys
from helpers import PLAIN, codes, long, run_command, tiny_fit

import tfrl
from tfrl.evaluation import episodes, findings
from tfrl.evaluation.scores import Evaluation
from tfrl.evaluation.verdict import number

LEARNS = dict(steps=8_000, eval_every_steps=2_000)


def scripted(*lengths):
    """An environment whose score in each evaluation of one episode is given."""
    scores = itertools.chain(lengths, itertools.repeat(lengths[-1]))

    class Scripted(toys.Counter):
        def reset(self, *, seed=None, options=None):
            self.length = next(scores)
            return super().reset(seed=seed)

    return dict(
        eval_env=Scripted,
        eval_every_steps=16,
        eval_episodes=1,
        baseline="none",
        eval_max_episode_steps=999,
    )


@pytest.mark.slow
@pytest.mark.parametrize("continuous", [False, long(True)])
def test_a_healthy_run_has_a_verdict_and_no_findings(continuous, capsys):
    run = tfrl.fit("auto", toys.Signpost, env_kwargs={"continuous": continuous}, **LEARNS)
    assert run.summary == json.loads((run.logdir / "summary.json").read_text())
    assert (run.summary["stop_reason"], run.summary["device"], codes(run)) == ("steps", "cpu", [])
    assert run.summary["mean_return"] > 7 > 5 > run.summary["baseline_mean_return"] > 3
    printed = capsys.readouterr()
    assert "Use the policy: it beats every baseline" in printed.err
    assert printed.err.endswith("Finished at step 8,000.\n")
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
    run = tiny_fit("dqn_nips", toys.Counter, steps=800, advantage_learning=0, **task, **linear)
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
    found = codes(tiny_fit("dqn", toys.Counter, **scripted(*scores)))
    assert [code for code in found if code in ("collapsed", "still_improving")] == expected


def test_noise_is_neither_a_collapse_nor_progress():
    for scores in ((2, 30, 30, 4), (2, 10, 20, 30)):
        rows = [dict(step=i, mean_return=x, std_return=40) for i, x in enumerate(scores)]
        assert not list(findings.about_the_curve(rows, episodes=10))


def test_a_policy_that_loses_to_the_users_rule_is_told_so(capsys):
    run = tiny_fit("dqn", toys.Signpost, steps=8, eval_episodes=9, baseline="toys:follow_the_sign")
    assert run.summary["baseline_mean_return"] == 8
    assert "is worse than the baseline (toys:follow_the_sign)" in capsys.readouterr().err
    assert "no_better_than_baseline" in codes(run)

    assert run.summary["decision"] == "keep_baseline"
    with pytest.warns(UserWarning, match="ended with the decision keep_baseline"):
        run_command(
            "evaluate", model=str(run.logdir), baseline="constant,toys:follow_the_sign", json=True
        )
    scores = json.loads(capsys.readouterr().out)
    assert scores["baseline_mean_return"] == 8
    assert scores["mean_advantage"] == pytest.approx(scores["mean_return"] - 8)


@pytest.mark.slow
def test_an_earlier_policy_that_did_better_is_what_every_reader_gets():
    def set_the_weights(progress):
        """Action 1 pays, and only the policy at step 32 takes it."""
        bias = progress.agent.models["q"].weights[-1]
        bias.assign(np.reshape([0, 100] if 16 < progress.step < 40 else [100, 0], bias.shape))

    class Paying(toys.Counter):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, action + 0.01 * self.np_random.random(), *rest

    settings = dict(eval_every_steps=16, dueling=False, monitor=True, calibration_episodes=4)
    run = tiny_fit("dqn", Paying, logdir="run", callback=set_the_weights, **settings)
    assert (run.summary["delivered_step"], round(run.summary["mean_return"])) == (32, 3)
    run_command("export", logdir="run", output="policy.onnx")
    for model in ("run", "run/best", "run/export/64", "policy.onnx"):
        policy = tfrl.load(model)
        assert (policy.act([0]), list(policy.calibration)) == (1, ["monitor"])
    assert tfrl.Agent.restore("run").act([0], explore=False) == 0
    rival = tiny_fit(
        "dqn", Paying, steps=8, init_from="run", baseline=["run", tfrl.load("policy.onnx")]
    )
    assert [one["mean_advantage"] for one in rival.summary["baselines"]] == [0, 0]


def test_a_snapshot_that_played_shorter_episodes_before_a_resume_does_not_win_by_that():
    class Costly(toys.Counter):
        def step(self, action):
            return super().step(action)[0], -1 - self.np_random.random(), False, False, {}

    with pytest.warns(UserWarning, match="cut episodes short"):
        tiny_fit("dqn", Costly, logdir="run", steps=8, eval_max_episode_steps=2)
        run = tfrl.fit(env=Costly, logdir="run", resume=True, steps=16, eval_max_episode_steps=20)
    assert run.summary["delivered_step"] == 16


def test_the_interval_of_the_lead_is_paired():
    scores = Evaluation([101, 202, 303], [1] * 3, 0, {}, {}, baselines={"rule": [100, 200, 300]})
    margin = 4.303 / 3**0.5  # Student's t for 2 degrees of freedom, and a deviation of 1.
    assert scores.advantage_interval == pytest.approx((2 - margin, 2 + margin), abs=1e-3)


def test_the_baseline_plays_the_policys_episodes():
    run = tiny_fit("dqn", toys.Signpost, steps=8)
    scores = run.policy.evaluate(episodes=6, baseline=run.policy.act)
    assert scores.baseline_returns == scores.returns
    assert len(set(scores.returns)) > 1


def test_a_slow_rule_plays_only_the_fewest_episodes(monkeypatch):
    calls = []
    monkeypatch.setattr(episodes, "time", types.SimpleNamespace(monotonic=lambda: 100 * len(calls)))
    run = stub.train(env=toys.Signpost, steps=1_600, baseline=lambda x: calls.append(x) or 0)
    assert (run.summary["baseline_episodes"], len(calls)) == (2, 16)


@pytest.mark.parametrize(("value", "text"), [(500, "500.0"), (-0.00123, "-0.00123"), (0, "0.0")])
def test_returns_in_any_unit_keep_their_digits(value, text):
    assert number(value) == text
