"""Checks sweeps and actors on real Ray processes, all on loopback, for docs/scaling.md.

python tools/cluster.py              # everything
python tools/cluster.py node_loss    # some of: node_loss, scaling, scores, side_by_side
python tools/cluster.py race         # only by itself, since a process can make one cluster
"""

import argparse
import contextlib
import http.server
import json
import os
import secrets
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
from common import command, joined, print_header, print_row, run

import tfrl
from tfrl.distributed.cluster import private_home
from tfrl.storage.csv_logs import EPISODES, read_table

WAITING_ENV = "cluster:Waiting"
_PATIENCE_SECONDS = 300


class Waiting(gym.Wrapper):
    """CartPole that waits 20 ms a step while the folder `gate` exists, and leaves its pid there."""

    def __init__(self, gate: str) -> None:
        super().__init__(gym.make("CartPole-v1", max_episode_steps=20))
        self._mark = Path(gate, str(os.getpid()))

    def step(self, action: Any) -> Any:
        with contextlib.suppress(FileNotFoundError):
            self._mark.touch()
            time.sleep(0.02)
        return super().step(action)


class _Sink(http.server.BaseHTTPRequestHandler):
    """Takes the one report that Ray's test cluster posts even with usage statistics off."""

    def do_POST(self) -> None:
        self.send_response_only(200)
        self.end_headers()


@contextlib.contextmanager
def loopback_cluster() -> Iterator[Any]:
    """A head node of one core."""
    with private_home() as variables, http.server.HTTPServer(("127.0.0.1", 0), _Sink) as sink:
        threading.Thread(target=sink.serve_forever, daemon=True).start()
        report_url = f"http://127.0.0.1:{sink.server_port}"
        os.environ.update(variables, RAY_USAGE_STATS_REPORT_URL=report_url)
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex())
        from ray.cluster_utils import Cluster

        # Ray's defaults take half a minute to give a node up.
        impatient = {"health_check_period_ms": 1_000, "health_check_initial_delay_ms": 0}
        head = dict(num_cpus=1, include_dashboard=False, _system_config=impatient)
        cluster = Cluster(initialize_head=True, head_node_args=head)
        try:
            yield cluster
        finally:
            cluster.shutdown()
            sink.shutdown()


@contextlib.contextmanager
def slowed_run(name: str, folder: Path, **flags: Any) -> Iterator[tuple[Callable[..., Any], ...]]:
    """Runs a command on the waiting environment, which stops waiting when the block ends.

    Gives a function that waits for a condition on the command's output, and one that counts the
    other processes that have taken a step. The command takes some itself, to probe the environment.
    """
    gate, log = folder / f"{name}-gate", folder / f"{name}.log"
    gate.mkdir()
    task = dict(agent="dqn", env=WAITING_ENV, env_kwargs={"gate": str(gate)})
    arguments = command(name, logdir=folder / name, eval_every_steps=0, **task, **flags)

    def wait_for(condition: Callable[[str], object]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition(log.read_text()):
            if process.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"{name} ended or hung:\n{log.read_text()}")
            time.sleep(0.1)

    with log.open("w") as file, subprocess.Popen(arguments, stdout=file, stderr=file) as process:
        try:
            yield wait_for, lambda: len(set(os.listdir(gate)) - {str(process.pid)})
            gate.rename(f"{gate}-open")
            if process.wait(_PATIENCE_SECONDS):
                raise SystemExit(f"{name} failed:\n{log.read_text()}")
        finally:
            process.kill()


