"""Points on the learning curves that other projects have released, each with its source."""

import csv
from functools import cache
from importlib import resources
from typing import NamedTuple

from worldmodel.experiments.reports.grouping import Group, split


class Point(NamedTuple):
    method: str
    steps: int
    mean_return: float
    seeds: int | None  # not every paper says
    source: str


def published(group: Group, steps: float) -> dict[str, list[Point]]:
    """Each method's curve on the group's task and kind of observation, up to this step."""
    points = _points().get((group.observation, group.suite_task), [])
    reached = sorted((point for point in points if point.steps <= steps), key=lambda p: p.steps)
    return split(reached, lambda point: point.method)


@cache
def _points() -> dict[tuple[str, str | None], list[Point]]:
    text = (resources.files(__package__) / "published.csv").read_text(encoding="utf-8")
    points: dict[tuple[str, str | None], list[Point]] = {}
    for row in csv.DictReader(text.splitlines()):
        numbers = int(row["env_steps"]), float(row["mean_return"])
        seeds = int(row["seeds"]) if row["seeds"] else None
        point = Point(row["method"], *numbers, seeds, row["source"])
        points.setdefault((row["observation"], row["task"]), []).append(point)
    return points
