"""How a run ended, as `summary.json` and as a few plain lines."""

import dataclasses
import math
import statistics
from typing import Any

from tfrl.envs.steps import InfoKey
from tfrl.evaluation.comparison import KEEP_BASELINE, UNSURE, USE_POLICY, Comparison, Lead
from tfrl.evaluation.compliance import Standing
from tfrl.evaluation.findings import Finding
from tfrl.evaluation.scores import Evaluation

Summary = dict[str, Any]

_REASONS = {
    "steps": "Finished at step {step:,}.",
    "stop_at_return": "Finished at step {step:,}, when an evaluation reached stop_at_return.",
    "max_seconds": "Stopped at step {step:,}, after max_seconds.",
    "callback": "Stopped at step {step:,} by the callback.",
    "signal": "Stopped at step {step:,} by a signal.",
    "error": "Stopped at step {step:,} by an error.",
}


def summarize(
    facts: dict[str, Any], stop_reason: str, compared: Comparison | None, findings: list[Finding]
) -> Summary:
    """`facts` are the run's `agent`, `env`, `device`, `step`, and what else is known of it."""
    scores = compared.policy.evaluation() if compared else None
    leads = compared.leads if compared else {}
    is_one = bool(compared and compared.is_one_episode)
    baselines = {name: _of_a_baseline(name, lead, is_one) for name, lead in leads.items()}
    strongest = baselines.get((compared and compared.strongest) or "", {})
    first_of_each = {finding.code: finding for finding in reversed(findings)}
    return {
        "decision": compared.decision if compared else UNSURE,
        **facts,
        "stop_reason": stop_reason,
        **{
            x: scores and getattr(scores, x)
            for x in ("mean_return", "std_return", "mean_task_return")
        },
        "episodes": scores and (1 if is_one else scores.episodes),
        "confidence_interval": compared and compared.interval,
        "info": _info(scores) if scores else {},
        "constraints": [one.record() for one in compared.standings] if compared else [],
        "seats": scores.seats if scores else {},
        "baselines": list(baselines.values()),
        "baseline": strongest.get("name", facts.get("baseline")),
        "baseline_mean_return": strongest.get("mean_return"),
        "baseline_episodes": strongest.get("episodes", 0),
        **{name: strongest.get(name) for name in ("mean_advantage", "advantage_interval")},
        "findings": [dataclasses.asdict(finding) for finding in reversed(first_of_each.values())],
    }


def _of_a_baseline(name: str, lead: Lead, is_one_episode: bool) -> dict[str, Any]:
    return {
        "name": name,
        "mean_return": statistics.fmean(lead.card.returns[: lead.episodes]),
        "episodes": 1 if is_one_episode and lead.card.is_one_episode else lead.episodes,
        "mean_advantage": lead.mean,
        "advantage_interval": lead.interval,
        "info": _info(lead.card.evaluation(lead.episodes)),
        "constraints": [one.record() for one in lead.standings],
        "seats": lead.card.by_seat(lead.episodes) if lead.card.stream.rival is not None else {},
    }


def _info(scores: Evaluation) -> dict[str, float | None]:
    means = scores.scores()
    return {key: means[key] if math.isfinite(means[key]) else None for key in scores.info}


def decision_line(summary: Summary) -> str:
    decision, strongest = summary["decision"], summary["baseline"]
    if (figures := summary.get("held_out") or {}).get("estimate_interval"):
        return by_the_estimate(decision, figures)
    if line := _by_the_constraints(summary):
        return line
    if summary["mean_advantage"] is None:
        reason = (
            "no return was measured" if summary["mean_return"] is None else "no baseline was played"
        )
        return f"Unsure whether to use the policy: {reason}."
    lead, ends = summary["mean_advantage"], summary["advantage_interval"]
    if decision == USE_POLICY:
        others = (
            "every baseline, and the strongest" if len(summary["baselines"]) > 1 else "the baseline"
        )
        if summary["constraints"]:
            others = "the best baseline that does"
        meets = "meets the constraints, and " * bool(summary["constraints"])
        by = with_interval(lead, ends)
        return f"Use the policy: it {meets}beats {others} ({strongest}) by {by}."
    if decision == KEEP_BASELINE:
        lawful = filter(_meets_the_constraints, summary["baselines"])
        ahead = (x for x in lawful if (x["advantage_interval"] or (0, -1))[1] < 0)
        best = min(ahead, key=lambda one: one["mean_advantage"])
        lead, ends = best["mean_advantage"], best["advantage_interval"]
        lead = with_interval(-lead, ends and (-ends[1], -ends[0]))
        lead += "" if ends else ", in one episode"
        return f"Keep the baseline ({best['name']}): it beats the policy by {lead}."
    which = f"over the baseline ({strongest}) is {with_interval(lead, ends)}"
    return (
        f"Unsure whether to use the policy: its lead {which}{'' if ends else ', in one episode'}."
    )


def by_the_estimate(decision: str, figures: dict[str, Any]) -> str:
    """`figures` has the fields of an `Estimate`."""
    low, high = map(number, figures["estimate_interval"])
    opening = {USE_POLICY: "Use the policy", KEEP_BASELINE: "Keep what made the log"}
    return (
        f"{opening.get(decision, 'Unsure whether to use the policy')}: the policy's return is "
        f"estimated at {number(figures['estimated_return'])} (90% confidence: {low} to {high}), "
        f"and the log's is {number(figures['logged_mean_return'])}."
    )


