"""Names an environment that hangs, gives up on it after a signal, and ends stray processes."""

import contextlib
import os
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import psutil

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
SECONDS_TO_WARN = 60
SECONDS_TO_GIVE_UP = 10  # After a signal; longer for an environment that has been slow before.
_SECONDS_TO_EXPLAIN = 1
_SECONDS_TO_UNWIND = 3
_SECONDS_PER_LOOK = 0.2


class WatchedCall:
    """A context around a call into an environment, which lets a watchdog name it."""

    __slots__ = ("count", "description")

    def __init__(self, description: str | Callable[[], str]) -> None:
        self.description = description
        self.count = 0  # Tells one long call from many short ones.

    def __str__(self) -> str:
        return self.description() if callable(self.description) else self.description

    def __enter__(self) -> None:
        self.count += 1
        _in_progress[threading.get_ident()] = self

    def __exit__(self, *exception: object) -> None:
        _in_progress.pop(threading.get_ident(), None)


_in_progress: dict[int, WatchedCall] = {}
_replaced_handlers: list[dict[Any, Any]] = []


@contextlib.contextmanager
def watchdog() -> Iterator[None]:
    """Watches the calls that this thread makes into environments."""
    with contextlib.ExitStack() as stack:
        # Python's handlers wait for a call into C to return; this socket hears a signal at once.
        ours, theirs = map(stack.enter_context, socket.socketpair())
        theirs.setblocking(False)
        if threading.current_thread() is threading.main_thread():
            previous = signal.set_wakeup_fd(theirs.fileno(), warn_on_full_buffer=False)
            stack.callback(signal.set_wakeup_fd, previous)
        thread = threading.Thread(
            target=_Watch(threading.get_ident()).run, args=[ours], daemon=True
        )
        thread.start()
        stack.callback(thread.join)
        stack.callback(theirs.shutdown, socket.SHUT_WR)
        yield


class _Watch:
    def __init__(self, thread: int) -> None:
        self._thread = thread
        self._call: tuple[str, int] | None = None
        self._began = self._signalled_at = time.monotonic()
        self._signal = 0
        self._patience: float = SECONDS_TO_GIVE_UP
        self._said: set[str] = set()

    def run(self, wakeup: socket.socket) -> None:
        while True:
            if select.select([wakeup], [], [], _SECONDS_PER_LOOK)[0]:
                if not (heard := wakeup.recv(1)):
                    return
                if heard[0] in STOP_SIGNALS and not self._signal:
                    self._signal, self._signalled_at = heard[0], time.monotonic()
            self._look(time.monotonic())

    def _look(self, now: float) -> None:
        awaited = _in_progress.get(self._thread)
        call = (str(awaited), awaited.count) if awaited else None
        if call != self._call:
            if self._call and not self._signal:
                self._patience = max(self._patience, 2 * (now - self._began))
            self._call, self._began = call, now
        if call is None:
            return
        if now - self._began > SECONDS_TO_WARN:
            self._say_once(f"Still waiting for {call[0]}, after {SECONDS_TO_WARN} s.")
        overdue = now - max(self._began, self._signalled_at) if self._signal else 0
        if overdue > _SECONDS_TO_EXPLAIN:
            self._say_once(f"Stopping. Waiting up to {self._patience:.0f} s for {call[0]}.")
        if overdue > self._patience and self._say_once(f"Gave up on {call[0]}."):
            if hasattr(signal, "pthread_kill"):  # Only this ends the thread's system call.
                signal.pthread_kill(self._thread, self._signal)
            else:
                signal.raise_signal(self._signal)
        if overdue > self._patience + _SECONDS_TO_UNWIND and self._signal == signal.SIGTERM:
            os._exit(128 + self._signal)  # It is stuck in C, and SIGTERM asks for this.

    def _say_once(self, text: str) -> bool:
        is_new = text not in self._said
        self._said.add(text)
        if is_new:
            with contextlib.suppress(OSError):
                print(text, file=sys.stderr, flush=True)
        return is_new


def kill_descendants(pid: int | None = None) -> None:
    """Of this process, unless `pid` names another."""
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.kill()


@contextlib.contextmanager
def handling_stop_signals(handler: Callable[[int, Any], None]) -> Iterator[None]:
    """A process that an environment forks meanwhile gets the earlier handlers back."""
    previous = {number: signal.signal(number, handler) for number in STOP_SIGNALS}
    _replaced_handlers.append(previous)
    try:
        yield
    finally:
        _replaced_handlers.pop()
        _restore(previous)


def _restore(handlers: dict[Any, Any]) -> None:
    for number, handler in handlers.items():
        signal.signal(number, signal.SIG_DFL if handler is None else handler)


def _restore_in_a_child() -> None:
    if _replaced_handlers:
        signal.set_wakeup_fd(-1)
        _restore(_replaced_handlers[0])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restore_in_a_child)
