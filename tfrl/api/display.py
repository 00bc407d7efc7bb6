"""A run as a figure, and as HTML for a notebook."""

import base64
import html
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tfrl.storage.csv_logs import Row

_POINTS = 100


class ShownFigure(Figure):
    """A notebook draws it whether or not pyplot has been imported."""

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.savefig(png, format="png", dpi=90)
        return png.getvalue()


def learning_curve(
    title: str, episodes: Sequence[Row], evaluations: Sequence[Row], summary: dict[str, Any]
) -> ShownFigure:
    figure = ShownFigure(figsize=(7, 3.5), layout="constrained")
    axes = figure.subplots()
    if episodes:
        points = np.array([[row["step"], row["return"]] for row in episodes])
        means = [some.mean(axis=0) for some in np.array_split(points, min(len(points), _POINTS))]
        axes.plot(*np.transpose(means), alpha=0.5, label="training, with exploration")
    if evaluations:
        steps, scores = ([row[name] for row in evaluations] for name in ("step", "mean_return"))
        axes.plot(steps, scores, marker="o", color="C1", label="evaluation")
    if (baseline := summary.get("baseline_mean_return")) is not None:
        axes.axhline(baseline, color="grey", linestyle="--", label="baseline")
    axes.set_title(title, parse_math=False)
    axes.set(xlabel="steps", ylabel="return")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.25)
    if axes.lines:
        axes.legend(frameon=False)
    return figure


def as_image(figure: ShownFigure) -> str:
    png, title = base64.b64encode(figure._repr_png_()).decode(), figure.axes[0].get_title()
    return f'<img alt="{html.escape(title)}: learning curve" src="data:image/png;base64,{png}">'
