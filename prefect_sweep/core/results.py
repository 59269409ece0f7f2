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
    """One job, which is one repeat of one point. What is not known is None.

    Attributes:
        id: The job's number in its run, as `prefect-sweep logs` takes it.
        parameters: Its value for each parameter. A Python object appears as its label.
        repeat: Which repeat of its point it is, from 1.
        state: One of waiting, submitted, running, held, succeeded, failed and cancelled.
        cause: Why it did not succeed, such as `out_of_memory`.
        exit_code: The exit status of its latest attempt.
        message: What went wrong, in words.
        attempts: How many times it has been tried.
        native_id: The scheduler's own id for its latest attempt.
        directory: The directory that holds the files of its latest attempt.
        metrics: Each metric's value.
        host: The name of its node.
        cpu_model: The processor of its node.
        kernel: The release of the node's operating system.
        modules: The environment modules that were loaded after `setup`.
        record: The output of each of the spec's `record` commands.
        commit: The git commit of the spec's checkout when the job was submitted.
        dirty: Whether that checkout had changes that were not committed.
    """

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
    kernel: str | None = None
    modules: list[str] | None = None
    record: dict[str, str] | None = None
    commit: str | None = None
    dirty: bool | None = None

    @cached_property
    def value(self) -> Any:
        """What the job's function returned. It is unpickled from the job's files at its first use.

        Raises:
            JobFailed: The job has not succeeded.
            SweepError: The value cannot be read, for example because it was too large.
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
    """One point, summarised over those of its jobs that succeeded.

    Attributes:
        parameters: Its value for each parameter. A Python object appears as its label.
        state: The first of running, held, submitted, waiting, failed, cancelled and succeeded that
            any of its jobs is in.
        metrics: For each metric, the `mean`, standard deviation `sd` and number `n` of `samples`.
        speedup: How many times better it is than its baseline, as a `value` with a 95% interval
            from `low` to `high`. A single sample gives no interval.
        efficiency: How well it scales, if a parameter counts threads or nodes. 1 is ideal.
        rank: `best` for a winner, `tied` for a point that cannot be told apart from the winner,
            and otherwise None.
        difference: Its mean minus the baseline's. This replaces `speedup` when a measurement is
            zero or negative.
    """

    parameters: dict[str, Plain]
    state: State
    metrics: dict[str, Summary]
    speedup: Speedup | None = None
    efficiency: float | None = None
    rank: Rank | None = None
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
        """The objects that the function was called with. `parameters` has only their labels."""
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
    """The best of the points that share a baseline. In a suite, it is the best configuration.

    Attributes:
        within: The values that all those points share, of the parameters that the baseline omits.
        parameters: The winner's values. In a suite, those that name a case are left out.
        ties: The parameters of the points that cannot be told apart from the winner.
        level: The geometric mean of the compared metric, with its 95% interval. It is the
            arithmetic mean when a measurement is zero or negative.
        speedup: How many times better it is than the baseline, with its 95% interval.
        confirmed: Whether fresh samples confirmed the win, or None if none were taken. When there
            are fresh samples, `level` and `speedup` come from them alone.
        difference: Its mean minus the baseline's, as in `PointResult`.
    """

    within: dict[str, Plain]
    parameters: dict[str, Plain]
    ties: list[dict[str, Plain]]
    level: Estimate | None
    speedup: Speedup | None
    confirmed: bool | None
    difference: Estimate | None = None


@dataclass(frozen=True)
class SweepResult:
    """What one run of a sweep has found. A notebook shows it as a table and a chart.

    Attributes:
        name: The sweep's name.
        run: The run's number, from 1.
        counts: The number of jobs in each state.
        points: Its points, in the order in which the spec gives them.
        winners: The best point for each baseline.
        warnings: The reasons to doubt the figures, which the command line prints as cautions.
        overall: For a suite, each configuration's result over all cases.
        regressions: The points that have become worse than in earlier runs.
        answered: For a search, whether it has ended with an answer. Otherwise it is None.
    """

    name: str
    run: int
    counts: dict[State, int]
    points: list[PointResult] = field(repr=False)
    winners: list[Winner] = field(default_factory=list, repr=False)
    warnings: list[str] = field(default_factory=list, repr=False)
    # Results that Prefect has pickled may lack the fields from here on, so each has a default that
    # the class itself holds.
    overall: Sequence[Overall] = field(default=(), repr=False)
    regressions: Sequence[Change] = field(default=(), repr=False)
    answered: bool | None = field(default=None, repr=False)

    def attach(self, plan_json: str) -> None:
        vars(self)["plan_json"] = plan_json

    @property
    def best(self) -> PointResult | None:
        """The winning point, or None. With several baselines or a suite, use `winners`."""
        best = [point for point in self.points if point.rank == "best"]
        return best[0] if len(best) == len(self.winners) == 1 and not self.overall else None

    def _repr_html_(self) -> str | None:
        """What a notebook shows."""
        from prefect_sweep.report.html.notebook import render

        plan_json = vars(self).get("plan_json")
        return render(StoredPlan.decode(plan_json), self) if plan_json else None

    def to_frame(self, per: Literal["point", "job"] | None = None) -> "pandas.DataFrame":
        """Returns the results as a pandas frame.

        Args:
            per: Whether a row is a `point` or a `job`. The columns then keep their types. Without
                it, the frame has the rows and columns of the CSV export.
        """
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
    """A job failed or was cancelled. The attribute `job` is its `JobResult`, with the cause."""

    def __init__(self, message: str, job: JobResult) -> None:
        super().__init__(message)
        self.job = job

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (str(self), self.job)


class SweepFailed(SweepError):
    """Some jobs did not succeed, or a regression failed the run.

    The attribute `result` is the `SweepResult`, with all that the other jobs found.
    """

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
