"""Writes a learner's policy as a SavedModel or a TensorFlow Lite file."""

import contextlib
import json
import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tfrl.backend import quietly, tf
from tfrl.errors import RunError, UsageError
from tfrl.runs import atomic, models
from tfrl.runs.folder import BEST, EXPORT

if TYPE_CHECKING:
    from tfrl.learner import Learner


def write_saved_model(learner: "Learner", path: Path, record: dict[str, Any]) -> None:
    if path.is_file() or (atomic.has_content(path) and not (path / models.RECORD).is_file()):
        raise UsageError(f"{path} exists and is not a tfrl export. Choose a new folder.")
    with atomic.new_folder(path) as draft:
        _save(learner.serving_function, draft)
        _write_record(draft, record)


def write_lite(learner: "Learner", path: Path) -> None:
    """Continuous actions come out as float32, since Lite has no float64 arithmetic."""
    with tempfile.TemporaryDirectory() as scratch:
        _save(learner.trace_policy(np.float32), Path(scratch))
        with quietly(), contextlib.redirect_stdout(sys.stderr):
            try:
                flatbuffer, cause = tf.lite.TFLiteConverter.from_saved_model(scratch).convert(), ""
            except Exception as error:  # The converter's own type is private.
                lacking = re.search(r"TF Select ops: .*", str(error))
                cause = lacking[0] if lacking else repr(error)[:300]
    if cause:
        raise RunError(f"TensorFlow Lite cannot hold this model ({cause}). Use a simpler torso.")
    path.parent.mkdir(parents=True, exist_ok=True)
    atomic.write_file(path, flatbuffer)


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
        self._latest, self._best, self._keep = run / EXPORT, run / BEST, keep
        # The best export carries its own score, so a resume needs no other memory of it.
        scores = {
            path: models.read_record(path)["mean_return"] for path in atomic.numbered(self._best)
        }
        self._best_score = max(scores.values(), default=None)
        if scores:
            _remove_all_but(self._best, max(scores, key=scores.__getitem__))

    def add(self, learner: "Learner", record: dict[str, Any]) -> None:
        step, score = record["step"], record.get("mean_return")
        path = self._latest / str(step)
        write_saved_model(learner, path, record)
        versions = atomic.numbered(self._latest)
        at = versions.index(path)
        # Higher versions come from steps that a crash undid.
        for stale in versions[: max(0, at + 1 - self._keep)] + versions[at + 1 :]:
            atomic.remove(stale)
        if score is not None and (self._best_score is None or score >= self._best_score):
            self._promote(path, score)

    def has(self, step: int) -> bool:
        return atomic.numbered(self._latest)[-1:] == [self._latest / str(step)]

    def _promote(self, path: Path, score: float) -> None:
        with atomic.new_folder(self._best / path.name) as draft:
            shutil.copytree(path, draft, dirs_exist_ok=True)
        _remove_all_but(self._best, self._best / path.name)
        self._best_score = score


def _remove_all_but(parent: Path, kept: Path) -> None:
    for path in atomic.numbered(parent):
        if path != kept:
            atomic.remove(path)


def _write_record(model: Path, record: dict[str, Any]) -> None:
    (model / models.RECORD).parent.mkdir(exist_ok=True)
    text = json.dumps({"format_version": models.FORMAT_VERSION, **record}, indent=1)
    (model / models.RECORD).write_text(text, encoding="utf-8")
