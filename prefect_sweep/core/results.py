"""What a sweep found: the shapes that Python callers get and that JSON output mirrors."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from prefect_sweep.core.analysis.changes import Change
from prefect_sweep.core.analysis.statistics import Estimate, Speedup, Summary
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.jobs.lifecycle import Cause, State
from prefect_sweep.core.spec.sweep import BUILT_IN_METRICS
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import Plain, label

if TYPE_CHECKING:
    import pandas

Rank = Literal["best", "tied"]  # tied: it cannot be told apart from the best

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
    host: str | None = None
    cpu_model: str | None = None
    kernel: str | None = None  # the release of the node's operating system
    modules: list[str] | None = None  # the environment modules that were loaded after `setup`
    record: dict[str, str] | None = None  # the output of each `record` command
    commit: str | None = None  # of the spec's checkout when the job was submitted
    dirty: bool | None = None  # whether that checkout had changes that were not committed


@dataclass(frozen=True)
class PointResult:
    """One point, summarised over those of its jobs that succeeded."""

    parameters: dict[str, Plain]
    state: State
    metrics: dict[str, Summary]
    speedup: Speedup | None = None
    efficiency: float | None = None  # for a count of threads or nodes: 1 is ideal
    rank: Rank | None = None
    # Its mean less the baseline's, where a value of zero or less rules ratios out.
    difference: Estimate | None = None


@dataclass(frozen=True)
class Overall:
    """One configuration of a suite, over all its cases. If it lacks one, it has no figures."""

    parameters: dict[str, Plain]  # without those that name a case
    cases: int  # how many it has samples of
    speedup: Speedup | None  # the geometric mean of its cases' speedups
    rank: Rank | None
    level: Estimate | None  # as in `Winner`
    difference: Estimate | None


@dataclass(frozen=True)
class Winner:
    """The best of the points that share a baseline, whose other parameters are `within`.

    In a suite it is the best configuration, and `parameters` leaves out those that name a case.
    """

    within: dict[str, Plain]
    parameters: dict[str, Plain]
    ties: list[dict[str, Plain]]  # the points that cannot be told apart from it
    # The geometric mean of what is compared or, where a value is zero or less, the arithmetic one.
    level: Estimate | None
    speedup: Speedup | None
    # Whether fresh samples bore the win out, or None if there are none. If there are, `level` and
    # `speedup` come from them alone.
    confirmed: bool | None
    difference: Estimate | None = None  # as in `PointResult`


@dataclass(frozen=True)
class SweepResult:
    """One run of a sweep, with its points in expansion order."""

    name: str
    run: int
    counts: dict[State, int]
    points: list[PointResult] = field(repr=False)
    winners: list[Winner] = field(default_factory=list, repr=False)
    warnings: list[str] = field(default_factory=list, repr=False)
    # Results that Prefect has pickled may lack the fields from here on, so each has a default that
    # the class itself holds.
    overall: Sequence[Overall] = field(default=(), repr=False)  # only for a suite
    regressions: Sequence[Change] = field(default=(), repr=False)  # against earlier runs

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each point, with the columns of the CSV export."""
        import pandas

        parameters = dict.fromkeys(name for point in self.points for name in point.parameters)
        metrics = dict.fromkeys(name for point in self.points for name in point.metrics)
        headings, rows = to_rows(self, list(parameters), list(metrics))
        return pandas.DataFrame(rows, columns=headings)

    @property
    def succeeded(self) -> bool:
        """Whether every job of the run has succeeded."""
        return self.counts[State.SUCCEEDED] == sum(self.counts.values())


class JobFailed(SweepError):
    """A job failed or was cancelled. `job` says how."""

    def __init__(self, message: str, job: JobResult) -> None:
        super().__init__(message)
        self.job = job

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (str(self), self.job)


class SweepFailed(SweepError):
    """Some jobs did not succeed, or a regression failed the run. `result` holds what was found."""

    def __init__(self, message: str, result: SweepResult) -> None:
        super().__init__(message)
        self.result = result

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (str(self), self.result)


def metric_names(plan: StoredPlan, measured: Iterable[Iterable[str]]) -> list[str]:
    """Returns the names of a run's metrics, in the order in which they are shown.

    The built-in ones come first, then the spec's, then any other in `measured`, which holds the
    names that each point has.
    """
    others = sorted({name for names in measured for name in names})
    return list(dict.fromkeys([*BUILT_IN_METRICS, *plan.metrics, *others]))


def to_rows(
    result: SweepResult, parameters: Sequence[str], metrics: Sequence[str]
) -> tuple[list[str], list[list[object]]]:
    """Returns a result as headings and a row for each point. A missing figure is None."""
    columns = [(metric, part) for metric in metrics for part in ("mean", "sd", "n")]
    headings = [*parameters, "state", *(f"{metric}_{part}" for metric, part in columns)]
    rows: list[list[object]] = [
        [
            *(point.parameters.get(name, "") for name in parameters),
            str(point.state),
            *(getattr(point.metrics.get(metric), part, None) for metric, part in columns),
            *(getattr(point.speedup, part, None) for part in ("value", "low", "high")),
            point.efficiency,
            point.rank,
        ]
        for point in result.points
    ]
    return [*headings, "speedup", "speedup_low", "speedup_high", "efficiency", "rank"], rows


def job_label(job: JobResult, repeats: int) -> str:
    """Names a job by its parameters, with the number of its repeat if there are several."""
    name = label(job.parameters) or "job"
    return f"{name} #{job.repeat}" if repeats > 1 or job.repeat > 1 else name


def point_state(states: Collection[State]) -> State:
    """Returns the state of a point whose jobs are in these states."""
    return next(state for state in _PRECEDENCE if state in states)
