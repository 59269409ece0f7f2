"""What the driver needs from a scheduler.

A backend builds commands and parses text. It holds no policy and never sleeps.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from prefect_sweep.backends.batch import Assignments, Batch, Member, MemberKey, Members
from prefect_sweep.backends.environment import Environment
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.jobs.admission import Site
from prefect_sweep.core.jobs.lifecycle import Outcome
from prefect_sweep.core.jobs.verdict import SchedulerStatus

if TYPE_CHECKING:
    from prefect_sweep.backends.workspace import Workspace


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

    def own_workspace(self) -> "Workspace | None":
        """For a scheduler whose files come back neither by a shared disk nor over SSH."""
        return None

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
