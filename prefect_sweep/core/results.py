"""What a sweep found: the shapes that Python callers get and that JSON output mirrors.

Their fields are what JSON has. What only Python can use is offered through properties, whose data
is **attached** to an object beside its fields. Those properties are the one place where `core`
calls a layer above it, to read a job's files or to draw.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from prefect_sweep.core.analysis.changes import Change
from prefect_sweep.core.analysis.statistics import Estimate, Speedup, Summary
from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.core.jobs.lifecycle import Cause, State
from prefect_sweep.core.spec.sweep import BUILT_IN_METRICS
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import Parameters, Plain, label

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

    @cached_property
    def value(self) -> Any:
        """What the job's function returned. It is unpickled from the job's files at its first use.

        Raises JobFailed unless the job has succeeded, and SweepError if the value cannot be had.
        """
        from prefect_sweep.node.returned import load_value

        if self.state is not State.SUCCEEDED or not self.directory:
            why = f": {self.message}" if self.message else ""
            raise JobFailed(
                f"job {self.id} has no value, since its state is {self.state}{why}", self
            )
        try:
            return load_value(str(PurePath(self.directory).parent))
        except SweepError as error:
            raise SweepError(
                f"job {self.id} ({label(self.parameters)}): {error}"
            ) from error.__cause__

    def __getstate__(self) -> dict[str, object]:
        """A pickled result leaves a loaded value in its file."""
        return {name: item for name, item in vars(self).items() if name != "value"}


class PointDetails(NamedTuple):
    """What is attached to a `PointResult`."""

    jobs: list[JobResult]
    values: Parameters
    root: str  # the run's directory
    manifest: dict[str, Any] | None  # None for a command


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

    def attach(self, details: PointDetails) -> None:
        vars(self)["details"] = details

    def _details(self) -> PointDetails:
        details: PointDetails | None = vars(self).get("details")
        if details is None:
            raise SweepError("this result came without its jobs; read it with `load_result`")
        return details

    @property
    def jobs(self) -> list[JobResult]:
        """Its jobs, in the order of their repeats."""
        return self._details().jobs

    @property
    def arguments(self) -> dict[str, Any]:
        """Its values as the function got them, which `parameters` has only as labels."""
        return self._arguments(only_small=False)

    def _arguments(self, only_small: bool) -> dict[str, Any]:
        from prefect_sweep.node.returned import load_arguments

        jobs, values, root, manifest = self._details()
        done = [job.directory for job in jobs if job.state is State.SUCCEEDED and job.directory]
        attempt = str(PurePath(done[0]).parent) if done else None
        return load_arguments(root, values, manifest, attempt, only_small)

    def _cells(self) -> dict[str, object]:
        """Its values for a frame: None, booleans, numbers and text as such, and else labels."""
        small = self._arguments(only_small=True).items()
        plain = {name: v for name, v in small if isinstance(v, bool | int | float | str | None)}
        return {**self.parameters, **plain}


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
    # Only for a search, some of whose points may fail: whether it has ended with an answer.
    answered: bool | None = field(default=None, repr=False)

    def attach(self, plan_json: str) -> None:
        vars(self)["plan_json"] = plan_json

    @property
    def best(self) -> PointResult | None:
        """The winning point. It is None if there is none, or one for each baseline or case."""
        best = [point for point in self.points if point.rank == "best"]
        return best[0] if len(best) == len(self.winners) == 1 and not self.overall else None

    def _repr_html_(self) -> str | None:
        """What a notebook shows."""
        from prefect_sweep.report.html.notebook import render

        plan_json = vars(self).get("plan_json")
        return render(StoredPlan.decode(plan_json), self) if plan_json else None

    def to_frame(self, per: Literal["point", "job"] | None = None) -> "pandas.DataFrame":
        """A row `per` point or job, in typed columns. Without `per`, the rows of the CSV export."""
        import pandas

        from prefect_sweep.core import frames

        if per not in ("point", "job", None):
            raise UsageError(f'`per` is "point" or "job", and cannot be {per!r}')
        if per:
            make = frames.per_point if per == "point" else frames.per_job
            return make(self.points, [point._cells() for point in self.points])
        parameters = dict.fromkeys(name for point in self.points for name in point.parameters)
        metrics = dict.fromkeys(name for point in self.points for name in point.metrics)
        headings, rows = to_rows(self, list(parameters), list(metrics))
        return pandas.DataFrame(rows, columns=headings)

    @property
    def succeeded(self) -> bool:
        """Whether every job of the run has succeeded or, in a search, whether it has an answer."""
        if self.answered is not None:
            return self.answered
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
