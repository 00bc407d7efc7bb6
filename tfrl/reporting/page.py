"""The report as one HTML page that needs no other file."""

import base64
import html
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tfrl.config.values import as_typed
from tfrl.evaluation.verdict import number, verdict
from tfrl.reporting.statistics import (
    Estimate,
    bootstrap,
    interquartile_mean,
    probability_of_improvement,
)
from tfrl.reporting.study import Record, Study, differing

TITLE = "<title>tfrl report</title>"  # Marks a page as one that a later report may replace.
_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>tfrl report</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
h2, td { overflow-wrap: break-word }
.wide { overflow-x: auto; margin: .5rem 0 1.5rem }
img { width: 100% }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { border-bottom: 1px solid #ddd; padding: .25rem 1rem .25rem 0; text-align: left }
td { vertical-align: top; white-space: nowrap }
td:first-child, .runs td:last-child { white-space: pre-line }
@media (max-width: 44rem) {
  body { font-size: 14px }
  .runs tr { display: grid; grid-template-columns: repeat(4, 1fr); border-bottom: 1px solid #ddd }
  .runs th, .runs td { border: 0; padding-right: .5rem; white-space: normal; min-width: 0 }
  .runs th:nth-child(n+5) { display: none }
  .runs td:nth-child(n+5) { grid-column: 1 / -1; padding-top: 0; color: #555 }
  .runs td:nth-child(5):not(:empty)::before { content: "Baseline: " }
}
</style>
<h1>tfrl report</h1>
<p>A run's score is its last evaluation's mean return. IQM is the mean of the middle half of the
scores. Brackets and bands are 95% bootstrap intervals over runs; with fewer than five runs they
are too narrow. In a curve, a run that ended early keeps its last value.</p>
"""


def render(study: Study, figures: dict[str, bytes]) -> str:
    parts = [_HEAD, *_across_tasks(study)]
    for task, groups in study.items():
        picture = "data:image/png;base64," + base64.b64encode(figures[task]).decode()
        scores = {label: [_scores(records)] for label, records in groups.items()}
        parts += [
            f"<h2>{html.escape(task)}</h2>",
            f'<div class="wide"><img alt="Learning curves" src="{picture}"></div>',
            _table(["Agent", "IQM", "Runs"], (_summary(*group) for group in groups.items())),
            "<h3>Each run</h3>",
            _table(
                ["Agent", "Seed", "Steps", "Score", "Baseline", "Verdict"], _runs(groups), "runs"
            ),
            *_comparison(scores),
            *_settings(groups),
        ]
    return "\n".join(parts)


def _across_tasks(study: Study) -> list[str]:
    shared = sorted(set.intersection(*(set(groups) for groups in study.values())))
    if len(study) < 2 or not shared:
        return []
    scores: dict[str, list[np.ndarray]] = {label: [] for label in shared}
    for groups in study.values():
        seen = [row["mean_return"] for rs in groups.values() for r in rs for row in r.evaluations]
        for label in shared:
            scores[label].append((_scores(groups[label]) - min(seen)) / (np.ptp(seen) or 1))
    rows = [
        (label, _shown(bootstrap(interquartile_mean, s), "{:.2f}".format))
        for label, s in scores.items()
    ]
    return [
        "<h2>All tasks</h2>",
        "<p>These are the agents that ran on every task. On each task, the lowest evaluation in "
        "this report counts 0 and the highest 1.</p>",
        _table(["Agent", "IQM"], rows),
        *_comparison(scores),
    ]


def _summary(label: str, records: list[Record]) -> tuple[str, str, str]:
    return (
        label,
        _shown(bootstrap(interquartile_mean, [_scores(records)]), number),
        str(len(records)),
    )


def _runs(groups: dict[str, list[Record]]) -> Iterator[list[str]]:
    for label, records in groups.items():
        for record in sorted(records, key=lambda record: record.settings["seed"]):
            summary, steps = record.summary or {}, f"{record.evaluations[-1]['step']:,.0f}"
            score = summary.get("baseline_mean_return")
            baseline = "" if score is None else f"{number(score)} ({summary['baseline']})"
            yield [
                label,
                str(record.settings["seed"]),
                steps,
                number(record.score),
                baseline,
                _verdict(summary),
            ]


def _verdict(summary: dict[str, Any]) -> str:
    if not summary:
        return "The run has not ended."
    lines = [] if summary["stop_reason"] == "steps" else verdict(summary)[:1]
    lines += [f"{one['code']}: {one['message']}" for one in summary["findings"]]
    return "\n".join(lines) or "No findings."


def _comparison(scores: dict[str, list[np.ndarray]]) -> list[str]:
    def cell(ours: str, theirs: str) -> str:
        if ours == theirs:
            return ""
        return _shown(
            bootstrap(probability_of_improvement, scores[ours], scores[theirs]), "{:.2f}".format
        )

    rows = [(ours, *(cell(ours, theirs) for theirs in scores)) for ours in scores]
    heading = "<h3>Probability that the row's agent beats the column's</h3>"
    return [heading, _table(["", *scores], rows)] if len(scores) > 1 else []


def _settings(groups: dict[str, list[Record]]) -> list[str]:
    def cell(records: list[Record], name: str) -> str:
        return ", ".join(sorted({as_typed(record.settings.get(name)) or "-" for record in records}))

    names = differing(record for records in groups.values() for record in records)
    rows = [(n, *(cell(records, n) for records in groups.values())) for n in names if n != "agent"]
    return ["<h3>Settings that differ</h3>", _table(["", *groups], rows)] if rows else []


def _scores(records: list[Record]) -> np.ndarray:
    return np.array([record.score for record in records])


def _shown(estimate: Estimate, style: Callable[[float], str]) -> str:
    interval = f" [{style(estimate.low)}, {style(estimate.high)}]"
    return style(estimate.value) + ("" if math.isnan(estimate.low) else interval)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], kind: str = "") -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    return "\n".join(
        [
            f'<div class="wide {kind}"><table>',
            line("th", header),
            *(line("td", row) for row in rows),
            "</table></div>",
        ]
    )
