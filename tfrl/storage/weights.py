"""Finds the last good weights at a path, whatever else there is damaged or gone."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.backend.devices import Device
from tfrl.common.arrays import Arrays
from tfrl.common.errors import UsageError
from tfrl.config.schema import Schema
from tfrl.storage import atomic, checkpoints, exports, migrations
from tfrl.storage.folder import CHECKPOINTS, RunFolder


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
        export = exports.find_model(path)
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


def settings_behind(path: Path, schema: Schema) -> dict[str, Any]:
    """What is known of the settings with which the weights at `path` were trained."""
    with warnings.catch_warnings(action="ignore"):  # Loading the weights gives them again.
        weights = find_weights(path)
    if not isinstance(weights, Path):
        return schema.parse_all(weights["plan"]["settings"])
    record, run = exports.read_record(weights), RunFolder(weights.parent.parent)
    return schema.parse_all(migrations.exported_settings(record, lambda: run.stored_config(schema)))


def exported_variables(export: Path, device: Device) -> tuple[Arrays, list[np.ndarray]]:
    """Those that have names, and the others in order."""
    from tfrl.backend.saved_models import variable_values

    return migrations.exported_variables(
        exports.read_record(export), variable_values(export, device)
    )
