"""tools/xla_replay.py. Its second half runs if JAX_PYTHON names an interpreter that has JAX."""

import os
import runpy
import subprocess

import numpy as np
import pytest
from helpers import ROOT

SCRIPT = ROOT / "tools" / "xla_replay.py"
TOOL = runpy.run_path(str(SCRIPT))
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def recording():
    # One kernel is larger than what a file keeps of it, and the learning rate is only read.
    settings = dict(hidden_sizes=(48, 48), batch_size=4, warmup_steps=16)
    settings["final_learning_rate_fraction"] = 1
    return TOOL["record"](TOOL["PROGRAMS"]["dqn-small"] | settings)


def test_a_file_gives_back_every_argument_whole(recording, tmp_path):
    recording.save(tmp_path / "dqn-small.npz")
    loaded = TOOL["Recording"].load(tmp_path / "dqn-small.npz")
    assert max(one.size for one in loaded.arguments) > TOOL["KEPT_ELEMENTS"]
    for ours, theirs in zip(recording.arguments, loaded.arguments, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    assert loaded.hlo == recording.hlo
    assert len(loaded.variables) == len(loaded.arguments) - 1
    assert {"actions", "metrics"} <= set(loaded.outputs)


def test_a_device_that_learns_nothing_differs_though_its_outputs_agree(recording):
    words = np.frombuffer(b"".join(x.tobytes() for x in recording.outputs.values()), np.uint32)
    errors = recording.errors(words, *(recording.arguments[at] for at in recording.variables))
    assert [errors[name] for name in recording.outputs] == [0] * len(recording.outputs)
    assert max(error for name, error in errors.items() if "48, 48" in name) > 0.9


@pytest.mark.skipif("JAX_PYTHON" not in os.environ, reason="JAX_PYTHON is not set.")
def test_jax_agrees_with_a_recording_and_not_with_an_altered_one(recording, tmp_path):
    recording.save(tmp_path / "right.npz")
    altered = recording.outputs | {"metrics": 2 * recording.outputs["metrics"]}
    recording._replace(outputs=altered).save(tmp_path / "wrong.npz")
    command = [os.environ["JAX_PYTHON"], "-I", SCRIPT, "replay", tmp_path, "--seconds=0"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "| right | agrees |" in done.stdout, done.stderr
    assert "| wrong | DIFFERS | 5.0e-01 | metrics |" in done.stdout
    assert done.returncode == 1
