"""What the `job` commands need of a job, wherever it runs."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class JobStatus:
    id: str
    status: str  # in Ray's words on every backend, so that scripts for `ray job` carry over
    backend: str
    command: str
    message: str | None
    exit_code: int | None
    submitted_at: float | None


class Job(Protocol):
    def status(self) -> JobStatus: ...

    def print_log(self, follow: bool) -> None: ...

    def stop(self, wait: bool) -> None: ...

    def delete(self) -> None:
        """Only for one that has ended."""