def node_loss(folder: Path) -> None:
    print_header("Command", "After the worker node was killed")
    small = dict(steps=8_000, num_envs=16, warmup_steps=50, execution="graph")
    with loopback_cluster() as cluster:
        node = cluster.add_node(num_cpus=1)
        flags = dict(small, seeds="1,2", checkpoint_every_steps=160, address=cluster.address)
        runs = folder / "sweep"
        with slowed_run("sweep", folder, **flags) as (wait_for, _):
            wait_for(lambda _: len({p.parent for p in runs.glob("*/checkpoints/[0-9]*")}) == 2)
            cluster.remove_node(node, allow_graceful=False)
        resumed = len(list(runs.glob("*/events.out.*"))) - 2
        print_row(("sweep", f"finished, with {resumed} of 2 runs resumed from a checkpoint"))

        node = cluster.add_node(num_cpus=1)
        flags = dict(small, num_actors=2, address=cluster.address)
        with slowed_run("train", folder, **flags) as (wait_for, actors_seen):
            wait_for(lambda _: actors_seen() == 2)
            cluster.remove_node(node, allow_graceful=False)
            wait_for(lambda output: "was lost" in output and actors_seen() == 3)
        print_row(("train --num_actors=2", "finished, with the lost actor replaced"))


def race(folder: Path) -> None:
    print_header("Candidate, on two nodes", "Steps", "Return")
    flags = dict(agent="auto", env="tasks:Stock", time_budget="9m", steps=5_000, logdir=folder)
    with loopback_cluster() as cluster:
        cluster.add_node(num_cpus=1)
        run(command("train", address=cluster.address, execution="graph", **flags))
    for row in json.loads((folder / "summary.json").read_text())["leaderboard"]:
        print_row((row["name"], row["steps"], row.get("error") or f"{row['mean_return']:.0f}"))


def scaling(folder: Path) -> None:
    print_header("Actors", "Steps a second, once all have started")
    for actors in (1, 8):
        print_row((actors, f"{_steps_per_second(folder / str(actors), actors):.0f}"))


def _steps_per_second(folder: Path, actors: int) -> float:
    folder.mkdir()
    flags = dict(num_actors=actors, num_envs=1, steps=16_000)
    with slowed_run("train", folder, **flags) as (wait_for, actors_seen):
        wait_for(lambda _: actors_seen() == actors)
        time.sleep(5)
        earlier = len(read_table(folder / "train" / EPISODES))
        time.sleep(20)
        first, *_, last = read_table(folder / "train" / EPISODES)[earlier - 1 :]
    return (last["step"] - first["step"]) / (last["wall_seconds"] - first["wall_seconds"])


def scores(folder: Path) -> None:
    print_header("With 2 actors", "Last policy over 100 episodes, seeds 401 to 403")
    for agent, env in (("ddpg", "Pendulum"), ("dqn", "CartPole")):
        found = []
        for seed in (401, 402, 403):
            logdir = folder / f"{agent}-{seed}"
            run(command("train", agent=agent, env=env, seed=seed, num_actors=2, logdir=logdir))
            found.append(tfrl.load(logdir).evaluate(episodes=100, seed=seed).mean_return)
        print_row((f"{agent} on {env}", joined(found, ".1f")))


def side_by_side(folder: Path) -> None:
    print_header("Sweep of 4 seeds on Pendulum", "One at a time, s", "Two at once, s", "Ratio")
    for agent in ("ddpg", "sac"):
        alone, paired = (_sweep_seconds(folder, agent, parallel) for parallel in (1, 2))
        print_row((agent, f"{alone:.0f}", f"{paired:.0f}", f"{alone / paired:.2f}"))


def _sweep_seconds(folder: Path, agent: str, parallel: int) -> float:
    began, flags = time.monotonic(), dict(agents=agent, envs="Pendulum", seeds="1,2,3,4")
    run(command("sweep", logdir=folder / f"{agent}-{parallel}", parallel=parallel, **flags))
    return time.monotonic() - began


def main() -> None:
    # The loss of a node comes last, since its cluster changes this process's environment.
    parts = {part.__name__: part for part in (side_by_side, scaling, scores, node_loss)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=list(parts))
    here = str(Path(__file__).absolute().parent)  # Every process imports the waiting environment.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [here, os.environ.get("PYTHONPATH")]))
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as folder:
            (parts | {"race": race})[name](Path(folder))


if __name__ == "__main__":
    main()
