"""Runs calls on a cluster, each in a fresh process with its share of the cores and GPUs."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from tfrl.distributed.cluster import like_this_process
from tfrl.envs.workers import NO_GPU

# Each process holds a CUDA context and its own activations, which takes a GB or two.
_MOST_RUNS_PER_GPU = 4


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
    """A task waits until its share is free."""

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
