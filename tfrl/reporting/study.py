"""Finds runs, and sorts them into groups that differ only in their seed."""

import collections
import dataclasses
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tfrl.common.errors import UsageError
from tfrl.common.importing import UNIMPORTABLE
from tfrl.config.files import read_config
from tfrl.config.values import as_typed
from tfrl.storage.folder import CONFIG, RunFolder
from tfrl.storage.log_reading import EPISODES, EVALUATIONS, Row, read_table
from tfrl.training.config import SCHEMA


@dataclasses.dataclass(frozen=True)
class Record:
    path: Path
    settings: dict[str, Any]
    episodes: list[Row]
    evaluations: list[Row]
    summary: dict[str, Any] | None  # A run that is still going has none.

    @property
    def task(self) -> str:
        changes = filter(None, map(self.settings.get, ("env_kwargs", "wrappers")))
        return " ".join([self.settings["env"], *map(as_typed, changes)])

    @property
    def score(self) -> float:
        """The last policy's, never the best checkpoint's."""
        return self.evaluations[-1]["mean_return"]


Study = dict[str, dict[str, list[Record]]]  # By task, then by label.


def read_study(folders: Sequence[Path]) -> Study:
    by_agent = collections.defaultdict(list)
    for path in sorted({run.resolve() for folder in folders for run in _runs_in(folder)}):
        logs = read_table(path / EPISODES), read_table(path / EVALUATIONS)
        record = Record(path, _settings(path), *logs, RunFolder(path).summary())
        if record.evaluations:
            by_agent[record.task, record.settings["agent"]].append(record)
        else:
            warnings.warn(f"{path} has no evaluation yet, and is left out.", stacklevel=1)
    if not by_agent:
        raise UsageError("None of these runs has an evaluation yet.")
    study: Study = {}
    for (task, agent), records in sorted(by_agent.items()):
        # What may change on a resume, such as threads, does not make a different method.
        names = [
            name
            for name in differing(records)
            if not SCHEMA.settings[name].resumable or name in ("steps", "dataset")
        ]
        for record in records:
            label = " ".join(
                [agent, *(f"{name}={as_typed(record.settings.get(name))}" for name in names)]
            )
            study.setdefault(task, {}).setdefault(label, []).append(record)
    return study


def differing(records: Iterable[Record]) -> list[str]:
    """The settings, other than the seed, on which these runs do not all agree."""
    settings = [record.settings for record in records]
    names = [name for name in SCHEMA.settings if len({repr(one.get(name)) for one in settings}) > 1]
    return [name for name in names if name != "seed"]


def _settings(run: Path) -> dict[str, Any]:
    """A Python object's label gets its fingerprint, since two lambdas have one name."""
    recorded = read_config(run / CONFIG, SCHEMA)
    settings, fingerprints = recorded.values, recorded.notes.get("fingerprints", {})
    if not fingerprints and UNIMPORTABLE in settings.get("env", ""):
        warnings.warn(
            f"{run} does not record which function its environment was, so it is grouped with "
            f"every such run on {settings['env']}.",
            stacklevel=1,
        )
    return settings | {name: f"{settings.get(name)} #{x}" for name, x in fingerprints.items()}


def _runs_in(folder: Path) -> Iterator[Path]:
    found = False
    for parent, children, files in os.walk(folder):
        if CONFIG in files and (EVALUATIONS in files or RunFolder(Path(parent)).holds_a_run()):
            children.clear()
            found = True
            yield Path(parent)
    if not found:
        raise UsageError(f"{folder} holds no run. Give run folders, or folders that hold them.")
