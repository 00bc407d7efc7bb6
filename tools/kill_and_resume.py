"""Kills runs with SIGKILL at random moments, and checks that each ends as an unbroken run does.

    python tools/kill_and_resume.py            # every case
    python tools/kill_and_resume.py sac atari  # some of them

Every other kill is aimed at a checkpoint or an export that is being written.
"""

import argparse
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from common import command, print_header, print_row, run

import tfrl
from tfrl.storage import atomic, checkpoints, csv_logs, exports

_SHORT = dict(steps=9_600, eval_every_steps=2_400, checkpoint_every_steps=640, eval_episodes=2)
CASES: dict[str, dict[str, Any]] = {
    "ddpg": dict(_SHORT, agent="ddpg", env="Pendulum", normalize_observations=True),
    "sac": dict(_SHORT, agent="sac", env="MountainCarContinuous", env_workers=2),
    "rainbow": dict(_SHORT, agent="rainbow", env="CartPole"),
    "bayes_dqn": dict(_SHORT, agent="bayes_dqn", env="CartPole"),
    "bootstrapped_dqn": dict(_SHORT, agent="bootstrapped_dqn", env="Acrobot"),
    "atari": dict(
        agent="per_dqn",
        env="ALE/Breakout-v5",
        torso="nips",
        n_step=3,
        num_envs=4,
        steps=4_000,
        warmup_steps=400,
        updates_per_step=0.0625,
        replay_capacity=2_000,
        checkpoint_every_steps=200,
        eval_every_steps=2_000,
        eval_episodes=1,
        eval_max_episode_steps=100,
    ),
}


def kill_once(arguments: list[str], logdir: Path, in_a_save: bool, rng: random.Random) -> str:
    """Returns when the kill landed: "save", "training", or "never" if the run ended first."""
    start = _newest_step(logdir)
    with subprocess.Popen(
        arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        # Most of a short run is start-up, where a kill would prove little.
        while process.poll() is None and _newest_step(logdir) <= start:
            time.sleep(0.005)
        time.sleep(rng.uniform(0, 0.3))
        while in_a_save and process.poll() is None and not _is_saving(logdir):
            time.sleep(0.0005)
        if process.poll() is not None:
            return "never"
        process.kill()
    return "save" if _is_saving(logdir) else "training"


def differences(unbroken: Path, broken: Path) -> list[str]:
    ours, theirs = _results(unbroken), _results(broken)
    return [name for name in ours if not _same(ours[name], theirs[name])]


def _results(logdir: Path) -> dict[str, Any]:
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    state = checkpoints.read(atomic.numbered(logdir / "checkpoints")[-1])
    results = {"agent": state["agent"], "environments": state["envs"]}
    for name in csv_logs.COLUMNS:
        results[name] = [row | {"wall_seconds": 0} for row in csv_logs.read_table(logdir / name)]
    for name in ("export", "best"):
        policy = tfrl.load(logdir / name)
        policy.observation_space.seed(0)
        outputs = policy.predict([policy.observation_space.sample() for _ in range(8)])
        results[name] = [exports.read_record(exports.find_model(logdir / name))["step"], outputs]
    events = EventAccumulator(str(logdir), {"scalars": 0}, purge_orphaned_data=False).Reload()
    results["TensorBoard"] = {
        tag: [(point.step, point.value) for point in events.Scalars(tag)]
        for tag in events.Tags()["scalars"]
        if not tag.startswith("speed/")
    }
    return results


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, list):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, np.ndarray):
        return a.shape == b.shape and a.tobytes() == b.tobytes()
    return a == b


def _names(folder: Path) -> list[str]:
    return os.listdir(folder) if folder.is_dir() else []


def _newest_step(logdir: Path) -> int:
    return max((int(name) for name in _names(logdir / "checkpoints") if name.isdigit()), default=0)


def _is_saving(logdir: Path) -> bool:
    folders = ("checkpoints", "export", "best")
    return any(not name.isdigit() for folder in folders for name in _names(logdir / folder))


def check(
    flags: dict[str, Any], kills: int, folder: Path, seed: int
) -> tuple[list[str], list[str]]:
    """Returns when each kill landed, and the parts that differ from an unbroken run's."""
    rng, unbroken, broken = random.Random(seed), folder / "unbroken", folder / "broken"
    run(command("train", logdir=unbroken, seed=seed, **flags))
    arguments = command("train", "--resume", logdir=broken, seed=seed, **flags)
    moments = [kill_once(arguments, broken, kill % 2 == 0, rng) for kill in range(kills)]
    run(arguments)
    return moments, differences(unbroken, broken)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--kills", type=int, default=5, help="for each case")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print_header("Case", "Kills", "During a save", "Result")
    failed = False
    for name in options.cases:
        with tempfile.TemporaryDirectory() as folder:
            moments, differing = check(CASES[name], options.kills, Path(folder), options.seed)
        failed |= bool(differing)
        result = f"differs in {', '.join(differing)}" if differing else "identical"
        print_row((name, len(moments) - moments.count("never"), moments.count("save"), result))
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
