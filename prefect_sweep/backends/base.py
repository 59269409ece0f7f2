"""What the driver needs from a scheduler.

A backend builds commands and parses text. It holds no policy and never sleeps.
"""

import re
import secrets
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Protocol

from prefect_sweep.backends.environment import Environment
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.jobs.admission import Site
from prefect_sweep.core.jobs.lifecycle import Outcome
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.jobs.verdict import SchedulerStatus
from prefect_sweep.core.points.expansion import Recipe
from prefect_sweep.node import layout, script_files


class Unreachable(SweepError):
    """There was no clear answer. What was asked for may have happened all the same."""


class Unsent(SweepError):
    """The scheduler took none of the batch, and the user must mend something first."""


class Paused(Unreachable, Unsent):
    """It took none of the batch, for a reason that may pass, such as expired credentials."""


class Rejected(SweepError):
    """The scheduler refuses this request, and always will."""


class Full(SweepError):
    """The scheduler took none of the batch, but will take jobs when others have left."""


def new_token() -> str:
    return "sweep-" + secrets.token_hex(8)


def is_token(text: str) -> bool:
    return bool(re.fullmatch("sweep-[0-9a-f]{16}", text))


class BatchRole(StrEnum):
    PACK = "pack"  # jobs that workers run, and that no scheduler knows
    WORKERS = "workers"


@dataclass(frozen=True)
class Batch:
    token: str
    root: str  # the run's directory
    request: Request
    size: int
    created_at: float
    cluster: str | None = None  # for HTCondor, the schedd
    remote: str | None = None  # the run's directory on the cluster, of which `root` is a mirror
    role: BatchRole | None = None
    pool: str | None = None  # workers run the packs of their own lane

    @property
    def there(self) -> "Batch":
        """With the paths that the scheduler and its nodes know."""
        return replace(self, root=self.remote, remote=None) if self.remote else self

    @cached_property
    def directory(self) -> Path:
        return layout.batch_directory(self.root, self.token)

    @property
    def scripts(self) -> Path:
        return Path(self.root, f"wrapper-{script_files.version()}")

    @property
    def submit_file(self) -> Path:
        return self.directory / "submit.sh"

    @property
    def notice(self) -> Path | None:
        """Where workers learn of a pack. Its name sorts by age, and says what they need."""
        if self.role is not BatchRole.PACK or self.request.transfer:
            return None
        name = f"{self.created_at * 1e6:018.0f}_{self.token}_{self.size}_{self.request.time or 0}"
        return Path(self.root, layout.POOLS, self.pool or "", name)


@dataclass(frozen=True)
class Member:
    job: int
    repeat: int
    attempt: int
    recipe: Recipe
    devices: tuple[str, ...] = ()
    failed_on: Sequence[str] = ()  # hosts


@dataclass(frozen=True)
class AssignedJob:
    """A job in the hand of a worker that shares no file system with us."""

    pack: Batch
    index: int
    member: Member


MemberKey = tuple[str, int]  # a batch's token, and one of its members
Assignments = Sequence[
    Sequence[AssignedJob]
]  # one for each worker; empty ones where workers take their own
# For each batch, the members in question, with the scheduler's ids where they are known.
Members = Mapping[Batch, Mapping[int, str | None]]


@dataclass(frozen=True)
class Receipt:
    native_ids: list[str]
    cluster: str | None = None


@dataclass(frozen=True)
class Observation:
    """One look at a scheduler. A member that it leaves out is not there."""

    statuses: dict[MemberKey, SchedulerStatus] = field(default_factory=dict)
    # All the user's queued and running jobs, ours or not, by name.
    active: Counter[str] = field(default_factory=Counter)
    paused: str | None = None  # why nothing more should be submitted for now


@dataclass(frozen=True)
class Fact:
    topic: str
    text: str
    advice: str | None = None  # set if it is not as it should be


class Backend(Protocol):
    """The methods that have a body are for what only some schedulers do."""

    programs: tuple[str, ...] = ()  # the scheduler's commands that it cannot do without

    def site(self) -> Site: ...

    def render(self, batch: Batch, members: Sequence[Member]) -> dict[str, str]:
        """The files that describe a batch to the scheduler, by name. One is `submit.sh`."""

    def submit(self, batch: Batch, environment: Environment) -> Receipt:
        """Raises Rejected, Full, Unsent or Unreachable."""

    def observe(self, members: Members) -> Observation:
        """Finds members by their batch's token, so it works without a receipt."""

    def cancel(self, members: Members) -> None:
        """Asks for them to stop. The driver repeats this until it sees that they have."""

    def render_workers(self, batch: Batch, hands: Assignments) -> dict[str, str]:
        return self.render(batch, [])

    def enforces(self, limit: int) -> bool:
        """Whether the scheduler keeps this time limit exactly. If not, the wrapper does."""
        return False

    def diagnose(self, log: str) -> Outcome | None:
        """An ending that the scheduler announced in a job's log."""
        return None

    def begin_run(self) -> str | None:
        """Checks what a new run cannot wait for. Returns the schedd that it keeps to, if any."""
        return None

    def facts(self) -> list[Fact]:
        """What the site offers and limits, for `doctor`."""
        return []

    def release(self, members: Members) -> None:
        """Lets members that were held for a fault try again."""
        return

    def forget_secrets(self, batches: Collection[Batch]) -> None:
        """Wipes what `submit` had to write down, now that no member can start any more."""
        return

    def peek(self, batch: Batch, native_id: str, log: str) -> bytes | None:
        """A running job's log, where that comes only at the end. Any exit record says it ended."""
        return None
