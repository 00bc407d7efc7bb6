"""Sums a run up: compares its last policy with the baseline, and collects the findings."""

import dataclasses
import warnings
from collections.abc import Iterable

from tfrl.envs.checked import EnvFault
from tfrl.storage.folder import RunFolder
from tfrl.storage.log_reading import EVALUATIONS, read_table
from tfrl.training import findings, held_out
from tfrl.training.evaluation import PeriodicEvaluation
from tfrl.training.scores import Evaluation
from tfrl.training.trainer import Trainer
from tfrl.training.verdict import Summary, summarize

# The baseline may take this share of the run's time, or these seconds if that is more.
_BASELINE_SHARE, _BASELINE_SECONDS = 0.05, 2.0


def conclude(
    folder: RunFolder,
    trainer: Trainer,
    evaluation: PeriodicEvaluation | None,
    last: Evaluation | None,
    stop_reason: str,
    known: Iterable[findings.Finding] = (),
) -> Summary:
    """Writes `summary.json`. `last` is None if the last policy was not evaluated."""
    plan, found = trainer.plan, [*known, *trainer.findings()]
    if last and not trainer.agent.schedule.updates:
        found.append(findings.no_updates(trainer.agent.steps, trainer.experience))
    if evaluation and last and plan.baseline:
        seconds = max(_BASELINE_SECONDS, _BASELINE_SHARE * trainer.logs.wall_seconds)
        try:
            returns = evaluation.baseline_returns(plan.baseline, seconds)
            last = dataclasses.replace(last, baseline_returns=returns)
        except EnvFault as fault:  # The run itself is sound, so this must not fail it.
            warnings.warn(f"The baseline could not be played: {fault}", stacklevel=1)
        found += findings.about_the_baseline(last, plan.config.baseline)
    if last and stop_reason != "stop_at_return":
        found += findings.about_the_curve(read_table(folder.path / EVALUATIONS), last.episodes)
    facts = {name: getattr(plan.config, name) for name in ("agent", "env", "baseline")}
    facts |= {"device": plan.device_used, "step": trainer.agent.steps}
    facts |= trainer.agent.policy.calibration.figures
    if evaluation is None and stop_reason not in ("signal", "error"):
        facts["held_out"] = figures = held_out.judge(trainer)
        found += (
            held_out.about_held_out(figures, not trainer.experience.needs_outcomes)
            if figures
            else ()
        )
    unique = {finding.code: finding for finding in reversed(found)}
    return folder.write_summary(summarize(facts, stop_reason, last, [*reversed(unique.values())]))
