"""Writes tiny runs in today's formats, which the tests of every later release must open.

python tools/store_fixtures.py tests/stored/VERSION
"""

import contextlib
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from common import command
from gymnasium import spaces

import tfrl

_TINY = dict(warmup_steps=16, batch_size=4, hidden_sizes=(4, 4), execution="graph", threads=1)
_RUNS = {
    "ddpg": dict(env="Pendulum", batch_norm=True, action_layer=2),
    "sac": dict(env="Pendulum", layer_norm=True),
    "rainbow": dict(env="CartPole", atoms=5),
    "bayes_dqn": dict(env="CartPole", samples=2, members=2, prior_scale=1, mask_probability=0.5),
    "td3": dict(env="Pendulum", n_step=3, prioritized=True),
    "ensemble": dict(
        agent="ensemble_dqn",
        env="Taxi",
        members=2,
        samples=2,
        dueling=True,
        layer_norm=True,
        dropout_rate=0.1,
    ),
    "atari": dict(
        agent="per_dqn",
        env="Pong",
        actions=("NOOP", "RIGHT", "LEFT"),
        torso="nips",
        hidden_sizes=(2,),
        optimizer="rmsprop",
        rmsprop_momentum=0.5,
        target_network=False,
        terminal_on_life_loss=True,
        n_step=3,
        replay_capacity=40,
        eval_max_episode_steps=5,
    ),
}
_SIZES = dict(steps=64, num_envs=2, eval_episodes=1)
_PARTS = spaces.Tuple([spaces.MultiDiscrete([2, 3], start=[4, 0]), spaces.MultiBinary(2)])
_MIXED = [
    ("zone", spaces.Discrete(3, start=-1)),
    ("goal", spaces.Box(-9, 9, (2, 1), np.float64)),
    ("parts", _PARTS),
    ("camera", spaces.Box(0, 255, (2, 2, 1), np.uint8)),
]


def write_expected(model: Path, batch: Any) -> None:
    outputs = tfrl.load(model).predict(batch) | {"observation": batch}
    outputs.pop("novelty", None)  # A rank can flip on another machine's last bit.
    (model / "expected.json").write_text(json.dumps(outputs, default=lambda x: x.tolist()))


def write_runs(folder: Path) -> None:
    for name, settings in _RUNS.items():
        run = tfrl.fit(logdir=folder / f"run-{name}", **{"agent": name} | _SIZES | _TINY | settings)
        space = run.policy.observation_space
        value = 0.05 if np.issubdtype(space.dtype, np.floating) else 9
        write_expected(run.logdir, np.full((1, *space.shape), value))
    tfrl.fit("nstep_dqn", "CartPole", logdir=folder / "actors", num_actors=2, **_SIZES, **_TINY)
    lite = dict(logdir=folder / "run-sac", output=folder / "policy.tflite", format="tflite")
    subprocess.run(command("export", **lite), check=True)
    page = folder / "report" / "report.html"
    page.parent.mkdir()
    subprocess.run(command("report", folder / "run-sac", output=page), check=True)


def write_agents(folder: Path) -> None:
    images = spaces.Box(0, 255, (2, 5, 5), np.uint8, seed=0)
    settings = _TINY | dict(torso="mlp", replay_capacity=20, learning_rate=0.01)
    agent = tfrl.Agent("nstep_dqn", images, spaces.Discrete(2), **settings)
    for step in range(12):
        agent.observe(images.sample(), step % 2, 1.0, images.sample(), terminated=True)
    agent.save(folder / "agent")

    mixed, actions = spaces.Dict(_MIXED, seed=0), spaces.MultiDiscrete([2, 2])
    settings |= dict(quantiles=3, warmup_steps=4, log_every_steps=4)
    logs = folder / "agent-dict-logs"
    agent = tfrl.Agent("quantile_rainbow", mixed, actions, logdir=logs, **settings)
    before = mixed.sample()
    for step in range(12):  # It is saved in mid-episode.
        after = mixed.sample()
        agent.observe(before, agent.act(before), 1.0, after, terminated=step == 6)
        before = after
    agent.save(folder / "agent-dict")
    agent.export(folder / "agent-dict-export")
    write_expected(folder / "agent-dict-export", [before])


def write_sweep(folder: Path) -> None:
    space = Path(__file__).parent.parent / "configs" / "search" / "dqn.yaml"
    flags = dict(agent="dqn", env="CartPole", steps=32, search=space, trials=1, final_seeds=2)
    subprocess.run(command("sweep", logdir=folder / "sweep", **flags), check=True)
    # The runs above cover a run's formats; a sweep itself reads only its runs' evaluations.
    for path in sorted((folder / "sweep").rglob("*"), reverse=True):
        if path.name not in ("sweep.json", "evaluations.csv"):
            with contextlib.suppress(OSError):
                path.rmdir() if path.is_dir() else path.unlink()


def main(folder: Path) -> None:
    folder.mkdir(parents=True)  # Refuses to add to fixtures that are there already.
    for write in (write_runs, write_agents, write_sweep):
        write(folder)
    for lock in folder.rglob(".lock"):
        lock.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
