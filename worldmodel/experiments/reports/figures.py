"""A report's figures."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from worldmodel.experiments.reports.curves import RETURN
from worldmodel.experiments.reports.grouping import Group, split
from worldmodel.experiments.reports.published import Point, published
from worldmodel.experiments.reports.statistics import Aggregate, mean_with_interval

# Names stay text, and publishers refuse the default Type 3 fonts.
STYLE: Any = {"text.parse_math": False, "text.usetex": False, "pdf.fonttype": 42, "font.size": 9}
STYLE |= {"axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}

_MAX_POINTS = 100
_ALWAYS_DRAWN = {"DreamerV3": "s", "TD-MPC2": "^"}  # with their markers
_PANEL = (3.4, 2.6)  # inches
Colours = dict[str, Any]


def metric_label(group: Group) -> str:
    return "return" if (metric := group.curves[0].metric) == RETURN else metric


def colours_of(groups: Sequence[Group]) -> Colours:
    # The project's own agent keeps the first colour from report to report.
    methods = sorted({group.method for group in groups}, key=lambda m: ("planet_sac" not in m, m))
    if len(methods) <= 10:
        return {method: colormaps["tab10"](index) for index, method in enumerate(methods)}
    return dict(zip(methods, colormaps["turbo"](np.linspace(0, 1, len(methods))), strict=True))


def learning_curves(
    groups: Sequence[Group], colours: Colours, axis: Literal["steps", "seconds"]
) -> Figure:
    """A panel for each task, above one legend."""
    tasks = split(groups, lambda group: group.task)
    columns = min(len(tasks), max(3, math.ceil(math.sqrt(len(tasks)))))
    figure, legend = Figure(), {}
    rows = math.ceil(len(tasks) / columns)
    references: dict[str, Any] = {}
    for index, (task, own) in enumerate(tasks.items(), 1):
        axes = figure.add_subplot(rows, columns, index)
        axes.set_title(textwrap.fill(task, 40), fontsize=9, y=1)
        for group in own:
            legend[group.method] = _draw_group(axes, group, colours[group.method], axis)
        if axis == "steps":
            end = max(curve.steps[-1] for group in own for curve in group.curves)
            references |= _draw_published(axes, published(own[0], end))
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set_xlabel("environment steps" if axis == "steps" else "seconds")
        axes.set_ylabel(metric_label(own[0]) if (index - 1) % columns == 0 else "")
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    entries = {method: legend[method] for method in colours} | dict(sorted(references.items()))
    _lay_out(figure, rows, columns, entries)
    return figure


def interquartile_means(aggregates: Sequence[Aggregate], colours: Colours) -> Figure:
    kinds = split(aggregates, lambda row: row.observation)
    heights = [0.9 + 0.35 * len(rows) for rows in kinds.values()]
    figure = Figure(figsize=(8, sum(heights)), layout="constrained")
    panels = figure.subplots(len(kinds), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (observation, rows) in zip(panels, kinds.items(), strict=True):
        rows = sorted(rows, key=lambda row: row.iqm.value)
        for place, row in enumerate(rows):
            colour = colours[row.method]
            axes.plot(
                row.iqm[1:], [place] * 2, color=colour, lw=12, alpha=0.4, solid_capstyle="butt"
            )
            axes.plot(row.iqm.value, place, "|", color=colour, markersize=16, markeredgewidth=2.5)
        axes.set_yticks(range(len(rows)), [textwrap.fill(row.method, 50) for row in rows])
        axes.set(ylim=(-0.6, len(rows) - 0.4), xlim=(-0.02, 1.02))
        axes.set_xlabel(
            f"interquartile mean of normalised scores; {observation}, tasks: {rows[0].tasks}"
        )
    return figure


def _draw_group(axes: Axes, group: Group, colour: Any, axis: str) -> Any:
    """The mean and its interval where every seed has been evaluated; beyond, each seed dotted."""
    steps = min((curve.steps for curve in group.curves), key=lambda steps: steps[-1])
    steps = steps[np.unique(np.linspace(0, len(steps) - 1, _MAX_POINTS).round().astype(int))]
    returns = np.array([curve.at(steps, curve.returns) for curve in group.curves])
    places = np.mean([curve.at(steps, getattr(curve, axis)) for curve in group.curves], 0)
    mean, low, high = np.array([mean_with_interval(seeds) for seeds in returns.T]).T
    axes.fill_between(places, low, high, color=colour, alpha=0.2, linewidth=0)
    if len(group.scores) < len(group.curves):
        for curve in group.curves:
            later = curve.steps >= steps[-1]
            axes.plot(getattr(curve, axis)[later], curve.returns[later], ":", color=colour, lw=1)
    return axes.plot(places, mean, color=colour, marker="o" if len(steps) <= 12 else "", ms=2.5)[0]


def _draw_published(axes: Axes, curves: dict[str, list[Point]]) -> dict[str, Any]:
    """Two well-known methods, and at each step the best of all."""
    points = [point for curve in curves.values() for point in curve]
    best = [
        max(rivals, key=lambda point: point.mean_return)
        for _, rivals in sorted(split(points, lambda point: point.steps).items())
    ]
    drawn = {f"{name}, published": (curves.get(name), mark) for name, mark in _ALWAYS_DRAWN.items()}
    handles = {}
    for label, (curve, marker) in (drawn | {"best published": (best, "*")}).items():
        if curve:
            steps, returns = zip(*((p.steps, p.mean_return) for p in curve), strict=True)
            (handles[label],) = axes.plot(
                steps, returns, "--", marker=marker, color="0.35", lw=0.7, mfc="none", ms=6
            )
    return handles


def _lay_out(figure: Figure, rows: int, columns: int, legend: dict[str, Any]) -> None:
    """In inches: matplotlib's own layout would draw every panel several times over."""
    width = max(6, _PANEL[0] * columns)
    labels = [textwrap.fill(label, int(13 * width)) for label in legend]
    across = max(1, min(len(labels), int(width / (0.6 + 0.075 * max(map(len, labels))))))
    lines = math.ceil(len(labels) / across) + sum(label.count("\n") for label in labels)
    below = 0.65 + 0.2 * lines
    height = _PANEL[1] * rows + below
    figure.set_size_inches(width, height)
    margins = {"left": 0.7 / width, "right": 1 - 0.25 / width, "top": 1 - 0.5 / height}
    figure.subplots_adjust(**margins, bottom=below / height, wspace=0.22, hspace=0.5)
    figure.legend(legend.values(), labels, loc="lower center", ncols=across)
