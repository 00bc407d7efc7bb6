"""`tfrl.fit`, and the finished run that it returns."""

import dataclasses
import functools
import os
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfrl.config.settings import Config
from tfrl.envs.recipes import EnvLike
from tfrl.errors import RunError
from tfrl.experiment import Experiment, Progress
from tfrl.opening import open_experiment
from tfrl.policy import Policy, load
from tfrl.runs.tables import EPISODES, EVALUATIONS, Row, read_table
from tfrl.signals import StopSignals

Callback = Callable[[Progress], bool | None]


@dataclasses.dataclass(frozen=True)
class Run:
    logdir: Path
    steps: int
    config: Config = dataclasses.field(repr=False)  # One attribute per setting.

    @functools.cached_property
    def episodes(self) -> list[Row]:
        return read_table(self.logdir / EPISODES)

    @functools.cached_property
    def evaluations(self) -> list[Row]:
        return read_table(self.logdir / EVALUATIONS)

    @functools.cached_property
    def policy(self) -> Policy:
        return load(self.logdir)


def fit(
    agent: str | None = None,
    env: EnvLike | None = None,
    *,
    logdir: str | os.PathLike[str] | None = None,
    config: str | Path | None = None,
    resume: bool = False,
    callback: Callback | None = None,
    **settings: Any,
) -> Run:
    """Trains as `python -m tfrl.train` does, with any setting as a keyword.

    `callback(progress)` is called after every step of the environments, and returns True to
    stop. Ctrl-C and SIGTERM take their usual effect once the run is checkpointed and exported.
    """
    named = {name: value for name, value in (("agent", agent), ("env", env)) if value is not None}
    run = None
    with (
        StopSignals() as signals,
        open_experiment(named | settings, config, logdir, resume) as experiment,
    ):
        run_to_end(experiment, callback, signals)
        run = Run(experiment.folder.path, experiment.step, experiment.config)
    if signals.received:
        signal.raise_signal(signals.received)
    if run is None:
        raise RunError("A signal stopped the run before it could write a checkpoint.")
    return run


def run_to_end(experiment: Experiment, callback: Callback | None, signals: StopSignals) -> None:
    signals.defer()
    for progress in experiment.progress():
        if callback and callback(progress):
            experiment.stop()
        if signals.received:
            experiment.stop(hurry=True)
