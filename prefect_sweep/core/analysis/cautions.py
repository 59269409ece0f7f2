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
    if not plan.seeks_winner:
        return
    varies = any(len(set(point.samples)) > 1 for point in points)
    if varies or plan.compare in ("wall_time", "cpu_time", TOTAL_RUNTIME):
        if crowded := _count_crowded(placements):
            advice = (
                ""
                if plan.exclusive
                else "; for timings, set `exclusive: true` and run with --fresh"
            )
            yield f"{count(crowded, 'job')} shared cores with others of this run{advice}."
        models = Counter(placement.cpu_model for placement in placements if placement.cpu_model)
        if len(models) > 1:
            listed = ", ".join(f"{model} ({n})" for model, n in models.most_common(4))
            yield f"The jobs ran on different CPU models: {listed}."
    if odd := [point for point in points if count_outliers(point.samples + point.fresh)]:
        named = "; ".join(label(point.parameters) for point in odd[:3]) + "; ..." * (len(odd) > 3)
        yield f"There are outliers in {count(len(odd), 'point')} ({named}). They are kept."
    if any(is_unrankable(plan, point) for point in points):
        yield f"Where {plan.compare} is zero or less, points cannot be ranked by their ratios."
    if unchecked := sum(point.unchecked for point in points):
        yield f"{count(unchecked, 'job')} not checked against the baseline, so not compared."
    if plan.adaptive:
        yield "Repeats stopped early, which biases every interval but a confirmed winner's."


@lru_cache(maxsize=1024)
def _cores(listing: str) -> frozenset[int]:
    spans = re.findall(r"([0-9]{1,4})(?:-([0-9]{1,4}))?", listing)
    return frozenset(n for first, last in spans for n in range(int(first), int(last or first) + 1))


def _count_crowded(placements: Sequence[Placement]) -> int:
    """Jobs whose command ran while another's did, on a core that both were allowed on."""
    latest: dict[str | None, dict[str, tuple[float, int]]] = defaultdict(dict)
    crowded: set[int] = set()
    timed = ((s.start, s.end, at, s) for at, s in enumerate(placements) if s.start and s.end)
    for start, end, at, placement in sorted(timed):
        ours, running = placement.cores or "0", latest[placement.host]
        for theirs, (until, other) in list(running.items()):
            if until <= start:
                del running[theirs]
            elif _cores(ours) & _cores(theirs):
                crowded |= {at, other}
        running[ours] = max(running.get(ours, (0, 0)), (end, at))
    return len(crowded)
