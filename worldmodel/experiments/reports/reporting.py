"""`report`: from run folders to a page, figures and tables."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import matplotlib

from worldmodel.errors import UserError
from worldmodel.experiments.outputs import Cell, Table, output_folder
from worldmodel.experiments.reports import figures
from worldmodel.experiments.reports.curves import RETURN, read_curves
from worldmodel.experiments.reports.grouping import Group, group_runs, split
from worldmodel.experiments.reports.page import Section, write_page
from worldmodel.experiments.reports.published import published
from worldmodel.experiments.reports.statistics import (
    Aggregate,
    aggregate,
    mean_with_interval,
    probability_of_improvement,
)

_DPI = 150
_BANDS = (
    "The mean, with a 95% bootstrap interval over seeds. "
    "Past the shortest unfinished run, each seed is dotted."
)
_AGGREGATE = (
    "The mean of the middle half of all runs' final scores, with a 95% stratified bootstrap "
    "interval. dm_control returns are divided by 1,000. With another time limit or arguments, or "
    "on any other task, 0 and 1 are its lowest and highest evaluation in this report. Intervals "
    "from under five seeds are too narrow."
)
_IMPROVEMENT = (
    "The chance that a run of the method ends higher than a run of the other, on one of the tasks "
    "that both have finished, with a 95% stratified bootstrap interval."
)
_MAX_COMPARED_METHODS = 30


@dataclass(frozen=True)
class Report:
    """`notes` says which runs were left out, and what else to know before comparing."""

    page: Path
    tables: dict[str, Table]
    notes: list[str]

    def __str__(self) -> str:
        shown = [
            str(self.tables[name])
            for name in ("scores", "iqm", "improvement")
            if self.tables[name].rows
        ]
        return "\n\n".join([*shown, f"The report is {self.page}"])


def report(
    *paths: str | os.PathLike[str],
    out: str | os.PathLike[str],
    steps: float | None = None,
    ignore: Sequence[str] = (),
    metric: str = RETURN,
) -> Report:
    """Compare all runs under these folders, at `steps` or else each at its end."""
    if not paths:
        raise UserError("Name the runs to report on, or a folder that holds them.")
    if steps is not None and not 1 <= steps < 2**63:
        raise UserError(f"--steps must be a number of environment steps, not {steps}.")
    notes: list[str] = []
    curves = read_curves(map(Path, paths), None if steps is None else int(steps), metric, notes)
    if not curves:
        raise UserError("\n  ".join(["There is nothing to report.", *notes[:10]]))
    groups = group_runs(curves, [ignore] if isinstance(ignore, str) else ignore, notes)
    aggregates = aggregate(groups, notes)
    tables = {
        "scores": _scores(groups),
        "iqm": _aggregates(aggregates),
        "improvement": _improvements(groups, notes),
        "published": _published(groups),
        "runs": _runs(groups),
    }
    with output_folder(out) as folder:
        for name, table in tables.items():
            table.write_csv(folder / f"{name}.csv")
            table.write_latex(folder / f"{name}.tex")
        _curves(groups).write_csv(folder / "curves.csv")
        drawn = _draw(folder, groups, aggregates)
        label = "Return" if metric == RETURN else metric
        sections = [
            Section(f"{label} against steps", _BANDS, drawn["steps"]),
            Section(
                f"{label} against time",
                "With compiling and evaluation, on each run's machine.",
                drawn["time"],
            ),
            Section("Interquartile mean", _AGGREGATE, drawn.get("iqm"), tables["iqm"]),
            Section("Probability of improvement", _IMPROVEMENT, table=tables["improvement"]),
            Section("Final scores", "Finished runs, with 95% intervals.", table=tables["scores"]),
            Section(
                "Published curves",
                "Points from released learning curves.",
                None,
                tables["published"],
                True,
            ),
            Section("Runs", "Each run in the figures.", None, tables["runs"], True),
        ]
        sections = [part for part in sections if part.figure or (part.table and part.table.rows)]
        title = f"worldmodel report: {len(tables['runs'].rows):,} runs"
        return Report(write_page(folder / "index.html", title, notes, sections), tables, notes)


def _draw(folder: Path, groups: list[Group], aggregates: list[Aggregate]) -> dict[str, Path]:
    colours = figures.colours_of(groups)
    with matplotlib.rc_context(figures.STYLE):
        drawn = {
            "steps": figures.learning_curves(groups, colours, "steps"),
            "time": figures.learning_curves(groups, colours, "seconds"),
        }
        if aggregates:
            drawn["iqm"] = figures.interquartile_means(aggregates, colours)
        for suffix in ("png", "pdf"):
            (folder / f"iqm.{suffix}").unlink(missing_ok=True)  # an earlier report's
            for name, figure in drawn.items():
                figure.savefig(folder / f"{name}.{suffix}", dpi=_DPI)
    return {name: folder / f"{name}.png" for name in drawn}


def _scores(groups: list[Group]) -> Table:
    rows = [
        (group.task, group.method, group.goal, len(group.scores), *mean_with_interval(group.scores))
        for group in groups
        if len(group.scores)
    ]
    return Table(
        ["task", "method", "steps", "seeds", figures.metric_label(groups[0]), "low", "high"], rows
    )


def _aggregates(aggregates: list[Aggregate]) -> Table:
    columns = ["observation", "method", "steps", "tasks", "runs", "iqm", "low", "high", "mean"]
    rows = [
        (row.observation, row.method, row.steps, row.tasks, row.runs, *row.iqm, row.mean)
        for row in aggregates
    ]
    return Table(columns, rows)


def _improvements(groups: list[Group], notes: list[str]) -> Table:
    finished = split((group for group in groups if len(group.scores)), lambda group: group.method)
    scores = {
        method: {group.task: group.scores for group in own} for method, own in finished.items()
    }
    if len(scores) > _MAX_COMPARED_METHODS:
        notes.append(f"With over {_MAX_COMPARED_METHODS} methods, no pairs are compared.")
        scores = {}
    rows = []
    for one, other in combinations(sorted(scores), 2):
        if pairs := [
            (own, scores[other][task]) for task, own in scores[one].items() if task in scores[other]
        ]:
            rows.append((one, other, len(pairs), *probability_of_improvement(pairs)))
    return Table(["method", "over", "tasks", "probability", "low", "high"], rows)


def _published(groups: list[Group]) -> Table:
    rows: list[Sequence[Cell]] = []
    for task, own in split(groups, lambda group: group.task).items():
        curves = published(own[0], max(group.goal for group in own)).values()
        points = sorted((p for curve in curves for p in curve), key=lambda p: (-p.steps, -p[2]))
        rows += [(task, *point) for point in points]
    return Table(["task", "method", "steps", "return", "seeds", "source"], rows)


def _runs(groups: list[Group]) -> Table:
    rows = [
        (curve.name, group.task, group.method, curve.settings["seed"], int(curve.steps[-1]),
         round(curve.seconds[-1]), curve.score)
        for group in groups
        for curve in group.curves
    ]  # fmt: skip
    return Table(
        ["run", "task", "method", "seed", "steps", "seconds", figures.metric_label(groups[0])], rows
    )


def _curves(groups: list[Group]) -> Table:
    rows = [
        (group.task, group.method, curve.settings["seed"], int(step), seconds, value)
        for group in groups
        for curve in group.curves
        for step, seconds, value in zip(curve.steps, curve.seconds, curve.returns, strict=True)
    ]
    return Table(
        ["task", "method", "seed", "steps", "seconds", figures.metric_label(groups[0])], rows
    )
