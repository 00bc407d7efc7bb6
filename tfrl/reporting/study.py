"""Finds runs, sorts them into groups that differ only in their seed, and compares the groups."""

import collections
import dataclasses
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from tfrl.common.errors import UsageError
from tfrl.config.files import read_config
from tfrl.config.values import as_typed
from tfrl.storage import migrations
from tfrl.storage.csv_logs import EPISODES, EVALUATIONS, Row, read_table
from tfrl.storage.folder import CONFIG, RunFolder
from tfrl.training.config import SCHEMA, task_name

Scores = Sequence[np.ndarray]  # An array for each task, with the runs on its last axis.
_RESAMPLES = 4000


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
        name = task_name(self.settings.get("env"), self.settings.get("dataset"))
        return " ".join([name, *map(as_typed, changes)])

    @property
    def score(self) -> float:
        """The delivered policy's on test episodes, or else the last evaluation. Never the best."""
        tested = (self.summary or {}).get("mean_return")
        return self.evaluations[-1]["mean_return"] if tested is None else tested


Groups = dict[str, list[Record]]  # By label, and in the order of their seeds.


class Study(NamedTuple):
    tasks: dict[str, Groups]
    unscored: list[Record]  # They have ended, with a verdict and no evaluation.


def read_study(folders: Sequence[Path]) -> Study:
    study, by_agent = Study({}, []), collections.defaultdict(list)
    for path in sorted({run.resolve() for folder in folders for run in _runs_in(folder)}):
        logs = read_table(path / EPISODES), read_table(path / EVALUATIONS)
        record = Record(path, _settings(path), *logs, RunFolder(path).summary())
        if record.evaluations:
            by_agent[record.task, record.settings["agent"]].append(record)
        elif record.summary:
            study.unscored.append(record)
        else:
            warnings.warn(f"{path} has no evaluation yet, and is left out.", stacklevel=1)
    if not by_agent and not study.unscored:
        raise UsageError("None of these runs has an evaluation yet, and none has ended.")
    for (task, agent), records in sorted(by_agent.items()):
        # What may change on a resume, such as threads, does not make a different method.
        names = [
            name
            for name in differing(records)
            if not SCHEMA.settings[name].resumable or name in ("steps", "time_budget", "dataset")
        ]
        if all(record.settings.get("budget_steps") for record in records):  # The clock chose these.
            names = [name for name in names if not name.endswith(("step", "steps"))]
        for record in sorted(records, key=lambda record: record.settings["seed"]):
            pairs = [f"{name}={as_typed(record.settings.get(name))}" for name in names]
            groups = study.tasks.setdefault(task, {})
            groups.setdefault(" ".join([agent, *pairs]), []).append(record)
    return study


def differing(records: Iterable[Record]) -> list[str]:
    """The settings, other than the seed, on which these runs do not all agree."""
    settings = [record.settings for record in records]
    names = [name for name in SCHEMA.settings if len({repr(one.get(name)) for one in settings}) > 1]
    return [name for name in names if name != "seed"]


def interquartile_mean(scores: Scores) -> np.ndarray:
    return stats.trim_mean(np.concatenate(scores, axis=-1), 0.25, axis=-1)


def probability_of_improvement(ours: Scores, theirs: Scores) -> np.ndarray:
    """The chance that a run of ours beats one of theirs on a random task; a tie counts half."""
    signs = [np.sign(a[..., :, None] - b[..., None, :]) for a, b in zip(ours, theirs, strict=True)]
    return np.mean([(1 + sign.mean(axis=(-2, -1))) / 2 for sign in signs], axis=0)


def bootstrap(statistic: Callable[..., np.ndarray], *samples: Scores) -> tuple[float, float, float]:
    """The value and its 95% interval, which is NaN if there is nothing to resample.

    Runs are drawn again within each task (Agarwal et al. 2021).
    """
    value = float(statistic(*samples))
    if all(len(runs) == 1 for scores in samples for runs in scores):
        return value, np.nan, np.nan
    rng = np.random.default_rng(0)
    drawn = [[rng.choice(runs, (_RESAMPLES, len(runs))) for runs in scores] for scores in samples]
    low, high = np.percentile(statistic(*drawn), [2.5, 97.5]).tolist()
    return value, low, high


def mean_band(curves: np.ndarray) -> np.ndarray:
    """The mean of `[runs, points]` and its bootstrap 95% band, as `[3, points]`."""
    runs = len(curves)
    weights = np.random.default_rng(0).multinomial(runs, [1 / runs] * runs, _RESAMPLES) / runs
    return np.array([curves.mean(axis=0), *np.percentile(weights @ curves, [2.5, 97.5], axis=0)])


def _settings(run: Path) -> dict[str, Any]:
    """A Python object's label gets its fingerprint, since two lambdas have one name."""
    recorded = migrations.config_file(read_config(run / CONFIG, SCHEMA))
    settings, fingerprints = recorded.values, migrations.fingerprints(recorded, run)
    return settings | {n: f"{as_typed(settings.get(n))} #{x}" for n, x in fingerprints.items()}


def _runs_in(folder: Path) -> Iterator[Path]:
    found = False
    for parent, children, files in os.walk(folder):
        if CONFIG in files and (EVALUATIONS in files or RunFolder(Path(parent)).holds_a_run()):
            children.clear()
            found = True
            yield Path(parent)
    if not found:
        raise UsageError(f"{folder} holds no run. Give run folders, or folders that hold them.")
