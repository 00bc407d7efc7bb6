"""The loop and its callbacks, around an agent that is a few lines of NumPy."""

import functools
import subprocess
import sys
from pathlib import Path

import pytest
import stub
import toys
from helpers import curves

import tfrl
from tfrl.api.callbacks import UsersCallbacks
from tfrl.envs.validation import EnvFault
from tfrl.storage import atomic, checkpoints
from tfrl.training.trainer import Callback, CallbackError

train = functools.partial(stub.train, num_envs=1, eval_episodes=2, baseline="random")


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


def test_callbacks_hear_of_a_step_after_its_updates():
    train(witness := Witness(), steps=4)
    assert witness.seen == ["start", (1, 0), (2, 1), (3, 1), (4, 2), "stop", "end"]


def test_a_checkpoint_holds_each_callbacks_state():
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
def test_each_version_is_written_once_and_the_last_is_calibrated(settings, reason, steps):
    result = train(eval_every_steps=5, **settings)
    assert result.summary["stop_reason"] == reason
    versions = [(record["step"], record["is_calibrated"]) for record in result.exported]
    assert versions == [(step, step == steps[-1]) for step in steps]
    assert result.agent.policy.calibration.fitted_for == steps[-1:]
    assert checkpointed()[-1]["agent"]["calibration"]["moment"][0] == steps[-1]


def test_every_function_in_a_list_is_called_and_any_can_stop_the_run():
    seen = []
    result = train(UsersCallbacks([lambda p: p.step == 3, lambda p: seen.append(p.step)]))
    assert result.summary["stop_reason"] == "callback"
    assert seen == [1, 2, 3, 3]  # The last is for the closing evaluation.


def test_a_callback_logs_its_own_curve():
    train(UsersCallbacks(lambda p: p.log("mine/half", p.step / 2)), steps=3)
    assert curves("run")["mine/half"] == [(1, 0.5), (2, 1), (3, 1.5)]


def test_what_is_no_callback_or_no_number_is_named():
    with pytest.raises(tfrl.UsageError, match="list of them, not 3"):
        UsersCallbacks([print, 3])
    with pytest.raises(CallbackError) as raised:
        train(UsersCallbacks(lambda progress: progress.log("mine", [1, 2])))
    assert "one number for 'mine'" in str(raised.value.__cause__)


def test_the_verdict_plays_episodes_that_no_evaluation_has_seen():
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


def test_a_fault_keeps_the_steps_before_it_and_tells_every_callback(unprobed):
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
