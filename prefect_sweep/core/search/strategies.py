"""Chooses the strategies that a plan asks for."""

from prefect_sweep.core.search.adaptive_repeats import AdaptiveRepeats
from prefect_sweep.core.search.second_look import Judge, SecondLook
from prefect_sweep.core.search.strategy import Strategy
from prefect_sweep.core.stored_plan import StoredPlan


def strategies_of(plan: StoredPlan, judge: Judge | None = None) -> list[Strategy]:
    """Returns them in order: each is asked only once those before it want no more jobs.

    `judge` is given for a run that is to take a second look at regressions.
    """
    strategies: list[Strategy] = []
    if plan.adaptive:
        strategies.append(AdaptiveRepeats(plan, plan.adaptive))
    if judge:
        strategies.append(SecondLook(plan, judge))
    return strategies
