"""ONNX and Lite files answer as the SavedModel does, and load without TensorFlow."""

import concurrent.futures
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from helpers import CHOICE, STORED, TORQUE, VECTOR, run_command, slow
from numpy.testing import assert_allclose

import tfrl

RIG = spaces.Dict(
    camera=spaces.Box(0, 255, (2, 32, 36), np.uint8),
    grid=spaces.MultiDiscrete(np.full((5, 5), 3)),
    item=spaces.Discrete(2_000, start=3),
    speed=VECTOR,
)
PARTS = spaces.MultiDiscrete([70, 80], start=[-5, 0])
CASES = {
    "sac": ("sac", VECTOR, spaces.Box(0, 9, (2,), np.int64), dict(history=3)),
    "embedded": ("dqn", spaces.Discrete(2_000, start=3), CHOICE, dict(history=3)),
    "td3": (
        "td3",
        VECTOR,
        spaces.Box(-3, 1, (2,), np.float64),
        dict(batch_norm=True, activation="gelu"),
    ),
    "rainbow": ("rainbow", RIG, CHOICE, dict(torso="slim", action_mask=True)),
    "motion": ("c51", RIG["camera"], CHOICE, dict(torso="motion")),
    "dropout": ("dropout_dqn", VECTOR, CHOICE, dict(samples=3)),
    "bayes": (
        "bayes_dqn",
        VECTOR,
        PARTS,
        dict(samples=2, action_mask=True, eval_rule="vote", recurrent="gru"),
    ),
    "bootstrapped": (
        "bootstrapped_dqn",
        VECTOR,
        CHOICE,
        dict(members=2, dropout_rate=0.1, samples=2, head="quantile"),
    ),
    "ppo": ("ppo", VECTOR, spaces.Tuple([PARTS, TORQUE]), dict(recurrent="lstm", action_mask=True)),
}


@pytest.mark.parametrize("case", [name if name == "sac" else slow(name) for name in CASES])
def test_both_files_answer_as_the_saved_model_does(case):
    name, observations, actions, settings = CASES[case]
    small = dict(hidden_sizes=(6,), output_initializer="he") | (
        {} if name == "ppo" else dict(replay_capacity=9)
    )
    agent = tfrl.Agent(name, observations, actions, **small, **settings)
    agent.export("saved")
    agent.save("agent")
    saved = tfrl.load("saved")
    observations.seed(0)
    rng, width = np.random.default_rng(0), saved._interface.actions.mask_width
    for output in ("policy.onnx", "policy.tflite"):
        run_command("export", logdir="agent" if case == "td3" else "saved", output=output)
        portable = tfrl.load(output)
        for rows in (1, 3):
            batch, options = [observations.sample() for _ in range(rows)], {}
            if settings.get("action_mask"):
                options["mask"] = (np.arange(width) + rng.integers(2, size=(rows, 1))) % 2
            for _ in range(2):
                expected, outputs = (
                    policy.predict(batch, **options) for policy in (saved, portable)
                )
                assert outputs.keys() == expected.keys()
                for key, values in expected.items():
                    assert_allclose(
                        outputs[key], values, rtol=1e-3, atol=1e-4, err_msg=f"{output} {key}"
                    )
                options["state"] = expected.get("next_state")


@pytest.mark.slow
def test_the_files_load_and_evaluate_without_tensorflow():
    source = STORED / "1" / "run-ddpg"
    for output in ("policy.onnx", "policy.tflite", "policy.onnx"):  # tfrl replaces its own file.
        run_command("export", logdir=source, output=output)
    script = """
import sys, tfrl
for name in ("policy.onnx", "policy.tflite"):
    print(tfrl.load(name).evaluate(episodes=1).mean_return)
assert "tensorflow" not in sys.modules
"""
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    expected = tfrl.load(source).evaluate(episodes=1).mean_return
    assert_allclose(list(map(float, printed.stdout.split())), expected, rtol=1e-3)


@pytest.mark.parametrize("output", ["saved", "policy.onnx", "policy.tflite"])
def test_threads_get_their_own_answers(output):
    run_command("export", logdir=STORED / "1" / "run-ddpg" / "best", output=output)
    policy, rng = tfrl.load(output), np.random.default_rng(0)
    batches = [rng.normal(size=(1 + index % 3, 3)) for index in range(1_500)]

    def actions(batch):
        return policy.predict(batch)["action"].tolist()

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(actions, batches)) == list(map(actions, batches))


def test_another_file_is_neither_loaded_nor_replaced():
    Path("notes.onnx").write_text("mine")
    with pytest.raises(tfrl.UsageError, match="not a whole tfrl export"):
        tfrl.load("notes.onnx")
    with pytest.raises(tfrl.UsageError, match="exists and is not a tfrl export"):
        run_command("export", logdir=STORED / "1" / "run-ddpg", output="notes.onnx")
