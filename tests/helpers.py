import atexit
import importlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

import tfrl
from tfrl.algorithms import AGENTS
from tfrl.algorithms.declaration import Task
from tfrl.config.files import Layer
from tfrl.experience.buffer import Buffer
from tfrl.experience.rollouts import Rollouts
from tfrl.experience.transitions import StoredView
from tfrl.spaces.action_spaces import actions_for
from tfrl.spaces.interface import Interface
from tfrl.spaces.observations import Observations
from tfrl.storage import atomic, checkpoints
from tfrl.training.config import SCHEMA, resolve
from tfrl.training.stored_plans import plan_stored_agent

ROOT = Path(__file__).parent.parent
# What each release stored, unpacked: STORED / "1" and so on.
STORED = Path(tempfile.mkdtemp(prefix="tfrl-stored-"))
atexit.register(shutil.rmtree, STORED)
for _archive in (ROOT / "tests" / "stored").glob("*.tar.xz"):
    shutil.unpack_archive(_archive, STORED, filter="data")
VECTOR = spaces.Box(-1, 1, (3,))
CHOICE = spaces.Discrete(2)
TORQUE = spaces.Box(-1, 1, (2,))
# A run that takes a second or two. The plain graph spares XLA's compile time.
TINY = dict(
    steps=64,
    num_envs=2,
    warmup_steps=16,
    batch_size=8,
    hidden_sizes=(8,),
    replay_capacity=500,
    eval_episodes=2,
    execution="graph",
    threads=1,
)
# What tests of a mechanism rely on, so that their numbers hold whatever the presets' defaults are.
PLAIN = dict(reward_scale=1, layer_norm=False, gamma=0.99, n_step=1, l2=0, weight_decay=0)
WITH_UNCERTAINTY = ("bayes_dqn", "dropout_dqn", "bootstrapped_dqn", "ensemble_dqn")
_OF_REPLAY = ("warmup_steps", "replay_capacity", "n_step", "updates_per_cycle", "updates_per_step")


def config_for(agent="dqn", kind="vector", **settings):
    return resolve([Layer(SCHEMA.parse_all({"agent": agent, **settings}))], Task(kind))


ONLINE_AGENTS = [
    name for name, one in AGENTS.items() if "env" in one.sampler.sources and name != "cma_es"
]


def is_continuous(agent):
    return not AGENTS[agent].actions.choices


def fitting(agent, settings):
    """`settings` for an agent with replay, turned into their like for one with rollouts."""
    if agent not in AGENTS or AGENTS[agent].sampler is not Rollouts:
        return settings
    kept = {name: x for name, x in settings.items() if name not in _OF_REPLAY}
    return dict(rollout_steps=8, epochs=2) | kept


def interface_for(observation_space=VECTOR, action_space=CHOICE):
    return Interface(Observations(observation_space), actions_for(action_space))


def slow(*values):
    """A case of a parametrised test that the quick suite leaves to the full one."""
    return pytest.param(*values, marks=pytest.mark.slow)


def long(*values):
    """A further case of a parametrised test, which runs only with `-m long`."""
    return pytest.param(*values, marks=[pytest.mark.slow, pytest.mark.long])


def tiny_fit(agent, env, **settings):
    return tfrl.fit(agent, env, **fitting(agent, TINY | settings))


OFTEN = dict(steps=120, checkpoint_every_steps=40, log_every_steps=14)


class Crash(Exception):
    pass


def crashed_run(agent="dqn", env="CartPole", at=100, **settings):
    def crash(progress):
        if progress.step >= at:
            raise Crash

    with pytest.raises(Crash):
        tiny_fit(agent, env, logdir="run", callback=crash, **OFTEN | settings)


def play(agent, env, steps):
    """A user's plain loop. Returns the actions taken."""
    observation, actions = env.reset(seed=0)[0], []
    for _ in range(steps):
        actions.append(agent.act(observation))
        following, reward, terminated, truncated, _ = env.step(actions[-1])
        agent.observe(observation, actions[-1], reward, following, terminated, truncated)
        observation = env.reset()[0] if terminated or truncated else following
    return actions


def codes(run):
    return [finding["code"] for finding in run.summary["findings"]]


def run_command(name, **flags):
    """Runs a command in this process, which spares TensorFlow's import."""
    return importlib.import_module(f"tfrl.cli.{name}").run(flags)


def as_flags(**settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def command(name, *arguments):
    return [sys.executable, "-m", f"tfrl.{name}", *map(str, arguments)]


def cli(name, *arguments, status=0):
    done = subprocess.run(command(name, *arguments), capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stderr
    return done


def last_checkpoint(logdir):
    return checkpoints.read(atomic.numbered(Path(logdir, "checkpoints"))[-1])


def assert_the_recorded_outputs(model, stored):
    """`model` gives what the policy in the folder `stored` gave in its own release."""
    expected = json.loads((stored / "expected.json").read_text())
    outputs = tfrl.load(model).predict(expected.pop("observation"), expected.pop("mask", None))
    assert outputs.keys() - expected.keys() <= {"novelty", "return_low", "return_high"}
    for output, values in expected.items():
        assert_allclose(outputs[output], values, rtol=1e-3, atol=1e-5, err_msg=output)


def stored_columns(agent_state):
    return agent_state["replay"]["store"]["columns"]


def replay_of(logdir):
    """The replay buffer of a run's last checkpoint."""
    state = last_checkpoint(logdir)
    spec = plan_stored_agent(state["plan"]).agent
    extras, streams = spec.algorithm.extras(spec.settings), spec.sources * spec.num_envs
    replay = Buffer(spec.sampler, spec.interface, extras, streams, spec.seed)
    replay.restore(state["agent"]["replay"])
    return replay


def batches_at(replay, slots):
    return replay.sampler.batches_at(replay, StoredView(replay.store, replay.rewards), slots)


def transitions(replay):
    """Every row as it would be drawn, by slot, for observations that have one leaf."""
    rows = batches_at(replay, np.arange(len(replay)))
    return rows | {side: rows[side]["observation"] for side in ("observation", "next_observation")}


def without_wall_time(rows):
    return [{name: value for name, value in row.items() if name != "wall_seconds"} for row in rows]


def curves(logdir):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(logdir), {"scalars": 0}, purge_orphaned_data=False).Reload()
    return {
        tag: [(point.step, point.value) for point in events.Scalars(tag)]
        for tag in events.Tags()["scalars"]
    }


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
