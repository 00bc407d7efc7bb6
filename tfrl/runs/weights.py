"""Finds the last good weights at a path, whatever else there is damaged or gone."""

import warnings
from pathlib import Path
from typing import Any

from tfrl.errors import UsageError
from tfrl.runs import atomic, checkpoints, models
from tfrl.runs.folder import CHECKPOINTS


def find_weights(path: Path) -> dict[str, Any] | Path:
    """The state, without replay, of a saved agent, a checkpoint or a run's newest sound one.

    For an export, or a run that has nothing else left, it is the export's path.
    """
    atomic.finish(path)
    if (path / checkpoints.STATE_FILE).is_file():
        return checkpoints.read_weights(path)
    saved = checkpoints.Checkpoints(path / CHECKPOINTS if (path / CHECKPOINTS).is_dir() else path)
    try:
        return saved.newest_weights()
    except checkpoints.CorruptCheckpoint as error:
        fault = error
    try:
        export = models.find_model(path)
    except UsageError:
        if saved.paths():
            raise fault from None
        raise UsageError(
            f"{path} holds no checkpoint and no export. Give a run's folder, a saved agent or an "
            "export."
        ) from None
    if saved.paths():
        warnings.warn(f"{fault} Using the export {export}.", stacklevel=2)
    return export
