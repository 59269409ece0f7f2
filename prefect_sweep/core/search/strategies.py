"""Chooses the strategy that a plan asks for."""

from prefect_sweep.core.search.adaptive_repeats import AdaptiveRepeats
from prefect_sweep.core.search.strategy import Strategy
from prefect_sweep.core.stored_plan import StoredPlan


def strategy_of(plan: StoredPlan) -> Strategy | None:
    """Returns the plan's strategy, or None if all of its jobs are known from the start."""
    if plan.adaptive:
        return AdaptiveRepeats(plan, plan.adaptive)
    return None
