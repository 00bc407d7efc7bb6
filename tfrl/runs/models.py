"""Finding SavedModels and reading what is recorded beside them, without TensorFlow."""

import json
from pathlib import Path
from typing import Any

from tfrl.errors import UsageError, check_format
from tfrl.runs import atomic
from tfrl.runs.folder import CONFIG, EXPORT

FORMAT_VERSION = 1
RECORD = Path("assets.extra", "tfrl.json")


def is_saved_model(path: Path) -> bool:
    return (path / "saved_model.pb").is_file()


def versions_folder(path: Path) -> Path:
    """Where the numbered versions of a run, or of a folder of versions, are."""
    return path / EXPORT if (path / EXPORT).is_dir() or (path / CONFIG).is_file() else path


def find_model(path: Path) -> Path:
    """The SavedModel that a run, a folder of versions or a SavedModel's own path means."""
    if is_saved_model(path):
        return path
    if versions := [one for one in atomic.numbered(versions_folder(path)) if is_saved_model(one)]:
        return versions[-1]
    if (path / CONFIG).is_file():
        raise UsageError(f"The run {path} has no export yet. Wait for its first evaluation.")
    problem = "holds no SavedModel" if path.exists() else "does not exist"
    raise UsageError(
        f"{path} {problem}. Give a run's folder, a folder of numbered versions such as RUN/best, "
        "or one SavedModel."
    )


def read_record(model: Path) -> dict[str, Any]:
    try:
        record = json.loads((model / RECORD).read_bytes())
        version = record["format_version"]
    except (OSError, ValueError, KeyError, TypeError):
        raise UsageError(
            f"{model} has no readable {RECORD}, so it is not a whole tfrl export. Copy the whole "
            "folder, or write it again with tfrl.export."
        ) from None
    check_format(f"The export {model}", version, FORMAT_VERSION)
    return record
