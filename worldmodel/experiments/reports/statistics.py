"""Means over seeds and interquartile means over tasks, with bootstrap intervals.

The aggregate and the probability of improvement are those of Agarwal et al. (arXiv 2108.13264).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from worldmodel.experiments.reports.grouping import Group, split

_RESAMPLES = 2_000
_PERCENTILES = (2.5, 97.5)
_SUITE_RANGE = (0.0, 1000.0)


class Estimate(NamedTuple):
    """With a 95% interval, which is NaN where one seed cannot give one."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Aggregate:
    observation: str
    method: str
    steps: str
    tasks: int
    runs: int
    iqm: Estimate
    mean: float


def mean_with_interval(values: np.ndarray) -> Estimate:
    if len(values) < 2:
        return Estimate(float(values.mean()), np.nan, np.nan)
    means = _resample(values, np.random.default_rng(0)).mean(-1)
    return Estimate(float(values.mean()), *np.percentile(means, _PERCENTILES).tolist())


def interquartile_mean(tasks: Sequence[np.ndarray]) -> Estimate:
    """Of all runs' scores. The bootstrap is stratified: seeds are redrawn within each task."""
    value = float(_middle_mean(np.concatenate(tasks)))
    if min(map(len, tasks)) < 2:
        return Estimate(value, np.nan, np.nan)
    rng = np.random.default_rng(0)
    resamples = np.concatenate([_resample(scores, rng) for scores in tasks], -1)
    return Estimate(value, *np.percentile(_middle_mean(resamples), _PERCENTILES).tolist())


def aggregate(groups: Sequence[Group], notes: list[str]) -> list[Aggregate]:
    """For each kind of observation, over the tasks of the method that has finished the most."""
    ranges = {task: _range(own) for task, own in split(groups, lambda group: group.task).items()}
    finished = [group for group in groups if len(group.scores)]
    aggregates = []
    for observation, kind in split(finished, lambda group: group.observation).items():
        methods = split(kind, lambda group: group.method)
        tasks = max(({group.task for group in own} for own in methods.values()), key=len)
        if others := sorted({group.task for group in kind} - tasks):
            notes.append(f"The aggregate on {observation} leaves out: {'; '.join(others)}.")
        if scaled := sorted({g.task for g in kind if not g.scores_up_to_1000} & tasks):
            notes.append(f"Scaled by this report's own lowest and highest: {'; '.join(scaled)}.")
        budgets = set()
        for method, own in sorted(methods.items()):
            own = [group for group in own if group.task in tasks]
            if missing := sorted(tasks - {group.task for group in own}):
                notes.append(
                    f"{method} is not aggregated: it has no score on {'; '.join(missing)}."
                )
                continue
            scores = [
                (group.scores - ranges[group.task][0]) / (np.ptp(ranges[group.task]) or 1)
                for group in own
            ]
            goals = sorted({group.goal for group in own})
            steps = " or ".join(f"{goal:,}" for goal in goals)
            budgets.add(tuple(group.goal for group in own))
            mean = float(np.mean([task.mean() for task in scores]))
            counts = len(scores), sum(map(len, scores))
            aggregates.append(
                Aggregate(observation, method, steps, *counts, interquartile_mean(scores), mean)
            )
        if len(budgets) > 1:
            notes.append(f"On {observation}, methods ran for different steps. See --steps.")
    return aggregates


def probability_of_improvement(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> Estimate:
    """That a run of one method beats a run of another, on a task drawn at random. Ties count half.

    There is a pair of arrays of scores for each task.
    """

    def chance(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        return (np.sign(ours[..., None] - theirs[..., None, :]).mean((-2, -1)) + 1) / 2

    value = float(np.mean([chance(*pair) for pair in pairs]))
    if min(len(scores) for pair in pairs for scores in pair) < 2:
        return Estimate(value, np.nan, np.nan)
    rng = np.random.default_rng(0)
    redrawn = [chance(_resample(ours, rng), _resample(theirs, rng)) for ours, theirs in pairs]
    return Estimate(value, *np.percentile(np.mean(redrawn, 0), _PERCENTILES).tolist())


def _range(groups: Sequence[Group]) -> tuple[float, float]:
    if groups[0].scores_up_to_1000:
        return _SUITE_RANGE
    returns = np.concatenate([curve.returns for group in groups for curve in group.curves])
    return returns.min(), returns.max()


def _resample(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.choice(values, (_RESAMPLES, len(values)))


def _middle_mean(values: np.ndarray) -> np.ndarray:
    from scipy.stats import trim_mean

    return trim_mean(values, 0.25, axis=-1)
