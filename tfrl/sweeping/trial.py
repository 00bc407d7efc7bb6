"""One run of a sweep, as its worker process makes it."""

import time
import traceback
from pathlib import Path
from typing import Any

from tfrl.experiment import Progress
from tfrl.fitting import run_to_end
from tfrl.opening import open_experiment
from tfrl.runs.folder import RunFolder
from tfrl.sweeping.record import FAILED, FINISHED, STOPPED

STOP_FILE = ".stop"  # The sweep's request to checkpoint and end.
ERROR_FILE = "error.txt"
_SECONDS_BETWEEN_LOOKS = 0.2
_SECONDS_FOR_A_LOST_PROCESS_TO_END = 60


def run_trial(settings: dict[str, Any], logdir: Path) -> tuple[str, str]:
    """Returns the outcome and, for a failure, its cause."""
    if not logdir.is_dir():
        return FAILED, f"Its node cannot see {logdir}. Put --logdir on shared storage."
    looked_at, was_asked = 0.0, False

    def stop_if_asked(progress: Progress) -> None:
        nonlocal looked_at, was_asked
        if time.monotonic() - looked_at > _SECONDS_BETWEEN_LOOKS:
            looked_at = time.monotonic()
            if (logdir / STOP_FILE).exists():
                was_asked = True
                run.stop(hurry=True)

    try:
        folder = RunFolder(logdir)
        with folder.claimed(_SECONDS_FOR_A_LOST_PROCESS_TO_END):
            has_begun = folder.stored_config() is not None
        with open_experiment({} if has_begun else settings, None, logdir, resume=True) as run:
            signal = run_to_end(run, stop_if_asked)
    except Exception as error:
        (logdir / ERROR_FILE).write_text(traceback.format_exc(), encoding="utf-8")
        return FAILED, f"{error} The traceback is in {logdir / ERROR_FILE}."
    return STOPPED if (signal or was_asked) and not run.is_finished else FINISHED, ""
