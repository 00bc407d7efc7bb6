"""What a notebook, an editor and a type checker see."""

import inspect
import pydoc

import numpy as np
import pytest
import toys
from helpers import ROOT, STORED, last_checkpoint, play, slow, tiny_fit
from numpy.testing import assert_array_equal

import tfrl
from tfrl.cli import train
from tfrl.config.foreign_names import NAMES
from tfrl.training.config import SCHEMA

INTERRUPT = """
import os, signal
def interrupt(progress):
    if progress.step == 32:
        os.kill(os.getpid(), signal.SIGINT)
tiny = dict(steps=64, warmup_steps=16, num_envs=2, execution="graph", logdir="interrupted")
tfrl.fit("dqn", "CartPole", callback=interrupt, **tiny)
"""


@pytest.mark.slow
def test_the_notebook_runs_in_a_real_kernel_and_an_interrupted_cell_resumes():
    import nbformat
    from nbclient import NotebookClient

    notebook = nbformat.read(ROOT / "docs/tour.ipynb", as_version=4)
    [training] = [cell for cell in notebook.cells if "steps=12_000" in cell.source]
    brief = "steps=400, num_envs=2, warmup_steps=384, eval_episodes=2, execution='graph'"
    training.source = training.source.replace("steps=12_000", brief)
    notebook.cells += [
        nbformat.v4.new_code_cell(INTERRUPT, metadata={"tags": ["raises-exception"]}),
        nbformat.v4.new_code_cell('tfrl.fit(logdir="interrupted", resume=True).steps'),
    ]
    NotebookClient(notebook, timeout=300).execute()
    *tour, interrupted, resumed = (
        cell.outputs for cell in notebook.cells if cell.cell_type == "code"
    )
    outputs = [output for some in tour for output in some]
    shown = {kind: value for output in outputs for kind, value in output.get("data", {}).items()}
    assert "policy&#x27;s lead" in shown["text/html"]
    assert "data:image/png" in shown["text/html"]
    assert "image/png" in shown
    assert "100%|" in "".join(output.get("text", "") for output in outputs)
    assert interrupted[-1].ename == "KeyboardInterrupt"
    assert "Resuming at step 32" in resumed[0].text
    assert resumed[-1].data["text/plain"] == "64"


@pytest.mark.slow
def test_fit_reports_on_stderr_unless_it_is_told_not_to(capsys):
    run = tiny_fit("dqn", toys.Counter)
    printed = capsys.readouterr()
    assert "on the CPU" in printed.err
    assert "step 64 of 64, return 3.0" in printed.err
    assert not printed.out
    (_, evaluations, baseline) = run.plot().axes[0].lines
    assert (evaluations.get_xydata().tolist(), baseline.get_ydata()[0]) == ([[64, 3]], 3)
    tiny_fit("dqn", toys.Counter, progress=False, steps=2)
    assert capsys.readouterr() == ("", "")


def test_completion_and_help_see_the_names_and_the_settings():
    assert set(tfrl.__all__) <= set(dir(tfrl))
    assert inspect.signature(tfrl.fit).parameters.keys() >= SCHEMA.settings.keys()
    assert "gamma: Discount per step." in pydoc.render_doc(tfrl.fit)


@pytest.mark.parametrize("theirs", ["buffer_size", "target_update_interval"])
def test_another_librarys_name_is_answered_with_ours(theirs):
    ours, difference = NAMES[theirs]
    with pytest.raises(tfrl.UsageError, match=f"In tfrl that is {ours}. ?{difference}"):
        tfrl.fit("dqn", "CartPole", **{theirs: 1})
    with pytest.raises(tfrl.UsageError, match=f"In tfrl that is --{ours}"):
        train.COMMAND._parse([f"--{theirs.replace('_', '-')}=1"])
    assert not NAMES.keys() & SCHEMA.settings.keys()
    assert {ours for ours, _ in NAMES.values()} <= {*SCHEMA.settings, "logdir"}


@pytest.mark.parametrize(("name", "model"), [("dqn", "q"), slow("ppo", "actor_critic")])
def test_an_agent_goes_on_from_a_run_and_its_models_are_live(name, model):
    run = tiny_fit(name, toys.Signpost, history=2)
    before = last_checkpoint(run.logdir)["agent"]["variables"]
    agent = tfrl.Agent.restore(run.logdir)
    assert (agent.steps, agent.act([1, 0], explore=False)) == (64, run.policy.act([1, 0]))
    live = agent.models[model]
    live.summary(print_fn=lambda line: None)
    live(np.zeros((1, 7), np.float32))
    weights = live.get_weights()
    play(agent, toys.Signpost(), 20)
    assert not all(map(np.array_equal, weights, live.get_weights()))
    agent.save("saved")
    assert tfrl.Agent.restore("saved").steps == 84
    for key, values in last_checkpoint(run.logdir)["agent"]["variables"].items():
        assert_array_equal(values, before[key])


def test_an_agent_goes_on_from_a_run_of_format_1():
    agent = tfrl.Agent.restore(STORED / "1/run-atari")
    picture = np.zeros((4, 84, 84), np.uint8)
    agent.observe(picture, agent.act(picture), 0, picture, False, learn=False)
    assert agent.steps == 65
