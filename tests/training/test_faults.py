from pathlib import Path

import numpy as np
import pytest
import toys
from helpers import PLAIN, TINY, as_flags, cli, last_checkpoint, slow, stored_columns, tiny_fit

import tfrl


@pytest.mark.parametrize(
    ("fault", "workers", "cause"),
    [
        ("raise", 0, "ZeroDivisionError: the simulator broke"),
        slow("raise", 2, "ZeroDivisionError: the simulator broke"),
        slow("exit", 2, "died with exit code 7"),
        ("old_step", 0, "returned 4 values"),
        ("shape", 0, r"observation has shape \(2,\), not \(1,\)"),
        (["observation", "nan"], 0, "observation holds NaN"),
        (["observation", "1e39"], 0, "observation holds .* beyond float32"),
        (["reward", "inf"], 0, "reward is inf"),
        (["reward", "1e39"], 0, "reward is 1e"),
    ],
)
def test_a_broken_environment_stops_the_run_and_is_named(fault, workers, cause):
    settings = dict(
        steps=100, updates_per_cycle=1, checkpoint_every_steps=30, env_workers=workers, logdir="run"
    )
    stored = 78  # Both environments fail in their 40th step.
    with pytest.raises(
        tfrl.RunError, match=rf"At step {stored}, .*environments? 0 .*toys:Faulty.*{cause}"
    ) as caught:
        tiny_fit("dqn", toys.Faulty, env_kwargs={"fault": fault}, **settings)
    state = last_checkpoint("run")["agent"]
    assert state["steps"] == stored
    assert all(np.isfinite(column).all() for column in stored_columns(state).values())
    if fault == "raise":
        assert "the simulator broke" in str(caught.value.__cause__)


@pytest.mark.slow
def test_the_command_shows_the_traceback_of_the_users_own_code():
    flags = as_flags(**TINY, agent="dqn", env="toys:Faulty", env_kwargs="{fault: raise, at: 3}")
    stderr = cli("train", *flags, status=1).stderr
    assert 'raise ZeroDivisionError("the simulator broke")' in stderr
    assert stderr.splitlines()[-2].startswith("error: At step 4, environment 0 (toys:Faulty)")


@pytest.mark.slow
@pytest.mark.parametrize("execution", ["graph", "xla"])
def test_a_diverging_loss_stops_the_run_and_poisons_nothing(execution):
    settings = dict(steps=400, checkpoint_every_steps=20, eval_every_steps=40, execution=execution)
    kwargs = {"fault": ["reward", "1e30"]}
    with pytest.raises(tfrl.RunError, match=r"diverged at step \d+ on toys:Faulty: \w+ is"):
        tiny_fit(
            "dqn_nips",
            toys.Faulty,
            env_kwargs=kwargs,
            logdir="run",
            loss="squared",
            **PLAIN | settings,
        )
    weights = last_checkpoint("run")["agent"]["variables"].values()
    assert all(np.isfinite(values).all() for values in weights)
    assert np.isfinite(tfrl.load("run").predict([[1]])["q_values"]).all()


def test_poisoned_weights_are_neither_exported_nor_saved():
    agent = tfrl.Agent("dqn", toys.Counter.observation_space, toys.Counter.action_space)
    kernel = agent._trainer.agent.model.weights["q/trunk/hidden/0/kernel"]
    kernel.assign(kernel * np.nan)
    for write in (agent.export, agent.save):
        with pytest.raises(tfrl.RunError, match="no longer finite"):
            write("out")
    assert not Path("out").exists()


def test_an_info_value_that_is_no_number_is_named():
    with pytest.raises(tfrl.RunError, match=r"info\['words'\] is 'text', not a number"):
        tiny_fit("dqn", toys.Counter, info_keys="words")
