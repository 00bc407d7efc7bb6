"""A thread that names an environment that hangs, and gives up on it after a signal."""

import contextlib
import os
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator

from tfrl.envs import waiting

SECONDS_TO_WARN = 60
SECONDS_TO_GIVE_UP = 10  # After a signal; longer for an environment that has been slow before.
_SECONDS_TO_EXPLAIN = 1
_SECONDS_TO_UNWIND = 3
_SECONDS_PER_LOOK = 0.2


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
                if heard[0] in waiting.STOP_SIGNALS and not self._signal:
                    self._signal, self._signalled_at = heard[0], time.monotonic()
            self._look(time.monotonic())

    def _look(self, now: float) -> None:
        if (call := waiting.awaited_by(self._thread)) != self._call:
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
