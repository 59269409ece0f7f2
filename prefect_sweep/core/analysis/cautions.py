"""Reasons to doubt a comparison that its intervals do not show.

A caution that is always there is no longer read, so each is given only where it applies.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from prefect_sweep.core import provenance
from prefect_sweep.core.analysis import efficiency
from prefect_sweep.core.analysis.contests import deciding_contests, suite_contests
from prefect_sweep.core.analysis.groups import Measured, groups, only
from prefect_sweep.core.analysis.metric_kinds import Kind, kind_of_compared
from prefect_sweep.core.analysis.statistics import Scale, count_outliers
from prefect_sweep.core.provenance import Commit, Software
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import Plain, label
from prefect_sweep.core.wording import count, one_line

_MOST_NAMED = 3
_LONG_WAIT = 0.1  # the share of its time that a job may wait for a CPU without a caution
_COARSE_STEP = 0.001  # a last digit that is at least this share of the value hides real noise


class Placement(NamedTuple):
    """Where, when and with what a succeeded job ran its command."""

    host: str | None
    cpu_model: str | None
    cores: str | None  # those that it was allowed on, like `0-3,8`
    start: float | None
    end: float | None
    cpu_wait: float | None = None  # the share of its time in which it could run, but had no CPU
    commit: Commit | None = None
    software: Software | None = None
    # Equal for jobs whose spec asks for the same software, whatever else their points differ in.
    software_request: str = ""
    empty_match: str | None = None  # what equalled the baseline's only by being empty
    worker: str | None = None  # the one that ran it, if it was packed


def cautions(
    plan: StoredPlan, points: Sequence[Measured], placements: Sequence[Placement]
) -> Iterator[str]:
    """Yields a sentence for each reason to doubt a run's comparison, if it makes one."""
    if not plan.compares_points:
        return
    if plan.search:
        yield from _search_cautions(plan, points)
    else:
        yield from _missing_samples(plan, points)
    yield from _invalid_points(plan, points)
    if plan.across:
        yield from _suite_cautions(plan, points)
    if _is_timing(plan, points):
        yield from _machine_cautions(plan, placements)
    yield from _software_cautions(placements, _is_timing(plan, points))
    yield from _sample_cautions(plan, points)
    if unchecked := sum(point.unchecked for point in points):
        yield f"{count(unchecked, 'job')} not checked against the baseline, so not compared."
    if plan.match_baseline:
        for name in sorted({each.empty_match for each in placements if each.empty_match}):
            yield f"`match_baseline` passed on nothing: {one_line(name)} is empty in the baseline."
    yield from efficiency.why_blank(plan, points)
    if plan.adaptive and any(_stopped_early(point, plan.adaptive.max) for point in points):
        yield "Repeats stopped early, which biases every interval but a confirmed winner's."


def _search_cautions(plan: StoredPlan, points: Sequence[Measured]) -> Iterator[str]:
    contests = deciding_contests(plan, points)
    bases = [c.contenders[c.baseline] for c in contests if c.baseline is not None]
    if any(p.missing or p.invalid for base in bases for p in base.cases.values()) or (
        plan.baseline and any(not base.cases for base in bases)
    ):
        yield "The baseline has failed, or has no result yet. A search does not go on without it."
    elif any((winner := each.winner()) and winner.confirmed is None for each in contests):
        yield "The leader is not confirmed on fresh samples, so its figures flatter it."
    unusable = sum(1 for point in points if point.missing or point.invalid)
    if unusable > len(points) / 2:
        yield (
            f"{unusable:,} of {count(len(points), 'point')} failed or were capped. If `exclude` "
            "can name them, the budget goes to the others."
        )


def _stopped_early(point: Measured, most: int) -> bool:
    jobs = len(point.samples) + point.missing + point.unchecked
    return bool(point.samples) and jobs < most


def _named(plan: StoredPlan, points: Sequence[Mapping[str, Plain]]) -> str:
    """Lists the first few points, by the parameters that tell them from others."""
    names = {*plan.varied, *(plan.baseline or {})}
    listed = "; ".join(label(only(point, names) or point) for point in points[:_MOST_NAMED])
    return f"{listed}; ..." if len(points) > _MOST_NAMED else listed


def _is_timing(plan: StoredPlan, points: Sequence[Measured]) -> bool:
    """A metric of unknown kind counts if the spec guards its timings, or has noisy speedups."""
    kind = kind_of_compared(plan)
    if kind is not Kind.UNKNOWN:
        return kind is Kind.TIMING
    if plan.exclusive or plan.warmup or efficiency.scaling_of(plan):
        return True
    return bool(plan.baseline) and any(len(set(point.samples)) > 1 for point in points)


def _missing_samples(plan: StoredPlan, points: Sequence[Measured]) -> Iterator[str]:
    """A point with no sample at all has an empty row, and its failures are listed anyway."""
    partial = [point for point in points if point.missing and point.samples and not point.invalid]
    if not partial:
        return
    jobs = count(sum(point.missing for point in partial), "job")
    named = _named(plan, [point.parameters for point in partial])
    text = f"{jobs} of {count(len(partial), 'point')} gave no {one_line(plan.compare)} ({named})."
    if plan.seeks_winner:
        yield f"{text} A point with missing samples cannot win, since those may be its worst."
    else:
        yield f"{text} The samples that are left may flatter them."


