"""A container's limits count, and not those of the machine around it."""

import io
import os
import types
from pathlib import Path
from unittest import mock

import psutil
import pytest
from helpers import config_for
from joblib.externals.loky.backend import context as loky

from tfrl.common import process
from tfrl.distributed import cluster

GB = 10**9
UNLIMITED = 2**63 - 4096  # As version 1 of cgroups writes it.


@pytest.fixture
def two_of_64_cores(monkeypatch):
    host = types.SimpleNamespace(
        cpu_count=lambda: 64,
        sched_getaffinity=lambda _: range(64),
        environ={},
        path=types.SimpleNamespace(exists=lambda path: path == "/sys/fs/cgroup/cpu.max"),
    )
    monkeypatch.setattr(os, "sched_getaffinity", host.sched_getaffinity, raising=False)
    monkeypatch.setattr(loky, "os", host)
    monkeypatch.setattr(loky, "open", lambda _: io.StringIO("200000 100000\n"), raising=False)


@pytest.fixture
def cgroups(monkeypatch):
    """Puts this process into cgroups with these files, on a host with 256 GB."""

    def enter(membership, files):
        for name, content in {"own": membership, **files}.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(f"{content}\n")

    memory = types.SimpleNamespace(total=256 * GB, available=200 * GB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(process, "_OWN_CGROUPS", Path("own"))
    monkeypatch.setattr(process, "_CGROUP_ROOT", Path())
    return enter


@pytest.mark.usefixtures("two_of_64_cores")
def test_a_large_network_takes_one_thread_for_each_core_of_the_quota():
    assert config_for("dqn", "image").threads == 2


@pytest.mark.parametrize(
    ("membership", "files", "gigabytes"),
    [
        ("0::/", {"memory.max": 4 * GB}, 4),
        ("0::/a/b", {"a/b/memory.max": 4 * GB, "a/memory.max": "max"}, 4),
        ("0::/a/b", {"a/b/memory.max": 8 * GB, "a/memory.max": 4 * GB}, 4),
        ("0::/a/b", {"a/b/memory.max": "max", "a/c/memory.max": GB}, 256),
        ("0::/a:b", {"a:b/memory.max": 512 * GB}, 256),
        (
            "4:memory:/a\n1:cpu,cpuacct:/b\n0::/",
            {
                "memory/memory.limit_in_bytes": UNLIMITED,
                "memory/a/memory.limit_in_bytes": 4 * GB,
                "memory/b/memory.limit_in_bytes": GB,
            },
            4,
        ),
        ("4:memory:/docker/mounted_as_the_root", {"memory/memory.limit_in_bytes": 4 * GB}, 4),
    ],
)
def test_memory_is_the_least_limit_over_this_process(cgroups, membership, files, gigabytes):
    cgroups(membership, files)
    assert process.machine_bytes() == gigabytes * GB


@pytest.mark.usefixtures("cgroups")
def test_without_cgroups_memory_is_what_is_installed():
    assert process.machine_bytes() == 256 * GB


@pytest.mark.usefixtures("two_of_64_cores")
def test_a_private_ray_shares_out_only_what_the_container_has(cgroups, monkeypatch):
    cgroups("0::/job", {"job/memory.max": 10 * GB})
    ray = mock.Mock(**{"_private.ray_constants.ENABLE_RAY_CLUSTER": False})
    monkeypatch.setattr(cluster, "import_extra", lambda *_: ray)
    with cluster.connected(None, "A sweep"):
        limits = ray.init.call_args.kwargs
    assert (limits["num_cpus"], limits["_memory"]) == (2, 7 * GB)
