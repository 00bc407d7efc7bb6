"""Starts or resumes a run. Nothing is written until everything that can be refused has passed."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tfrl.collecting import Collector, LocalCollector
from tfrl.config.files import Layer
from tfrl.config.values import parse_settings
from tfrl.distributed.actors import ActorCollector
from tfrl.distributed.cluster import connected
from tfrl.envs.workers import open_batch
from tfrl.errors import UsageError
from tfrl.evaluation import Evaluator
from tfrl.experiment import Experiment, explaining_faults
from tfrl.plan import Plan, plan_run, stored_config
from tfrl.runs.folder import RunFolder
from tfrl.trainee import Trainee


@contextlib.contextmanager
def open_experiment(
    settings: Mapping[str, Any],
    config_file: str | Path | None = None,
    logdir: str | os.PathLike[str] | None = None,
    resume: bool = False,
    address: str | None = None,
) -> Iterator[Experiment]:
    if resume and not logdir:
        raise UsageError("--resume needs the --logdir of the run to continue.")
    named = RunFolder(Path(logdir).expanduser()) if logdir else None
    stored = named.stored_config() if named and resume else None
    if named and not stored:
        named.refuse_unless_free()
        if resume and not settings and not config_file:
            raise UsageError(f"{named.path} holds no run to resume. Check --logdir.")
    plan = plan_run(settings, config_file, stored)
    assert plan.eval_recipe
    config = plan.config
    if address and not config.num_actors:
        raise UsageError("--address has no effect without --num_actors. Remove it.")

    with contextlib.ExitStack() as parts:
        saved = None
        if named and stored:
            folder = parts.enter_context(named.claimed())
            saved = folder.checkpoint_to_resume(stored.values)
        if saved:
            _check_resume(saved, plan)
        collector_for = _open_source(plan, saved, address, parts)
        evaluator = Evaluator(plan.eval_recipe, plan.interface, plan.protocol)
        parts.callback(evaluator.close)
        trainee = Trainee(plan, saved)
        if not stored:
            folder = parts.enter_context(
                (named or RunFolder.new(config.agent, config.env)).claimed()
            )
            folder.refuse_unless_free()  # Another run may have come and gone meanwhile.
        with explaining_faults(trainee):
            folder.write_config(trainee.config)
            trainee.open_logs(folder.path, saved["logs"] if saved else None)
            parts.callback(trainee.logs.close)
            experiment = Experiment(folder, trainee, collector_for(trainee), evaluator, bool(saved))
        yield experiment


def _open_source(
    plan: Plan, saved: dict[str, Any] | None, address: str | None, parts: contextlib.ExitStack
) -> Callable[[Trainee], Collector]:
    """Starts Ray or the environments, which may be refused, ahead of the learner."""
    config = plan.config
    if config.num_actors:
        ray = parts.enter_context(connected(address, "num_actors"))
        return lambda trainee: parts.enter_context(contextlib.closing(ActorCollector(ray, trainee)))
    envs = open_batch(plan.batch, config.num_envs, config.env_workers)
    parts.callback(envs.close)
    return lambda trainee: LocalCollector(trainee, envs, saved["envs"] if saved else None)


def _check_resume(saved: dict[str, Any], plan: Plan) -> None:
    config, step = plan.config, saved["agent"]["steps"]
    # The checkpoint has its own copy of the settings, which catches an edited config.yaml.
    stored_config(saved["plan"], [Layer(parse_settings(config.as_dict()))])
    if not plan.interface.record().items() <= saved["plan"]["record"].items():
        raise UsageError(
            f"The spaces of {config.env} have changed since this run began. Change them back, "
            "or start a new run."
        )
    if config.steps < step:
        raise UsageError(
            f"steps is {config.steps}, but this run is already at step {step}. Give a larger "
            "--steps to extend it."
        )
    if saved["agent"]["replay"] is None and config.steps > step:
        warnings.warn(
            "The checkpoint holds no replay, so learning pauses while it refills for "
            f"{config.warmup_steps:,} steps.",
            stacklevel=1,
        )
