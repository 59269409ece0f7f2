"""What the `job` commands need of a job, wherever it runs."""

from dataclasses import dataclass
from typing import Protocol

# Ray's words serve every backend, so that scripts written for `ray job` carry over.
FINAL = ("SUCCEEDED", "FAILED", "STOPPED")


@dataclass(frozen=True)
class JobStatus:
    id: str
    status: str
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
