"""A run's searches: what each has tried, and what it is to run next.

There is one search for each point of the spec's other parameters or, with `across`, for each suite
of them. They share the budget equally. `schedule.py` does the choosing, in positions and rounds.
This translates between those and the run's points and jobs. Like any strategy it keeps no state.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from statistics import fmean
from typing import NamedTuple

from prefect_sweep.core.analysis.groups import Measured, case_names, key_of, without
from prefect_sweep.core.analysis.statistics import Scale
from prefect_sweep.core.search.domain import Trial
from prefect_sweep.core.search.schedule import Explore, fewest_rounds, next_steps
from prefect_sweep.core.search.search_space import SearchSpace
from prefect_sweep.core.search.strategy import MoreRepeats, NewPoint, Proposal, Purpose
from prefect_sweep.core.spec.search import parse_factor
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import Parameters, Value, plain, to_value

_LEAST_CAP = 0.5  # seconds; a briefer command may take several times as long by chance alone


@dataclass
class Tried:
    """One point of a search, and how its jobs stand."""

    values: Parameters
    measured: Measured
    jobs: list[int] = field(default_factory=list)  # their numbers
    unfinished: int = 0
    capped: bool = False
    seconds: list[float] = field(default_factory=list)  # of each command that succeeded


@dataclass
class Configuration:
    """The points that have the same searched values: one for each case, by its index in the run."""

    values: dict[str, Value]
    points: dict[int, Tried] = field(default_factory=dict)


class Allowance(NamedTuple):
    """What a budget in time or core-hours leaves, as an estimate in jobs."""

    jobs: float = math.inf
    is_open: bool = True  # whether any further job may start


def spaces_of(plan: StoredPlan, others: Sequence[Parameters]) -> list[SearchSpace]:
    """The space of each search, given the points of the parameters that are not searched."""
    return _spaces(plan.encode(), tuple(tuple(point.items()) for point in others))


@lru_cache(maxsize=8)
def _spaces(plan_json: str, others: tuple[tuple[tuple[str, Value], ...], ...]) -> list[SearchSpace]:
    plan = StoredPlan.decode(plan_json)
    assert plan.search
    points = [dict(point) for point in others]
    of_case = case_names(plan, [plain(point) for point in points])
    suites: dict[str, list[Parameters]] = {}
    for point in points:
        suites.setdefault(key_of(without(plain(point), of_case)), []).append(point)
    exclude = [
        rule if isinstance(rule, str) else {name: to_value(v) for name, v in rule.items()}
        for rule in plan.exclude
    ]
    return [SearchSpace(plan.search, exclude, cases) for cases in suites.values()]


class OneSearch:
    """One search, as its points stand now."""

    def __init__(self, plan: StoredPlan, space: SearchSpace, points: Sequence[Tried]) -> None:
        """`points` are all of the run's, of which it picks its own."""
        assert plan.search
        self._plan, self._search, self.space = plan, plan.search, space
        self.round = len(space.cases) * plan.first_repeats  # in jobs
        found: dict[object, Configuration] = {}
        cases = {tuple(case.values()) for case in space.cases}
        for index, point in enumerate(points):
            if tuple(point.values[name] for name in space.cases[0]) in cases:
                values = {name: point.values[name] for name in plan.searched}
                own = found.setdefault(tuple(values.values()), Configuration(values))
                own.points[index] = point
        self.configurations = list(found.values())
        self._points = [point for each in self.configurations for point in each.points.values()]
        self.scale = Scale.for_samples(s for point in self._points for s in point.measured.samples)
        self.trials = [self._trial(each) for each in self.configurations]
        self._bound_the_capped()
        values_of_each = [each.values for each in self.configurations]
        self.baseline = (
            values_of_each.index(plan.baseline) if plan.baseline in values_of_each else None
        )

    def cost(self, sample: float) -> float:
        """Returns a sample as a `Trial` has it: on the search's scale, and lower is better."""
        value = math.log(sample) if self.scale is Scale.LOGARITHMIC else sample
        return -value if self._plan.higher_is_better else value

    def _trial(self, configuration: Configuration) -> Trial:
        points = configuration.points.values()
        repeats = self._plan.first_repeats
        rounds = min(len(point.measured.samples) for point in points) // repeats
        costs = [
            fmean(
                self.cost(sample)
                for point in points
                for sample in point.measured.samples[at * repeats : (at + 1) * repeats]
            )
            for at in range(rounds)
        ]
        lacks_case = len(points) < len(self.space.cases)
        has_failed = any(point.measured.invalid or point.measured.missing for point in points)
        return Trial(
            position=self.space.position(configuration.values),
            costs=[] if lacks_case else costs,
            pending=math.ceil(max(map(_awaited, points)) / repeats),
            failed=lacks_case or has_failed,
            confirming=math.ceil(max(p.measured.confirming_jobs for p in points) / repeats),
        )

    def _bound_the_capped(self) -> None:
        """Gives each trial that `cap` has stopped a bound on its cost, in place of a failure.

        It took at least `cap` times as long as the leader. Where another metric is compared, it
        counts as the worst of the others.
        """
        costs = [fmean(trial.costs) for trial in self.trials if trial.can_win]
        for trial, configuration in zip(self.trials, self.configurations, strict=True):
            if costs and any(point.capped for point in configuration.points.values()):
                trial.failed, trial.bound = False, max(costs)
                if self._search.cap and self._plan.compare == "wall_time":
                    trial.bound = min(costs) + math.log(parse_factor(self._search.cap))

    @property
    def jobs(self) -> int:
        return sum(len(point.jobs) for point in self._points)

    @property
    def is_confirming(self) -> bool:
        return any(trial.confirming for trial in self.trials)

    @property
    def has_lost_its_baseline(self) -> bool:
        """Whether the baseline has failed, so that no result could be compared or checked."""
        return self.baseline is not None and self.trials[self.baseline].failed

    def propose(self, jobs_left: float, at_once: int) -> Proposal:
        """Returns at most `jobs_left` further jobs, to keep about `at_once` of them going."""
        search = self._search
        free = math.ceil((at_once - sum(map(_awaited, self._points))) / self.round)
        steps = next_steps(
            self.space,
            self.trials,
            baseline=self.baseline,
            spent=math.ceil(self.jobs / self.round),
            left=int(jobs_left // self.round),
            free=max(0, free),
            parallel=math.ceil(at_once / self.round),
            seed=search.seed,
            method=search.method,
        )
        new, repeats, caps = [], [], self._caps()
        for step in steps:
            if isinstance(step, Explore):
                values = self.space.values(step.position)
                for case in self.space.cases:
                    new.append(NewPoint({**case, **values}, caps.get(key_of(plain(case)))))
                continue
            purpose = Purpose.CONFIRMATION if step.confirms else Purpose.SAMPLE
            jobs = step.rounds * self._plan.first_repeats
            points = self.configurations[step.trial].points
            repeats += [MoreRepeats(index, jobs, purpose) for index in points]
        return Proposal(repeats, "", new)

    def _caps(self) -> dict[str, float]:
        """The seconds after which a new point's command is stopped, by `key_of` its case."""
        usable = [index for index, trial in enumerate(self.trials) if trial.can_win]
        if not (self._search.cap and usable):
            return {}
        leader = min(usable, key=lambda index: fmean(self.trials[index].costs))
        factor = parse_factor(self._search.cap)
        return {
            key_of(without(point.measured.parameters, self._plan.searched)): max(
                _LEAST_CAP, round(factor * fmean(point.seconds), 3)
            )
            for point in self.configurations[leader].points.values()
            if point.seconds
        }


def _awaited(point: Tried) -> int:
    """The jobs that have not ended, or whose output has yet to be checked."""
    return point.unfinished + point.measured.unchecked


def propose(
    plan: StoredPlan, others: Sequence[Parameters], points: Sequence[Tried], allowance: Allowance
) -> Proposal | None:
    """Returns the jobs to add now, if any. `MoreRepeats` name points by their index in `points`."""
    assert plan.search
    if not allowance.is_open:
        return None
    searches = [OneSearch(plan, space, points) for space in spaces_of(plan, others)]
    going = [each for each in searches if not (each.is_confirming or each.has_lost_its_baseline)]
    new: list[NewPoint] = []
    repeats: list[MoreRepeats] = []
    for each in going:
        # The estimate may be too low, so while jobs may start, a confirmation is always allowed.
        to_confirm = (fewest_rounds(each.baseline is not None) - 2) * each.round
        left = max(allowance.jobs / len(going), to_confirm)
        if budget := plan.search.budget.jobs:
            share, rest = divmod(budget, len(searches))
            if searches.index(each) < rest:  # the first searches get one job more
                share += 1
            left = min(left, share - each.jobs)
        proposal = each.propose(left, math.ceil(plan.search.at_once / len(going)))
        new += proposal.points
        repeats += proposal.repeats
    if any(repeat.purpose is Purpose.CONFIRMATION for repeat in repeats):
        return Proposal(repeats, "to confirm the winner", new)
    return Proposal(repeats, "to race the leaders", new) if new or repeats else None
