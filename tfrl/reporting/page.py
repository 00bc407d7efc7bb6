"""The report: one HTML page that needs no other file, with each task's picture beside it."""

import base64
import math
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from tfrl.api.explanation import Explanation
from tfrl.config.values import as_typed
from tfrl.evaluation.verdict import decision_line, ending, leaderboard, number, verdict
from tfrl.reporting import curves
from tfrl.reporting.study import (
    Groups,
    Record,
    Study,
    bootstrap,
    differing,
    interquartile_mean,
    probability_of_improvement,
)
from tfrl.storage import atomic, migrations
from tfrl.storage.folder import RunFolder

_OWN_PAGE = atomic.file_if(lambda content: b"<title>tfrl report</title>" in content[:300])
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("tfrl.reporting", ""),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)

Table = list[list[Any]]


def write_report(study: Study, output: Path) -> list[Path]:
    """Replaces only an earlier report's files. Returns those that it wrote."""
    atomic.refuse_unless_own(output, _OWN_PAGE, "a tfrl report")
    figures = {task: curves.draw(study, task) for task in study.tasks}
    page = _TEMPLATES.get_template("page.html").render(
        overall=_across_tasks(study),
        tasks={task: _one_task(groups, figures[task]) for task, groups in study.tasks.items()},
        unscored=[
            [run.path.name, run.task, run.settings["agent"], _verdict(run)]
            for run in study.unscored
        ],
        explanations=list(_explanations(study)),
    )
    own_picture = atomic.file_if(
        lambda png: curves.MARK in png[:300] or migrations.is_unmarked_picture(png, output)
    )
    pictures: list[Path] = []
    for task, png in figures.items():
        name = output.stem + "-" + re.sub(r"[^\w-]+", "_", task).strip("_")[:80]
        path = output.with_name(f"{name}.png")
        while path in pictures or (os.path.lexists(path) and not own_picture(path)):
            path = path.with_stem(f"{path.stem}_")
        atomic.write_file(path, png, own_picture)
        pictures.append(path)
    atomic.write_file(output, page.strip().encode(), _OWN_PAGE)
    return [output, *pictures]


def _explanations(study: Study) -> Iterator[dict[str, str]]:
    scored = (run for groups in study.tasks.values() for runs in groups.values() for run in runs)
    for run in scored:
        if fields := RunFolder(run.path).explanation():
            one = Explanation(**fields)
            picture = base64.b64encode(one.plot().png()).decode()
            yield {"run": run.path.name, "text": str(one), "picture": picture, "source": one.source}


def _across_tasks(study: Study) -> dict[str, Table] | None:
    tasks = list(study.tasks.values())
    if len(tasks) < 2 or not (shared := set.intersection(*map(set, tasks))):
        return None
    scores: dict[str, list[np.ndarray]] = {label: [] for label in sorted(shared)}
    for groups in tasks:
        seen = [row["mean_return"] for rs in groups.values() for r in rs for row in r.evaluations]
        for label in shared:
            scores[label].append((_scores(groups[label]) - min(seen)) / (np.ptp(seen) or 1))
    means = [[label, _estimate(interquartile_mean, own)] for label, own in scores.items()]
    return {"means": means, "comparison": _comparison(scores)}


def _one_task(groups: Groups, png: bytes) -> dict[str, Any]:
    def setting(runs: list[Record], name: str) -> str:
        return ", ".join(sorted({as_typed(run.settings.get(name)) or "-" for run in runs}))

    scores = {label: [_scores(runs)] for label, runs in groups.items()}
    return {
        "picture": base64.b64encode(png).decode(),
        "labels": list(groups),
        "means": [
            [label, _estimate(interquartile_mean, scores[label], style=number), len(runs)]
            for label, runs in groups.items()
        ],
        "runs": [[label, *_run(run)] for label, runs in groups.items() for run in runs],
        "races": [
            (run.path.name, rows)
            for runs in groups.values()
            for run in runs
            if (rows := leaderboard(run.summary or {}))
        ],
        "comparison": _comparison(scores),
        "settings": [
            [name, *(setting(runs, name) for runs in groups.values())]
            for name in differing(run for runs in groups.values() for run in runs)
            if name != "agent"
        ],
    }


def _run(run: Record) -> list[Any]:
    summary, steps = run.summary or {}, f"{run.evaluations[-1]['step']:,.0f}"
    score = summary.get("baseline_mean_return")
    baseline = "" if score is None else f"{number(score)} ({summary['baseline']})"
    return [run.settings["seed"], steps, number(run.score), baseline, _verdict(run)]


def _verdict(run: Record) -> str:
    """Without what the other cells of a run with a score say."""
    if not (summary := run.summary):
        return "The run has not ended."
    if not run.evaluations:
        return "\n".join(verdict(summary))
    lines = [decision_line(summary)] if summary["decision"] else []
    if (summary["stop_reason"], summary["delivered_step"]) != ("steps", summary["step"]):
        lines.append(ending(summary))
    lines += [f"{one['code']}: {one['message']}" for one in summary["findings"]]
    return "\n".join(lines) or "No findings."


def _comparison(scores: dict[str, list[np.ndarray]]) -> Table:
    def cell(ours: str, theirs: str) -> str:
        if ours == theirs:
            return ""
        return _estimate(probability_of_improvement, scores[ours], scores[theirs])

    return [[ours, *(cell(ours, theirs) for theirs in scores)] for ours in scores]


def _scores(runs: list[Record]) -> np.ndarray:
    return np.array([run.score for run in runs])


def _estimate(
    statistic: Callable[..., np.ndarray],
    *samples: list[np.ndarray],
    style: Callable[[float], str] = "{:.2f}".format,
) -> str:
    value, low, high = bootstrap(statistic, *samples)
    return style(value) + ("" if math.isnan(low) else f" [{style(low)}, {style(high)}]")
