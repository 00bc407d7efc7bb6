"""Starts a private Ray on loopback or joins a cluster, and runs calls on it."""

import contextlib
import functools
import logging
import math
import os
import secrets
import site
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from tfrl.backend import hosting
from tfrl.common.errors import UsageError, import_extra
from tfrl.common.process import available_cores, environment_variables, machine_bytes
from tfrl.envs.workers import NO_GPU

# Despite its name, this alone keeps Ray on loopback, and from probing a public address.
_LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_REAL_HOME = "TFRL_REAL_HOME"
_SECONDS_TO_ANSWER = 5
_SHARE_OF_MEMORY = 0.7  # Ray keeps the rest for its object store.
# Each process holds a CUDA context and its own activations, which takes a GB or two.
_MOST_RUNS_PER_GPU = 4


@contextlib.contextmanager
def connected(address: str | None, purpose: str) -> Iterator[Any]:
    """Gives the `ray` module. A connection that the user's program has made is used as it is."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield sys.modules["ray"]
        return
    with contextlib.ExitStack() as stack:
        ray = _join(address, purpose, stack) if address else _start(purpose, stack)
        stack.callback(ray.shutdown)
        yield ray


@contextlib.contextmanager
def private_home() -> Iterator[dict[str, str]]:
    """Gives the environment variables under which Ray's processes contact nothing outside."""
    with tempfile.TemporaryDirectory(prefix="tfrl-ray-") as home:
        # Without this file, the head asks cloud metadata services where it is running.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        yield _LOOPBACK_ONLY | {
            "RAY_USAGE_STATS_ENABLED": "0",
            "HOME": home,
            "USERPROFILE": home,
            _REAL_HOME: str(Path.home()),
            # Packages installed with `pip install --user` are found through the home folder.
            "PYTHONUSERBASE": site.getuserbase(),
        }


def like_this_process(variables: dict[str, str]) -> Callable[[], None]:
    """Returns what a worker calls first, so that the user's code finds its files."""
    return functools.partial(_set_up_worker, os.getcwd(), hosting.owns_the_process, variables)


def _set_up_worker(folder: str, is_for_a_command: bool, variables: dict[str, str]) -> None:
    hosting.owns_the_process = is_for_a_command
    os.environ.update(variables)
    if _REAL_HOME in os.environ:
        os.environ["HOME"] = os.environ["USERPROFILE"] = os.environ[_REAL_HOME]
    with contextlib.suppress(OSError):  # Another machine may not have it.
        os.chdir(folder)


def _start(purpose: str, stack: contextlib.ExitStack) -> Any:
    private = stack.enter_context(private_home())
    # Other users of this machine can reach loopback too. Ray reads the token once per process.
    stack.enter_context(
        environment_variables({"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": _token()})
    )
    with environment_variables(private):
        ray = import_extra("ray", purpose, "cluster")
        if ray._private.ray_constants.ENABLE_RAY_CLUSTER:
            raise UsageError(
                "Ray was imported before tfrl could keep it on loopback. Import it later, or "
                "call ray.init() yourself first."
            )
        # Ray's own counts miss the process's affinity, and a limit on a nested cgroup.
        memory = int(_SHARE_OF_MEMORY * min(machine_bytes(), psutil.virtual_memory().available))
        limits = dict(num_cpus=available_cores(), _memory=memory)
        ray.init("local", include_dashboard=False, logging_level=logging.ERROR, **limits)
    return ray


def _join(address: str, purpose: str, stack: contextlib.ExitStack) -> Any:
    host, _, port = address.rpartition(":")
    if address != "auto":
        try:  # Ray itself would try again for minutes.
            socket.create_connection((host.strip("[]"), int(port)), _SECONDS_TO_ANSWER).close()
        except (OSError, ValueError, OverflowError) as error:
            raise UsageError(
                f"Nothing answers at --address={address} ({error}). Give the HOST:PORT that "
                "`ray start --head` printed, or auto."
            ) from None
    if host in ("localhost", "127.0.0.1") and "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER" not in os.environ:
        stack.enter_context(environment_variables(_LOOPBACK_ONLY))
    ray = import_extra("ray", purpose, "cluster")
    try:
        ray.init(address, logging_level=logging.ERROR)
    except (ConnectionError, ray.exceptions.RayError) as error:
        cause = str(error).strip().splitlines()[0]
        raise UsageError(
            f"Cannot join Ray at {address}: {cause} Run this on one of the cluster's nodes, with "
            "its token in RAY_AUTH_TOKEN or ~/.ray/auth_token."
        ) from None
    return ray


@functools.cache
def _token() -> str:
    return secrets.token_hex()


class Share(NamedTuple):
    cores: int
    gpus: float
    memory_bytes: int = 0


def share_out(cores: int, gpus: int, at_once: int, wanted_cores: int) -> Share:
    """One of `at_once` equal shares. A task never spans GPUs, so its part of one is 1 / n."""
    each = max(1, min(wanted_cores, cores // at_once))
    if not gpus:
        return Share(each, 0)
    per_gpu = math.ceil(min(at_once, cores // each or 1) / gpus)
    return Share(each, 1 / min(per_gpu, _MOST_RUNS_PER_GPU))


class Tasks:
    """Runs each call in a fresh process, once its share of the cores and GPUs is free."""

    def __init__(self, ray: Any) -> None:
        self._ray = ray
        # TensorFlow takes its threads once per process, so no process serves two tasks. With any
        # retries at all, Ray would retry a task that runs out of memory for ever.
        self._remote = ray.remote(max_calls=1, max_retries=0)(_call)
        self._running: dict[Any, str] = {}

    def total(self, resource: str) -> int:
        """How many "CPU" or "GPU" the cluster has now."""
        return int(self._ray.cluster_resources().get(resource, 0))

    def start(self, name: str, share: Share, function: Callable[[], Any]) -> None:
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        # A task that asked for more than any node has would wait for ever.
        largest = max(nodes, key=lambda node: (node.get("CPU", 0), node.get("memory", 0)))
        task = self._remote.options(
            num_cpus=min(share.cores, largest.get("CPU") or 1),
            num_gpus=share.gpus,
            memory=int(min(share.memory_bytes, largest.get("memory", 0))),
        )
        set_up_process = like_this_process({} if share.gpus else NO_GPU)
        self._running[task.remote(set_up_process, function)] = name

    def wait(self, seconds: float) -> dict[str, Any]:
        """The result, or else the exception, of a task that ends in this time, by its name."""
        ended = {}
        for task in self._ray.wait(list(self._running), timeout=seconds)[0]:
            name = self._running.pop(task)
            try:
                ended[name] = self._ray.get(task)
            except self._ray.exceptions.RayError as error:
                ended[name] = error
        return ended


def _call(set_up_process: Callable[[], None], function: Callable[[], Any]) -> Any:
    set_up_process()
    return function()
