"""Starts or resumes a run. Nothing is written until everything that can be refused has passed."""

import contextlib
import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tfrl.config.files import Layer
from tfrl.config.values import parse_settings
from tfrl.envs.batch import BatchPlan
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
    assert plan.recipe and plan.eval_recipe

    with contextlib.ExitStack() as parts:
        saved = None
        if named and stored:
            folder = parts.enter_context(named.claimed())
            saved = _checkpoint_to_resume(folder, plan)
        config = plan.config
        batch = BatchPlan(
            plan.recipe, plan.interface, config.seed, config.info_keys, config.terminal_on_life_loss
        )
        envs = open_batch(batch, config.num_envs, config.env_workers)
        parts.callback(envs.close)
        evaluator = Evaluator(plan.eval_recipe, plan.interface, plan.protocol)
        parts.callback(evaluator.close)
        trainee = Trainee(plan, saved)
        if not stored:
            folder = parts.enter_context((named or RunFolder.new(config)).claimed())
            folder.refuse_unless_free()  # Another run may have come and gone meanwhile.
        with explaining_faults(trainee):
            folder.write_config(trainee.config)
            trainee.open_logs(folder.path, saved["logs"] if saved else None)
            parts.callback(trainee.logs.close)
            saved_envs = saved["envs"] if saved else None
            experiment = Experiment(folder, trainee, envs, evaluator, saved_envs)
        yield experiment


def _checkpoint_to_resume(folder: RunFolder, plan: Plan) -> dict[str, Any] | None:
    newest = folder.checkpoints.load_newest()
    if newest is None:
        return None
    path, saved = newest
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
    folder.checkpoints.discard_after(path)
    return saved
