"""A point's samples, and which points are compared with each other."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from prefect_sweep.core.spec.derived import baseline_values
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import Plain, plain


@dataclass(slots=True)
class Measured:
    """A point's samples of the metric that is compared, from valid jobs alone."""

    parameters: Mapping[str, Plain]
    samples: list[float] = field(default_factory=list)
    fresh: list[float] = field(default_factory=list)  # taken to confirm a chosen winner
    second_look: list[float] = field(default_factory=list)  # taken to confirm a regression
    invalid: bool = False  # whether any job's output was wrong
    missing: int = 0  # jobs that failed, or that succeeded without this metric
    lacks_samples: bool = False  # whether any job gave none, for whatever reason
    unchecked: int = 0  # jobs that succeeded, but were not compared with a baseline's output
    confirming_jobs: int = 0  # how many jobs were made for fresh samples
    second_look_jobs: int = 0

    @property
    def can_win(self) -> bool:
        """Whether it may be ranked.

        The samples that are missing may be the bad ones: a loss that diverged to NaN, or a job that
        ran out of time. What is left would flatter the point.
        """
        return bool(self.samples) and not (self.invalid or self.missing)


@dataclass(frozen=True)
class Group:
    """Points that are compared with each other: all, or those that share a baseline or a case."""

    within: dict[str, Plain]  # the values that they share, of parameters that the baseline omits
    members: list[int]  # indices into the list of all points
    baseline: int | None  # the index of the member that is the baseline, if one is


def key_of(parameters: Mapping[str, Plain]) -> str:
    """Identifies some parameters' values, whatever their order.

    It is their `repr`, since a list cannot be a key, and 1 and 1.0 are two points.
    """
    return repr(sorted(parameters.items()))


def only(parameters: Mapping[str, Plain], names: Collection[str]) -> dict[str, Plain]:
    return {name: value for name, value in parameters.items() if name in names}


def without(parameters: Mapping[str, Plain], names: Collection[str]) -> dict[str, Plain]:
    return {name: value for name, value in parameters.items() if name not in names}


def case_names(plan: StoredPlan, points: Sequence[Mapping[str, Plain]]) -> list[str]:
    """Returns the parameters that say which case of a suite a point is. None do without `across`.

    They are those in `across`, and any that only follow from them, such as a size for each kernel.
    """
    if not plan.across:
        return []
    cases = [key_of(only(point, plan.across)) for point in points]

    def follows_from_case(name: str) -> bool:
        values = [repr(point.get(name)) for point in points]
        pairs = set(zip(cases, values, strict=True))
        return len(set(values)) > 1 and len(pairs) == len(set(cases))

    compared = {*(plan.baseline or {}), *plan.searched}
    others = (name for name in plan.parameters if name not in compared)
    return [name for name in others if name in plan.across or follows_from_case(name)]


def groups(plan: StoredPlan, points: Sequence[Mapping[str, Plain]]) -> list[Group]:
    """Divides points, given by their parameters, into those that are compared with each other.

    A baseline may name only some parameters. With `baseline: {threads: 1}` and a second parameter
    `size`, there is a group for each size, with a baseline of its own. Without a baseline, there is
    a group for each case of a suite, or else one for all points. A search's points are grouped by
    the parameters that are not searched.
    """
    base = plain(baseline_values(plan))
    shared = plan.parameters.keys() - base.keys() if base else set(case_names(plan, points))
    if plan.search:
        shared = plan.parameters.keys() - plan.searched
    found: dict[str, tuple[dict[str, Plain], list[int]]] = {}
    for index, parameters in enumerate(points):
        within = only(parameters, shared)
        _, members = found.setdefault(key_of(within), (within, []))
        members.append(index)

    def is_baseline(index: int) -> bool:
        return bool(base) and key_of(only(points[index], base)) == key_of(base)

    return [
        Group(within, members, next(filter(is_baseline, members), None))
        for within, members in found.values()
    ]


def baselines(plan: StoredPlan, points: Sequence[Mapping[str, Plain]]) -> list[int | None]:
    """Returns the index of each point's baseline, or None for a point that has none."""
    found = {index: group.baseline for group in groups(plan, points) for index in group.members}
    return [found[index] for index in range(len(points))]
