"""`tfrl.fit`, and the finished run that it returns."""

import dataclasses
import functools
import os
import signal
from pathlib import Path
from typing import Any

from tfrl.api.policy import Policy, load
from tfrl.common.errors import RunError
from tfrl.common.terminal import say, silence
from tfrl.envs.recipes import EnvLike
from tfrl.storage.log_reading import EPISODES, EVALUATIONS, Row, read_table
from tfrl.training.config import Config
from tfrl.training.loop import Callback
from tfrl.training.opening import open_run
from tfrl.training.signals import StopSignals
from tfrl.training.verdict import verdict


@dataclasses.dataclass(frozen=True)
class Run:
    logdir: Path
    steps: int
    config: Config = dataclasses.field(repr=False)  # One attribute per setting.
    summary: dict[str, Any] = dataclasses.field(repr=False, default_factory=dict)  # summary.json

    @functools.cached_property
    def episodes(self) -> list[Row]:
        return read_table(self.logdir / EPISODES)

    @functools.cached_property
    def evaluations(self) -> list[Row]:
        return read_table(self.logdir / EVALUATIONS)

    @functools.cached_property
    def policy(self) -> Policy:
        return load(self.logdir, "cpu" if self.config.device == "cpu" else "auto")


def fit(
    agent: str | None = None,
    env: EnvLike | None = None,
    *,
    logdir: str | os.PathLike[str] | None = None,
    config: str | Path | None = None,
    resume: bool = False,
    callback: Callback | None = None,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Trains as `python -m tfrl.train` does, with any setting as a keyword.

    `callback(progress)` is called after every step of the environments, and returns True to
    stop. Ctrl-C and SIGTERM take their usual effect once the run is checkpointed and exported.
    Notes and the verdict go to stderr, unless `progress` is False.
    """
    named = {name: value for name, value in (("agent", agent), ("env", env)) if value is not None}
    run, tell = None, say if progress else silence
    with (
        StopSignals() as signals,
        open_run(named | settings, config, logdir, resume, say=tell) as loop,
    ):
        summary = loop.run(callback, signals)
        tell("\n".join(verdict(summary)))
        run = Run(loop.folder.path, loop.step, loop.trainer.plan.config, summary)
    if signals.received:
        signal.raise_signal(signals.received)
    if run is None:
        raise RunError("A signal stopped the run before it could write a checkpoint.")
    return run
