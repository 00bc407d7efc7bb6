"""Runs calls on a cluster, each in a fresh process with its share of the cores and GPUs."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from tfrl.distributed.cluster import as_at_home

_RETRIES = 3  # After the loss of a process or a node; never after an exception.


class Share(NamedTuple):
    cores: int
    gpus: float


def share_out(cores: int, gpus: int, at_once: int, wanted_cores: int) -> Share:
    """One of `at_once` equal shares. A task never spans GPUs, so its part of one is 1 / n."""
    each = max(1, min(wanted_cores, cores // at_once))
    return Share(each, 1 / math.ceil(min(at_once, cores // each or 1) / gpus) if gpus else 0)


class Tasks:
    def __init__(self, ray: Any) -> None:
        self._ray = ray
        # TensorFlow takes its threads once per process, so no process serves two tasks.
        self._remote = ray.remote(max_calls=1, max_retries=_RETRIES)(_call)
        self._running: dict[Any, str] = {}

    def total(self, resource: str) -> int:
        """How many "CPU" or "GPU" the cluster has now."""
        return int(self._ray.cluster_resources().get(resource, 0))

    def start(self, name: str, share: Share, function: Callable[[], Any]) -> None:
        nodes = [node["Resources"].get("CPU", 0) for node in self._ray.nodes() if node["Alive"]]
        cores = min(share.cores, max(nodes) or 1)  # More would wait for ever.
        task = self._remote.options(num_cpus=cores, num_gpus=share.gpus)
        self._running[task.remote(as_at_home(), function)] = name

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


def _call(move_in: Callable[[], None], function: Callable[[], Any]) -> Any:
    move_in()
    return function()
