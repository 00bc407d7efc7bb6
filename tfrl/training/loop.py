"""The run loop: train, evaluate, export and checkpoint, reporting progress as it goes."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Iterator

from tfrl.common.errors import Diverged, RunError
from tfrl.common.schedules import is_due
from tfrl.envs.checked import EnvFault
from tfrl.storage.exporting import RunExports
from tfrl.storage.folder import RunFolder
from tfrl.storage.log_reading import EVALUATIONS, Row, read_table
from tfrl.training.collecting import Collector
from tfrl.training.evaluation import PeriodicEvaluation
from tfrl.training.profiling import Profiler
from tfrl.training.settings import LoopSettings
from tfrl.training.signals import StopSignals
from tfrl.training.trainer import Trainer


@dataclasses.dataclass(frozen=True)
class Progress:
    """What one step of all environments brought."""

    step: int
    episodes: list[Row]  # Those that just ended, as in episodes.csv.
    evaluation: Row | None  # If one just ran, as in evaluations.csv.
    metrics: dict[str, float]  # Of the latest updates; empty during warm-up.


Callback = Callable[[Progress], bool | None]


class RunLoop:
    """Get one from `opening.open_run`, which opens and closes its parts."""

    def __init__(
        self,
        settings: LoopSettings,
        folder: RunFolder,
        trainer: Trainer,
        collector: Collector,
        evaluation: PeriodicEvaluation,
        is_resumed: bool,
    ) -> None:
        self.folder, self.trainer = folder, trainer
        self._settings, self._collector, self._evaluation = settings, collector, evaluation
        self.last_evaluation = next(reversed(read_table(folder.path / EVALUATIONS)), None)
        self._exports = RunExports(folder.path, settings.keep_exports)
        self._checkpointed_step = self.step if is_resumed else None

    @property
    def step(self) -> int:
        return self.trainer.agent.steps

    @property
    def is_finished(self) -> bool:
        goal, last = self._settings.stop_at_return, self.last_evaluation
        is_solved = goal is not None and last is not None and last["mean_return"] >= goal
        return is_solved or self.step >= self._settings.steps

    def run(self, callback: Callback | None, signals: StopSignals) -> None:
        """Trains until the run is finished or stopped, and then checkpoints and exports.

        The last policy is evaluated too, unless a signal stopped the run.
        """
        settings, agent = self._settings, self.trainer.agent
        deadline = time.monotonic() + (settings.max_seconds or math.inf)
        profiler = Profiler(self.folder.path if settings.profile else None)
        callback = callback or (lambda progress: False)
        progress = Progress(self.step, [], None, {})
        signals.defer()
        with contextlib.closing(profiler), agent.model.device.scope():
            while not (self.is_finished or signals.received) and time.monotonic() < deadline:
                with explaining_faults(self.trainer), profiler.cycle(agent.schedule.updates):
                    progress = self._advance(progress.metrics)
                if callback(progress):
                    break
        with explaining_faults(self.trainer):
            self._checkpoint()
            # After the checkpoint, so that a resumed run's logs are those of an unbroken one.
            is_evaluated = (self.last_evaluation or {}).get("step") == self.step
            evaluation = None if is_evaluated or signals.received else self._evaluate()
            if not self._exports.has(self.step):
                self._export({})
        if evaluation:
            callback(Progress(self.step, [], evaluation, progress.metrics))

    def _advance(self, latest_metrics: dict[str, float]) -> Progress:
        settings, before = self._settings, self.step
        episodes, learned = self._collector.advance()
        self._evaluation.note_info_keys(episodes)
        evaluation = None
        if is_due(settings.eval_every_steps, before, self.step) or self.step >= settings.steps:
            evaluation = self._evaluate()
        if is_due(settings.checkpoint_every_steps, before, self.step):
            self._checkpoint()
        return Progress(self.step, episodes, evaluation, learned or latest_metrics)

    def _evaluate(self) -> Row:
        agent = self.trainer.agent
        agent.prepare_policy()
        result = self._evaluation.run(agent.policy.predict)
        self.last_evaluation = self.trainer.logs.evaluation(self.step, result.scores())
        self._export({"mean_return": result.mean_return})
        return self.last_evaluation

    def _export(self, scores: Row) -> None:
        self._exports.add(self.trainer.agent.policy, self.trainer.export_record() | scores)

    def _checkpoint(self) -> None:
        if self._checkpointed_step != self.step:
            state = self.trainer.state() | {"envs": self._collector.state()}
            self.folder.save_checkpoint(self.step, state, self._settings.keep_checkpoints)
            self._checkpointed_step = self.step


@contextlib.contextmanager
def explaining_faults(trainer: Trainer) -> Iterator[None]:
    try:
        yield
    except EnvFault as fault:
        raise RunError(f"At step {trainer.agent.steps}, {fault}") from fault.__cause__
    except Diverged as error:
        raise Diverged(error.args[0], error.args[1], trainer.plan.config.env) from None
    except OSError as error:
        raise RunError(
            f"At step {trainer.agent.steps}, the run could not be written: {error}. Its last "
            "checkpoint is whole. Free some space or mend the folder, then resume."
        ) from None
