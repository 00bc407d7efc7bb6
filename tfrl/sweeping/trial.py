"""One run of a sweep, as its worker process makes it."""

import contextlib
import signal
import threading
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfrl.common.errors import UsageError
from tfrl.storage import atomic
from tfrl.storage.folder import RunFolder
from tfrl.sweeping.sweep import FAILED, FINISHED, STOPPED
from tfrl.training.run import train
from tfrl.training.signals import StopSignals

STOP_FILE = ".tfrl-stop"  # The sweep's request to checkpoint and end.
_ERROR_FILE = "error.txt"
_OWN_ERROR_FILE = atomic.file_if(lambda content: b", in run_trial\n" in content)
_SECONDS_BETWEEN_LOOKS = 0.2
_SECONDS_FOR_A_LOST_PROCESS_TO_END = 60


def run_trial(settings: dict[str, Any], logdir: Path) -> tuple[str, str]:
    """Returns the outcome and, for a failure, its cause."""
    if not logdir.is_dir():
        return FAILED, f"Its node cannot see {logdir}. Put --logdir on shared storage."
    atomic.remove(logdir / _ERROR_FILE, _OWN_ERROR_FILE)
    try:
        with StopSignals() as signals, _stopping_when_asked(logdir):
            folder = RunFolder(logdir)
            with folder.claimed(_SECONDS_FOR_A_LOST_PROCESS_TO_END):
                has_begun = folder.holds_a_run()
            result = train({} if has_begun else settings, None, logdir, True, signals)
            return FINISHED if result.is_finished or not signals.received else STOPPED, ""
        return STOPPED, ""
    except Exception as error:
        try:
            atomic.write_file(
                logdir / _ERROR_FILE, traceback.format_exc().encode(), _OWN_ERROR_FILE
            )
        except UsageError:
            return FAILED, str(error)
        return FAILED, f"{error} The traceback is in {logdir / _ERROR_FILE}."


def ask_to_stop(logdir: Path) -> None:
    (logdir / STOP_FILE).touch()


def withdraw_stop(logdir: Path) -> None:
    atomic.remove(logdir / STOP_FILE, lambda path: [path])


@contextlib.contextmanager
def _stopping_when_asked(logdir: Path) -> Iterator[None]:
    """Turns the request into SIGTERM, which also ends a run whose environment hangs."""
    has_ended = threading.Event()

    def look() -> None:
        while not has_ended.wait(_SECONDS_BETWEEN_LOOKS):
            if (logdir / STOP_FILE).exists():
                signal.raise_signal(signal.SIGTERM)
                return

    thread = threading.Thread(target=look, daemon=True)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()
