"""Writes exports: on request, and as the numbered versions of a run."""

import json
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfrl.storage import atomic, exports, portable

if TYPE_CHECKING:
    from tfrl.agents.policy import PolicyGraph


def write_saved_model(
    policy: "PolicyGraph", path: Path, record: dict[str, Any], only_float32: bool = False
) -> None:
    from tfrl.backend import saved_models

    record = {"format_version": exports.FORMAT_VERSION, **record, **policy.record()}
    record["variables"] = policy.variable_names
    with atomic.replacing(path, exports.own_files) as draft:
        saved_models.save(policy.signatures(only_float32), draft)
        (draft / exports.RECORD).parent.mkdir(exist_ok=True)
        (draft / exports.RECORD).write_text(json.dumps(record, indent=1), encoding="utf-8")


def write_portable(policy: "PolicyGraph", path: Path, record: dict[str, Any], kind: str) -> None:
    """Continuous actions come out as float32, since Lite has no float64 arithmetic."""
    with tempfile.TemporaryDirectory() as scratch:
        write_saved_model(policy, Path(scratch, "model"), record, only_float32=True)
        convert(Path(scratch, "model"), path, kind)


def convert(model: Path, path: Path, kind: str) -> None:
    """From a SavedModel to `onnx` or `tflite`."""
    from tfrl.backend import saved_models

    record = exports.read_record(model)
    if kind == "onnx":
        content = portable.onnx_bytes(saved_models.to_onnx(model), record)
    else:
        content = portable.lite_bytes(saved_models.to_lite(model), record)
    atomic.write_file(path, content, portable.own_file)


class RunExports:
    """A run's `export/` and `best/`.

    TensorFlow Serving serves the highest version and never reads one twice. So a version is
    written once, and each has a higher number than the last: its step, unless that would not do.
    """

    def __init__(self, run: Path, keep: int) -> None:
        self._latest, self._best, self._keep = run / exports.EXPORT, run / exports.BEST, keep
        self._best_score: float | None = None
        # The best export carries its own score, so a resume needs no other memory of it.
        records = exports.exported_by_a_run(self._best).items()
        if scored := [(x["mean_return"], int(p.name)) for p, x in records if "mean_return" in x]:
            self._keep_as_best(*max(scored))

    def add(self, policy: "PolicyGraph", record: dict[str, Any]) -> Path:
        older = list(exports.exported_by_a_run(self._latest))
        used = [int(path.name) for path in (*older, *exports.exported_by_a_run(self._best))]
        number = max(record["step"], max(used, default=-1) + 1)
        while (path := self._latest / str(number)).exists():  # Something of the user's.
            number += 1
        renumbered = {} if number == record["step"] else {"version": number}
        write_saved_model(policy, path, record | renumbered)
        for stale in [*older, path][: -self._keep]:
            atomic.remove(stale, exports.own_files)
        score = record.get("mean_return")
        if score is not None and (self._best_score is None or score >= self._best_score):
            exports.copy_export(path, self._best / path.name)
            self._keep_as_best(score, number)
        return path

    def has(self, step: int) -> bool:
        """Whether the highest version is of this step."""
        return [x["step"] for x in exports.exported_by_a_run(self._latest).values()][-1:] == [step]

    def _keep_as_best(self, score: float, number: int) -> None:
        self._best_score = score
        for path in exports.exported_by_a_run(self._best):
            if path.name != str(number):
                atomic.remove(path, exports.own_files)
