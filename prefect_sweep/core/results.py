"""What a sweep found: the shapes that Python callers get and that JSON output mirrors."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.lifecycle import Cause, State
from prefect_sweep.core.spec import BUILT_IN_METRICS, Sweep, baseline_values
from prefect_sweep.core.statistics import Speedup, Summary, ratio
from prefect_sweep.core.values import Plain, label, plain

# A point is in the first of these states that any of its jobs is in.
_PRECEDENCE = (
    State.RUNNING,
    State.HELD,
    State.SUBMITTED,
    State.WAITING,
    State.FAILED,
    State.CANCELLED,
    State.SUCCEEDED,
)


@dataclass(frozen=True)
class JobResult:
    """One repeat of one point. `directory` holds the files of its latest attempt."""

    id: int
    parameters: dict[str, Plain]
    repeat: int
    state: State
    cause: Cause | None
    exit_code: int | None
    message: str | None
    attempts: int
    native_id: str | None
    directory: str | None
    metrics: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class PointResult:
    """One point, summarised over those of its jobs that succeeded."""

    parameters: dict[str, Plain]
    state: State
    metrics: dict[str, Summary]
    speedup: Speedup | None = None


@dataclass(frozen=True)
class SweepResult:
    """One run of a sweep, with its points in expansion order."""

    name: str
    run: int
    counts: dict[State, int]
    points: list[PointResult] = field(repr=False)

    @property
    def succeeded(self) -> bool:
        return self.counts[State.SUCCEEDED] == sum(self.counts.values())


class JobFailed(SweepError):
    """A job failed or was cancelled. `job` says how."""

    def __init__(self, message: str, job: JobResult) -> None:
        super().__init__(message)
        self.job = job

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (str(self), self.job)


class SweepFailed(SweepError):
    """Some jobs did not succeed. `result` holds what the others found."""

    def __init__(self, message: str, result: SweepResult) -> None:
        super().__init__(message)
        self.result = result

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (str(self), self.result)


def metric_names(spec: Sweep, measured: Iterable[Iterable[str]]) -> list[str]:
    """The spec's own first, then those that a function returned."""
    returned = sorted({name for names in measured for name in names}) if spec.function else []
    return list(dict.fromkeys([*BUILT_IN_METRICS, *spec.metrics, *returned]))


def job_label(job: JobResult, repeats: int) -> str:
    name = label(job.parameters) or "job"
    return f"{name} #{job.repeat}" if repeats > 1 or job.repeat > 1 else name


def point_state(states: Collection[State]) -> State:
    return next(state for state in _PRECEDENCE if state in states)


def baselines(spec: Sweep, points: Sequence[PointResult]) -> list[PointResult | None]:
    """Each point's baseline: itself with the baseline's values in place of its own."""
    if not spec.baseline:
        return [None] * len(points)

    def key(parameters: Mapping[str, Plain]) -> str:
        return repr(sorted(parameters.items()))

    values = plain(baseline_values(spec))
    by_key = {key(point.parameters): point for point in points}
    return [by_key.get(key(point.parameters | values)) for point in points]


def speedups(spec: Sweep, points: Sequence[PointResult]) -> list[Speedup | None]:
    metric = spec.metrics.get(spec.compare)
    higher_is_better = metric is not None and metric.better == "higher"

    def samples(point: PointResult | None) -> list[float]:
        return (
            point.metrics[spec.compare].samples if point and spec.compare in point.metrics else []
        )

    def speedup(point: PointResult, baseline: PointResult | None) -> Speedup | None:
        ours, theirs = samples(point), samples(baseline)
        found = ratio(ours, theirs) if higher_is_better else ratio(theirs, ours)
        if found and point is baseline:
            return Speedup(1.0, 1.0, 1.0) if len(ours) > 1 else Speedup(1.0, None, None)
        return found

    return [speedup(*pair) for pair in zip(points, baselines(spec, points), strict=True)]
