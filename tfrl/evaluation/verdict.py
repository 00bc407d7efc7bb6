"""How a run ended: against its baseline, as `summary.json`, and as a few plain lines."""

import dataclasses
import statistics
import time
import warnings
from typing import Any

from tfrl.envs.validation import EnvFault
from tfrl.evaluation.episodes import Baseline, EpisodeStream, Predictor
from tfrl.evaluation.findings import Finding
from tfrl.evaluation.scores import Evaluation

Summary = dict[str, Any]

# The baseline may take this share of the run's time, or these seconds if that is more. For a second
# look, the policy may take the same share of the steps.
_BASELINE_SHARE, _BASELINE_SECONDS = 0.05, 2.0
_SECOND_LOOK = 10  # Times as many episodes, at most.
_REASONS = {
    "steps": "Finished at step {step:,}.",
    "stop_at_return": "Finished at step {step:,}, when an evaluation reached stop_at_return.",
    "max_seconds": "Stopped at step {step:,}, after max_seconds.",
    "callback": "Stopped at step {step:,} by the callback.",
    "signal": "Stopped at step {step:,} by a signal.",
    "error": "Stopped at step {step:,} by an error.",
}


def compare(
    stream: EpisodeStream,
    policy: Predictor,
    scores: Evaluation,
    baseline: Baseline,
    run_steps: int,
    run_seconds: float,
) -> Evaluation:
    """Looks a second time, at more episodes, if chance could explain the first result."""
    seconds = max(_BASELINE_SECONDS, _BASELINE_SHARE * run_seconds)
    deadline, compared = time.monotonic() + seconds, scores
    affordable = int(_BASELINE_SHARE * run_steps / statistics.fmean(scores.lengths))
    try:
        returns = stream.baseline_returns(baseline, scores.episodes, seconds)
        compared = dataclasses.replace(scores, baseline_returns=returns)
        low, high = compared.advantage_interval or (0, 0)
        if low < 0 < high and len(returns) == scores.episodes < affordable / 2:
            episodes = min(affordable, _SECOND_LOOK * scores.episodes)
            returns = stream.baseline_returns(baseline, episodes, deadline - time.monotonic())
            if len(returns) > scores.episodes:
                longer = stream.score(policy, len(returns))
                compared = dataclasses.replace(longer, baseline_returns=returns)
    except EnvFault as fault:  # The run itself is sound, so this must not fail it.
        warnings.warn(f"The baseline could not be played: {fault}", stacklevel=1)
    return compared


def summarize(
    facts: dict[str, Any],
    stop_reason: str,
    last: Evaluation | None,
    compared: Evaluation | None,
    findings: list[Finding],
) -> Summary:
    """`facts` are the run's `agent`, `env`, `device`, `step` and `baseline`."""
    first_of_each = {finding.code: finding for finding in reversed(findings)}
    scores = ("mean_return", "std_return", "episodes", "confidence_interval", "mean_task_return")
    lead = ("baseline_mean_return", "mean_advantage", "advantage_interval")
    return {
        **facts,
        "stop_reason": stop_reason,
        **{name: last and getattr(last, name) for name in scores},
        **{name: compared and getattr(compared, name) for name in lead},
        "baseline_episodes": len(compared.baseline_returns) if compared else 0,
        "findings": [dataclasses.asdict(finding) for finding in reversed(first_of_each.values())],
    }


def verdict(summary: Summary) -> list[str]:
    lines = [_REASONS[summary["stop_reason"]].format(**summary)]
    if summary["mean_return"] is not None:
        score = with_interval(summary["mean_return"], summary["confidence_interval"])
        lines.append(f"The last policy scores {score} over {summary['episodes']} episodes.")
        if summary.get("mean_task_return") not in (None, summary["mean_return"]):
            own = number(summary["mean_task_return"])
            lines.append(f"That is with the wrappers' rewards. The task's own return is {own}.")
        if count := summary["baseline_episodes"]:
            which = "the same episodes" if count == summary["episodes"] else f"the first {count}"
            if count > summary["episodes"]:
                which = f"those and {count - summary['episodes']} more, which both played"
            lead = with_interval(summary["mean_advantage"], summary["advantage_interval"])
            lines.append(
                f"The baseline ({summary['baseline']}) scores "
                f"{number(summary['baseline_mean_return'])} on {which}. "
                f"The policy's lead is {lead}."
            )
        elif summary["baseline"] != "none":
            lines.append(
                f"The baseline finished no episode. Run evaluate --baseline={summary['baseline']}."
            )
    if figures := summary.get("intervals"):
        lines.append(
            f"Its 90% intervals covered {figures['coverage']:.0%} of returns in "
            f"{figures['episodes']} new episodes. They are {number(figures['mean_width'])} wide, "
            f"against {number(figures['width_without_the_state'])} for one that ignores the state."
        )
    if figures := summary.get("monitor"):
        lines.append(
            f"The monitor's alarm is set on {figures['source']}, {figures['episodes']} in all."
        )
    if "held_out" in summary:
        lines += _without_an_environment(summary["held_out"])
    return lines + [f"{one['code']}: {one['message']}" for one in summary["findings"]]


def _without_an_environment(figures: dict[str, Any] | None) -> list[str]:
    lines = ["No return was measured, because there is no environment. Try the policy with care."]
    if figures is None:
        return [*lines, "The log is too short to hold any of it out."]
    matches = []
    if "agreement" in figures:
        matches.append(
            f"makes {figures['agreement']:.0%} of the logged choices (the commonest one alone: "
            f"{figures['agreement_of_a_constant']:.0%})"
        )
    if "explained_variance" in figures:
        share = max(0, figures["explained_variance"])
        matches.append(f"explains {share:.0%} of the variance of the logged amounts")
    episodes = f"{figures['episodes']:,} episode{'s' * (figures['episodes'] > 1)}"
    where = f"{figures['steps']:,} held-out steps of {episodes}"
    return [*lines, f"On {where}, the policy {' and '.join(matches)}."]


def with_interval(mean: float, interval: tuple[float, float] | None) -> str:
    ends = f" (95% confidence: {number(interval[0])} to {number(interval[1])})" if interval else ""
    return number(mean) + ends


def number(value: float, decimals: int = 1) -> str:
    """With at least three digits that count, since returns come in any unit."""
    is_small = 0 < abs(value) < 10 ** (2 - decimals)
    if is_small and round(value, decimals) != value:
        return f"{value:.3g}"
    return f"{value:.{decimals}f}"
