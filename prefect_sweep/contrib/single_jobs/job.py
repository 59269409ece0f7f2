"""What the `job` commands need of a job, wherever it runs."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class JobStatus:
    """What `job status` and `job list` show of one job."""

    id: str
    status: str  # in Ray's words on every backend, so that scripts for `ray job` carry over
    backend: str
    command: str
    message: str | None
    exit_code: int | None
    submitted_at: float | None
    ended_at: float | None = None
    # Only a job on Ray has these two. Their secrets are masked.
    metadata: dict[str, object] | None = None
    runtime_env: dict[str, object] | None = None


class Job(Protocol):
    """One job that was submitted alone. `OnRay` and `AsSweep` implement it."""

    def status(self) -> JobStatus:
        """Asks the backend how the job stands, and records the answer."""

    def print_log(self, follow: bool) -> None:
        """Prints the log so far or, with `follow`, until the job ends."""

    def stop(self, wait: bool) -> None:
        """Asks the backend to stop the job and, with `wait`, waits until it has."""

    def delete(self) -> None:
        """Removes the job and its record. Call it only for a job that has ended."""
