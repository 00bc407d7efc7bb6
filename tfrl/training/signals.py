"""Ctrl-C and SIGTERM as requests that the run loop answers between two steps."""

import contextlib
import threading
from types import FrameType

from tfrl.envs.watchdog import handling_stop_signals, watchdog


class Stopped(BaseException):
    """Unwinds a run that cannot wait for the end of a step."""


class StopSignals:
    """Once `defer` has been called, the first signal is only noted in `received`.

    Any other signal ends the context at once, closing everything that was opened within it.
    """

    def __init__(self) -> None:
        self.received: int | None = None
        self._is_deferring = False
        self._parts = contextlib.ExitStack()

    def __enter__(self) -> "StopSignals":
        self._parts.enter_context(watchdog())
        if threading.current_thread() is threading.main_thread():
            self._parts.enter_context(handling_stop_signals(self._note))
        return self

    def __exit__(self, kind: type | None, *details: object) -> bool:
        self._parts.close()
        return kind is Stopped

    def defer(self) -> None:
        self._is_deferring = True

    def _note(self, number: int, frame: FrameType | None) -> None:
        is_deferred = self._is_deferring and self.received is None
        self.received = self.received or number
        if not is_deferred:
            raise Stopped
