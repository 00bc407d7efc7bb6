"""As a library, tfrl leaves its host's process alone. The commands, which own theirs, are quiet."""

import functools
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

import pytest
from helpers import STORED, TINY, as_flags, cli, command, last_checkpoint, long

pytestmark = pytest.mark.slow

NOTICES = re.compile(r"\b[IWEF]0000 |oneDNN|cuInit|InitializeLog|tensorflow|absl", re.IGNORECASE)
WATCHER = """
import gc, json, logging, os, random, signal, sys, warnings

import gymnasium  # Its import sets a variable for pygame.
import numpy as np

allocator_calls = []
sys.addaudithook(
    lambda event, details: event == "ctypes.dlsym"
    and "mall" in str(details[1])
    and allocator_calls.append(details[1])
)
first_modules, first_stderr = dict(sys.modules), os.fstat(2).st_ino
first_variables = set(os.environ.items())


def show():
    wakeup = signal.set_wakeup_fd(-1)
    signal.set_wakeup_fd(wakeup)
    state = {
        "variables": dict(first_variables ^ set(os.environ.items())),
        "collector": [gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()],
        "blocked modules": sorted(name for name, one in sys.modules.items() if one is None),
        "replaced modules": [k for k, x in first_modules.items() if sys.modules.get(k) is not x],
        "path": sys.path,
        "stderr": [sys.stderr is sys.__stderr__, os.fstat(2).st_ino == first_stderr],
        "warnings": warnings.showwarning.__module__,
        "log levels": [logging.getLogger(name).level for name in (None, "absl", "tensorflow")],
        "signals": [repr(signal.getsignal(one)) for one in sorted(signal.valid_signals())],
        "wakeup": wakeup,
        "allocator": allocator_calls,
        "random": [hash(random.getstate()[1]), hash(tuple(np.random.get_state()[1]))],
        "has Keras 3": "keras.src.optimizers" in sys.modules,
    }
    print(json.dumps(state))


random.seed(0)
np.random.seed(0)
show()
"""
GUEST = """
import tfrl

show()
run = tfrl.fit(logdir="fitted", **json.loads(sys.argv[1]))
show()
policy = tfrl.load("fitted")
policy.evaluate(episodes=1)
show()
spaces = policy.observation_space, policy.action_space
agent = tfrl.Agent("dqn", *spaces, execution="graph", hidden_sizes=(4,), replay_capacity=8)
observation = spaces[0].sample()
agent.observe(observation, agent.act(observation), 1.0, observation, terminated=True)
agent.learn()
show()
"""
_SHORT = TINY | dict(agent="dqn", env="CartPole", steps=32, hidden_sizes="8", eval_episodes=1)
RUNS = {
    "vector": _SHORT | dict(execution="xla"),
    "pixels": _SHORT | dict(pixels=True, torso="nips", batch_size=2),
}


def states(script, *arguments):
    # This process may have trained already, which sets some variables.
    variables = {k: v for k, v in os.environ.items() if not re.match("TF|TPU|ENABLE_", k)}
    line = [sys.executable, "-c", WATCHER + script, *arguments]
    done = subprocess.run(line, capture_output=True, text=True, env=variables)
    assert done.returncode == 0, done.stderr
    return [json.loads(one) for one in done.stdout.splitlines() if one.startswith("{")]


@functools.cache
def with_plain_tensorflow():
    return states("import tensorflow, tf_keras\nshow()")[-1]


@pytest.mark.parametrize("kind", [kind if kind == "pixels" else long(kind) for kind in RUNS])
def test_the_library_changes_nothing_and_gives_the_commands_bits(kind):
    at_first, imported, *after_each_use = states(GUEST, json.dumps(RUNS[kind]))
    assert imported == at_first
    assert len(after_each_use) == 3
    expected = with_plain_tensorflow()
    if kind == "pixels":
        expected = expected | {"variables": expected["variables"] | {"TF_ENABLE_ONEDNN_OPTS": "1"}}
    for state in after_each_use:
        assert state == expected

    done = cli("train", "--logdir=trained", *as_flags(**RUNS[kind]))
    assert not NOTICES.search(done.stderr), done.stderr
    fitted, trained = (last_checkpoint(x)["agent"]["variables"] for x in ("fitted", "trained"))
    assert fitted["counters/updates"] > 0
    assert {k: x.tobytes() for k, x in fitted.items()} == {
        k: x.tobytes() for k, x in trained.items()
    }


def test_help_and_a_mistyped_flag_wait_for_no_heavy_import():
    script = """
import contextlib, importlib, sys
for name in "train", "evaluate", "export", "serve", "sweep", "report":
    for flag in "--help", "--mistyped":
        with contextlib.suppress(SystemExit):
            importlib.import_module(f"tfrl.cli.{name}").COMMAND.main([flag])
sys.exit(" ".join({"tensorflow", "ray", "optuna", "matplotlib", "aiohttp"} & set(sys.modules)) or 0)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Usage:") == 6


def test_the_server_and_its_worker_print_no_notices():
    line = command("serve", f"--model={STORED / '1' / 'run-sac'}", "--port=0")
    with subprocess.Popen(
        line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            url = server.stdout.readline().split()[-1]
            body = b'{"instances": [[0, 0, 0]]' + b" " * 300_000 + b"}"  # Large, so for the worker.
            with urlopen(f"{url}:predict", body) as answer:
                assert len(json.load(answer)["predictions"]) == 1
        finally:
            server.terminate()
        assert server.stderr.read() == ""


SEES_NO_GPU = """
import os, pathlib, gymnasium

class Env(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action):
        pathlib.Path("sees " + os.environ.get("CUDA_VISIBLE_DEVICES", "all")).touch()
        return super().step(action)
"""


@pytest.mark.parametrize("where", ["env_workers", long("num_actors")])
def test_workers_and_actors_see_no_gpu_and_print_no_notices(monkeypatch, where):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    Path("watching.py").write_text(SEES_NO_GPU)
    done = cli("train", *as_flags(**_SHORT | {"env": "watching:Env", where: 1}))
    # Evaluation steps in the learner's process, which keeps its GPU.
    assert sorted(path.name for path in Path().glob("sees *")) == ["sees -1", "sees 7"]
    assert not NOTICES.search(done.stderr + done.stdout), done.stderr + done.stdout
