"""What it takes to end an environment that hangs: who is awaited, signals, and stray processes."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

import psutil

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Call:
    """A context around a call into an environment, which lets a watchdog name it."""

    __slots__ = ("count", "description")

    def __init__(self, description: str) -> None:
        self.description = description
        self.count = 0  # Tells one long call from many short ones.

    def __enter__(self) -> None:
        self.count += 1
        _in_progress[threading.get_ident()] = self

    def __exit__(self, *exception: object) -> None:
        _in_progress.pop(threading.get_ident(), None)


_in_progress: dict[int, Call] = {}
_replaced_handlers: list[dict[Any, Any]] = []


def awaited_by(thread: int) -> tuple[str, int] | None:
    call = _in_progress.get(thread)
    return (call.description, call.count) if call else None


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
