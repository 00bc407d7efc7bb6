"""What this process is given: its age, its cores, its memory and its environment variables."""

import contextlib
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

import psutil

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# By the controller's name in version 1 of cgroups. Version 2 names none.
_MEMORY_LIMIT_FILES = {"memory": "memory.limit_in_bytes", "": "memory.max"}


def available_cores() -> int:
    """Within the process's affinity and its container's quota."""
    with environment_variables({"KMP_INIT_AT_FORK": "FALSE"}):  # The import would leave this set.
        import joblib
    return joblib.cpu_count()


def process_age() -> float:
    """In seconds, to within one."""
    return max(0.0, time.time() - psutil.Process().create_time())


def machine_bytes() -> int:
    """The memory that is installed, or the least limit on this process's cgroup or one above it."""
    limits = [psutil.virtual_memory().total]
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controller, path = line.split(":", 2)
        if name := _MEMORY_LIMIT_FILES.get(controller):
            group = PurePosixPath(path).relative_to("/")
            for one in (group, *group.parents):
                # A container may see its own group as the root, and "max" means no limit.
                with contextlib.suppress(OSError, ValueError):
                    limits.append(int((_CGROUP_ROOT / controller / one / name).read_text()))
    return min(limits)


@contextlib.contextmanager
def environment_variables(variables: Mapping[str, str]) -> Iterator[None]:
    """Sets them for a while."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