def _by_the_constraints(summary: Summary) -> str | None:
    """The decision, where it rests on them and not on the returns."""
    decision, ours = summary["decision"], list(map(Standing.from_record, summary["constraints"]))
    has_a_rival = any(map(_meets_the_constraints, summary["baselines"]))
    if missed := [one for one in ours if not one.is_met]:
        misses = f"misses {missed[0].constraint}, with {_measured(missed[0])}"
        if decision != KEEP_BASELINE:
            return f"Unsure what to use: the policy {misses}."
        name = summary["baseline"]
        return f"Keep the baseline ({name}): it meets the constraints, and the policy {misses}."
    if decision == UNSURE and (close := [x for x in ours if x.interval and not x.is_shown]):
        return (
            f"Unsure whether to use the policy: with {_measured(close[0])}, it may yet miss "
            f"{close[0].constraint}. More eval_episodes would tell."
        )
    if ours and summary["baselines"] and not has_a_rival:
        opening = "Use the policy" if decision == USE_POLICY else "Unsure whether to use the policy"
        few = "" if decision == USE_POLICY else ", but in too few episodes"
        return f"{opening}: it meets the constraints, and no baseline does{few}."
    return None


def _meets_the_constraints(player: Summary) -> bool:
    return all(one["is_met"] for one in player["constraints"])


def _measured(one: Standing) -> str:
    ends = " ({:.4g} to {:.4g})".format(*one.interval) if one.interval else ""
    return "no value" if math.isnan(one.value) else f"{one.value:.4g}{ends}"


def standing(one: Standing) -> str:
    return f"{'met' if one.is_met else 'missed'}: {_measured(one)}"


def table(summary: Summary) -> list[list[str]]:
    """The policy and each baseline, under a row of headings."""

    def between(ends: tuple[float, float] | None) -> str:
        return f" ({number(ends[0])} to {number(ends[1])})" if ends else ""

    limits = [Standing.from_record(one).constraint for one in summary["constraints"]]
    logged = [key for key in summary["info"] if key not in (x.expression for x in limits)]
    keys = [
        *map(str, limits),
        *(f"last {x}" if InfoKey.of(x).fold == "last" else x for x in logged),
    ]
    rows = [["", "episodes", "return", "policy's lead" * bool(summary["baselines"]), *keys]]
    players: list[Summary] = [summary | {"name": "policy"}, *summary["baselines"]]
    for one in players:
        name = one["name"]
        score = number(one["mean_return"]) + between(one.get("confidence_interval"))
        lead = (
            ""
            if "decision" in one
            else number(one["mean_advantage"]) + between(one["advantage_interval"])
        )
        info = [standing(Standing.from_record(record)) for record in one["constraints"]]
        info += [
            "" if (value := one["info"].get(key)) is None else f"{value:.4g}" for key in logged
        ]
        name += f" {one['action']}" if "action" in one else ""
        rows.append([name[:40], f"{one['episodes']:,}", score, lead, *info])
    return rows


def leaderboard(summary: Summary) -> list[list[str]]:
    """A race's candidates under a row of headings, with the winner first. Or nothing."""
    rows = []
    for one in summary.get("leaderboard", ()):
        score = one["mean_return"]
        shown = one.get("error", "")[:60] if score is None else number(score)
        rows.append([one["name"], f"{one['steps']:,}", f"{one['seconds']:.0f}", shown])
    return [["candidate", "steps", "seconds", "return"], *rows] if rows else []


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(["", *map(str.ljust, row, widths)]).rstrip() for row in rows]


def ending(summary: Summary) -> str:
    line, delivered = _REASONS[summary["stop_reason"]].format(**summary), summary["delivered_step"]
    if delivered in (None, summary["step"]):
        return line
    return f"{line} The policy is that of step {delivered:,}, which did better than the last."


def verdict(summary: Summary) -> list[str]:
    lines = [decision_line(summary)] if summary["decision"] else []
    if summary["mean_return"] is not None:
        lines += _aligned(table(summary))
        own = summary.get("mean_task_return")
        if own is not None and (own := number(own)) != number(summary["mean_return"]):
            lines.append(f"That is with the wrappers' rewards. The task's own return is {own}.")
        matches = {f" against {x['name']}": x.get("seats") for x in summary["baselines"]}
        for against, seats in (
            matches if any(matches.values()) else {"": summary.get("seats")}
        ).items():
            lines += [f"As {seat}{against}: {games(x)}." for seat, x in (seats or {}).items()]
    lines.append(ending(summary))
    if rows := leaderboard(summary):
        lines += ["The race, on its validation episodes:", *_aligned(rows)]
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


def games(seat: dict[str, float]) -> str:
    counts = f"won {seat['wins']:,}, drew {seat['draws']:,}, lost {seat['losses']:,}"
    return f"{counts}, mean return {number(seat['mean_return'])}"


def with_interval(mean: float, interval: tuple[float, float] | None) -> str:
    ends = f" (95% confidence: {number(interval[0])} to {number(interval[1])})" if interval else ""
    return number(mean) + ends


def number(value: float, decimals: int = 1) -> str:
    """With at least three digits that count, since returns come in any unit."""
    is_small = 0 < abs(value) < 10 ** (2 - decimals)
    if is_small and round(value, decimals) != value:
        return f"{value:.3g}"
    return f"{value:.{decimals}f}"
