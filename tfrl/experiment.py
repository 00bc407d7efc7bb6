"""The run loop: train, evaluate, export and checkpoint, reporting progress as it goes."""

import contextlib
import dataclasses
import os
import time
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.config.files import Layer
from tfrl.config.values import parse_settings
from tfrl.envs.batch import BatchPlan
from tfrl.envs.checked import EnvFault
from tfrl.envs.workers import open_batch
from tfrl.errors import RunError, UsageError
from tfrl.evaluation import Evaluator
from tfrl.plan import Plan, plan_run, stored_config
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
    """Holds a run's folder, environments and agent from `__enter__` to `__exit__`."""

    def __init__(
        self,
        settings: Mapping[str, Any],
        config_file: str | Path | None = None,
        logdir: str | os.PathLike[str] | None = None,
        resume: bool = False,
    ) -> None:
        self._began = time.monotonic()
        if resume and not logdir:
            raise UsageError("--resume needs the --logdir of the run to continue.")
        named = RunFolder(Path(logdir).expanduser()) if logdir else None
        self._is_resumed = bool(resume and named and named.stored_config())
        if named and not self._is_resumed:
            named.refuse_unless_free()
            if resume and not settings and not config_file:
                raise UsageError(f"{named.path} holds no run to resume. Check --logdir.")
        self._named = named
        self._plan = plan_run(settings, config_file, named if self._is_resumed else None)
        self._stop: str | None = None

    def __enter__(self) -> "Experiment":
        with contextlib.ExitStack() as self._cleanup, self._explaining():
            self._open(self._plan)
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    @property
    def step(self) -> int:
        return self._trainee.agent.steps if hasattr(self, "_trainee") else 0

    def stop(self, evaluate: bool = True) -> None:
        """Makes `progress` checkpoint, export and end. A signal leaves no time to evaluate."""
        self._stop = "evaluate" if evaluate else "now"

    def progress(self) -> Iterator[Progress]:
        config, trainee, agent = self.config, self._trainee, self._trainee.agent
        metrics: dict[str, float] = {}
        with self._explaining():
            while self.step < config.steps and not self._should_stop():
                before = self.step
                with self._profiler.cycle(agent.updates):
                    actions, learned = agent.learn_and_act(self._observations)
                    step = self._envs.step(actions)
                    trainee.log_learning(learned)
                    episodes = trainee.observe(self._observations, actions, step)
                self._observations, metrics = step.observations, learned or metrics
                evaluation = None
                if is_due(config.eval_every_steps, before, self.step) or self.step >= config.steps:
                    evaluation = self._evaluate()
                if is_due(config.checkpoint_every_steps, before, self.step):
                    self._checkpoint()
                yield Progress(self.step, episodes, evaluation, metrics)
            self._checkpoint()
            # After the checkpoint, so that a resumed run's logs are those of an unbroken one.
            if self._stop != "now" and (self.evaluation or {}).get("step") != self.step:
                yield Progress(self.step, [], self._evaluate(), metrics)
            elif not self._exports.has(self.step):
                self._export({})

    def _open(self, plan: Plan) -> None:
        assert plan.recipe and plan.eval_recipe
        config, state = plan.config, None
        if self._is_resumed:
            state = self._claim().checkpoints.load_newest()
        if state:
            self.folder.checkpoints.discard_after(state[0])
            self._refuse_mismatch(plan, state[1])
        saved = state[1] if state else None
        batch_plan = BatchPlan(
            plan.recipe, plan.interface, config.seed, config.info_keys, config.terminal_on_life_loss
        )
        self._envs = open_batch(batch_plan, config.num_envs, config.env_workers)
        self._cleanup.callback(self._envs.close)
        self._evaluator = Evaluator(plan.eval_recipe, plan.interface, plan.protocol)
        self._cleanup.callback(self._evaluator.close)
        if not saved:
            self._observations = self._envs.reset()
        self._trainee = Trainee(plan, saved)
        self.config = self._trainee.config
        from tfrl.runs.exporter import Exports

        # Only now, so that bad input leaves no folder behind.
        if not self._is_resumed:
            self._claim().refuse_unless_free()
        path = self.folder.path
        self.folder.write_config(self.config)
        self._trainee.open_logs(path, saved and saved["logs"])
        self._cleanup.callback(self._trainee.logs.close)
        self._exports = Exports(path, self.config.keep_exports)
        self._profiler = Profiler(path if self.config.profile else None)
        self._cleanup.callback(self._profiler.close)
        self.evaluation = next(reversed(read_table(path / EVALUATIONS)), None)
        self._checkpointed_step = self.step if saved else None
        if saved:
            self._restore_envs(saved)

    def _claim(self) -> RunFolder:
        self.folder = self._named or RunFolder.new(self._plan.config)
        self.folder.claim()
        self._cleanup.callback(self.folder.release)
        return self.folder

    def _refuse_mismatch(self, plan: Plan, saved: dict[str, Any]) -> None:
        """Catches an edited config.yaml or a changed environment, before anything is written."""
        stored_config(saved["plan"], [Layer(parse_settings(plan.config.as_dict()))])
        if not plan.interface.record().items() <= saved["plan"]["record"].items():
            raise UsageError(
                f"The spaces of {plan.config.env} have changed since this run began. Change them "
                "back, or start a new run."
            )
        if plan.config.steps < saved["agent"]["steps"]:
            raise UsageError(
                f"steps is {plan.config.steps}, but this run is already at step "
                f"{saved['agent']['steps']}. Give a larger --steps to extend it."
            )

    def _restore_envs(self, saved: dict[str, Any]) -> None:
        self._observations, closed = self._envs.restore(saved["envs"])
        broken = np.array([episode is not None for episode in closed])
        if broken.any():
            self._trainee.agent.close_episodes(broken)
            self._trainee.logs.episodes(self.step, [e for e in closed if e and e["length"]])
            warnings.warn(
                f"{broken.sum()} of {len(broken)} environments did not return to their place when "
                "their actions were replayed, so their episodes were closed as truncated. The "
                "run goes on, but not bit for bit as an unbroken one would.",
                stacklevel=1,
            )
        if saved["agent"]["replay"] is None:
            warnings.warn(
                "The checkpoint holds no replay, so learning pauses while it refills for "
                f"{self.config.warmup_steps:,} steps.",
                stacklevel=1,
            )

    def _should_stop(self) -> bool:
        goal, limit = self.config.stop_at_return, self.config.max_seconds
        return bool(
            self._stop
            or (goal is not None and self.evaluation and self.evaluation["mean_return"] >= goal)
            or (limit is not None and time.monotonic() - self._began >= limit)
        )

    def _evaluate(self) -> Row:
        agent = self._trainee.agent
        agent.prepare_to_store()
        seed = derive_seed(self.config.seed, "periodic evaluation")
        result = self._evaluator.run(agent.learner.predict, self.config.eval_episodes, seed)
        self.evaluation = self._trainee.logs.evaluation(self.step, result.scores())
        self._export({"mean_return": result.mean_return})
        return self.evaluation

    def _export(self, scores: Row) -> None:
        record = self._trainee.plan.record() | {"step": self.step, **scores}
        self._exports.add(self._trainee.agent.learner, record)

    def _checkpoint(self) -> None:
        if self._checkpointed_step != self.step:
            state = self._trainee.state() | {"envs": self._envs.state()}
            self.folder.checkpoints.save(self.step, state, self.config.keep_checkpoints)
            self._checkpointed_step = self.step

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except EnvFault as fault:
            raise RunError(f"At step {self.step}, {fault}") from fault.__cause__
        except OSError as error:
            raise RunError(
                f"At step {self.step}, the run could not be written: {error}. Its last checkpoint "
                "is whole. Free some space or mend the folder, then resume."
            ) from None
