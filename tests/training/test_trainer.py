"""The loop and its callbacks, around an agent that is a few lines of NumPy."""

import contextlib
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import toys
from helpers import curves

import tfrl
from tfrl.algorithms.declaration import Acted
from tfrl.api.callbacks import UsersCallbacks
from tfrl.envs.validation import EnvFault
from tfrl.envs.workers import open_envs
from tfrl.evaluation.episodes import Evaluator
from tfrl.experience.rewards import Rewards
from tfrl.storage import atomic, checkpoints
from tfrl.storage.folder import RunFolder
from tfrl.training import run
from tfrl.training.collectors import LocalCollector
from tfrl.training.resolve import open_plan
from tfrl.training.startup import open_logs
from tfrl.training.trainer import Callback, CallbackError, Trainer


class StubAgent:
    """Always takes action 0, and earns an update with every second step."""

    def __init__(self, plan):
        self.steps = self.updates = 0
        self.calibrated_at = []
        self.buffer = types.SimpleNamespace(
            rewards=Rewards(plan.agent.sampler.rewards, plan.config.num_envs), main_store=None
        )
        calibration = types.SimpleNamespace(moment=None, figures={}, fit=self._calibrate)
        self.policy = types.SimpleNamespace(
            interface=plan.interface,
            predict=lambda inputs: {"action": np.zeros(len(inputs["observation"]), np.int64)},
            calibration=calibration,
            has_intervals=False,
        )

    gradient_steps = property(lambda self: self.updates)

    def learn_and_act(self, observations):
        return Acted(np.zeros(len(observations["observation"]), np.int64)), {}

    def observe(self, observations, acted, step, actor):
        self.steps += len(acted.action) if step.stepped is None else int(step.stepped.sum())

    def cycles_due(self, acts_next=False):
        return self.steps // 2 - self.updates

    def learn(self, updates):
        self.updates += 1
        return {"loss": float(self.updates)}

    def metrics(self):
        return {}

    def prepare_policy(self):
        pass

    def state(self):
        return {"steps": self.steps, "calibrated_at": self.policy.calibration.moment}

    def _calibrate(self, config, moment, *_):
        if self.policy.calibration.moment != moment:
            self.policy.calibration.moment = moment
            self.calibrated_at.append(moment[0])


@pytest.fixture
def train(monkeypatch):
    """Runs a trainer with a run's own callbacks, and notes the exports in place of writing them."""
    exported = []

    class Exports:
        def __init__(self, *_):
            pass

        def has(self, step):
            return False

        def add(self, policy, record):
            exported.append((record["step"], policy.calibration.moment is not None))

    monkeypatch.setattr(run, "RunExports", Exports)

    def train(*users, env=toys.Counter, **settings):
        usual = dict(agent="dqn", env=env, steps=12, num_envs=1, warmup_steps=0, eval_episodes=2)
        usual |= dict(updates_per_step=1, updates_per_cycle=1)
        with contextlib.ExitStack() as parts:
            plan, probed, _ = parts.enter_context(open_plan(usual | settings, None))
            folder = parts.enter_context(RunFolder(Path("run")).claimed())
            agent, logs = StubAgent(plan), open_logs(plan, 0, folder, None)
            parts.callback(logs.close)
            envs = open_envs(plan.environments, plan.config.num_envs, 0, probed)
            evaluator = Evaluator(probed, plan.evaluation)
            callbacks, verdict = run.in_order(plan, folder, evaluator, users, False, False)
            collector = LocalCollector(agent, plan, envs, is_shared=False)
            Trainer(plan, agent, logs, collector, callbacks).train()
        return types.SimpleNamespace(agent=agent, summary=verdict.summary, exported=exported)

    return train


