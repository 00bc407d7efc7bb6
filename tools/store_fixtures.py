"""Packs tiny runs in today's format into tests/stored/, for every later release's tests to open.

python tools/store_fixtures.py
"""

import contextlib
import json
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from common import command
from gymnasium import spaces

import tfrl
from tfrl.config.files import FORMAT_VERSION

_NETWORK = dict(batch_size=4, hidden_sizes=(4, 4), execution="graph", threads=1)
_TINY = dict(_NETWORK, warmup_steps=16)
_MEMORY = dict(memory_size=4, sequence_steps=4)
_ROLLOUTS = dict(_NETWORK, rollout_steps=8, epochs=2)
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
    "recurrent_dqn": dict(_MEMORY, env="Taxi", action_mask=True, burn_in_steps=2),
    "monitor": dict(agent="ensemble_dqn", env="CartPole", members=2, history=2, monitor=True),
    "hindsight": dict(agent="dqn", env="games:BitFlip", hindsight=True),
    "duel": dict(agent="d3qn", env="pettingzoo:tictactoe_v3"),
    "set": dict(agent="d3qn", env="lists_and_games:Queue", pick_from="observation"),
    "limits": dict(agent="d3qn", env="Taxi", constraints="prob <= 2.5"),
}
_PPO_RUNS = {
    "ppo": dict(_MEMORY, env="Pendulum", recurrent="lstm"),
    "board": dict(env="games:ConnectFour", action_mask=True),
    "self_play": dict(env="pettingzoo:tictactoe_v3"),
}
_SIZES = dict(steps=64, num_envs=2, eval_episodes=1)
_PARTS = spaces.Tuple([spaces.MultiDiscrete([2, 3], start=[4, 0]), spaces.MultiBinary(2)])
_MIXED = [
    ("zone", spaces.Discrete(3, start=-1)),
    ("goal", spaces.Box(-9, 9, (2, 1), np.float64)),
    ("parts", _PARTS),
    ("camera", spaces.Box(0, 255, (2, 2, 1), np.uint8)),
]


def write_expected(model: Path, batch: Any, mask: Any = None) -> None:
    outputs = tfrl.load(model).predict(batch, mask) | {"observation": batch, "mask": mask}
    outputs.pop("novelty", None)  # A rank can flip on another machine's last bit.
    (model / "expected.json").write_text(json.dumps(outputs, default=lambda x: x.tolist()))


def write_run(logdir: Path, **settings: Any) -> None:
    run = tfrl.fit(logdir=logdir, **settings)
    space = run.policy.observation_space
    space.seed(0)
    choices = run.policy.action_space
    mask = [np.arange(choices.n) % 2] if run.config.action_mask else None
    is_frame_stack = np.prod(space.shape or 1) > 1000
    write_expected(logdir, [np.full(space.shape, 9) if is_frame_stack else space.sample()], mask)


def write_runs(folder: Path) -> None:
    for name, settings in _RUNS.items():
        write_run(folder / f"run-{name}", **{"agent": name} | _SIZES | _TINY | settings)
    for name, settings in _PPO_RUNS.items():
        write_run(folder / f"run-{name}", agent="ppo", **_SIZES | _ROLLOUTS | settings)
    search = dict(population=4, steps=400, eval_episodes=1)
    write_run(folder / "run-cma_es", agent="cma_es", env="CartPole", **search)
    # A run records its dataset's whole path, which should not show where the checkout is.
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "log.csv")
        tfrl.load(folder / "run-rainbow").evaluate(episodes=10, record=log)
        for name in ("bc", "iql"):
            write_run(folder / f"run-{name}", agent=name, dataset=log, steps=100, **_NETWORK)
        shutil.move(log, folder)
    tfrl.fit("nstep_dqn", "CartPole", logdir=folder / "actors", num_actors=2, **_SIZES, **_TINY)
    for name in ("policy.tflite", "policy.onnx"):
        portable = dict(logdir=folder / "run-monitor", output=folder / name)
        subprocess.run(command("export", **portable), check=True)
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


def write_race(folder: Path) -> None:
    """It is cut off in its first round."""

    def crash(progress: Any) -> None:
        if progress.step >= 200:
            raise InterruptedError

    settings = dict(steps=400, time_budget=70, checkpoint_every_steps=100, eval_episodes=2)
    with contextlib.suppress(InterruptedError):
        tfrl.fit("auto", "CartPole", logdir=folder / "race", callback=crash, **settings | _TINY)


def main() -> None:
    archive = Path(__file__).parent.parent / "tests" / "stored" / f"{FORMAT_VERSION}.tar.xz"
    if archive.exists():
        raise SystemExit(f"{archive} exists. Remove it only if no release wrote that format.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, str(FORMAT_VERSION))
        folder.mkdir()
        for write in (write_runs, write_agents, write_sweep, write_race):
            write(folder)
        with tarfile.open(archive, "x:xz") as packed:
            packed.add(folder, folder.name, filter=without_locks_or_owners)


def without_locks_or_owners(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    is_lock = Path(entry.name).name == ".lock"
    return None if is_lock else entry.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    main()
