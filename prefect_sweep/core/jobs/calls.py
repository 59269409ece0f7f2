"""What a new call means for the others that share its run.

A **call** is one `run`, `run_sweep` or `run_job`. All calls of one sweep put their jobs in the same
run, so a job that several ask for runs once. The run itself has one spec and one set of current
jobs: those of its latest call, which is what `status` and `results` show. So before a new call
changes them, it decides about each call that is there already:

| The other call | Effect |
|---|---|
| Is still adding its jobs | `WAIT` |
| Asks for the same jobs, and the same answer from them | `SHARE` |
| Came from the same file, which has been edited since | `SUPERSEDE`, or `INVALIDATE` |
| Needs other settings of the run, or the whole run | `WAIT` |
| Any other that is alive | `PROTECT` |
| Has left, from another checkout, with jobs on a cluster | `PROTECT` |
| Has left otherwise | `FORGET` |

An **appending** call adds its jobs to the current ones and takes none away. So it never shares or
supersedes: it protects every live call, or waits for one that needs other settings.
"""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from prefect_sweep.core.spec.fields import Secret
from prefect_sweep.core.stored_plan import StoredPlan


class CallState(StrEnum):
    """How far a call has got."""

    ENQUEUEING = "enqueueing"  # it is adding its jobs, which only one call of a run does at a time
    WAITING = "waiting"  # for its jobs to end
    ANSWERED = "answered"  # it has its result, and is kept only for a sweep that follows it


class Effect(Enum):
    """What a new call does about one other call of its run."""

    WAIT = auto()  # the new call waits until the other has ended
    SHARE = auto()  # the run's current jobs stay the other call's too
    PROTECT = auto()  # the other call's jobs are listed for it, and go on
    SUPERSEDE = auto()  # they are listed, but cancelled unless the new call asks for them too
    INVALIDATE = auto()  # the same, and the other call fails whatever becomes of its jobs
    FORGET = auto()  # the other call is removed, and its jobs are no longer kept for it


@dataclass(frozen=True)
class CallSpec:
    """What one call asks for."""

    plan: StoredPlan
    file: str | None  # tells the spec's file from its namesakes in other checkouts
    file_digest: str | None  # of what that file says, so that an edit shows
    points_digest: str | None  # of all its jobs; none for `run_job`, which asks for one
    # A digest of what a run keeps of its surroundings: PATH and the like, the work directory and
    # the values of the secrets. Whichever process drives the run submits every job with those.
    surroundings: str
    appends: bool = False  # it matters only for a new call, and so is not stored


def effect_on_live_call(new: CallSpec, other: CallSpec, state: CallState) -> Effect:
    """What a new call means for another whose process is still there; see the table above."""
    if state is CallState.ENQUEUEING:
        return Effect.WAIT
    if new.appends:
        goes_on = state is CallState.ANSWERED or _can_append_beside(new, other)
        return Effect.PROTECT if goes_on else Effect.WAIT
    edited = (
        new.file is not None and new.file == other.file and new.file_digest != other.file_digest
    )
    same_jobs = new.points_digest is not None and new.points_digest == other.points_digest
    if same_jobs and (edited or _answer_settings(new.plan) == _answer_settings(other.plan)):
        return Effect.SHARE
    if state is CallState.ANSWERED:
        return Effect.PROTECT
    if edited:
        read_alike = reading_settings(new.plan) == reading_settings(other.plan)
        goes_on = read_alike and not _compares_as_it_goes(other.plan)
        return Effect.SUPERSEDE if goes_on else Effect.INVALIDATE
    return Effect.PROTECT if _can_run_together(new, other) else Effect.WAIT


def effect_on_departed_call(new: CallSpec, other: CallSpec) -> Effect:
    """What a new call means for one that has left, and whose jobs have not all ended.

    Such a call was detached, interrupted or killed.
    """
    other_checkout = new.file is not None and other.file is not None and new.file != other.file
    if other_checkout and not other.plan.backend.is_attached:
        return Effect.PROTECT
    return Effect.FORGET


def reading_settings(plan: StoredPlan) -> object:
    """The settings that decide how a job's files are read, as a value to compare."""
    return plan.metrics, plan.outputs, plan.regions


def _can_run_together(one: CallSpec, other: CallSpec) -> bool:
    """Whether one driver, with one plan, can run the jobs of both calls at the same time."""
    if one.surroundings != other.surroundings or one.plan.retries != other.plan.retries:
        return False
    if _run_settings(one.plan) != _run_settings(other.plan):
        return False
    if one.points_digest is None and other.points_digest is None:
        return True
    return not (_needs_whole_run(one.plan) or _needs_whole_run(other.plan))


def _can_append_beside(new: CallSpec, other: CallSpec) -> bool:
    """Whether the other call's driver can run appended jobs too.

    `core/jobs/appending.py` has seen to it that the settings of the run stay as they are.
    """
    # `retry` has no surroundings of its own, and runs whatever the run holds.
    if other.surroundings not in ("", new.surroundings) or new.plan.retries != other.plan.retries:
        return False
    return not new.plan.backend.ends_with_driver


def _run_settings(plan: StoredPlan) -> object:
    """The settings that the driver takes from the run's one plan, for the jobs of every call.

    `retries` is such a setting too. It is left out, since a call for the same jobs may raise it
    while they run.
    """
    secrets = {name: value for name, value in plan.env.items() if isinstance(value, Secret)}
    failures = plan.checkpoint, plan.max_failures
    copies = plan.destination, plan.job_folders
    return reading_settings(plan), secrets, plan.pass_env, failures, copies


def _answer_settings(plan: StoredPlan) -> object:
    """The settings that decide a call's result, once its jobs are given."""
    comparing = plan.compare, plan.baseline, plan.match_baseline, plan.scaling, plan.repeats
    alerting = plan.regression_threshold, plan.on_regression, plan.reference
    return _run_settings(plan), comparing, plan.across, plan.search, alerting


def _compares_as_it_goes(plan: StoredPlan) -> bool:
    """Whether the plan looks at all of the run's current jobs, to add more or to fail some."""
    return bool(plan.adaptive or plan.match_baseline or plan.search)


def _needs_whole_run(plan: StoredPlan) -> bool:
    """Whether the plan cannot share its run with a call that asks for other jobs.

    `max_failures` cancels every waiting job, `job_folders` shows the current ones, and Ray's tasks
    end with their own call.
    """
    own_keys = plan.max_failures or plan.job_folders
    return bool(own_keys) or _compares_as_it_goes(plan) or plan.backend.ends_with_driver
