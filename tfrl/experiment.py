"""The run loop: train, evaluate, export and checkpoint, reporting progress as it goes."""

import contextlib
import dataclasses
import math
import time
import warnings
from collections.abc import Iterator

import numpy as np

from tfrl.collecting import Collector
from tfrl.envs.checked import EnvFault
from tfrl.errors import RunError, suggestion
from tfrl.evaluation import Evaluator
from tfrl.profiling import Profiler
from tfrl.runs.folder import RunFolder
from tfrl.runs.tables import EVALUATIONS, Row, read_table
from tfrl.seeding import derive_seed
from tfrl.trainee import Trainee, is_due


@dataclasses.dataclass(frozen=True)
class Progress:
    """What one step of all environments brought."""

    step: int
    episodes: list[Row]  # Those that just ended, as in episodes.csv.
    evaluation: Row | None  # If one just ran, as in evaluations.csv.
    metrics: dict[str, float]  # Of the latest updates; empty during warm-up.


class Experiment:
    """Get one from `opening.open_experiment`, which owns the parts."""

    def __init__(
        self,
        folder: RunFolder,
        trainee: Trainee,
        collector: Collector,
        evaluator: Evaluator,
        is_resumed: bool,
    ) -> None:
        from tfrl.runs.exporter import Exports

        self.folder, self.config = folder, trainee.config
        self.evaluation: Row | None = next(reversed(read_table(folder.path / EVALUATIONS)), None)
        self._trainee, self._collector, self._evaluator = trainee, collector, evaluator
        self._exports = Exports(folder.path, self.config.keep_exports)
        self._checkpointed_step = self.step if is_resumed else None
        self._is_stopping = self._is_hurried = False
        self._unseen_info_keys = set(self.config.info_keys)

    @property
    def step(self) -> int:
        return self._trainee.agent.steps

    @property
    def is_finished(self) -> bool:
        goal, last = self.config.stop_at_return, self.evaluation
        is_solved = goal is not None and last is not None and last["mean_return"] >= goal
        return is_solved or self.step >= self.config.steps

    def stop(self, hurry: bool = False) -> None:
        """Makes `progress` checkpoint, export and end; in a hurry, without an evaluation."""
        self._is_stopping = True
        self._is_hurried |= hurry

    def progress(self) -> Iterator[Progress]:
        config, trainee, agent = self.config, self._trainee, self._trainee.agent
        deadline = time.monotonic() + (config.max_seconds or np.inf)
        profiler = Profiler(self.folder.path if config.profile else None)
        metrics: dict[str, float] = {}
        with explaining_faults(trainee), contextlib.closing(profiler):
            while not (self.is_finished or self._is_stopping) and time.monotonic() < deadline:
                before = self.step
                with profiler.cycle(agent.updates):
                    episodes, learned = self._collector.advance()
                metrics = learned or metrics
                self._note_info_keys(episodes)
                evaluation = None
                if is_due(config.eval_every_steps, before, self.step) or self.step >= config.steps:
                    evaluation = self._evaluate()
                if is_due(config.checkpoint_every_steps, before, self.step):
                    self._checkpoint()
                yield Progress(self.step, episodes, evaluation, metrics)
            self._checkpoint()
            # After the checkpoint, so that a resumed run's logs are those of an unbroken one.
            if not self._is_hurried and (self.evaluation or {}).get("step") != self.step:
                yield Progress(self.step, [], self._evaluate(), metrics)
            elif not self._exports.has(self.step):
                self._export({})

    def _evaluate(self) -> Row:
        agent = self._trainee.agent
        agent.prepare_to_store()
        seed = derive_seed(self.config.seed, "periodic evaluation")
        result = self._evaluator.run(agent.learner.predict, self.config.eval_episodes, seed)
        self.evaluation = self._trainee.logs.evaluation(self.step, result.scores())
        self._export({"mean_return": result.mean_return})
        self._note_info_keys([self.evaluation])
        seen = self._evaluator.info_keys_seen()
        for key in sorted(self._unseen_info_keys):
            warnings.warn(
                f"info_keys: no episode so far had a value for '{key}'.{suggestion(key, seen)} "
                f"The keys of info are: {', '.join(seen) or 'none'}.",
                stacklevel=1,
            )
        self._unseen_info_keys.clear()
        return self.evaluation

    def _note_info_keys(self, rows: list[Row]) -> None:
        for row in rows if self._unseen_info_keys else ():
            self._unseen_info_keys -= {key for key, x in row.items() if not math.isnan(x)}

    def _export(self, scores: Row) -> None:
        record = self._trainee.plan.record() | {"step": self.step, **scores}
        self._exports.add(self._trainee.agent.learner, record)

    def _checkpoint(self) -> None:
        if self._checkpointed_step != self.step:
            state = self._trainee.state() | {"envs": self._collector.state()}
            self.folder.save_checkpoint(self.step, state, self.config.keep_checkpoints)
            self._checkpointed_step = self.step


@contextlib.contextmanager
def explaining_faults(trainee: Trainee) -> Iterator[None]:
    try:
        yield
    except EnvFault as fault:
        raise RunError(f"At step {trainee.agent.steps}, {fault}") from fault.__cause__
    except OSError as error:
        raise RunError(
            f"At step {trainee.agent.steps}, the run could not be written: {error}. Its last "
            "checkpoint is whole. Free some space or mend the folder, then resume."
        ) from None
