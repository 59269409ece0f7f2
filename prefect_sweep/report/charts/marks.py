"""What a chart shows of each point, and which points it keeps if it cannot show them all."""

from collections.abc import Callable, Sequence
from enum import Enum
from typing import NamedTuple, TypeVar

from prefect_sweep.core.analysis.groups import groups
from prefect_sweep.core.analysis.statistics import Estimate, Scale
from prefect_sweep.core.results import PointResult, Rank, SweepResult
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import Plain

T = TypeVar("T")
LARGEST = 1e100  # an axis cannot span much more


class Quantity(Enum):
    """What a chart's scale measures. Each one's value is the title of such a chart."""

    SPEEDUP = "Speedups"
    DIFFERENCE = "Differences"
    MEAN = "Measurements"


class Mark(NamedTuple):
    """A point or a configuration as it is drawn: a value, with a bar from `low` to `high`."""

    parameters: dict[str, Plain]
    value: float
    low: float
    high: float
    rank: Rank | None = None
    group: int = 0  # the marks of one group are compared with each other
    is_baseline: bool = False


class Marks(NamedTuple):
    """The marks of all the points that have a value of one quantity."""

    quantity: Quantity
    higher_is_better: bool
    marks: list[Mark]

    def cost(self, mark: Mark) -> float:
        """The best mark has the lowest cost."""
        return -mark.value if self.higher_is_better else mark.value


def marks_of(plan: StoredPlan, result: SweepResult) -> Marks:
    """Returns a mark for each point that can be drawn.

    They show speedups if the points have those. If a value of zero or less rules out any, all show
    their difference from the baseline. Without either, they show the compared metric's mean.
    """
    points = result.points
    quantity = Quantity.MEAN
    if any(point.difference for point in points):
        quantity = Quantity.DIFFERENCE
    elif any(point.speedup for point in points):
        quantity = Quantity.SPEEDUP
    marks = []
    for number, group in enumerate(groups(plan, [point.parameters for point in points])):
        baseline = None if group.baseline is None else points[group.baseline]
        for index in group.members:
            point = points[index]
            estimate = _estimate(quantity, plan.compare, point, baseline)
            if mark := mark_of(quantity, point.parameters, estimate):
                is_baseline = point is baseline
                marks.append(mark._replace(rank=point.rank, group=number, is_baseline=is_baseline))
    return Marks(quantity, quantity is Quantity.SPEEDUP or plan.higher_is_better, marks)


def _estimate(
    quantity: Quantity, metric: str, point: PointResult, baseline: PointResult | None
) -> Estimate | None:
    if quantity is Quantity.SPEEDUP:
        return point.speedup
    if not (summary := point.metrics.get(metric)):
        return None
    if quantity is Quantity.MEAN:
        return Scale.LINEAR.estimate(summary.mean, summary.sd)
    if point.difference or not point.speedup or not baseline:
        return point.difference
    # Its own group is all positive, and so the analysis has given it a speedup only.
    if point is baseline:
        return Estimate(0, None, None)
    sides = (Scale.LINEAR.moments(each.metrics[metric].samples) for each in (point, baseline))
    return Scale.LINEAR.gap(*sides)


def mark_of(
    quantity: Quantity, parameters: dict[str, Plain], estimate: Estimate | None
) -> Mark | None:
    """Returns the mark for an estimate, or None if there is none that an axis could hold."""
    least = 1 / LARGEST if quantity is Quantity.SPEEDUP else -LARGEST
    if estimate is None or not least < estimate.value < LARGEST:
        return None
    if estimate.low is None or estimate.high is None:
        return Mark(parameters, estimate.value, estimate.value, estimate.value)
    return Mark(parameters, estimate.value, max(estimate.low, least), min(estimate.high, LARGEST))


def spread(items: Sequence[T], most: int, keep: Callable[[T], bool] | None = None) -> list[T]:
    """Returns at most `most` of the items, in their order: the first, the last, and evenly between.

    Given items that run from the best to the worst, it is as fair to either end. The first few that
    `keep` is true of are among them too.
    """
    if len(items) <= most:
        return list(items)
    wanted = [index for index, item in enumerate(items) if keep and keep(item)]
    kept = set(wanted[: most - 1])
    others = [index for index in range(len(items)) if index not in kept]
    room = most - len(kept)
    if room == 1:
        kept.add(others[-1])
    elif 0 in kept:  # the first is there already, so the even steps start from it
        kept.update(others[round(step * len(others) / room) - 1] for step in range(1, room + 1))
    else:
        kept.update(others[round(step * (len(others) - 1) / (room - 1))] for step in range(room))
    return [items[index] for index in sorted(kept)]
