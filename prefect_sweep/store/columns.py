"""The columns of jobs and attempts that change, as types that mypy can check."""

from typing import TypedDict

from prefect_sweep.core.jobs.lifecycle import Cause, Outcome, State, Stop


class OutcomeColumns(TypedDict, total=False):
    """The columns in which both a job and an attempt keep their `Outcome`."""

    cause: Cause | None
    exit_code: int | None
    message: str | None


class JobColumns(OutcomeColumns, total=False):
    """The columns of `jobs` that change when a job moves to another state."""

    revision: int
    stop: Stop | None
    request: str
    attempts: int
    first_attempt: int
    retries_spent: int
    not_before: float
    unread: bool | None


class AttemptColumns(OutcomeColumns, total=False):
    """The columns of `attempts` that change after an attempt is added."""

    state: State
    live: bool
    native_id: str | None
    worker: str | None
    host: str | None
    directory: str
    log_tail: str | None
    started_at: float | None
    awaited_since: float | None
    ended_at: float
    cpu_model: str | None
    cores: str | None
    command_start: float | None
    command_end: float | None
    matched: str | None
    empty_match: str | None
    software_id: int
    cpu_wait: float | None
    read_as: str | None
    to_drop: bool | None
    build_memory: float | None


def outcome_columns(outcome: Outcome) -> OutcomeColumns:
    return {"cause": outcome.cause, "exit_code": outcome.exit_code, "message": outcome.message}


def job_columns(outcome: Outcome, revision: int) -> JobColumns:
    """The columns that every move of a job sets."""
    return {
        "cause": outcome.cause,
        "exit_code": outcome.exit_code,
        "message": outcome.message,
        "revision": revision,
    }
