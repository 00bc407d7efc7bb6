"""Starts tfrl.serve on loopback and measures it, for docs/serving.md.

    python tools/load_test.py RUN    # a run of dqn on CartPole

One client runs for 5 s; then 32 run for 30 s, with a new version arriving half way.
"""

import argparse
import asyncio
import collections
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import aiohttp
import numpy as np
from common import command, print_header, print_row

import tfrl
from tfrl.runs.models import find_model


async def client(url: str, body: dict, until: float, statuses: collections.Counter) -> list[float]:
    latencies = []
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(10)) as session:
        while (began := time.perf_counter()) < until:
            try:
                async with session.post(f"{url}:predict", json=body) as response:
                    statuses["predictions" in await response.json()] += 1
            except (aiohttp.ClientError, TimeoutError):
                statuses[False] += 1
            latencies.append(time.perf_counter() - began)
    return latencies


async def load(url: str, body: dict, clients: int, seconds: float) -> int:
    """Prints a row, and returns the number of failed requests."""
    until, statuses = time.perf_counter() + seconds, collections.Counter()
    results = await asyncio.gather(*(client(url, body, until, statuses) for _ in range(clients)))
    times = np.percentile(np.concatenate(results), [50, 99, 100]) * 1000
    rate = f"{statuses[True] / seconds:,.0f}"
    print_row(
        (clients, f"{statuses.total():,}", statuses[False], rate, *(f"{t:.1f}" for t in times))
    )
    return statuses[False]


async def measure(url: str, body: dict, versions: Path) -> int:
    print_header("Clients", "Requests", "Failed", "Per second", "Median ms", "99% ms", "Worst ms")
    failed = await load(url, body, clients=1, seconds=5)
    asyncio.get_running_loop().call_later(15, (versions / "next").rename, versions / "2")
    failed += await load(url, body, clients=32, seconds=30)
    async with aiohttp.ClientSession() as session, session.get(f"{url}/versions/2") as response:
        return failed + (response.status != 200)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("run", type=Path)
    model = find_model(parser.parse_args().run)
    body = {"instances": [np.zeros(tfrl.load(model).observation_space.shape).tolist()]}
    with tempfile.TemporaryDirectory() as folder:
        for name in ("1", "next"):
            shutil.copytree(model, Path(folder, name))
        with subprocess.Popen(
            command("serve", model=folder, port=0), stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                url = server.stdout.readline().split()[-1]
                failed = asyncio.run(measure(url, body, Path(folder)))
            finally:
                server.terminate()
    raise SystemExit(bool(failed))


if __name__ == "__main__":
    main()
