"""One figure for each task: training and evaluation returns, by steps and by wall time."""

import io
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tfrl.reporting.study import Study, mean_band
from tfrl.storage.csv_logs import Row

MARK = b"Software\0tfrl report"  # Of a picture that a later report may replace.
_POINTS = 60
_AXES = {"step": "environment steps", "wall_seconds": "wall time (s)"}
_STYLES = ("-", "--", ":")


def draw(study: Study, task: str) -> bytes:
    """A PNG. Each line is a mean over runs, and its band a 95% interval."""
    groups = study.tasks[task]
    # An agent has one colour in all tasks.
    labels = list(dict.fromkeys(label for some in study.tasks.values() for label in some))
    figure = Figure(figsize=(10, 5.6), layout="constrained")
    figure.suptitle(_literal(task))
    training, evaluation = figure.subplots(2, 2, sharex="col", sharey="row")
    for column, (x, x_label) in enumerate(_AXES.items()):
        for label, records in groups.items():
            index = labels.index(label)
            style = {"color": f"C{index % 10}", "linestyle": _STYLES[index // 10 % len(_STYLES)]}
            _plot(training[column], [_binned(r.episodes, x) for r in records if r.episodes], style)
            scores = [_columns(record.evaluations, x, "mean_return") for record in records]
            name = _literal(f"{label} (n={len(records)})") if column == 0 else None
            _plot(evaluation[column], scores, style | {"label": name})
        evaluation[column].set_xlabel(x_label)
    evaluation[0].xaxis.set_major_formatter(EngFormatter(sep=""))
    training[0].set_ylabel("training return")
    evaluation[0].set_ylabel("evaluation return")
    for axes in (*training, *evaluation):
        axes.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=min(len(groups), 4), frameon=False)
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=90, metadata={"Software": "tfrl report"})
    return png.getvalue()


def _plot(axes: Any, runs: list[np.ndarray], style: dict[str, Any]) -> None:
    """A run that ended early keeps its last value, so that the mean is always over all runs."""
    if not runs:
        return
    start, end = max(x[0] for x, _ in runs), max(x[-1] for x, _ in runs)
    grid = np.linspace(start, end, 4 * _POINTS)
    mean, low, high = mean_band(np.array([np.interp(grid, x, y) for x, y in runs]))
    axes.plot(grid, mean, marker="o" if start == end else "", **style)
    axes.fill_between(grid, low, high, color=style["color"], alpha=0.2, linewidth=0)


def _columns(rows: list[Row], x: str, y: str) -> np.ndarray:
    return np.array([[row[x] for row in rows], [row[y] for row in rows]])


def _binned(episodes: list[Row], x: str) -> np.ndarray:
    points = _columns(episodes, x, "return")
    bins = (points[0] * (_POINTS - 1) / max(points[0, -1], 1e-9)).astype(int)
    return np.array([points[:, bins == one].mean(axis=1) for one in np.unique(bins)]).T


def _literal(text: str) -> str:
    return text.replace("$", r"\$")  # Matplotlib would read it as mathematics.
