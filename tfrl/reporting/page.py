"""The report as one HTML page that needs no other file."""

import base64
import html
import math
from collections.abc import Iterable, Sequence

import numpy as np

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
img { max-width: 100% }
table { border-collapse: collapse; display: block; overflow-x: auto; margin: .5rem 0 1.5rem }
th, td { border-bottom: 1px solid #ddd; padding: .25rem .8rem .25rem 0; text-align: left }
</style>
<h1>tfrl report</h1>
<p>A run's score is its last evaluation's mean return. IQM is the mean of the middle half of the
scores. Brackets and bands are 95% bootstrap intervals over runs; with fewer than five runs they
are too narrow. In a curve, a run that ended early keeps its last value.</p>
"""


def render(study: Study, figures: dict[str, bytes]) -> str:
    parts = [_HEAD, *_across_tasks(study)]
    for task, groups in study.items():
        picture = base64.b64encode(figures[task]).decode()
        scores = {label: [_scores(records)] for label, records in groups.items()}
        parts += [
            f"<h2>{html.escape(task)}</h2>",
            f'<img alt="Learning curves" src="data:image/png;base64,{picture}">',
            _table(
                ["Agent", "IQM", "Score by seed"], (_summary(*group) for group in groups.items())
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
    rows = [(label, _shown(bootstrap(interquartile_mean, s), ".2f")) for label, s in scores.items()]
    return [
        "<h2>All tasks</h2>",
        "<p>On each task, the lowest evaluation in this report counts 0 and the highest 1.</p>",
        _table(["Agent", "IQM"], rows),
        *_comparison(scores),
    ]


def _summary(label: str, records: list[Record]) -> tuple[str, str, str]:
    by_seed = sorted(records, key=lambda record: record.settings["seed"])
    each = ", ".join(f"{record.settings['seed']}: {record.score:.1f}" for record in by_seed)
    return label, _shown(bootstrap(interquartile_mean, [_scores(records)]), ".1f"), each


def _comparison(scores: dict[str, list[np.ndarray]]) -> list[str]:
    def cell(ours: str, theirs: str) -> str:
        if ours == theirs:
            return ""
        return _shown(bootstrap(probability_of_improvement, scores[ours], scores[theirs]), ".2f")

    rows = [(ours, *(cell(ours, theirs) for theirs in scores)) for ours in scores]
    heading = "<h3>Probability that the row's agent beats the column's</h3>"
    return [heading, _table(["", *scores], rows)] if len(scores) > 1 else []


def _settings(groups: dict[str, list[Record]]) -> list[str]:
    def cell(records: list[Record], name: str) -> str:
        return ", ".join(sorted({str(record.settings.get(name, "")) for record in records}))

    names = differing(record for records in groups.values() for record in records)
    rows = [(n, *(cell(records, n) for records in groups.values())) for n in names if n != "agent"]
    return ["<h3>Settings that differ</h3>", _table(["", *groups], rows)] if rows else []


def _scores(records: list[Record]) -> np.ndarray:
    return np.array([record.score for record in records])


def _shown(estimate: Estimate, style: str) -> str:
    interval = f" [{estimate.low:{style}}, {estimate.high:{style}}]"
    return f"{estimate.value:{style}}" + ("" if math.isnan(estimate.low) else interval)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    return "\n".join(
        ["<table>", line("th", header), *(line("td", row) for row in rows), "</table>"]
    )
