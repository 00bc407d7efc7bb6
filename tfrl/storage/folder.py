"""A run's folder: knowing it, claiming it for one writer, and finding its last good weights."""

import contextlib
import importlib.metadata
import itertools
import json
import platform
import re
import shutil
import time
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from tfrl.backend.devices import Device
from tfrl.common.arrays import Arrays
from tfrl.common.errors import UsageError, check_format
from tfrl.config.files import FORMAT_VERSION, Layer, config_text, read_config
from tfrl.config.schema import Schema
from tfrl.storage import atomic, checkpoints, events, exports, migrations
from tfrl.storage.csv_logs import EPISODES, EVALUATIONS, read_table

CONFIG, SUMMARY, CHECKPOINTS = "config.yaml", "summary.json", "checkpoints"
EXPLANATION = "explanation.json"
_LOCK = ".lock"
# Marks the folder as a run, and remembers that it had a checkpoint.
_RECORD = ".tfrl-run.json"
_LIBRARIES = ("tfrl", "tensorflow", "tf-keras", "tensorflow-probability", "gymnasium", "ale-py")
_OWN_SUMMARY = atomic.file_if(lambda text: b'"format_version"' in text and b'"stop_reason"' in text)
_OWN_EXPLANATION = atomic.file_if(
    lambda text: b'"format_version"' in text and b'"action_map"' in text
)
_FOLDERS = (CHECKPOINTS, exports.EXPORT, exports.BEST)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = checkpoints.Checkpoints(path / CHECKPOINTS)
        self._lock = filelock.FileLock(path / _LOCK, timeout=0, thread_local=False)

    @classmethod
    def new(cls, *words: str) -> "RunFolder":
        name = folder_name(*words, time.strftime("%Y%m%d-%H%M%S"))
        for attempt in itertools.count(1):
            path = Path("runs", name if attempt == 1 else f"{name}-{attempt}")
            try:
                path.mkdir(parents=True)
                break
            except FileExistsError:
                continue
            except OSError as error:
                raise _unwritable(path, error) from None
        return cls(path)

    def holds_a_run(self) -> bool:
        """A `config.yaml` alone proves nothing: people type their own, and copy a run's."""
        return (self.path / CONFIG).is_file() and bool(
            (self.path / _RECORD).is_file()
            or events.event_files(self.path)
            or self.checkpoints.paths()
        )

    def stored_config(self, schema: Schema) -> Layer | None:
        if not self.holds_a_run():
            return None
        return migrations.config_file(read_config(self.path / CONFIG, schema), is_of_a_run=True)

    def refuse_unless_free(self) -> None:
        if self.holds_a_run():
            raise UsageError(
                f"{self.path} already holds a run. Add --resume to continue it, or choose "
                "another --logdir."
            )
        if (self.path / CONFIG).exists():
            raise UsageError(
                f"{self.path} holds no run, only a {CONFIG} that a run would overwrite. Train "
                f"with --config={self.path / CONFIG} and another --logdir."
            )
        taken = [name for name in (*_FOLDERS, EPISODES, EVALUATIONS) if (self.path / name).exists()]
        if in_the_way := [*taken, *(path.name for path in events.event_files(self.path))]:
            raise UsageError(
                f"{self.path} holds {in_the_way[0]}, which a run would overwrite. Choose another "
                "--logdir."
            )

    @contextlib.contextmanager
    def claimed(self, seconds_to_wait: float = 0) -> Iterator["RunFolder"]:
        """The system releases the lock when its process ends, however that happens."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(seconds_to_wait)
        except filelock.Timeout:
            raise UsageError(
                f"Another process is writing {self.path}. Wait for it, or choose another --logdir."
            ) from None
        except OSError as error:
            raise _unwritable(self.path, error) from None
        try:
            for name in ("", *_FOLDERS):
                atomic.clear_drafts(self.path / name)
            yield self
        finally:
            self._lock.release()

    def write_config(self, settings: Mapping[str, Any], notes: Mapping[str, Any]) -> None:
        if not (self.path / _RECORD).exists():
            self._write_record(has_checkpoint=bool(self.checkpoints.paths()))
        text = config_text(settings, {**notes, "versions": _library_versions()})
        atomic.write_file(self.path / CONFIG, text.encode())

    def write_summary(self, summary: dict[str, Any]) -> dict[str, Any]:
        """Returns it as it will be read back."""
        text = json.dumps({"format_version": FORMAT_VERSION, **summary}, indent=1)
        try:
            atomic.write_file(self.path / SUMMARY, text.encode(), _OWN_SUMMARY)
        except UsageError as error:
            warnings.warn(f"{error} The run's summary is not written.", stacklevel=1)
        return json.loads(text)

    def summary(self) -> dict[str, Any] | None:
        with contextlib.suppress(ValueError):
            for path in _OWN_SUMMARY(self.path / SUMMARY):
                summary = json.loads(path.read_bytes())
                if summary["format_version"] <= FORMAT_VERSION:
                    return migrations.summary(summary)
        return None

    def remove_summary(self) -> None:
        """For a run that goes on, of which it would no longer be true."""
        atomic.remove(self.path / SUMMARY, _OWN_SUMMARY)

    def write_explanation(self, fields: dict[str, Any]) -> None:
        """Of the policy that the run has delivered, which a resume may replace."""
        record = {"format_version": FORMAT_VERSION, "steps": self._steps(), "explanation": fields}
        try:
            atomic.write_file(
                self.path / EXPLANATION, json.dumps(record).encode(), _OWN_EXPLANATION
            )
        except (UsageError, OSError) as error:
            warnings.warn(f"The run cannot keep its explanation: {error}", stacklevel=1)

    def explanation(self) -> dict[str, Any] | None:
        with contextlib.suppress(ValueError):
            for path in _OWN_EXPLANATION(self.path / EXPLANATION):
                record = json.loads(path.read_bytes())
                if record["format_version"] <= FORMAT_VERSION and record["steps"] == self._steps():
                    return record["explanation"] if record["steps"] else None
        return None

    def _steps(self) -> list[int] | None:
        return [x["step"], x["delivered_step"]] if (x := self.summary()) else None

    def become(self, other: "RunFolder", summary: dict[str, Any]) -> dict[str, Any]:
        """Takes a copy of the other's run. Its `config.yaml` comes last, and so commits that."""
        theirs, ours = ([x.relative_to(f.path) for x in run_files(f.path)] for f in (other, self))
        for name in dict.fromkeys(file.parts[0] for file in theirs):
            if name == CONFIG:
                summary = self.write_summary(summary)
            if name in (SUMMARY, _LOCK):
                continue
            old = [self.path / file for file in ours if file.parts[0] == name]
            with atomic.replacing(self.path / name, lambda path, old=old: old) as draft:  # type: ignore[misc]
                for file in (
                    x for x in theirs if x.parts[0] == name and (other.path / x).is_file()
                ):
                    (draft.parent / file).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(other.path / file, draft.parent / file)
        return summary

    def save_checkpoint(self, step: int, state: dict[str, Any], keep: int) -> None:
        self.checkpoints.save(step, state, keep)
        self._write_record(has_checkpoint=True)

    def checkpoint_to_resume(self, stored: Mapping[str, Any]) -> dict[str, Any] | None:
        """None only for a run that never had a checkpoint, which may start again."""
        try:
            return self.checkpoints.newest_whole()
        except checkpoints.CorruptCheckpoint as error:
            if not self.checkpoints.paths() and not self._had_a_checkpoint(stored):
                return None
            raise UsageError(
                f"{error} Starting again would wipe this run's logs and exports. Restore its "
                f"checkpoints from a backup, or go on from its last policy with "
                f"--init_from={self.path} and a new --logdir."
            ) from None

    def _write_record(self, has_checkpoint: bool) -> None:
        record = {"format_version": FORMAT_VERSION, "has_checkpoint": has_checkpoint}
        atomic.write_file(self.path / _RECORD, json.dumps(record).encode())

    def _had_a_checkpoint(self, stored: Mapping[str, Any]) -> bool:
        with contextlib.suppress(OSError, json.JSONDecodeError, KeyError):
            record = json.loads((self.path / _RECORD).read_bytes())
            check_format(f"The run {self.path}", record["format_version"], FORMAT_VERSION)
            return record["has_checkpoint"]
        records = exports.exported_by_a_run(self.path / exports.EXPORT).values()
        exported = [record["step"] for record in records]
        logged = [
            row["step"] for log in (EPISODES, EVALUATIONS) for row in read_table(self.path / log)
        ]
        return migrations.passed_a_checkpoint(stored, exported, logged)


