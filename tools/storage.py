"""Measures replay and checkpoints, for atari.md and resuming.md in docs/reference.

It needs Linux and 10 GB.

python tools/storage.py              # everything
python tools/storage.py replay       # some of: long_run, checkpoint_share, replay
"""

import argparse
import resource
import shutil
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
from common import print_header, print_row

import tfrl
from tfrl.backend import hosting
from tfrl.envs.steps import Step
from tfrl.experience.buffer import Buffer
from tfrl.storage.checkpoints import Checkpoints
from tfrl.training.callbacks.checkpoint import Checkpoint
from tfrl.training.resolve import plan_run
from tfrl.training.trainer import Trainer

_EPISODE_STEPS = 200  # Short games, as in early Breakout, need the most frames.


def resident_bytes() -> int:
    return psutil.Process().memory_info().rss


class _Games:
    """Stacks with Atari's shape and padding in which no two frames are equal, made quickly."""

    def __init__(self, count: int) -> None:
        self._stacks, self._step = np.zeros((count, 4, 84, 84), np.uint8), 0
        self._rng = np.random.default_rng(0)
        self._advance()

    def fill(self, replay: Buffer, steps: int) -> None:
        count = len(self._stacks)
        for _ in range(steps // count):
            before = self._stacks
            self._advance()
            self._step += 1
            ended = np.full(count, self._step % _EPISODE_STEPS == 0)
            after = {"observation": self._stacks}
            step = Step(after, np.zeros(count), ended, ended, after, {})
            replay.add({"observation": before}, np.zeros(count, int), step, np.arange(count))
            if ended.any():
                self._stacks = np.zeros_like(before)
                self._advance()

    def _advance(self) -> None:
        self._stacks = np.roll(self._stacks, -1, axis=1)
        self._stacks[:, -1, 0] = self._rng.integers(256, size=(len(self._stacks), 84))


def replay() -> None:
    hosting.take_over_the_process()
    hosting.keep_freed_memory()  # As `train` does. Page faults would swamp the first row.
    plan = plan_run(dict(agent="rainbow", env="Pong", replay_capacity=1_000_000), None)
    empty, games = resident_bytes(), _Games(plan.config.num_envs)
    buffer = Buffer(plan.agent.sampler, plan.interface, {}, plan.config.num_envs, seed=0)
    print_header("Steps", "GB", "Microseconds to sample 32 and update their priorities")
    for steps in (100_000, 1_000_000):
        games.fill(buffer, steps - len(buffer))
        times = []
        for _ in range(300):
            began = time.perf_counter()
            sample = buffer.sample(1, steps)
            buffer.update_priorities(sample, sample.batches["weight"])
            times.append(time.perf_counter() - began)
        size = (resident_bytes() - empty) / 1e9
        print_row((f"{steps:,}", f"{size:.2f}", f"{statistics.median(times) * 1e6:.0f}"))

    print_header("Checkpoint", "Seconds", "GB written", "Rise in peak memory, GB")
    with tempfile.TemporaryDirectory(dir=".") as folder:
        saved = Checkpoints(Path(folder))
        for step, label in enumerate(("first", "100,000 steps later")):
            games.fill(buffer, 100_000 * step)
            free, peak, began = shutil.disk_usage(folder).free, _peak_bytes(), time.monotonic()
            saved.save(step, {"agent": {"replay": buffer.state()}}, keep=2)
            seconds, written = time.monotonic() - began, free - shutil.disk_usage(folder).free
            rise = _peak_bytes() - peak
            print_row((label, f"{seconds:.1f}", f"{written / 1e9:.2f}", f"{rise / 1e9:.2f}"))


def checkpoint_share() -> None:
    print_header("Run", "Seconds in the loop", "Of which checkpoints")
    checkpoint = Checkpoint._save
    spent: list[float] = []

    def timed(callback: Checkpoint, trainer: Trainer) -> None:
        began = time.monotonic()
        checkpoint(callback, trainer)
        spent.append(time.monotonic() - began)

    for agent, env in (("ddpg", "Pendulum"), ("dqn", "CartPole")):
        spent.clear()
        with (
            tempfile.TemporaryDirectory(dir=".") as logdir,
            mock.patch.object(Checkpoint, "_save", timed),
        ):
            seconds = tfrl.fit(agent, env, logdir=logdir).evaluations[-1]["wall_seconds"]
        print_row((f"{agent} on {env}", f"{seconds:.1f}", f"{sum(spent) / seconds:.1%}"))


def long_run() -> None:
    """Ten times the default length, at the default's pace of logs, exports and checkpoints."""
    print_header("Step", "Resident MB")

    def report(progress: tfrl.Progress) -> None:
        if progress.step % 20_000 == 0:
            print_row((f"{progress.step:,}", f"{resident_bytes() / 1e6:.0f}"))

    pace = dict(eval_every_steps=5_000, checkpoint_every_steps=10_000, log_every_steps=100)
    with tempfile.TemporaryDirectory() as logdir:
        sizes = dict(steps=200_000, replay_capacity=20_000)
        tfrl.fit("ddpg", "Pendulum", logdir=logdir, callback=report, **sizes, **pace)


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def main() -> None:
    # Memory that an earlier part has freed stays resident, so the lightest goes first.
    parts = {part.__name__: part for part in (long_run, checkpoint_share, replay)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=list(parts))
    for name in parser.parse_args().parts:
        parts[name]()


if __name__ == "__main__":
    main()
