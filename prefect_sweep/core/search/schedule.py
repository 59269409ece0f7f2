"""Decides what a search runs next: it explores, races the leaders, and confirms one winner."""

from collections.abc import Sequence
from random import Random
from typing import Literal, NamedTuple

from prefect_sweep.core.search.domain import Domain, Position, Trial
from prefect_sweep.core.search.draws import draw_untried
from prefect_sweep.core.search.race import leaders


class Explore(NamedTuple):
    """A new trial, with one round."""

    position: Position


class Repeat(NamedTuple):
    """More rounds of a trial. If it `confirms`, they are for fresh samples."""

    trial: int  # its index among the trials
    rounds: int
    confirms: bool


def fewest_rounds(has_baseline: bool) -> int:
    """Returns the smallest budget: two trials, and two fresh samples of each that is confirmed."""
    return 6 if has_baseline else 4


def next_steps(
    domain: Domain,
    trials: Sequence[Trial],
    *,
    baseline: int | None,
    spent: int,
    left: int,
    free: int,
    parallel: int,
    seed: int,
    method: Literal["auto", "random"],
) -> list[Explore | Repeat]:
    """Returns the rounds to add now. No rounds, while none is pending, end the search."""
    if left <= 0 or any(trial.confirming for trial in trials):
        return []
    against = baseline is not None and trials[baseline].can_win
    reserve = max(2, min((spent + left) // 25, 20)) * (1 if baseline is None else 2)
    if left > reserve:
        tried = {trial.position for trial in trials if trial.position is not None}
        count = max(0, min(free, left - reserve))
        positions = draw_untried(domain, tried, count, Random(f"{seed} {spent}"))
        if positions or not count:
            return [Explore(position) for position in positions]
    ranked = leaders(trials)
    if not ranked or any(trial.pending for trial in trials):
        return []
    rounds = min(left, reserve)
    if baseline is None or not against or ranked[0] == baseline or rounds < 4:
        return [Repeat(ranked[0], rounds, True)]
    return [Repeat(ranked[0], rounds - rounds // 2, True), Repeat(baseline, rounds // 2, True)]
