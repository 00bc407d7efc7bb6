"""Times tfrl beside Stable-Baselines3, SBX and Rejax, for docs/reference/speed.md.

It needs Linux and an idle machine.

    python tools/benchmark.py                  # everything
    python tools/benchmark.py dqn-small act    # workloads, tasks, own, act, cold, first and pong
    python tools/benchmark.py --revision=HEAD~1 --no-peers    # beside an earlier tfrl alone

The peers are installed into an environment of their own, since SBX's TensorFlow Probability
clashes with tfrl's. The libraries take turns, one process at a time.
"""

import argparse
import io
import itertools
import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import time
import venv
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import yaml
from common import command, joined, print_header, print_row, run
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from workloads import OWN_TIME, TASKS, WORKLOADS, Task, Workload

PEERS = {"SB3": "stable_baselines3", "SBX": "sbx", "Rejax": "rejax"}
BESIDE = "the other workload"
ROOT = Path(__file__).absolute().parent.parent
REQUIREMENTS = (
    *("torch==2.13.0", "stable-baselines3==2.9.2", "sbx-rl==0.28.0", "jax==0.10.2"),
    *("gymnasium[box2d]==1.4.0", "ale-py==0.12.1", "opencv-python-headless"),
    *("rejax==0.1.3", "gymnax==0.0.9"),
)
CORES = sorted(os.sched_getaffinity(0))
# Uses only public names, so that it runs on any revision.
_TIME_ONE_ACTION = """
import statistics, sys, timeit, tfrl
policy = tfrl.load(sys.argv[1])
observation = policy.observation_space.sample()
times = timeit.repeat(lambda: policy.act(observation), number=1, repeat=2_000)
print("seconds:", statistics.median(times))
"""
_ACT_ONCE = """
import sys, tfrl
policy = tfrl.load(sys.argv[1])
policy.act(policy.observation_space.sample())
"""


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