class Witness(Callback):
    def __init__(self):
        self.seen = []

    def on_start(self, trainer):
        self.seen.append("start")

    def on_step(self, trainer):
        self.seen.append((trainer.step, trainer.agent.updates))

    def on_stop(self, trainer):
        self.seen.append("stop")

    def on_end(self, trainer):
        self.seen.append("end")

    def on_error(self, trainer, error):
        self.seen.append(type(error))

    def state(self):
        return {"witnessed": len(self.seen)}


def checkpointed():
    return [checkpoints.read(path) for path in atomic.numbered(Path("run/checkpoints"))]


def test_callbacks_hear_of_a_step_after_its_updates(train):
    train(witness := Witness(), steps=4)
    assert witness.seen == ["start", (1, 0), (2, 1), (3, 1), (4, 2), "stop", "end"]


def test_a_checkpoint_holds_each_callbacks_state(train):
    train(Witness(), steps=10, checkpoint_every_steps=4, keep_checkpoints=9)
    saved = [(state["agent"]["steps"], state["witnessed"]) for state in checkpointed()]
    assert saved == [(4, 5), (8, 9), (10, 12)]


@pytest.mark.parametrize(
    ("settings", "reason", "steps"),
    [
        (dict(), "steps", [5, 10, 12]),
        (dict(steps=10), "steps", [5, 10]),
        (dict(stop_at_return=3), "stop_at_return", [5]),
        (dict(max_seconds=1e-9), "max_seconds", [0]),
    ],
)
def test_each_version_is_written_once_and_the_last_is_calibrated(train, settings, reason, steps):
    result = train(eval_every_steps=5, **settings)
    assert result.summary["stop_reason"] == reason
    assert result.exported == [(step, step == steps[-1]) for step in steps]
    assert result.agent.calibrated_at == steps[-1:]
    assert checkpointed()[-1]["agent"]["calibrated_at"][0] == steps[-1]


def test_every_function_in_a_list_is_called_and_any_can_stop_the_run(train):
    seen = []
    result = train(UsersCallbacks([lambda p: p.step == 3, lambda p: seen.append(p.step)]))
    assert result.summary["stop_reason"] == "callback"
    assert seen == [1, 2, 3, 3]  # The last is for the closing evaluation.


def test_a_callback_logs_its_own_curve(train):
    train(UsersCallbacks(lambda p: p.log("mine/half", p.step / 2)), steps=3)
    assert curves("run")["mine/half"] == [(1, 0.5), (2, 1), (3, 1.5)]


def test_what_is_no_callback_or_no_number_is_named(train):
    with pytest.raises(tfrl.UsageError, match="list of them, not 3"):
        UsersCallbacks([print, 3])
    with pytest.raises(CallbackError) as raised:
        train(UsersCallbacks(lambda progress: progress.log("mine", [1, 2])))
    assert "one number for 'mine'" in str(raised.value.__cause__)


def test_the_verdict_plays_episodes_that_no_evaluation_has_seen(train):
    class PaidBySeed(toys.Counter):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, self.np_random.random(), *rest

    rows = []
    users = UsersCallbacks(
        lambda progress: progress.evaluation and rows.append(progress.evaluation)
    )
    summary = train(users, env=PaidBySeed, eval_every_steps=6).summary
    first, second = (row["mean_return"] for row in rows)
    assert first == second != summary["mean_return"] == summary["baseline_mean_return"]


def test_a_fault_keeps_the_steps_before_it_and_tells_every_callback(train, unprobed):
    class Breaks(toys.Counter):
        steps = 0

        def step(self, action):
            self.steps += 1
            assert self.steps < 6, "worn out"
            return super().step(action)

    with pytest.raises(EnvFault, match=r"(?s)worn out.*--resume"):
        train(witness := Witness(), env=Breaks)
    assert witness.seen[-2:] == [(5, 2), EnvFault]
    assert [state["agent"]["steps"] for state in checkpointed()] == [5]


def test_the_trainer_and_its_callbacks_need_no_tensorflow():
    code = "import sys, tfrl.training.run; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
