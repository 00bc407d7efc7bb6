import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tfrl.config.files import Layer
from tfrl.config.resolve import resolve
from tfrl.config.values import parse_settings
from tfrl.envs.actions import actions_for
from tfrl.envs.interface import Interface
from tfrl.envs.observations import Observations
from tfrl.runs import atomic, checkpoints

ROOT = Path(__file__).parent.parent
STORED = ROOT / "tests" / "stored"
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


def config_for(agent="dqn", kind="vector", **settings):
    return resolve([Layer(parse_settings({"agent": agent, **settings}))], kind)


def interface_for(observation_space=VECTOR, action_space=CHOICE):
    return Interface(Observations(observation_space), actions_for(action_space))


def learner_for(agent, observation_space=VECTOR, own_torso=None, **settings):
    from tfrl.learner import Learner

    small = dict(hidden_sizes=(8, 8), output_initializer="he", normalize_observations=False)
    settings = small | {"execution": "graph"} | settings
    if is_image := len(observation_space.shape) == 3:
        del settings["normalize_observations"]
    config = config_for(agent, "image" if is_image else "vector", **settings)
    interface = interface_for(observation_space, CHOICE if config.is_q_learning else TORQUE)
    return Learner(config, interface, own_torso)


def random_batches(updates, continuous, rows=8, seed=0):
    rng = np.random.default_rng(seed)

    def floats(*shape):
        return rng.uniform(-1, 1, (updates, rows, *shape)).astype(np.float32)

    return {
        "observation": floats(3),
        "action": floats(2) if continuous else rng.integers(2, size=(updates, rows)),
        "reward": floats(),
        "discount": np.full((updates, rows), 0.9, np.float32),
        "next_observation": floats(3),
    }


def tiny_fit(agent, env, **settings):
    return tfrl.fit(agent, env, **TINY | settings)


OFTEN = dict(steps=120, checkpoint_every_steps=40, log_every_steps=14)


class Crash(Exception):
    pass


def crashed_run(agent="dqn", env="CartPole", at=100, **settings):
    def crash(progress):
        if progress.step >= at:
            raise Crash

    with pytest.raises(Crash):
        tiny_fit(agent, env, logdir="run", callback=crash, **OFTEN | settings)


def run_command(name, **flags):
    """Runs a command in this process, which spares TensorFlow's import."""
    return importlib.import_module(f"tfrl.{name}").run(flags)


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


def without_wall_time(rows):
    return [{name: value for name, value in row.items() if name != "wall_seconds"} for row in rows]


def curves(logdir):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(logdir), {"scalars": 0}, purge_orphaned_data=False).Reload()
    return {
        tag: [(point.step, point.value) for point in events.Scalars(tag)]
        for tag in events.Tags()["scalars"]
    }
