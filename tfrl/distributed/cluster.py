"""Starts a private Ray on loopback, or joins a cluster."""

import contextlib
import functools
import logging
import os
import secrets
import site
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil

from tfrl.backend import hosting
from tfrl.common.errors import UsageError, import_extra
from tfrl.common.process import available_cores, environment_variables, machine_bytes

# Despite its name, this alone keeps Ray on loopback, and from probing a public address.
_LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_REAL_HOME = "TFRL_REAL_HOME"
_SECONDS_TO_ANSWER = 5
_SHARE_OF_MEMORY = 0.7  # Ray keeps the rest for its object store.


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
