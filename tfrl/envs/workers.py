"""The same batch of environments, shared out among spawned processes."""

import contextlib
import itertools
import multiprocessing
import os
import threading
import time
import traceback
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector.utils import CloudpickleWrapper

from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.common.process import environment_variables
from tfrl.envs.probe import ProbedEnv
from tfrl.envs.steps import Step
from tfrl.envs.validation import EnvFault
from tfrl.envs.vector import Envs, EnvsSpec, InProcessEnvs, UsersVectorEnvs, closed_episodes
from tfrl.envs.watchdog import WatchedCall, handling_stop_signals, kill_descendants

_SECONDS_TO_EXIT = 2
NO_GPU = {"CUDA_VISIBLE_DEVICES": "-1"}


class WorkerTraceback(Exception):
    """Carries a worker's traceback as the cause of the fault that the learner raises."""


def open_envs(spec: EnvsSpec, num_envs: int, workers: int, probed: ProbedEnv) -> Envs:
    if probed.vector:
        return UsersVectorEnvs(spec, probed.vector)
    if workers:
        return WorkerEnvs(spec, num_envs, workers)
    return InProcessEnvs(spec, range(num_envs), probed.lone if num_envs == 1 else None)


def portable_fault(error: BaseException) -> tuple[str, str]:
    """A message and a traceback, since the user's exception may not survive a pipe."""
    return str(error), "\n" + "".join(traceback.format_exception(error))


def rebuilt_fault(message: str, trace: str) -> EnvFault:
    fault = EnvFault(message)
    fault.__cause__ = WorkerTraceback(trace)
    return fault


class WorkerEnvs:
    def __init__(self, spec: EnvsSpec, num_envs: int, workers: int) -> None:
        context = multiprocessing.get_context("spawn")  # Forking after TensorFlow starts hangs.
        self._shares = [
            range(share[0], share[-1] + 1) for share in np.array_split(range(num_envs), workers)
        ]
        self._calls = [
            WatchedCall(f"the worker for environments {s[0]} to {s[-1]} ({spec.factory.name})")
            for s in self._shares
        ]
        self._pipes, self._processes = [], []
        for share in self._shares:
            ours, theirs = context.Pipe()
            make = CloudpickleWrapper(lambda share=share: InProcessEnvs(spec, share))  # type: ignore
            # Not a daemon, since a daemon may start no process of its own.
            process = context.Process(target=_work, args=(theirs, make))
            with environment_variables(NO_GPU):
                process.start()
            theirs.close()
            self._pipes.append(ours)
            self._processes.append(process)

    def begin(self) -> Arrays:
        return arrays.concatenate(self._call("begin"))

    def step(self, actions: np.ndarray) -> Step:
        return self._joined(self._call("step", actions))

    def start(self, seeds: Sequence[int | None]) -> Arrays:
        return arrays.concatenate(self._call("start", seeds))

    def play_on(self, actions: np.ndarray, is_playing: np.ndarray) -> Step:
        return self._joined(self._call("play_on", actions, is_playing))

    def _joined(self, steps: list[Step]) -> Step:
        reached, *outcomes, observations, episodes, _, faults, channels, _ = zip(
            *steps, strict=True
        )
        rewards, terminated, ended = map(np.concatenate, outcomes)
        finished = list(filter(None, episodes))
        step = Step(
            arrays.concatenate(reached),
            rewards,
            terminated,
            ended,
            None if any(faults) else arrays.concatenate(observations),
            arrays.concatenate(finished) if finished else {},
            channels=arrays.concatenate(channels),
        )
        if not any(faults):
            return step
        stepped = [np.ones_like(x.ended) if x.stepped is None else x.stepped for x in steps]
        fault = rebuilt_fault(*next(filter(None, faults)))
        return step._replace(stepped=np.concatenate(stepped), fault=fault)

    def state(self) -> list[dict[str, Any]]:
        return list(itertools.chain(*self._call("state")))

    def restore(self, states: list[dict[str, Any]]) -> list[dict[str, float] | None]:
        return closed_episodes(list(itertools.chain(*self._call("restore_each", states))))

    def close(self) -> None:
        for pipe in self._pipes:
            pipe.close()
        deadline = time.monotonic() + _SECONDS_TO_EXIT
        for process in self._processes:
            process.join(max(0, deadline - time.monotonic()))
            if process.is_alive():
                kill_descendants(process.pid)
                process.kill()
                process.join()

    def _call(self, method: str, *per_env: Sequence[Any] | np.ndarray) -> list[Any]:
        for pipe, share in zip(self._pipes, self._shares, strict=True):
            with contextlib.suppress(OSError):  # The answer's absence reports a dead worker.
                pipe.send((method, [values[share.start : share.stop] for values in per_env]))
        # Every answer is read before any fault is raised, so that none is left in a pipe.
        answers = [self._answer(worker) for worker in range(len(self._pipes))]
        for answer in answers:
            if isinstance(answer, EnvFault):
                raise answer
        return answers

    def _answer(self, worker: int) -> Any:
        try:
            with self._calls[worker]:
                answer, fault = self._pipes[worker].recv()
        except (EOFError, OSError):
            process = self._processes[worker]
            process.join(_SECONDS_TO_EXIT)
            return EnvFault(
                f"{self._calls[worker]} died with exit code {process.exitcode}. "
                "Try env_workers=0 to see why."
            )
        return rebuilt_fault(*fault) if fault else answer


def _work(pipe: Any, make: CloudpickleWrapper) -> None:
    threading.Thread(target=_end_with_the_learner, daemon=True).start()
    batch = None
    # A signal to the whole process group is the learner's to handle: it still needs our state.
    with handling_stop_signals(lambda *_: None):
        with contextlib.suppress(EOFError, OSError):  # The learner has closed its end, or died.
            while True:
                method, arguments = pipe.recv()
                try:
                    batch = batch or make()
                    answer, fault = getattr(batch, method)(*arguments), None
                    if isinstance(answer, Step) and answer.fault:
                        answer = answer._replace(fault=portable_fault(answer.fault))
                except Exception as error:
                    answer, fault = None, portable_fault(error)
                pipe.send((answer, fault))
        try:
            if batch:
                batch.close()
        finally:
            kill_descendants()


def _end_with_the_learner() -> None:
    """A worker that hangs in its environment would never notice that the learner was killed."""
    learner = multiprocessing.parent_process()
    assert learner
    learner.join()
    time.sleep(_SECONDS_TO_EXIT)
    kill_descendants()
    os._exit(1)
