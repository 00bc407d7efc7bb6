"""Sums a run up: compares its last policy with the baseline, and collects the findings."""

import dataclasses
import statistics
import time
import warnings
from collections.abc import Iterable

from tfrl.envs.validation import EnvFault
from tfrl.evaluation import findings, held_out
from tfrl.evaluation.episodes import Baseline, PeriodicEvaluation, Predictor
from tfrl.evaluation.scores import Evaluation
from tfrl.evaluation.verdict import Summary, summarize
from tfrl.storage.folder import RunFolder
from tfrl.storage.log_reading import EVALUATIONS, read_table
from tfrl.training.trainer import Trainer

# The baseline may take this share of the run's time, or these seconds if that is more. For a second
# look, the policy may take the same share of the steps.
_BASELINE_SHARE, _BASELINE_SECONDS = 0.05, 2.0
_SECOND_LOOK = 10  # Times as many episodes, at most.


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
    compared = last
    if evaluation and last and plan.baseline:
        compared = _compare(trainer, evaluation, last, plan.baseline)
        found += findings.about_the_baseline(compared, plan.config.baseline)
    if last and stop_reason != "stop_at_return":
        found += findings.about_the_curve(read_table(folder.path / EVALUATIONS), last.episodes)
    facts = {name: getattr(plan.config, name) for name in ("agent", "env", "baseline")}
    facts |= {"device": plan.device_used, "step": trainer.agent.steps}
    facts |= trainer.agent.policy.calibration.figures
    if evaluation is None and stop_reason not in ("signal", "error"):
        assert plan.dataset
        facts["held_out"] = figures = held_out.judge(
            plan.dataset, plan.logged_rows[1], plan.config.history, trainer.agent.policy.on_stored
        )
        found += (
            held_out.about_held_out(figures, not trainer.experience.needs_outcomes)
            if figures
            else ()
        )
    unique = {finding.code: finding for finding in reversed(found)}
    found = [*reversed(unique.values())]
    return folder.write_summary(summarize(facts, stop_reason, last, compared, found))


def _compare(
    trainer: Trainer, evaluation: PeriodicEvaluation, last: Evaluation, baseline: Baseline
) -> Evaluation:
    """Looks a second time, at more episodes, if chance could explain the first result."""
    seconds = max(_BASELINE_SECONDS, _BASELINE_SHARE * trainer.logs.wall_seconds)
    deadline, policy, compared = time.monotonic() + seconds, trainer.agent.policy, last
    affordable = int(_BASELINE_SHARE * trainer.agent.steps / statistics.fmean(last.lengths))
    try:
        returns = evaluation.baseline_returns(baseline, last.episodes, seconds)
        compared = dataclasses.replace(last, baseline_returns=returns)
        low, high = compared.advantage_interval or (0, 0)
        if low < 0 < high and len(returns) == last.episodes < affordable / 2:
            episodes = min(affordable, _SECOND_LOOK * last.episodes)
            returns = evaluation.baseline_returns(baseline, episodes, deadline - time.monotonic())
            if len(returns) > last.episodes:
                longer = evaluation.run(Predictor(policy.interface, policy.predict), len(returns))
                compared = dataclasses.replace(longer, baseline_returns=returns)
    except EnvFault as fault:  # The run itself is sound, so this must not fail it.
        warnings.warn(f"The baseline could not be played: {fault}", stacklevel=1)
    return compared
