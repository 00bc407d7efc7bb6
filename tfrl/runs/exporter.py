"""Writes a learner's policy as a SavedModel or a TensorFlow Lite file."""

import contextlib
import json
import re
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tfrl.backend import quietly, tf
from tfrl.errors import RunError
from tfrl.runs import atomic, models

if TYPE_CHECKING:
    from tfrl.learner import Learner


def write_saved_model(learner: "Learner", path: Path, record: dict[str, Any]) -> None:
    with atomic.replacing(path, models.own_files) as draft:
        _save(learner.serving_function, draft)
        _write_record(draft, record)


def write_lite(learner: "Learner", path: Path) -> None:
    """Continuous actions come out as float32, since Lite has no float64 arithmetic."""
    with tempfile.TemporaryDirectory() as scratch:
        _save(learner.trace_policy(np.float32), Path(scratch))
        convert_to_lite(Path(scratch), path)


def convert_to_lite(model: Path, path: Path) -> None:
    with quietly(), contextlib.redirect_stdout(sys.stderr):
        try:
            flatbuffer, cause = tf.lite.TFLiteConverter.from_saved_model(str(model)).convert(), ""
        except Exception as error:  # The converter's own type is private.
            lacking = re.search(r"TF Select ops: .*", str(error))
            cause = lacking[0] if lacking else repr(error)[:300]
    if cause:
        raise RunError(f"TensorFlow Lite cannot hold this model ({cause}). Use a simpler torso.")
    atomic.write_file(path, flatbuffer, atomic.file_if(models.is_own_lite))


def _save(function: Any, folder: Path) -> None:
    """Saves one function and the variables that it reads; Keras objects would only add time."""
    root = tf.Module()
    root.policy_variables = list(function.variables)
    try:
        tf.saved_model.save(root, str(folder), {"serving_default": function})
    except tf.errors.OpError as error:
        raise OSError(f"writing a SavedModel failed: {error.message}") from None


class Exports:
    """A run's `export/` and `best/`."""

    def __init__(self, run: Path, keep: int) -> None:
        self._latest, self._best, self._keep = run / models.EXPORT, run / models.BEST, keep
        # The best export carries its own score, so a resume needs no other memory of it.
        records = models.exported_by_a_run(self._best)
        scores = {path: record.get("mean_return") for path, record in records.items()}
        self._best_score = None
        if scored := [
            (score, int(path.name)) for path, score in scores.items() if score is not None
        ]:
            self._keep_as_best(*max(scored))

    def add(self, learner: "Learner", record: dict[str, Any]) -> None:
        step, score = record["step"], record.get("mean_return")
        path = self._latest / str(step)
        write_saved_model(learner, path, record)
        versions = list(models.exported_by_a_run(self._latest))
        at = versions.index(path)
        # Higher versions come from steps that a crash undid.
        for stale in versions[: max(0, at + 1 - self._keep)] + versions[at + 1 :]:
            atomic.remove(stale, models.own_files)
        if score is not None and (self._best_score is None or score >= self._best_score):
            models.copy_export(path, self._best / path.name)
            self._keep_as_best(score, step)

    def has(self, step: int) -> bool:
        return list(models.exported_by_a_run(self._latest))[-1:] == [self._latest / str(step)]

    def _keep_as_best(self, score: float, step: int) -> None:
        self._best_score = score
        for path in models.exported_by_a_run(self._best):
            if path.name != str(step):
                atomic.remove(path, models.own_files)


def _write_record(model: Path, record: dict[str, Any]) -> None:
    (model / models.RECORD).parent.mkdir(exist_ok=True)
    text = json.dumps({"format_version": models.FORMAT_VERSION, **record}, indent=1)
    (model / models.RECORD).write_text(text, encoding="utf-8")
