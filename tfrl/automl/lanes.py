"""Where a race's laps run: in this process, in one for each core, or on a cluster."""

import contextlib
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from typing import IO, Any, Protocol

import cloudpickle

from tfrl.automl.laps import Lap, Outcome
from tfrl.backend import hosting
from tfrl.common.errors import RunError
from tfrl.distributed.cluster import Share, Tasks
from tfrl.envs.watchdog import kill_descendants
from tfrl.training.signals import StopSignals
from tfrl.training.trainer import Callback

BYTES_PER_LANE = 1_500_000_000
# Unlike `multiprocessing`, this does not run the user's script again, so that needs no guard.
_SERVE = "import sys; sys.path[:] = sys.argv[1:]; from tfrl.automl.lanes import serve; serve()"


class Lanes(Protocol):
    def start(self, name: str, lap: Lap) -> None:
        """The caller knows that a lane is free."""

    def wait(self, seconds: float) -> dict[str, Outcome]:
        """Those that have ended, or that end in this time, by name."""

    def abandon(self, name: str) -> None: ...
    def close(self) -> None: ...


class OwnLane:
    """For a simulator that cannot be sent to another process, and for the user's callbacks."""

    def __init__(
        self, signals: StopSignals, callbacks: Sequence[Callback], tick: Callable[[], None]
    ) -> None:
        self._arguments, self._ended = (signals, callbacks, tick), dict[str, Outcome]()

    def start(self, name: str, lap: Lap) -> None:
        self._ended[name] = lap.run(*self._arguments)

    def wait(self, seconds: float) -> dict[str, Outcome]:
        ended, self._ended = self._ended, {}
        return ended

    def abandon(self, name: str) -> None:
        pass

    def close(self) -> None:
        pass


class ProcessLanes:
    """A process runs lap after lap, so it imports TensorFlow once and keeps what it compiled."""

    def __init__(self) -> None:
        self._idle: list[subprocess.Popen[bytes]] = []
        self._busy: dict[str, subprocess.Popen[bytes]] = {}
        self._last_in: dict[str, subprocess.Popen[bytes]] = {}
        self._ended: queue.SimpleQueue[tuple[str, Outcome]] = queue.SimpleQueue()

    def start(self, name: str, lap: Lap) -> None:
        self._idle.sort(key=lambda process: process is self._last_in.get(name))
        process = self._idle.pop() if self._idle else _new_process()
        self._busy[name] = self._last_in[name] = process
        message = cloudpickle.dumps(lap)
        threading.Thread(target=self._attend, args=(name, process, message), daemon=True).start()

    def wait(self, seconds: float) -> dict[str, Outcome]:
        try:
            name, outcome = self._ended.get(timeout=seconds)
        except queue.Empty:
            return {}
        if (process := self._busy.pop(name, None)) is None:
            return {}
        if process.poll() is None:
            self._idle.append(process)
        else:
            _end(process)
        return {name: outcome}

    def abandon(self, name: str) -> None:
        _end(self._busy.pop(name))

    def close(self) -> None:
        for process in (*self._idle, *self._busy.values()):
            _end(process)
        self._idle, self._busy = [], {}

    def _attend(self, name: str, process: "subprocess.Popen[bytes]", message: bytes) -> None:
        assert process.stdin and process.stdout
        try:
            _send(message, process.stdin)
            outcome = pickle.load(process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            process.kill()
            outcome = Outcome(error=RunError(f"Its process died, with status {process.wait()}."))
        self._ended.put((name, outcome))


class ClusterLanes:
    def __init__(self, tasks: Tasks) -> None:
        self._tasks, self._abandoned = tasks, set[str]()

    def start(self, name: str, lap: Lap) -> None:
        self._tasks.start(name, Share(1, 0, BYTES_PER_LANE), lap.run)

    def wait(self, seconds: float) -> dict[str, Outcome]:
        return {
            name: Outcome(
                error=RunError(f"Its process was lost: {str(x).strip().splitlines()[-1]}")
            )
            if isinstance(x, Exception)
            else x
            for name, x in self._tasks.wait(seconds).items()
            if name not in self._abandoned
        }

    def abandon(self, name: str) -> None:
        self._abandoned.add(name)

    def close(self) -> None:
        pass


def can_be_sent(value: Any) -> bool:
    try:
        cloudpickle.dumps(value)
    except Exception:  # Each kind of handle refuses in its own way.
        return False
    return True


def serve() -> None:
    """A lane's whole life. It ends with the race's process, even one that was killed."""
    laps, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a simulator prints must not reach the pipe.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    hosting.take_over_the_process()
    waiting: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                waiting.put(pickle.load(laps))
        kill_descendants()
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        _send(pickle.loads(waiting.get()).run(), answers)


def _new_process() -> "subprocess.Popen[bytes]":
    # In a session of its own it misses Ctrl-C, which is the race's to answer.
    arguments, pipe = [sys.executable, "-c", _SERVE, *map(str, sys.path)], subprocess.PIPE
    return subprocess.Popen(arguments, stdin=pipe, stdout=pipe, start_new_session=True)


def _send(value: Any, pipe: IO[bytes]) -> None:
    pickle.dump(value, pipe)
    pipe.flush()


def _end(process: "subprocess.Popen[bytes]") -> None:
    if process.poll() is None:
        kill_descendants(process.pid)
        process.kill()
    process.wait()
    for pipe in filter(None, (process.stdin, process.stdout)):
        with contextlib.suppress(OSError):
            pipe.close()
