"""Reasons to doubt a comparison that its intervals do not show."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from prefect_sweep.core.analysis.speedups import Measured, is_unrankable
from prefect_sweep.core.analysis.statistics import count_outliers
from prefect_sweep.core.spec.sweep import TOTAL_RUNTIME
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import label
from prefect_sweep.core.wording import count


class Placement(NamedTuple):
    """Where and when a job's command ran."""

    host: str | None
    cpu_model: str | None
    cores: str | None  # those that it was allowed on, like `0-3,8`
    start: float | None
    end: float | None


def cautions(
    plan: StoredPlan, points: Sequence[Measured], placements: Sequence[Placement]
) -> Iterator[str]:
    """Yields a sentence for each reason to doubt a run's comparison, if it seeks a winner."""
    if not plan.seeks_winner:
        return
    # A metric that is no timing, and is the same in every repeat, is taken not to depend on the
    # machine.
    varies = any(len(set(point.samples)) > 1 for point in points)
    if varies or plan.compare in ("wall_time", "cpu_time", TOTAL_RUNTIME):
        yield from _machine_cautions(plan, placements)
    if with_outliers := [point for point in points if count_outliers(point.samples + point.fresh)]:
        named = "; ".join(label(point.parameters) for point in with_outliers[:3])
        if len(with_outliers) > 3:
            named += "; ..."
        how_many = count(len(with_outliers), "point")
        yield f"There are outliers in {how_many} ({named}). They are kept."
    if any(is_unrankable(plan, point) for point in points):
        yield f"Where {plan.compare} is zero or less, points cannot be ranked by their ratios."
    if unchecked := sum(point.unchecked for point in points):
        yield f"{count(unchecked, 'job')} not checked against the baseline, so not compared."
    if plan.adaptive:
        yield "Repeats stopped early, which biases every interval but a confirmed winner's."


def _machine_cautions(plan: StoredPlan, placements: Sequence[Placement]) -> Iterator[str]:
    """Yields a sentence if jobs competed for cores, and one if their CPU models differed."""
    if crowded := _count_crowded(placements):
        advice = ""
        if not plan.exclusive:
            advice = "; for timings, set `exclusive: true` and run with --fresh"
        yield f"{count(crowded, 'job')} shared cores with others of this run{advice}."
    models = Counter(placement.cpu_model for placement in placements if placement.cpu_model)
    if len(models) > 1:
        listed = ", ".join(f"{model} ({n})" for model, n in models.most_common(4))
        yield f"The jobs ran on different CPU models: {listed}."


@lru_cache(maxsize=1024)
def _cores(listing: str) -> frozenset[int]:
    """Returns the numbers of the cores in a list such as `0-3,8`."""
    spans = re.findall(r"([0-9]{1,4})(?:-([0-9]{1,4}))?", listing)
    return frozenset(n for first, last in spans for n in range(int(first), int(last or first) + 1))


def _count_crowded(placements: Sequence[Placement]) -> int:
    """Counts the jobs whose command ran while another's did, on a core that both were allowed on.

    It goes through the jobs in the order of their starts, and keeps those that are still running.
    Jobs whose cores are unknown are taken to be on core 0.
    """
    # For each host and list of cores: the end and the index of the job that runs there longest.
    latest: dict[str | None, dict[str, tuple[float, int]]] = defaultdict(dict)
    crowded: set[int] = set()
    timed = (
        (placement.start, placement.end, index, placement)
        for index, placement in enumerate(placements)
        if placement.start and placement.end
    )
    for start, end, index, placement in sorted(timed):
        ours = placement.cores or "0"
        running = latest[placement.host]
        for theirs, (until, other) in list(running.items()):
            if until <= start:
                del running[theirs]
            elif _cores(ours) & _cores(theirs):
                crowded |= {index, other}
        running[ours] = max(running.get(ours, (0, 0)), (end, index))
    return len(crowded)
