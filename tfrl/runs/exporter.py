"""Writes a learner's policy as a SavedModel or a TensorFlow Lite file."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfrl.backend import quietly, tf
from tfrl.errors import UsageError
from tfrl.runs import atomic, models
from tfrl.runs.folder import BEST, EXPORT

if TYPE_CHECKING:
    from tfrl.learner import Learner


def write_saved_model(learner: "Learner", path: Path, record: dict[str, Any]) -> None:
    """Saves one function and the variables that it reads; Keras objects would only add time."""
    if atomic.has_content(path) and not models.is_saved_model(path) or path.is_file():
        raise UsageError(f"{path} exists and is not a SavedModel. Choose a new folder.")
    root = tf.Module()
    root.policy_variables = list(learner.serving_function.variables)
    with atomic.new_folder(path) as draft:
        try:
            tf.saved_model.save(root, str(draft), {"serving_default": learner.serving_function})
        except tf.errors.OpError as error:
            raise OSError(f"writing {path} failed: {error.message}") from None
        _write_record(draft, record)


def write_lite(learner: "Learner", path: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch, quietly():
        write_saved_model(learner, Path(scratch, "model"), {})
        flatbuffer = tf.lite.TFLiteConverter.from_saved_model(f"{scratch}/model").convert()
    path.parent.mkdir(parents=True, exist_ok=True)
    atomic.write_file(path, flatbuffer)


class Exports:
    """A run's `export/` and `best/`."""

    def __init__(self, run: Path, keep: int) -> None:
        self._latest, self._best, self._keep = run / EXPORT, run / BEST, keep
        # The best export carries its own score, so a resume needs no other memory of it.
        scores = {path: models.read_record(path)["mean_return"] for path in atomic.numbered(self._best)}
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
