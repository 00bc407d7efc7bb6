"""Times tfrl beside Stable-Baselines3 and SBX, for docs/speed.md. Needs Linux and an idle machine.

    python tools/benchmark.py                  # everything
    python tools/benchmark.py dqn-small act    # workloads, tasks such as CartPole, or act

The peers are installed into an environment of their own, since SBX's TensorFlow Probability
clashes with tfrl's. The libraries take turns, one process at a time.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
import time
import venv
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from common import command, joined, print_header, print_row, run
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from workloads import TASKS, WORKLOADS, Task, Workload

import tfrl
from tfrl.config.files import read_config
from tfrl.storage.tables import EVALUATIONS, read_table

PEERS = {"SB3": "stable_baselines3", "SBX": "sbx"}
LIBRARIES = ("tfrl", *PEERS)
REQUIREMENTS = (
    *("torch==2.13.0", "stable-baselines3==2.9.2", "sbx-rl==0.28.0", "jax==0.10.2"),
    *("gymnasium[box2d]==1.4.0", "ale-py==0.12.1", "opencv-python-headless"),
)
CORES = sorted(os.sched_getaffinity(0))


class Process(NamedTuple):
    output: str
    began: float
    seconds: float
    megabytes: float


class Speed(NamedTuple):
    steps_per_second: float
    startup_seconds: float  # From the command to the first timed step, with warm-up and compiling.
    megabytes: float
    threads: int


def timed(arguments: list[str], cores: list[int] = CORES) -> Process:
    with tempfile.TemporaryFile("w+") as output:
        began = time.time()
        process = subprocess.Popen(
            arguments,
            stdout=output,
            stderr=subprocess.STDOUT,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )
        kilobytes = 0
        while process.poll() is None:
            # The peak that wait4 reports would include this process's memory, from the fork.
            status = Path(f"/proc/{process.pid}/status").read_text()
            kilobytes = max([kilobytes, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
            time.sleep(0.05)
        seconds = time.time() - began
        output.seek(0)
        if process.returncode:
            raise SystemExit(f"{' '.join(arguments)} failed:\n{output.read()}")
        return Process(output.read(), began, seconds, kilobytes / 1024)


class Bench:
    def __init__(self, peers: Path, runs: int, seconds: float) -> None:
        self._python, self._runs, self._seconds = str(peers / "bin" / "python"), runs, seconds
        if not Path(self._python).exists():
            venv.create(peers, with_pip=True)
            run([self._python, "-m", "pip", "install", *REQUIREMENTS])

    def steady(self, workload: Workload) -> dict[str, list[Speed]]:
        """Each peer first tries one thread and all; tfrl keeps the threads that it picks itself."""
        runs = {"tfrl": [self._our_speed(workload)]}
        for peer in PEERS:
            runs[peer] = [max(self._peer_speed(peer, workload, n) for n in {1, len(CORES)})]
        for _ in range(self._runs - 1):
            runs["tfrl"].append(self._our_speed(workload))
            for peer in PEERS:
                runs[peer].append(self._peer_speed(peer, workload, runs[peer][0].threads))
        return runs

    def solve(self, library: str, task: Task, seed: int, threads: int) -> tuple[float, bool]:
        """The whole process's seconds, and whether it reached the goal within its steps."""
        if library in PEERS:
            job = task._asdict() | dict(task="solve", num_envs=1, seed=seed)
            process, result = self._peer(library, job, threads)
            return process.seconds, result["is_solved"]
        with tempfile.TemporaryDirectory() as logdir:
            flags = dict(agent=task.agent, env=task.env, seed=seed, stop_at_return=task.goal)
            process = timed(command("train", logdir=logdir, **flags))
            score = read_table(Path(logdir, EVALUATIONS))[-1]["mean_return"]
        return process.seconds, score >= task.goal

    def best_threads(self, library: str, task: Task) -> int:
        if library not in PEERS:
            return 0
        settings = task.settings | {"learning_starts": 256}
        job = task._asdict() | dict(settings=settings, num_envs=1, timed_from=520)
        return max(self._job_speed(library, job, n, 2) for n in {1, len(CORES)}).threads

    def act_seconds(self, library: str, workload: Workload) -> float:
        if library in PEERS:
            job = workload.peer_job() | dict(task="act", seed=0)
            return self._peer(library, job, 1)[1]["seconds"]
        with tempfile.TemporaryDirectory() as logdir:
            run(command("train", logdir=logdir, steps=500, **workload.flags()))
            policy = tfrl.load(logdir)
        observation = policy.observation_space.sample()
        return median_seconds(lambda: policy.act(observation), 2_000)

    def _our_speed(self, workload: Workload) -> Speed:
        """The real command, with its logs and checkpoints. The peers evaluate nothing either."""
        flags = dict(steps=10**7, eval_every_steps=0, eval_episodes=1, eval_max_episode_steps=10)
        # max_seconds includes compiling. Points as close as these cost more than the default's.
        flags |= dict(max_seconds=self._seconds + 8, log_every_steps=workload.timed_from)
        with tempfile.TemporaryDirectory() as logdir:
            process = timed(command("train", logdir=logdir, **workload.flags() | flags))
            first, *_, last = EventAccumulator(logdir).Reload().Scalars("train/loss")
            threads = read_config(Path(logdir, "config.yaml")).values["threads"]
        speed = (last.step - first.step) / (last.wall_time - first.wall_time)
        return Speed(speed, first.wall_time - process.began, process.megabytes, threads)

    def _peer_speed(self, peer: str, workload: Workload, threads: int) -> Speed:
        job = workload.peer_job() | dict(timed_from=workload.timed_from)
        return self._job_speed(peer, job, threads, self._seconds)

    def _job_speed(self, peer: str, job: dict[str, Any], threads: int, seconds: float) -> Speed:
        process, result = self._peer(peer, job | dict(task="steady", seconds=seconds), threads)
        startup = result["ready_at"] - process.began
        return Speed(result["steps_per_second"], startup, process.megabytes, threads)

    def _peer(self, peer: str, job: dict[str, Any], threads: int) -> tuple[Process, Any]:
        job = {"seed": 0, **job, "library": PEERS[peer], "threads": threads}
        arguments = [self._python, str(Path(__file__).with_name("peers.py")), json.dumps(job)]
        # JAX has no setting for its threads, but counts the cores that it may use.
        process = timed(arguments, CORES[:threads] if peer == "SBX" else CORES)
        (line,) = (line for line in process.output.splitlines() if line.startswith('{"'))
        return process, json.loads(line)


