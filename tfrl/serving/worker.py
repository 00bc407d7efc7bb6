"""A second process for large JSON, which in a thread would hold the GIL and so every client."""

import asyncio
import contextlib
import gc
import multiprocessing
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

from tfrl.serving.limits import Refusal

Result = TypeVar("Result")


class Worker:
    """Runs one call at a time, in a process that starts when it is first needed.

    A ProcessPoolExecutor cannot be stopped in mid-call, and its process outlives a killed parent.
    """

    def __init__(self) -> None:
        self._caller = ThreadPoolExecutor(1)
        self._process: BaseProcess | None = None
        self._pipe: Connection

    async def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._caller, self._call, function, arguments)

    def close(self) -> None:
        self._caller.shutdown(wait=False, cancel_futures=True)
        if self._process is not None:
            self._process.kill()

    def _call(self, function: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
        if self._process is None or not self._process.is_alive():
            self._start()
        try:
            self._pipe.send((function, arguments))
            result, failure = self._pipe.recv()
        except (EOFError, OSError):
            self._process = None
            raise Refusal("The process that handles large requests died. Try again.", 503) from None
        if failure:
            raise Refusal(*failure)
        return result

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")  # A fork of TensorFlow hangs.
        self._pipe, theirs = context.Pipe()
        process = context.Process(target=_answer_calls, args=(theirs,), daemon=True)
        with theirs:
            process.start()
        self._process = process


def _answer_calls(pipe: Connection) -> None:
    # Ctrl-C reaches the whole process group, and the server still has requests to finish.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with contextlib.suppress(EOFError, OSError):  # The server has gone.
        while True:
            pipe.send(_outcome(*pipe.recv()))


def _outcome(
    function: Callable[..., Any], arguments: tuple[Any, ...]
) -> tuple[Any, tuple[str, int] | None]:
    """An exception is not passed on whole, because its traceback keeps the body in memory."""
    gc.disable()  # JSON has no cycles, and looking for them takes longer than parsing it.
    try:
        return function(*arguments), None
    except Refusal as refusal:
        return None, (str(refusal), refusal.status)
    except Exception as error:
        return None, (f"Internal error: {error!r:.300}", 500)
    finally:
        gc.enable()