def timed(arguments: list[str], cores: list[int] = CORES, folder: Path = ROOT) -> Process:
    """Python imports tfrl from `folder`, the process's current one, before any other copy."""
    with tempfile.TemporaryFile("w+") as output:
        began = time.time()
        process = subprocess.Popen(
            arguments,
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(ROOT / "tools")},
            stdout=output,
            stderr=subprocess.STDOUT,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )
        kilobytes = 0
        while process.poll() is None:
            # The peak that wait4 reports would include this process's memory, from the fork.
            status = Path(f"/proc/{process.pid}/status").read_text()
            kilobytes = max([kilobytes, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
            time.sleep(0.02)
        seconds = time.time() - began
        output.seek(0)
        if process.returncode:
            raise SystemExit(f"{' '.join(arguments)} failed:\n{output.read()}")
        return Process(output.read(), began, seconds, kilobytes / 1024)


def checked_out(revision: str, work: Path) -> Path:
    """A folder under `work` that holds the package and its configs as they were at `revision`."""
    commit = run(
        ["git", "-C", str(ROOT), "rev-parse", "--verify", f"{revision}^{{commit}}"]
    ).strip()
    archive = subprocess.check_output(
        ["git", "-C", str(ROOT), "archive", commit, "tfrl", "configs"]
    )
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(work / commit, filter="data")
    # Otherwise its first run would spend time on compiling to bytecode.
    run([sys.executable, "-m", "compileall", "-q", str(work / commit)])
    return work / commit


class Bench:
    def __init__(
        self, sources: dict[str, Path], peers: Path | None, runs: int, seconds: float
    ) -> None:
        """`sources` are the folders of the tfrls to time, by name. The first is this one."""
        self._sources, self._runs, self._seconds = sources, runs, seconds
        self.libraries = [*sources, *(PEERS if peers else ())]
        self._python = str(peers / "bin" / "python") if peers else ""
        if peers and not Path(self._python).exists():
            venv.create(peers, with_pip=True)
            run([self._python, "-m", "pip", "install", *REQUIREMENTS])

    def entrants(self, workload: Workload | Task) -> list[str]:
        """The peers that it names, and the revisions that have its agent and its environment."""
        flags = workload.flags()
        needed = [f'"{flags["agent"]}"', "GraphEnv" * flags["env"].startswith("Graph")]
        ours = [x for x in self._sources if all(word in self._source(x) for word in needed)]
        return ours + [peer for peer in workload.peers if peer in self.libraries]

    def steady(self, workload: Workload) -> dict[str, list[Speed]]:
        """Each peer first tries one thread and all; tfrl keeps the threads that it picks itself."""
        entrants = ["tfrl", BESIDE] if workload.beside else self.entrants(workload)
        runs: dict[str, list[Speed]] = {library: [] for library in entrants}
        for _ in range(self._runs):
            for library, speeds in runs.items():
                if library in PEERS:
                    threads = {speeds[0].threads} if speeds else {1, len(CORES)}
                    speeds.append(max(self._peer_speed(library, workload, n) for n in threads))
                elif library == BESIDE:
                    speeds.append(self._our_speed("tfrl", WORKLOADS[workload.beside]))
                else:
                    speeds.append(self._our_speed(library, workload))
        return runs

    def own_microseconds(self, library: str) -> float:
        flags = dict(steps=OWN_TIME.rollout - 10_000, log_every_steps=25_600)
        return 1e6 / self._our_speed(library, OWN_TIME, "episode/return", **flags).steps_per_second

    def solve(self, library: str, task: Task, seed: int, threads: int) -> tuple[float, bool]:
        """The whole process's seconds, and whether it reached the goal within its steps."""
        if library in PEERS:
            job = task.peer_job() | dict(task="solve", seed=seed)
            process, result = self._peer(library, job, threads)
            return process.seconds, result["is_solved"]
        seconds, summary = self._summary(library, seed=seed, **task.flags())
        return seconds, summary["stop_reason"] == "stop_at_return"

    def best_threads(self, library: str, task: Task) -> int:
        if library not in PEERS:
            return 0
        if task.matched:  # Compiling takes most of the time, so a whole run decides.
            return min({1, len(CORES)}, key=lambda n: self.solve(library, task, 0, n)[0])
        settings = task.settings | {"learning_starts": 256}
        job = task.peer_job() | dict(settings=settings, timed_from=520)
        return max(self._job_speed(library, job, n, 2) for n in {1, len(CORES)}).threads

    def act_seconds(self, library: str, workload: Workload) -> float:
        if library in PEERS:
            job = workload.peer_job() | dict(task="act", seed=0)
            return self._peer(library, job, 1)[1]["seconds"]
        with tempfile.TemporaryDirectory() as logdir:
            self._tfrl(library, command("train", logdir=logdir, steps=500, **workload.flags()))
            process = self._tfrl(library, [sys.executable, "-c", _TIME_ONE_ACTION, logdir])
        return float(re.findall(r"^seconds: (.*)", process.output, re.MULTILINE)[0])

    def cold_starts(self) -> dict[str, list[Process]]:
        """For each kind of export, processes that load it and act once."""
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, name) for name in ("savedmodel", "policy.onnx", "policy.tflite")]
            logdir = Path(folder, "run")
            run(command("train", agent="ddpg", env="Pendulum", steps=2_000, logdir=logdir))
            for path in paths:
                run(command("export", logdir=logdir, output=path))
            load = [sys.executable, "-c", _ACT_ONCE]
            return {x.name: [timed([*load, str(x)]) for _ in range(self._runs)] for x in paths}

    def first_command(self, library: str) -> tuple[float, float]:
        """The seconds that the README's command takes, and its score."""
        seconds, summary = self._summary(library, agent="ddpg", env="Pendulum")
        return seconds, summary["mean_return"]

    def pong(self, library: str, seed: int) -> tuple[float, int, float]:
        """The minutes and steps until that revision's own config scores 18, and its score."""
        flags = dict(config="configs/pong_cpu.yaml", seed=seed, stop_at_return=18)
        seconds, summary = self._summary(library, **flags)
        return seconds / 60, summary["step"], summary["mean_return"]

    def _summary(self, library: str, **flags: Any) -> tuple[float, dict[str, Any]]:
        with tempfile.TemporaryDirectory() as logdir:
            seconds = self._tfrl(library, command("train", logdir=logdir, **flags)).seconds
            return seconds, json.loads(Path(logdir, "summary.json").read_text())

    def _source(self, library: str) -> str:
        files = self._sources[library].glob("tfrl/**/*.py")
        return "".join(path.read_text("utf-8") for path in files)

    def _tfrl(self, library: str, arguments: list[str]) -> Process:
        """An earlier revision may lack a setting, which it then has switched off."""
        folder, source = self._sources[library], self._source(library)
        lacking = [x for x in arguments if x.endswith("=0") and x[2:-2] not in source]
        lacking += ["--baseline=none"] * ("def find_baselines" not in source)
        return timed([x for x in arguments if x not in lacking], folder=folder)

    def _our_speed(
        self, library: str, workload: Workload, curve: str = "train/loss", **changes: Any
    ) -> Speed:
        """The real command, with its logs and checkpoints. The peers evaluate nothing either."""
        flags = dict(steps=10**8, eval_every_steps=0, eval_episodes=1, eval_max_episode_steps=10)
        # max_seconds includes compiling. Points as close as these cost more than the default's.
        flags |= dict(
            max_seconds=self._seconds + 8, log_every_steps=min(workload.timed_from, 5_000)
        )
        flags |= dict(baseline="none", **changes)
        with tempfile.TemporaryDirectory() as logdir:
            process = self._tfrl(
                library, command("train", logdir=logdir, **workload.flags() | flags)
            )
            events = EventAccumulator(logdir).Reload()
            if curve not in events.Tags()["scalars"] or len(events.Scalars(curve)) < 2:
                raise SystemExit(f"{library} spent its time on compiling. Raise --seconds.")
            first, *_, last = events.Scalars(curve)
            threads = yaml.safe_load(Path(logdir, "config.yaml").read_text())["threads"]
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
        script = ROOT / "tools" / ("peer_rejax.py" if peer == "Rejax" else "peers.py")
        arguments = [self._python, str(script), json.dumps(job)]
        # JAX has no setting for its threads, but counts the cores that it may use.
        process = timed(arguments, CORES if peer == "SB3" else CORES[:threads])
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
    present = {x for name in names for x in bench.entrants(WORKLOADS[name])}
    columns = [x for x in bench.libraries if x in present]
    columns += [BESIDE] * any(WORKLOADS[name].beside for name in names)
    print_header("Workload", *columns, *(f"Times {x}" for x in columns[1:]))
    results = {}
    for name in names:
        results[name] = runs = bench.steady(WORKLOADS[name])
        speeds = {
            library: sorted(one.steps_per_second for one in runs[library]) for library in runs
        }
        cells = {x: f"{median(s):,.0f} ({s[0]:,.0f} to {s[-1]:,.0f})" for x, s in speeds.items()}
        ratios = {x: f"{median(speeds['tfrl']) / median(s):.2f}" for x, s in speeds.items()}
        print_row(
            [name]
            + [cells.get(library, "") for library in columns]
            + [ratios.get(rival, "") for rival in columns[1:]]
        )
    limit = matmul_flops()
    shares = f"Share of {limit / 1e9:.0f} GFLOP/s"
    print_header("Workload", "Threads", "Start-up, s", "Peak memory, MB", shares)
    for name, runs in results.items():
        medians = np.array([np.median(some, axis=0) for some in runs.values()])
        speed, startup, megabytes, threads = medians.T
        share = joined(speed * WORKLOADS[name].flops_per_step() / limit, ".0%")
        share *= name in ("ddpg-large", "dqn-pong")
        print_row((name, joined(threads), joined(startup, ".1f"), joined(megabytes), share))