def median_seconds(function: Callable[[], object], calls: int) -> float:
    times = []
    for _ in range(calls):
        began = time.perf_counter()
        function()
        times.append(time.perf_counter() - began)
    return median(times)


def matmul_flops() -> float:
    """The machine's limit: NumPy's large float32 products, on every core."""
    square = np.ones((2048, 2048), np.float32)
    return 2 * 2048**3 / median_seconds(lambda: square @ square, 9)


def print_steady(bench: Bench, names: list[str]) -> None:
    print_header("Workload", *LIBRARIES, *(f"Times {peer} (floor)" for peer in PEERS))
    results = {}
    for name in names:
        results[name] = runs = bench.steady(WORKLOADS[name])
        speeds = {
            library: sorted(one.steps_per_second for one in runs[library]) for library in runs
        }
        cells = [f"{median(s):,.0f} ({s[0]:,.0f} to {s[-1]:,.0f})" for s in speeds.values()]
        for peer, floor in zip(PEERS, WORKLOADS[name].floors, strict=True):
            cells.append(f"{median(speeds['tfrl']) / median(speeds[peer]):.2f} ({floor or 'none'})")
        print_row((name, *cells))
    limit = matmul_flops()
    shares = f"Share of {limit / 1e9:.0f} GFLOP/s"
    print_header("Workload", "Threads", "Start-up, s", "Peak memory, MB", shares)
    for name, runs in results.items():
        columns = np.array([np.median(some, axis=0) for some in runs.values()]).T
        speed, startup, megabytes, threads = columns
        share = joined(speed * WORKLOADS[name].flops_per_step() / limit, ".0%")
        share *= name in ("ddpg-large", "dqn-pong")
        print_row((name, joined(threads), joined(startup, ".1f"), joined(megabytes), share))


def print_solving(bench: Bench, names: list[str], seeds: range) -> None:
    """A run that never reaches the goal has a ">" before its time, and counts with that time."""
    print_header("Task", *LIBRARIES, *(f"Sooner than {peer}" for peer in PEERS))
    for name in names:
        task = TASKS[name]
        threads = {library: bench.best_threads(library, task) for library in LIBRARIES}
        rounds = [[bench.solve(one, task, seed, threads[one]) for one in threads] for seed in seeds]
        runs = list(zip(*rounds, strict=True))
        cells = [", ".join(f"{'' if ok else '>'}{s:.0f}" for s, ok in some) for some in runs]
        ours, *theirs = (median(seconds for seconds, _ in some) for some in runs)
        print_row((f"{name} ({task.goal})", *cells, *(f"{one / ours:.1f}" for one in theirs)))


def main() -> None:
    known = [*WORKLOADS, *TASKS, "act"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=known)
    parser.add_argument("--peers", type=Path, default=Path("runs/peers"), help="their environment")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=4, help="timed in each steady run")
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"unknown: {', '.join(unknown)}. Choose from: {', '.join(known)}")
    bench = Bench(options.peers.absolute(), options.runs, options.seconds)
    if workloads := [name for name in WORKLOADS if name in options.names]:
        print_steady(bench, workloads)
    if tasks := [name for name in TASKS if name in options.names]:
        print_solving(bench, tasks, range(401, 401 + options.runs))
    if "act" in options.names:
        print_header("One action, microseconds", *LIBRARIES)
        times = (bench.act_seconds(library, WORKLOADS["ddpg-small"]) for library in LIBRARIES)
        print_row(("ddpg-small", *(f"{seconds * 1e6:.0f}" for seconds in times)))


if __name__ == "__main__":
    main()
