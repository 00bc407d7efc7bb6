"""The same batch of environments, shared out among spawned processes."""

import contextlib
import itertools
import multiprocessing
import signal
import traceback
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector.utils import CloudpickleWrapper

from tfrl.envs.batch import Batch, BatchPlan, LocalBatch, Step
from tfrl.envs.checked import EnvFault

_SECONDS_TO_EXIT = 2


class WorkerTraceback(Exception):
    """Carries a worker's traceback as the cause of the fault that the learner raises."""


def open_batch(plan: BatchPlan, num_envs: int, workers: int) -> Batch:
    return WorkerBatch(plan, num_envs, workers) if workers else LocalBatch(plan, range(num_envs))


class WorkerBatch:
    def __init__(self, plan: BatchPlan, num_envs: int, workers: int) -> None:
        context = multiprocessing.get_context("spawn")  # Forking after TensorFlow starts hangs.
        self._name = plan.recipe.name
        self._shares = [
            range(share[0], share[-1] + 1) for share in np.array_split(range(num_envs), workers)
        ]
        self._pipes, self._processes = [], []
        for share in self._shares:
            ours, theirs = context.Pipe()
            make = CloudpickleWrapper(lambda share=share: LocalBatch(plan, share))  # type: ignore
            process = context.Process(target=_work, args=(theirs, make), daemon=True)
            process.start()
            theirs.close()
            self._pipes.append(ours)
            self._processes.append(process)

    def reset(self) -> np.ndarray:
        return np.concatenate(self._call("reset"))

    def step(self, actions: np.ndarray) -> Step:
        *arrays, episodes = zip(*self._call("step", actions), strict=True)
        return Step._make([*map(np.concatenate, arrays), list(itertools.chain(*episodes))])

    def state(self) -> list[dict[str, Any]]:
        return list(itertools.chain(*self._call("state")))

    def restore(self, states: list[dict[str, Any]]) -> tuple[np.ndarray, list[Any]]:
        observations, closed = zip(*self._call("restore", states), strict=True)
        return np.concatenate(observations), list(itertools.chain(*closed))

    def close(self) -> None:
        for pipe in self._pipes:
            pipe.close()
        for process in self._processes:
            process.join(_SECONDS_TO_EXIT)
            process.kill()

    def _call(self, method: str, *per_env: Sequence[Any] | np.ndarray) -> list[Any]:
        for pipe, share in zip(self._pipes, self._shares, strict=True):
            with contextlib.suppress(OSError):  # The answer's absence reports a dead worker.
                pipe.send((method, [values[share.start : share.stop] for values in per_env]))
        return [self._answer(worker) for worker in range(len(self._pipes))]

    def _answer(self, worker: int) -> Any:
        try:
            answer, fault = self._pipes[worker].recv()
        except (EOFError, OSError):
            process, share = self._processes[worker], self._shares[worker]
            process.join(_SECONDS_TO_EXIT)
            raise EnvFault(
                f"the worker for environments {share[0]} to {share[-1]} ({self._name}) died "
                f"with exit code {process.exitcode}. Try env_workers=0 to see why."
            ) from None
        if fault:
            raise EnvFault(answer) from WorkerTraceback(fault)
        return answer


def _work(pipe: Any, make: CloudpickleWrapper) -> None:
    # A signal to the whole process group is the learner's to handle: it still needs our state.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    batch = None
    with contextlib.suppress(EOFError, OSError):  # The learner has closed its end, or died.
        while True:
            method, arguments = pipe.recv()
            try:
                batch = batch or make()
                answer: tuple[Any, str | None] = getattr(batch, method)(*arguments), None
            except Exception as error:
                answer = str(error), "\n" + traceback.format_exc()
            pipe.send(answer)
    if batch:
        batch.close()
