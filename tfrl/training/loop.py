"""The run loop: train, evaluate, export and checkpoint, reporting progress as it goes."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Iterator

from tfrl.common.errors import Diverged, RunError
from tfrl.common.schedules import is_due
from tfrl.common.terminal import Say
from tfrl.envs.probe import LONGEST_EPISODE
from tfrl.envs.validation import EnvFault
from tfrl.evaluation.episodes import PeriodicEvaluation, Predictor
from tfrl.evaluation.findings import diverged
from tfrl.evaluation.scores import Evaluation
from tfrl.evaluation.verdict import Summary
from tfrl.storage.exporting import RunExports
from tfrl.storage.folder import RunFolder
from tfrl.storage.log_reading import EVALUATIONS, Row, read_table
from tfrl.training.calibrating import calibrate
from tfrl.training.collecting import Collector
from tfrl.training.concluding import conclude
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
        evaluation: PeriodicEvaluation | None,
        is_resumed: bool,
    ) -> None:
        """With no `evaluation`, the policy is exported where it would have been evaluated."""
        self.folder, self.trainer = folder, trainer
        self._settings, self._collector, self._evaluation = settings, collector, evaluation
        self.last_evaluation = next(reversed(read_table(folder.path / EVALUATIONS)), None)
        self._exports = RunExports(folder.path, settings.keep_exports)
        self._checkpointed_step = self.step if is_resumed else None
        self._scores_by_step: dict[int, Evaluation] = {}  # Only the latest.

    @property
    def step(self) -> int:
        return self.trainer.agent.steps

    @property
    def is_finished(self) -> bool:
        return self._goal_reached() is not None

    def announce(self, say: Say) -> None:
        plan, device = self.trainer.plan, self.trainer.agent.model.device.kind.upper()
        doing = f"Resuming at step {self.step:,}:" if self.step else "Training"
        task = f"{plan.config.agent} on {plan.task_name} for {plan.config.steps:,} steps"
        say(f"{doing} {task}, on the {device}, in {self.folder.path}")
        self.trainer.say_what_was_chosen()
        self.trainer.say_what_is_known_already()

    def run(self, callback: Callback | None, signals: StopSignals) -> Summary:
        """Trains until the run is finished or stopped, then checkpoints, exports and sums up."""
        callback = callback or (lambda progress: False)
        parts = self.folder, self.trainer, self._evaluation
        signals.defer()
        try:
            with self.trainer.agent.model.device.scope():
                stop_reason, metrics = self._train(callback, signals)
                with self._meeting_faults():
                    self._finish_the_episode(signals)
                    evaluation, last = self._finish(is_in_a_hurry=bool(signals.received))
        except RunError as error:
            known = [diverged(error.args[1])] if isinstance(error, Diverged) else []
            with contextlib.suppress(OSError):  # The error may be a full disk.
                conclude(*parts, None, "error", known)
            raise
        if evaluation:
            callback(Progress(self.step, [], evaluation, metrics))
        with explaining_faults(self.trainer):
            return conclude(*parts, last, stop_reason)

    def _goal_reached(self) -> str | None:
        goal, last = self._settings.stop_at_return, self.last_evaluation
        if goal is not None and last is not None and last["mean_return"] >= goal:
            return "stop_at_return"
        return "steps" if self.step >= self._settings.steps else None

    def _train(self, callback: Callback, signals: StopSignals) -> tuple[str, dict[str, float]]:
        """Returns why it stopped, and the latest metrics."""
        deadline = time.monotonic() + (self._settings.max_seconds or math.inf)
        profiler = Profiler(self.folder.path if self._settings.profile else None)
        schedule, metrics = self.trainer.agent.schedule, dict[str, float]()
        self.folder.remove_summary()
        with contextlib.closing(profiler):
            while not (reason := self._goal_reached()):
                if signals.received or time.monotonic() >= deadline:
                    return "signal" if signals.received else "max_seconds", metrics
                with self._meeting_faults(), profiler.cycle(schedule.updates):
                    progress = self._advance(metrics)
                metrics = progress.metrics
                if callback(progress):
                    return self._goal_reached() or "callback", metrics
        return reason, metrics

    @contextlib.contextmanager
    def _meeting_faults(self) -> Iterator[None]:
        """When an environment fails, all that was learnt is sound, so it is kept."""
        with explaining_faults(self.trainer):
            try:
                yield
            except EnvFault as fault:
                self._checkpointed_step = None
                self._checkpoint()
                raise EnvFault(
                    f"{fault}\n{self.trainer.hint_about_the_mask()}The run has a checkpoint at "
                    "this step, and --resume goes on with another episode."
                ) from fault.__cause__

    def _finish_the_episode(self, signals: StopSignals) -> None:
        """A lone environment is not reset in mid-episode, unless the episode never ends."""
        give_up_at = self.step + (self.trainer.plan.evaluation.max_episode_steps or LONGEST_EPISODE)
        while self._collector.steps_in_the_way and self.step < give_up_at and not signals.received:
            self._collector.advance()

    def _finish(self, is_in_a_hurry: bool) -> tuple[Row | None, Evaluation | None]:
        """Returns the row of an evaluation that this added, and the last policy's scores."""
        evaluates = self._evaluation is not None and not is_in_a_hurry
        is_recalibrated = not is_in_a_hurry and self._calibrate()
        self._checkpoint()
        # After the checkpoint, so that a resumed run's logs are those of an unbroken one.
        last = self.last_evaluation or {}
        is_logged = last.get("step") == self.step
        row = self._evaluate() if evaluates and not is_logged else None
        if not self._exports.has(self.step) or (is_recalibrated and not row):
            self._export({"mean_return": last["mean_return"]} if is_logged else {})
        if evaluates and self.step not in self._scores_by_step:  # A finished run was resumed.
            return row, self._score()
        return row, self._scores_by_step.get(self.step) if evaluates else None

    def _advance(self, latest_metrics: dict[str, float]) -> Progress:
        settings, before = self._settings, self.step
        last_chance = before - self._collector.steps_in_the_way
        episodes, learned = self._collector.advance()
        if self._evaluation:
            self._evaluation.note_info_keys(episodes)
        evaluation = None
        is_wanted = is_due(settings.eval_every_steps, last_chance, self.step)
        if (is_wanted or self.step >= settings.steps) and not self._collector.steps_in_the_way:
            if self.step >= settings.steps:
                self._calibrate()
            evaluation = self._evaluate()
        if is_due(settings.checkpoint_every_steps, before, self.step):
            self._checkpoint()
        return Progress(self.step, episodes, evaluation, learned or latest_metrics)

    def _evaluate(self) -> Row | None:
        if self._evaluation is None:
            self.trainer.agent.prepare_policy()
            self._export({})
            return None
        result = self._score()
        self._scores_by_step = {self.step: result}
        self.last_evaluation = self.trainer.logs.evaluation(self.step, result.scores())
        self._export({"mean_return": result.mean_return})
        return self.last_evaluation

    def _calibrate(self) -> bool:
        """Returns whether the policy's export and checkpoint are now out of date."""
        self._collector.give_way()
        is_new = calibrate(self.trainer, self._evaluation.evaluator if self._evaluation else None)
        if is_new:
            self._checkpointed_step = None
        return is_new

    def _score(self) -> Evaluation:
        assert self._evaluation
        agent = self.trainer.agent
        agent.prepare_policy()
        self._collector.give_way()
        return self._evaluation.run(Predictor(agent.policy.interface, agent.policy.predict))

    def _export(self, scores: Row) -> None:
        self._exports.add(self.trainer.agent.policy, self.trainer.export_record() | scores)

    def _checkpoint(self) -> None:
        if self._checkpointed_step != self.step:
            state = self.trainer.state() | {"envs": self._collector.state()}
            if self._evaluation:
                state["failed_evaluation_episodes"] = self._evaluation.evaluator.failed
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
