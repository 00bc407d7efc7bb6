"""The functions that a user gives to `fit`, and what they see of the run."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from tfrl.api.agent import Agent
from tfrl.common import arrays
from tfrl.common.errors import UsageError
from tfrl.storage.csv_logs import Row
from tfrl.training.trainer import Callback, CallbackError, Trainer


@dataclasses.dataclass(frozen=True)
class Progress:
    """What one step of all environments brought."""

    step: int
    episodes: list[Row]  # Those that just ended, as in episodes.csv.
    evaluation: Row | None  # If one just ran, as in evaluations.csv.
    metrics: dict[str, float]  # Of the latest updates; empty during warm-up.
    _trainer: Trainer = dataclasses.field(repr=False, compare=False)

    @functools.cached_property
    def agent(self) -> Agent:
        """The live agent, to look at, ask for actions, save or export."""
        return Agent._of_a_run(self._trainer)

    def log(self, name: str, value: float) -> None:
        """Adds a point at this step to the TensorBoard curve `name`."""
        try:
            point = {str(name): float(value)}
        except (TypeError, ValueError):
            raise UsageError(
                f"progress.log needs one number for '{name}', not {value!r}."
            ) from None
        self._trainer.logs.scalars(self.step, point)


UsersCallback = Callable[[Progress], bool | None]


class UsersCallbacks(Callback):
    """Calls every function, in order, and stops the run if any returns True."""

    def __init__(self, given: UsersCallback | Sequence[UsersCallback]) -> None:
        self._functions: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
        if wrong := [one for one in self._functions if not callable(one)]:
            raise UsageError(
                f"callback must be a function of the progress, or a list of them, not {wrong[0]!r}."
            )

    def on_step(self, trainer: Trainer) -> None:
        news = arrays.as_rows(trainer.episodes), trainer.evaluation, trainer.metrics
        progress = Progress(trainer.step, *news, trainer)
        try:
            answers = [function(progress) for function in self._functions]
        except Exception as error:
            raise CallbackError from error
        if any(answers):
            trainer.stop("callback")

    def on_end(self, trainer: Trainer) -> None:
        if trainer.evaluation:
            self.on_step(trainer)