def _invalid_points(plan: StoredPlan, points: Sequence[Measured]) -> Iterator[str]:
    """Such a point may show good figures and no failed job, since a retry can pass."""
    invalid = [point.parameters for point in points if point.invalid and point.samples]
    if invalid and plan.seeks_winner:
        yield (
            f"An attempt gave invalid output in {count(len(invalid), 'point')} "
            f"({_named(plan, invalid)}). Such a point cannot win, even if other attempts pass."
        )


def _suite_cautions(plan: StoredPlan, points: Sequence[Measured]) -> Iterator[str]:
    parameters = [point.parameters for point in points]
    unmeasured = [
        case.within
        for case in groups(plan, parameters)
        if not any(points[index].samples for index in case.members)
    ]
    if unmeasured:
        named = _named(plan, unmeasured)
        yield f"The suite leaves out {count(len(unmeasured), 'case')} with no result ({named})."
    contests = suite_contests(plan, points)
    lacking = [each for contest in contests for each in contest.contenders if each.lacks_case]
    if lacking and not plan.search:
        named = _named(plan, [contender.parameters for contender in lacking])
        yield (
            f"There is no result on every case for {count(len(lacking), 'configuration')} "
            f"({named}). Such a one has no overall figure, and cannot win."
        )
    bases = (each.contenders[each.baseline] for each in contests if each.baseline is not None)
    if any(base.lacks_case for base in bases):
        yield "The baseline lacks a case, so there are no overall speedups. `exclude` can drop it."
    if any(contest.scale is Scale.LINEAR for contest in contests):
        yield (
            f"Some {one_line(plan.compare)} is zero or less, so the suite is ranked by arithmetic "
            "means, in which cases with large values count for more."
        )


def _sample_cautions(plan: StoredPlan, points: Sequence[Measured]) -> Iterator[str]:
    if with_outliers := [point for point in points if count_outliers(point.samples + point.fresh)]:
        named = _named(plan, [point.parameters for point in with_outliers])
        how_many = count(len(with_outliers), "point")
        yield f"There are outliers in {how_many} ({named}). They are kept."
    kind = kind_of_compared(plan)
    if kind is Kind.TIMING and (zeros := [p.parameters for p in points if 0 in p.samples]):
        yield (
            f"A sample of {one_line(plan.compare)} is 0 in {count(len(zeros), 'point')} "
            f"({_named(plan, zeros)}), which is below what its timer can show. Measure more work."
        )
    if coarse := [point for point in points if _is_rounded(point.samples, kind)]:
        named = _named(plan, [point.parameters for point in coarse])
        yield (
            f"All samples of {one_line(plan.compare)} are equal in {count(len(coarse), 'point')} "
            f"({named}), so the intervals show nothing of their rounding. Print more digits, or "
            "measure more work."
        )


def _is_rounded(samples: Sequence[float], kind: Kind) -> bool:
    """Whether repeats agree only because too few digits were printed. A count may be exact."""
    if len(samples) < 2 or len(set(samples)) > 1 or kind is Kind.OTHER:
        return False
    value = samples[0]
    if value == round(value):
        return kind is Kind.TIMING and 0 < abs(value) * _COARSE_STEP <= 1
    last_digit = 10.0 ** int(Decimal(repr(value)).as_tuple().exponent)
    return last_digit >= abs(value) * _COARSE_STEP


def _software_cautions(placements: Sequence[Placement], is_timing: bool) -> Iterator[str]:
    """Yields a sentence for each fact in which jobs differ, unless their spec asks for that."""
    # By fact, and by what was asked for: how many jobs had each value.
    seen: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for placement in placements:
        facts = placement.software.facts if placement.software else {}
        if placement.commit:
            seen[provenance.COMMIT][""][str(placement.commit)] += 1
        for fact, value in facts.items():
            if fact != provenance.KERNEL:
                seen[fact][placement.software_request][value] += 1
            elif is_timing:
                seen[fact][""][value] += 1
    for fact, by_request in seen.items():
        if differing := [values for values in by_request.values() if len(values) > 1]:
            listed = provenance.describe_values(fact, differing[0])
            yield f"The jobs differ in their {fact}: {listed}. To measure all alike, use --fresh."


def _machine_cautions(plan: StoredPlan, placements: Sequence[Placement]) -> Iterator[str]:
    """Yields a sentence if jobs competed for cores, and one if their CPU models differed."""
    if crowded := _count_crowded(placements):
        advice = ""
        if not plan.exclusive:
            advice = "; for timings, set `exclusive: true` and run with --fresh"
        yield f"{count(crowded, 'job')} shared cores with others of this run{advice}."
    # Within a worker, any two jobs at once count, whichever cores they had.
    in_workers = [
        each._replace(host=f"{each.host} {each.worker}", cores=None)
        for each in placements
        if each.worker
    ]
    if neighbours := _count_crowded(in_workers):
        yield (
            f"{count(neighbours, 'job')} ran beside others in a worker's slots, and shared its "
            "caches and memory bandwidth; for timings, leave out `slots` and run with --fresh."
        )
    waits = [each.cpu_wait for each in placements if each.cpu_wait and each.cpu_wait > _LONG_WAIT]
    if waits:
        yield (
            f"{count(len(waits), 'job')} waited for a CPU, for up to about {max(waits):.0%} of "
            "the time. Something else was running on their cores."
        )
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
