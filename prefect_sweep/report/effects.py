"""Which parameters matter in a run. `core/analysis/effects.py` has the method."""

import math
from collections.abc import Sequence
from statistics import fmean

from prefect_sweep.core.analysis.effects import Effect, effects
from prefect_sweep.core.analysis.groups import Measured, case_names, key_of, only
from prefect_sweep.core.analysis.statistics import Scale
from prefect_sweep.core.spec.drawn import conditions_of
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.wording import one_line
from prefect_sweep.report.columns import Column, Listing

NONE_STANDS_OUT = "No parameter's effect stands out from the noise."


def effects_of(plan: StoredPlan, points: Sequence[Measured]) -> list[Effect]:
    """The effects on the compared metric, from the points whose samples can be trusted.

    The cases of a suite, and the other parameters of a search, are not what is being chosen. So
    each sample counts by its distance from the mean of those that share them.
    """
    usable = [point for point in points if point.can_win]
    given = case_names(plan, [point.parameters for point in usable])
    if plan.search:
        given = [name for name in plan.parameters if name not in plan.searched]
    conditional = conditions_of(plan.search.parameters) if plan.search else {}
    scale = Scale.for_samples(sample for point in usable for sample in point.samples)
    sign = -1 if plan.higher_is_better else 1
    rows, costs, keys = [], [], []
    by_key: dict[str, list[float]] = {}
    for point in usable:
        row = {n: v for n, v in point.parameters.items() if not (n in conditional and v == [])}
        key = key_of(only(point.parameters, given))
        for sample in point.samples:
            cost = sign * (math.log(sample) if scale is Scale.LOGARITHMIC else sample)
            rows.append(row)
            costs.append(cost)
            keys.append(key)
            by_key.setdefault(key, []).append(cost)
    means = {key: fmean(own) for key, own in by_key.items()}
    centred = [cost - means[key] for cost, key in zip(costs, keys, strict=True)]
    return effects(rows, centred, [name for name in plan.parameters if name not in given])


def effects_listing(plan: StoredPlan, found: Sequence[Effect]) -> Listing:
    """A row for each parameter, the largest share first."""
    shares = [effect.share for effect in found]
    note = (
        f"A share is the part of the variation in {one_line(plan.compare)} that a parameter "
        f"explains by itself. The other {max(0, 1 - sum(shares)):.0%} is noise, or comes from "
        "parameters that act together, or that vary together in these points."
    )
    values = [effect.best_value for effect in found]
    share = Column("share", shares, [f"{s:.0%}" for s in shares], highest_first=True, notes=[note])
    columns = [
        Column("parameter", [effect.parameter for effect in found], is_figure=False),
        share,
        Column("best_value", values, [one_line(v) or "off" for v in values], "best value"),
    ]
    return Listing(columns, len(found), [share])
