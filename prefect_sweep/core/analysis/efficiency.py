"""Parallel efficiency: how much of the ideal gain a point gets from more processors.

Points that differ only in their *count* of processors form a *curve*, and each is compared with its
*partner*, the one with the smallest count.

| Scaling | The work | Ideally, twice the count |
|---|---|---|
| Strong | Stays the same | Halves the time, and doubles a rate |
| Weak | Grows with the count | Leaves the time as it is, and doubles a rate |

A point's efficiency is its gain over its partner, as a share of that ideal.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from prefect_sweep.core.analysis.groups import Measured, key_of, without
from prefect_sweep.core.analysis.metric_kinds import Kind, kind_of_compared
from prefect_sweep.core.analysis.statistics import Scale, ratio
from prefect_sweep.core.spec.scaling import Scaling
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import Plain
from prefect_sweep.core.wording import one_line

# Names of parameters that count processors, such as `threads`, `n_cores` and `OMP_NUM_THREADS`.
_COUNTS = re.compile(r"(?i)(omp_)?(n|n_|num_?)?(threads|nodes|cores|cpus|procs|ranks|tasks)")
_WEAK = "`scaling: {{parameter: {}, weak: true}}`"


class Curve(NamedTuple):
    """Points at two or more counts."""

    shared: dict[str, Plain]  # the values that they have in common
    counts: dict[int, float]  # by each point's index in the list of all points


def scaling_of(plan: StoredPlan) -> Scaling | None:
    """Returns the spec's `scaling`, or else a guess at strong scaling where that is safe."""
    if plan.stated_scaling:
        return plan.stated_scaling
    name = _guessed_count(plan)
    if name is None or _is_multiplied(plan, name):
        return None
    return Scaling(parameter=name)


def _guessed_count(plan: StoredPlan) -> str | None:
    """The first varied parameter that nodes, tasks or CPUs are set to, or that is named so."""
    if not plan.seeks_winner or plan.search or kind_of_compared(plan) is Kind.OTHER:
        return None
    asked = (plan.resources.nodes, plan.resources.tasks, plan.resources.cpus)
    matches = (re.fullmatch(r"\{\{\s*(\w+)\s*\}\}", text) for text in asked if text)
    names = [match[1] for match in matches if match]
    names += [name for name in plan.parameters if _COUNTS.fullmatch(name)]
    return next((name for name in names if name in plan.varied), None)


def _is_multiplied(plan: StoredPlan, name: str) -> bool:
    """Whether a job multiplies by this parameter, so that its work may grow with it."""
    texts = [*plan.setup, plan.build, plan.command, *plan.env.values()]
    product = re.compile(rf"\b{name}\s*(\}}\}}\s*)?\*|\*\s*(\{{\{{\s*)?{name}\b")
    return any(product.search(text) for text in texts if isinstance(text, str))


def curves(plan: StoredPlan, points: Sequence[Mapping[str, Plain]]) -> list[Curve]:
    """Divides points, given by their parameters, into curves. One with no partner is in none."""
    if not (scaling := scaling_of(plan)):
        return []
    changing = set(scaling.names)
    if scaling.weak:
        changing |= _growing_with(changing, points)
    found: dict[str, Curve] = {}
    for index, parameters in enumerate(points):
        if count := scaling.count_at(parameters):
            shared = without(parameters, changing)
            found.setdefault(key_of(shared), Curve(shared, {})).counts[index] = count
    return [curve for curve in found.values() if len(set(curve.counts.values())) > 1]


def _growing_with(counting: set[str], points: Sequence[Mapping[str, Plain]]) -> set[str]:
    """The parameters that go along with the count, as a size does by `together` or in a table.

    Such a one is not needed to tell any two points apart. Where a size and a label for its series
    could each do that, the label stays, as the one with fewer values.
    """
    names = {name for point in points for name in point} - counting
    values = {name: len({repr(point.get(name)) for point in points}) for name in sorted(names)}
    growing: set[str] = set()
    for name in sorted(values, key=lambda name: -values[name]):
        rest = {key_of(without(point, growing | {name})) for point in points}
        if values[name] > 1 and len(rest) == len(points):
            growing.add(name)
    return growing


def efficiencies(plan: StoredPlan, points: Sequence[Measured]) -> list[float | None]:
    """Returns each point's parallel efficiency, where 1 is ideal, or None where it has none."""
    found: list[float | None] = [None] * len(points)
    for curve in curves(plan, [point.parameters for point in points]):
        least = min(curve.counts.values())
        partner = _partner_samples(plan, curve, points)
        for index, count in curve.counts.items():
            ours = points[index].samples
            gain = ratio(ours, partner) if plan.higher_is_better else ratio(partner, ours)
            if gain:
                found[index] = gain.value / ideal_gain(plan, count / least)
    return found


def ideal_gain(plan: StoredPlan, times_as_many: float) -> float:
    """Returns how many times better the metric would ideally be with so many more processors.

    Under weak scaling a time stays the same, but a rate, such as zones per second, still grows.
    """
    if plan.scales_weakly and not plan.higher_is_better:
        return 1.0
    return times_as_many


def _smallest(curve: Curve, points: Sequence[Measured]) -> list[Measured]:
    """The points with a curve's smallest count. 1 rank of 2 threads has that of 2 ranks of 1."""
    least = min(curve.counts.values())
    return [points[index] for index, count in curve.counts.items() if count == least]


def _partner_samples(plan: StoredPlan, curve: Curve, points: Sequence[Measured]) -> list[float]:
    """The samples of the best point with the smallest count, or none if none are all positive."""
    usable = [
        point.samples
        for point in _smallest(curve, points)
        if point.samples and Scale.for_samples(point.samples) is Scale.LOGARITHMIC
    ]
    best = max if plan.higher_is_better else min
    return best(usable, key=lambda samples: Scale.LOGARITHMIC.moments(samples).mean, default=[])


def why_blank(plan: StoredPlan, points: Sequence[Measured]) -> Iterator[str]:
    """Yields sentences on why points have no efficiency, where a reader would expect one."""
    if not (scaling := scaling_of(plan)):
        if name := _guessed_count(plan):
            yield (
                f"There is no efficiency, since the jobs multiply by {name}. If their work grows "
                f"with it, set {_WEAK.format(name)}; if not, `scaling: {name}`."
            )
        return
    found = curves(plan, [point.parameters for point in points])
    alone = len(points) - sum(len(curve.counts) for curve in found)
    if alone and plan.stated_scaling:
        text = (
            f"There is no efficiency for {alone:,} of {len(points):,} points, since no point "
            f"differs from them only in {scaling.expression}."
        )
        if not scaling.weak:
            text += f" If the work grows with it, set {_WEAK.format(scaling.expression)}."
        yield text
    if without_ratio := sum(_count_without_ratio(plan, curve, points) for curve in found):
        yield (
            f"There is no efficiency for {without_ratio:,} of {len(points):,} points. It takes a "
            f"{one_line(plan.compare)} above zero, both there and at the smallest "
            f"{scaling.expression}."
        )


def _count_without_ratio(plan: StoredPlan, curve: Curve, points: Sequence[Measured]) -> int:
    """Counts a curve's points that have samples, but for good no ratio to their partner's."""
    samples = [points[index].samples for index in curve.counts if points[index].samples]
    has_run = all(point.samples or point.missing for point in _smallest(curve, points))
    if has_run and not _partner_samples(plan, curve, points):
        return len(samples)
    return sum(1 for own in samples if min(own) <= 0)
