"""Starts tfrl.serve on loopback and measures it, for docs/reference/serving.md.

    python tools/load_test.py RUN               # a run of dqn on CartPole
    python tools/load_test.py RUN --minutes=10  # instead: 32 clients, and a new version every 10 s

One client runs for 5 s; then 32 run for 30 s, with a new version arriving half way. Then 32 run for
20 s more among oversized, stalled and corrupt requests, and SIGTERM comes during a stalled upload.
It fails if an ordinary request does, if a bad one is not refused for its own reason, or if the
server passes its memory cap. It reads the peak memory from /proc, so it needs Linux.
"""

import argparse
import asyncio
import collections
import contextlib
import functools
import gzip
import io
import re
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.parse
from pathlib import Path
from typing import NamedTuple

import aiohttp
import numpy as np
import psutil
from common import command, print_header, print_row

import tfrl
from tfrl.serving.limits import MAX_BODY_BYTES, MAX_BODY_VALUES
from tfrl.storage.exports import find_model

MEMORY_CAP_MIB = 2560


class BadRequest(NamedTuple):
    body: bytes
    reason: str  # Part of the error that it should get.
    encoding: str = ""


def bad_requests() -> dict[str, BadRequest]:
    def instances(entries: bytes) -> bytes:
        return b'{"instances": [' + entries + b"0]}"

    # Lists in lists take the most memory for their size, and these stay within every limit.
    nests = (b"[" * 20 + b"]" * 20 + b",") * (MAX_BODY_VALUES // 21 - 1)
    return {
        "5 million rows": BadRequest(instances(b"0," * 5_000_000), "rows, over"),
        "10 million lists": BadRequest(instances(b"[]," * 10_000_000), "values, over"),
        "One row of 8 million lists": BadRequest(instances(b"[" + nests + b"0],"), "wrong shape"),
        "Over 32 MiB": BadRequest(b" " * (MAX_BODY_BYTES + 1), "32 MiB"),
        "4 GiB as gzip": BadRequest(gzip.compress(b" " * 2**24) * 256, "decompression", "gzip"),
        "Corrupt gzip": BadRequest(gzip.compress(b"{}")[:10] + b"\xff" * 99, "not valid", "gzip"),
    }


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


async def bad_client(url: str, request: BadRequest, until: float) -> collections.Counter:
    outcomes = collections.Counter()
    headers = {"Content-Encoding": request.encoding} if request.encoding else {}
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(60)) as session:
        while time.perf_counter() < until:
            body = io.BytesIO(request.body)
            async with session.post(f"{url}:predict", data=body, headers=headers) as response:
                named = request.reason in (await response.json()).get("error", "")
                outcomes["named" if named else "busy" if response.status == 503 else "wrong"] += 1
            await asyncio.sleep(0.5)
    return outcomes


def stalled_upload(url: str, sent: int) -> socket.socket:
    parts = urllib.parse.urlsplit(url)
    connection = socket.create_connection((parts.hostname, parts.port), timeout=10)
    head = f"POST {parts.path}:predict HTTP/1.1\r\nHost: a\r\nContent-Length: {sent + 1}\r\n\r\n"
    connection.sendall(head.encode() + b" " * sent)
    return connection


async def mixed_load(url: str, body: dict, seconds: float) -> int:
    """Prints the ordinary clients' row and a table of the rest, and returns the failures."""
    requests = bad_requests()
    with contextlib.ExitStack() as stack:
        for sent in [1] * 100 + [MAX_BODY_BYTES - 1] * 5:
            stack.enter_context(stalled_upload(url, sent))
        until = time.perf_counter() + seconds
        failed, *outcomes = await asyncio.gather(
            load(url, body, clients=32, seconds=seconds),
            *(bad_client(url, request, until) for request in requests.values()),
        )
    print_header("Bad request", "Refused by name", "Queue full", "Other")
    for name, counts in zip(requests, outcomes, strict=True):
        print_row((name, counts["named"], counts["busy"], counts["wrong"]))
    return failed + sum(counts["wrong"] for counts in outcomes)


def peak_mib(pid: int) -> int:
    """The sum of each process's own peak, which is at least their peak together."""
    server = psutil.Process(pid)
    statuses = (Path(f"/proc/{one.pid}/status").read_text() for one in [server, *server.children()])
    return sum(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) for status in statuses) >> 10


def seconds_to_stop(server: subprocess.Popen, url: str) -> float:
    with stalled_upload(url, sent=1):
        time.sleep(0.2)
        began = time.perf_counter()
        server.terminate()
        server.wait()
    return time.perf_counter() - began


async def measure(url: str, body: dict, versions: Path, pid: int) -> int:
    print_header("Clients", "Requests", "Failed", "Per second", "Median ms", "99% ms", "Worst ms")
    failed = await load(url, body, clients=1, seconds=5)
    asyncio.get_running_loop().call_later(15, (versions / "next").rename, versions / "2")
    failed += await load(url, body, clients=32, seconds=30)
    async with aiohttp.ClientSession() as session, session.get(f"{url}/versions/2") as response:
        failed += response.status != 200
    ordinary = peak_mib(pid)
    failed += await mixed_load(url, body, seconds=20)
    peak = peak_mib(pid)
    print(f"\nPeak memory: {ordinary:,} MiB, then {peak:,} MiB. The cap is {MEMORY_CAP_MIB:,} MiB.")
    return failed + (peak > MEMORY_CAP_MIB)


async def soak(url: str, body: dict, versions: Path, pid: int, minutes: int) -> int:
    """Fails too if the last version is not served, or memory grows after the first minute."""
    print_header("Clients", "Requests", "Failed", "Per second", "Median ms", "99% ms", "Worst ms")
    server, resident, failed = psutil.Process(pid), [], 0

    def publish(version: int) -> None:
        shutil.copytree(versions / "1", versions / "copy").rename(versions / str(version))

    last = 6 * minutes
    for version in range(2, last + 1):
        asyncio.get_running_loop().call_later(10 * (version - 1), publish, version)
    for _ in range(minutes):
        failed += await load(url, body, clients=32, seconds=60)
        resident.append(sum(one.memory_info().rss for one in [server, *server.children()]) >> 20)
    async with aiohttp.ClientSession() as session, session.get(f"{url}/versions/{last}") as answer:
        failed += answer.status != 200
    print(f"\nMiB after each minute: {resident}")
    return failed + (resident[-1] > 1.05 * resident[0])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("run", type=Path)
    parser.add_argument("--minutes", type=int, default=0)
    options = parser.parse_args()
    model = find_model(options.run)
    scenario = functools.partial(soak, minutes=options.minutes) if options.minutes else measure
    body = {"instances": [np.zeros(tfrl.load(model).observation_space.shape).tolist()]}
    with tempfile.TemporaryDirectory() as folder:
        for name in ("1", "next"):
            shutil.copytree(model, Path(folder, name))
        with subprocess.Popen(
            command("serve", model=folder, port=0), stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                url = server.stdout.readline().split()[-1]
                failed = asyncio.run(scenario(url, body, Path(folder), server.pid))
                print(f"SIGTERM stopped it in {seconds_to_stop(server, url):.1f} s.")
            finally:
                server.terminate()
    raise SystemExit(bool(failed))


if __name__ == "__main__":
    main()
