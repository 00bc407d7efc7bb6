"""A run or an explanation as a figure, and as HTML for a notebook."""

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

    def png(self, software: str = "tfrl") -> bytes:
        png = io.BytesIO()
        self.savefig(png, format="png", dpi=90, metadata={"Software": software})
        return png.getvalue()

    def _repr_png_(self) -> bytes:
        return self.png()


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


def action_map(inputs: list[Any], actions: list[Any], visited: list[list[float]]) -> ShownFigure:
    """Each of `inputs` and `actions` is a name and its values. The dots are states that came up."""
    figure = ShownFigure(figsize=(2 + 3.5 * len(actions), 3.6), layout="constrained")
    panels = figure.subplots(1, len(actions), squeeze=False)[0]
    for axes, (name, values) in zip(panels, actions, strict=True):
        axes.set_xlabel(inputs[0][0], parse_math=False)
        axes.set_ylabel(inputs[1][0] if len(inputs) > 1 else name, parse_math=False)
        if len(inputs) == 1:
            axes.plot(inputs[0][1], values[0], marker=".")
            continue
        mesh = axes.pcolormesh(inputs[0][1], inputs[1][1], values, shading="nearest")
        axes.autoscale(False)
        axes.scatter(*visited, s=7, color="white", edgecolors="black", linewidths=0.3)
        figure.colorbar(mesh).set_label(name, parse_math=False)
    return figure


def as_image(figure: ShownFigure, description: str = "") -> str:
    png = base64.b64encode(figure.png()).decode()
    description = description or f"{figure.axes[0].get_title()}: learning curve"
    return f'<img alt="{html.escape(description)}" src="data:image/png;base64,{png}">'
