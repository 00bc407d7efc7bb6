"""SavedModels, their records and a run's versions of them. Only writing needs TensorFlow."""

import json
import shutil
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfrl.common.errors import UsageError, check_format
from tfrl.config.files import FORMAT_VERSION
from tfrl.storage import atomic, migrations

if TYPE_CHECKING:
    from tfrl.agents.policy import PolicyGraph

RECORD = Path("assets.extra", "tfrl.json")
EXPORT, BEST = "export", "best"
# The graph goes first and the record last, so that half an export is no model but is still known.
_FILES = (
    *("saved_model.pb", "fingerprint.pb", "assets"),
    *("variables/variables.index", "variables/variables.data-00000-of-00001", RECORD),
)


def is_saved_model(path: Path) -> bool:
    atomic.finish(path)
    return (path / "saved_model.pb").is_file()


def own_files(model: Path) -> list[Path]:
    """The files of the export at `model`, if its record shows that tfrl wrote one there."""
    try:
        read_record(model)
    except UsageError:
        return []
    return [model / name for name in _FILES]


def is_run(path: Path) -> bool:
    return (path / EXPORT).is_dir() or (path / "config.yaml").is_file()


def whole_folder(path: Path) -> Path:
    """The run that `path` is a part of, or else `path`: all that may have come with a model."""
    path = path.resolve()
    for folder in (path, path.parent):
        if folder.name in (EXPORT, BEST, "checkpoints") and is_run(folder.parent):
            return folder.parent
    return path


def versions_folder(path: Path) -> Path:
    """Where the numbered versions of a run, or of a folder of versions, are."""
    return path / EXPORT if is_run(path) else path


def find_model(path: Path) -> Path:
    """The SavedModel that a run, a folder of versions or a SavedModel's own path means."""
    if is_saved_model(path):
        return path
    if versions := [one for one in atomic.numbered(versions_folder(path)) if is_saved_model(one)]:
        return versions[-1]
    if is_run(path):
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
    return migrations.export_record(record)


def warn_unless_worth_using(record: dict[str, Any], model: object) -> None:
    if record.get("decision") == "keep_baseline":
        warnings.warn(
            f"The run behind {model} ended with the decision keep_baseline: in its test, a "
            "baseline did better than this policy, or kept a constraint that this one missed.",
            stacklevel=3,
        )


def exported_by_a_run(folder: Path) -> dict[Path, dict[str, Any]]:
    """The records of the versions that a run wrote in `folder`, lowest first."""
    records = {path: read_record(path) for path in atomic.numbered(folder) if own_files(path)}
    return {path: x for path, x in records.items() if str(x.get("version", x["step"])) == path.name}


def copy_export(model: Path, path: Path) -> None:
    with atomic.replacing(path, own_files) as draft:
        for file in filter(Path.is_file, own_files(model)):
            copy = draft / file.relative_to(model)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)


def write_saved_model(
    policy: "PolicyGraph", path: Path, record: dict[str, Any], only_float32: bool = False
) -> None:
    from tfrl.backend import saved_models

    record = {"format_version": FORMAT_VERSION, **record, **policy.record()}
    record["variables"] = policy.variable_names
    with atomic.replacing(path, own_files) as draft:
        saved_models.save(policy.signatures(only_float32), draft)
        (draft / RECORD).parent.mkdir(exist_ok=True)
        (draft / RECORD).write_text(json.dumps(record, indent=1), encoding="utf-8")


class RunExports:
    """A run's `export/` and `best/`.

    TensorFlow Serving serves the highest version and never reads one twice. So a version is
    written once, and each has a higher number than the last: its step, unless that would not do.
    """

    def __init__(self, run: Path, keep: int) -> None:
        self._latest, self._best, self._keep = run / EXPORT, run / BEST, keep
        self._best_score: float | None = None
        # The best export carries its own score, so a resume needs no other memory of it.
        records = exported_by_a_run(self._best).items()
        if scored := [(x["mean_return"], int(p.name)) for p, x in records if "mean_return" in x]:
            self._keep_as_best(*max(scored))

    def add(self, policy: "PolicyGraph", record: dict[str, Any]) -> Path:
        older = list(exported_by_a_run(self._latest))
        used = [int(path.name) for path in (*older, *exported_by_a_run(self._best))]
        number = max(record.get("run_step", record["step"]), max(used, default=-1) + 1)
        while (path := self._latest / str(number)).exists():  # Something of the user's.
            number += 1
        renumbered = {} if number == record["step"] else {"version": number}
        write_saved_model(policy, path, record | renumbered)
        for stale in [*older, path][: -self._keep]:
            atomic.remove(stale, own_files)
        score = record.get("mean_return")
        is_delivered = "decision" in record
        if score is not None and (
            is_delivered or self._best_score is None or score >= self._best_score
        ):
            copy_export(path, self._best / path.name)
            self._keep_as_best(score, number)
        return path

    def ends_with(self, facts: dict[str, Any]) -> bool:
        """Whether the record of the highest version says the same."""
        records = list(exported_by_a_run(self._latest).values())
        return bool(records) and all(records[-1].get(name) == x for name, x in facts.items())

    def _keep_as_best(self, score: float, number: int) -> None:
        self._best_score = score
        for path in exported_by_a_run(self._best):
            if path.name != str(number):
                atomic.remove(path, own_files)
