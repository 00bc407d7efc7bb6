"""Starts or resumes a run. Nothing is written until everything that can be refused has passed."""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tfrl.common.errors import UsageError
from tfrl.common.terminal import Say, silence
from tfrl.config.files import Layer
from tfrl.distributed.cluster import connected
from tfrl.distributed.pool import ActorPool
from tfrl.envs.goals import Goals
from tfrl.envs.probe import ProbedEnv
from tfrl.envs.random_play import RandomPlayer
from tfrl.envs.workers import open_envs
from tfrl.evaluation.episodes import Evaluator, PeriodicEvaluation
from tfrl.storage.folder import RunFolder
from tfrl.training.collecting import ActorCollector, Collector, LocalCollector, NoCollector
from tfrl.training.config import SCHEMA
from tfrl.training.loop import RunLoop, explaining_faults
from tfrl.training.plan import Plan
from tfrl.training.request import open_plan, stored_config
from tfrl.training.settings import LoopSettings
from tfrl.training.trainer import Trainer


@contextlib.contextmanager
def open_run(
    settings: Mapping[str, Any],
    config_file: str | Path | None = None,
    logdir: str | os.PathLike[str] | None = None,
    resume: bool = False,
    address: str | None = None,
    say: Say = silence,
) -> Iterator[RunLoop]:
    if resume and not logdir:
        raise UsageError("--resume needs the --logdir of the run to continue.")
    named = RunFolder(Path(logdir).expanduser()) if logdir else None
    stored = named.stored_config(SCHEMA) if named and resume else None
    if named and not stored:
        named.refuse_unless_free()
        if resume and not settings and not config_file:
            raise UsageError(f"{named.path} holds no run to resume. Check --logdir.")
    with contextlib.ExitStack() as parts:
        plan, probed, for_evaluation = parts.enter_context(open_plan(settings, config_file, stored))
        config = plan.config
        if address and not config.num_actors:
            raise UsageError("--address has no effect without --num_actors. Remove it.")
        saved = None
        if named and stored:
            folder = parts.enter_context(named.claimed())
            saved = folder.checkpoint_to_resume(stored.values)
        if saved:
            _check_resume(saved, plan)
        collector_for = _open_source(plan, probed, saved, address, parts)
        goals = _goals(plan, probed, parts) if probed and config.hindsight else None
        evaluation = None
        if for_evaluation:
            evaluator = Evaluator(for_evaluation, plan.evaluation)
            parts.callback(evaluator.close)
            evaluator.failed += (saved or {}).get("failed_evaluation_episodes", [])
            evaluation = PeriodicEvaluation(evaluator, config.eval_episodes, config.seed)
        trainer = Trainer(plan, saved, continues_logs=True, say=say)
        trainer.agent.replay.goals = goals
        if not stored:
            folder = named or RunFolder.new(config.agent, plan.task_name)
            parts.enter_context(folder.claimed())
            folder.refuse_unless_free()  # Another run may have come and gone meanwhile.
        with explaining_faults(trainer):
            parts.callback(trainer.logs.close)
            trainer.write_to(folder)
            loop_parts = folder, trainer, collector_for(trainer), evaluation
            loop = RunLoop(config.take(LoopSettings), *loop_parts, is_resumed=bool(saved))
        yield loop


def _goals(plan: Plan, probed: ProbedEnv, parts: contextlib.ExitStack) -> Goals:
    """From a copy of their own, so that training's may be in other processes."""
    env: Any = probed.vector
    if env is None:
        env = parts.enter_context(contextlib.closing(probed.make()))
    goals = Goals(env, plan.interface.observations, plan.config.env)
    if probed.vector is None and probed.lone is None:  # Its rules may need a first reset.
        RandomPlayer(env, plan.interface, plan.config.env).next_move()
    return goals


def _open_source(
    plan: Plan,
    probed: ProbedEnv | None,
    saved: dict[str, Any] | None,
    address: str | None,
    parts: contextlib.ExitStack,
) -> Callable[[Trainer], Collector]:
    """Starts Ray or the environments, which may be refused, before TensorFlow is imported."""
    config = plan.config
    if probed is None or plan.agent.experience.is_offline:
        return NoCollector
    places = saved["envs"] if saved else None
    if probed.lone is not None and config.num_envs > 1:  # In workers, or as an old run had them.
        probed = dataclasses.replace(probed, lone=None)
    if not config.num_actors:
        envs = open_envs(plan.environments, config.num_envs, config.env_workers, probed)
        parts.callback(envs.close)
        # Another lone environment for evaluation may well drive the same simulator.
        is_shared = probed.lone is not None and not config.env_workers
        is_shared |= probed.vector is not None and plan.eval_factory is plan.factory
        return lambda trainer: LocalCollector(trainer, envs, places, is_shared)
    ray = parts.enter_context(connected(address, "num_actors"))

    def with_actors(trainer: Trainer) -> Collector:
        started = places[0]["actors_started"] if places else 0
        pool = ActorPool(ray, trainer.agent, config.num_actors, trainer.plan.actor, started)
        parts.callback(pool.close)
        return ActorCollector(trainer, pool, config.updates_per_cycle)

    return with_actors


def _check_resume(saved: dict[str, Any], plan: Plan) -> None:
    config, step = plan.config, saved["agent"]["steps"]
    # The checkpoint has its own copy of the settings, which catches an edited config.yaml.
    stored_config(saved["plan"], [Layer(SCHEMA.parse_all(config.as_dict()))])
    if not plan.interface.record().items() <= saved["plan"]["record"].items():
        raise UsageError(
            f"The spaces of {plan.task_name} have changed since this run began. Change them back, "
            "or start a new run."
        )
    # A lone environment plays its last episode to the end, beyond `steps`.
    if config.steps < min(step, saved["plan"]["settings"]["steps"]):
        raise UsageError(
            f"steps is {config.steps}, but this run is already at step {step}. Give a larger "
            "--steps to extend it."
        )
    if saved["agent"]["replay"] is None and config.steps > step:
        pause = (
            f" for {steps:,} steps" if (steps := plan.agent.experience.ratio.warmup_steps) else ""
        )
        warnings.warn(
            f"The checkpoint holds no replay, so learning pauses while it refills{pause}.",
            stacklevel=1,
        )