def print_solving(bench: Bench, names: list[str], seeds: range) -> None:
    """A run that never reaches the goal has a ">" before its time, and counts with that time."""
    for name in names:
        task = TASKS[name]
        threads = {library: bench.best_threads(library, task) for library in bench.entrants(task)}
        print_header("Task", *threads, *(f"Sooner than {x}" for x in list(threads)[1:]))
        rounds = [[bench.solve(one, task, seed, threads[one]) for one in threads] for seed in seeds]
        runs = list(zip(*rounds, strict=True))
        cells = [", ".join(f"{'' if ok else '>'}{s:.1f}" for s, ok in some) for some in runs]
        ours, *theirs = (median(seconds for seconds, _ in some) for some in runs)
        print_row((f"{name} ({task.goal})", *cells, *(f"{one / ours:.1f}" for one in theirs)))


def main() -> None:
    known = [*WORKLOADS, *TASKS, "own", "act", "cold", "first", "pong"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=known)
    parser.add_argument("--peers", type=Path, default=Path("runs/peers"), help="their environment")
    parser.add_argument("--no-peers", action="store_true", help="neither install nor run them")
    parser.add_argument("--revision", help="of tfrl in git, to run as one more rival")
    parser.add_argument("--work", type=Path, default=Path("runs/revisions"), help="its checkout")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=4, help="timed in each steady run")
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"unknown: {', '.join(unknown)}. Choose from: {', '.join(known)}")
    sources = {"tfrl": ROOT}
    if options.revision:
        sources[f"tfrl {options.revision}"] = checked_out(options.revision, options.work.absolute())
    peers = None if options.no_peers else options.peers.absolute()
    bench = Bench(sources, peers, options.runs, options.seconds)
    if workloads := [name for name in WORKLOADS if name in options.names]:
        print_steady(bench, workloads)
    if tasks := [name for name in TASKS if name in options.names]:
        print_solving(bench, tasks, range(401, 401 + options.runs))
    if "own" in options.names:
        print_header("With 256 plain copies", "tfrl's own microseconds a step", "Times this one's")
        rounds = [[bench.own_microseconds(x) for x in sources] for _ in range(options.runs)]
        for name, runs in zip(sources, zip(*rounds, strict=True), strict=True):
            ratio = median(runs) / median(one[0] for one in rounds)
            print_row((name, joined(runs, ".2f"), f"{ratio:.2f}"))
    if "act" in options.names:
        libraries = bench.entrants(WORKLOADS["ddpg-small"])
        print_header("One action, microseconds", *libraries)
        times = (bench.act_seconds(library, WORKLOADS["ddpg-small"]) for library in libraries)
        print_row(("ddpg-small", *(f"{seconds * 1e6:.0f}" for seconds in times)))
    if "cold" in options.names:
        print_header("From a cold start to the first action", "Seconds", "Peak memory, MB")
        for name, starts in bench.cold_starts().items():
            seconds, megabytes = zip(*((x.seconds, x.megabytes) for x in starts), strict=True)
            print_row((name, joined(seconds, ".2f"), joined(megabytes)))
    if "first" in options.names:
        print_header("The first command", "Seconds", "Score")
        rounds = [[bench.first_command(x) for x in sources] for _ in range(1 + options.runs)]
        for name, runs in zip(sources, zip(*rounds, strict=True), strict=True):
            print_row((name, *(joined(column, ".1f") for column in zip(*runs, strict=True))))
    if "pong" in options.names:
        print_header("Pong to 18", "Seed", "Minutes", "Steps", "Score")
        for seed, name in itertools.product(range(1101, 1101 + options.runs), sources):
            minutes, steps, score = bench.pong(name, seed)
            print_row((name, seed, f"{minutes:.1f}", f"{steps:,}", f"{score:.1f}"))


if __name__ == "__main__":
    main()
