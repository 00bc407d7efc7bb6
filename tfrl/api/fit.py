"""`tfrl.fit`, and the finished run that it returns."""

import dataclasses
import functools
import html
import importlib.util
import os
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from tfrl.api.callbacks import UsersCallback, UsersCallbacks
from tfrl.api.introspection import listing_keywords
from tfrl.api.keywords import Keywords
from tfrl.api.policy import Policy, load
from tfrl.automl.start import train_or_race
from tfrl.common.errors import RunError, import_extra
from tfrl.common.terminal import say
from tfrl.envs.factory import EnvLike
from tfrl.evaluation.verdict import verdict
from tfrl.storage.csv_logs import EPISODES, EVALUATIONS, Row, read_table
from tfrl.training.config import Config, task_name
from tfrl.training.signals import StopSignals
from tfrl.training.trainer import CallbackError

if TYPE_CHECKING:
    from tfrl.api.display import ShownFigure


@dataclasses.dataclass(frozen=True)
class Run:
    """What `fit` returns. A notebook shows its verdict and its curve."""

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

    def plot(self) -> "ShownFigure":
        """The learning curve, as a Matplotlib figure."""
        import_extra("matplotlib", "A plot", "report")
        from tfrl.api.display import learning_curve

        title = f"{self.config.agent} on {task_name(self.config.env, self.config.dataset)}"
        return learning_curve(title, self.episodes, self.evaluations, self.summary)

    def _repr_html_(self) -> str:
        lines = [*(verdict(self.summary) if self.summary else []), f"The run is in {self.logdir}."]
        text = '<pre style="white-space: pre-wrap">' + html.escape("\n".join(lines)) + "</pre>"
        if not self.evaluations or importlib.util.find_spec("matplotlib") is None:
            return text
        from tfrl.api.display import as_image

        return text + as_image(self.plot())


@listing_keywords
def fit(
    agent: str | None = None,
    env: EnvLike | None = None,
    *,
    logdir: str | os.PathLike[str] | None = None,
    config: str | Path | None = None,
    resume: bool = False,
    callback: UsersCallback | Sequence[UsersCallback] | None = None,
    progress: bool = True,
    **settings: Unpack[Keywords],
) -> Run:
    """Trains as `python -m tfrl.train` does, with any setting as a keyword.

    `callback(progress)` is called after every step of the environments, and returns True to
    stop. It may be a list of such functions. Ctrl-C and SIGTERM take their usual effect once the
    run is checkpointed and exported. A progress bar, notes and the verdict go to stderr, unless
    `progress` is False.
    """
    named = {name: value for name, value in (("agent", agent), ("env", env)) if value is not None}
    callbacks, result, raised = [UsersCallbacks(callback)] if callback else [], None, None
    with StopSignals() as signals:
        try:
            result = train_or_race(
                {**named, **settings},
                config,
                logdir,
                resume,
                signals,
                progress=progress,
                callbacks=callbacks,
            )
        except CallbackError as error:
            raised = error.__cause__
    if raised:
        raise raised
    if result and progress:
        say("\n".join(verdict(result.summary)))
        if not result.is_finished:
            say(f"To go on, call fit again with logdir={str(result.logdir)!r} and resume=True.")
    if signals.received:
        signal.raise_signal(signals.received)
    if result is None:
        raise RunError("A signal stopped the run before it could write a checkpoint.")
    return Run(result.logdir, result.summary["step"], result.config, result.summary)
