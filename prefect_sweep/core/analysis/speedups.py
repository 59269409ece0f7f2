"""From each point's samples to the figures of a run: speedups, differences and winners."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from prefect_sweep.core.analysis.contests import Contest, point_contests, suite_contests
from prefect_sweep.core.analysis.groups import Measured, key_of
from prefect_sweep.core.analysis.statistics import Estimate, Speedup
from prefect_sweep.core.results import Overall, Rank, Winner
from prefect_sweep.core.stored_plan import StoredPlan


@dataclass
class Analysis:
    """What the samples of a run's points show. Points are named by their indices."""

    speedups: list[Speedup | None]
    differences: list[Estimate | None]
    winners: list[Winner] = field(default_factory=list)  # of each group that has one
    # Only for a suite:
    overall: list[Overall] = field(default_factory=list)
    overall_winners: list[Winner] = field(default_factory=list)


def analyse(plan: StoredPlan, points: Sequence[Measured]) -> Analysis:
    """Compares each point with its baseline and its rivals, and each configuration of a suite."""
    analysis = Analysis([None] * len(points), [None] * len(points))
    for contest in point_contests(plan, points):
        winner = contest.winner() if plan.seeks_winner else None
        if winner:
            analysis.winners.append(winner)
        for contender, row in zip(contest.contenders, _gaps(contest, winner), strict=True):
            [point] = contender.cases
            analysis.speedups[point], analysis.differences[point] = row
    if plan.across:
        for contest in suite_contests(plan, points):
            winner = contest.winner() if plan.seeks_winner else None
            if winner:
                analysis.overall_winners.append(winner)
            analysis.overall += _overall(contest, winner)
    return analysis


def _gaps(contest: Contest, winner: Winner | None) -> list[tuple[Speedup | None, Estimate | None]]:
    """Each contender's speedup and difference. The winner's may come from fresh samples."""
    return [
        (winner.speedup, winner.difference)
        if winner and winner.parameters is contender.parameters
        else (contest.speedup(index), contest.difference(index))
        for index, contender in enumerate(contest.contenders)
    ]


def _overall(contest: Contest, winner: Winner | None) -> list[Overall]:
    rank_of = ranks([winner] if winner else [])
    rows = []
    for index, (speedup, difference) in enumerate(_gaps(contest, winner)):
        contender = contest.contenders[index]
        level = contest.level(index)
        if winner and winner.parameters is contender.parameters:
            level = winner.level
        rank = rank_of.get(key_of(contender.parameters))
        rows.append(
            Overall(contender.parameters, len(contender.cases), speedup, rank, level, difference)
        )
    return rows


def ranks(winners: Sequence[Winner]) -> dict[str, Rank]:
    """The rank of each winner and of each that ties with one, by `key_of` its parameters."""
    found: dict[str, Rank] = {}
    for winner in winners:
        found |= {key_of(tie): "tied" for tie in winner.ties}
        found[key_of(winner.parameters)] = "tied" if winner.confirmed is False else "best"
    return found