def run_files(path: Path) -> list[Path]:
    """All that a run has written in its folder."""
    saved = checkpoints.Checkpoints(path / CHECKPOINTS).paths()
    models = (x for name in _FOLDERS[1:] for x in exports.exported_by_a_run(path / name))
    files = [file for one in saved for file in checkpoints.own_files(one)]
    files += [file for one in models for file in exports.own_files(one)]
    files += [*events.event_files(path), *_OWN_SUMMARY(path / SUMMARY)]
    files += [path / name for name in (EPISODES, EVALUATIONS, _LOCK, _RECORD, CONFIG)]
    return [file for file in files if file.exists()]


def find_weights(path: Path) -> dict[str, Any] | Path:
    """The state, without replay, of a saved agent, a checkpoint or a run's newest sound one.

    That of a run which has ended has the policy that it delivered. For an export, or a run that has
    nothing else left, it is the export's path.
    """
    atomic.finish(path)
    if (path / checkpoints.STATE_FILE).is_file():
        return checkpoints.read_weights(path)
    saved = checkpoints.Checkpoints(path / CHECKPOINTS if (path / CHECKPOINTS).is_dir() else path)
    try:
        state = saved.newest_weights()
        return state | {"agent": _with_a_snapshot(state["agent"], state.get("delivered") or {})}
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


def _with_a_snapshot(agent: dict[str, Any], snapshot: dict[str, Any]) -> dict[str, Any]:
    return agent | snapshot | {"variables": agent["variables"] | snapshot.get("variables", {})}


def settings_behind(path: Path, schema: Schema) -> dict[str, Any]:
    """What is known of the settings with which the weights at `path` were trained."""
    with warnings.catch_warnings(action="ignore"):  # Loading the weights gives them again.
        weights = find_weights(path)
    if not isinstance(weights, Path):
        return schema.parse_all(weights["plan"]["settings"])
    record, run = exports.read_record(weights), RunFolder(weights.parent.parent)
    settings = migrations.exported_settings(record, lambda: run.stored_config(schema))
    return schema.parse_all(settings) | {"agent": record["agent"]}


def exported_variables(export: Path, device: Device, wanted: list[str]) -> Arrays:
    from tfrl.backend.saved_models import variable_values

    values = variable_values(export, device)
    return migrations.exported_variables(exports.read_record(export), values, wanted)


def folder_name(*words: str) -> str:
    return "-".join(re.sub(r"[^\w.-]+", "_", word).strip("_") for word in words)


def _library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for library in (*_LIBRARIES, "numpy"):
        try:
            versions[library] = importlib.metadata.version(library)
        except importlib.metadata.PackageNotFoundError:
            versions[library] = "not installed"
    return versions


def _unwritable(path: Path, error: OSError) -> UsageError:
    return UsageError(f"Cannot write to {path}: {error.strerror}. Choose another --logdir.")
