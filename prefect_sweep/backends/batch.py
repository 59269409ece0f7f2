"""A batch: what is written to one directory and, as a rule, submitted with one call.

There are three kinds, and each says here how it differs:

| Kind | Its members are | Submitted |
|---|---|---|
| `Batch` | Jobs | Yes |
| `Pack` | Jobs, which workers run | No: no scheduler ever hears of it |
| `WorkerBatch` | Workers | Yes |

A scheduler's backend sees only the first and the last. Its submit script ends in `entry_point`.
"""

import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Self

from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.points.expansion import Recipe
from prefect_sweep.node import layout, script_files


def new_token() -> str:
    """Returns a new name for a batch.

    It is stored before the submit, so the batch can be found at the scheduler after a crash.
    """
    return "sweep-" + secrets.token_hex(8)


def is_token(text: str) -> bool:
    """Returns whether a text has the form that `new_token` gives."""
    return bool(re.fullmatch("sweep-[0-9a-f]{16}", text))


@dataclass(frozen=True)
class Batch:
    """Jobs with one resource request, each of which is a job of its own at the scheduler."""

    token: str
    root: str  # the run's directory
    request: Request
    size: int  # the number of its members
    created_at: float
    cluster: str | None = None  # which of the site's schedulers has it, where there are several
    remote: str | None = None  # the run's directory on the cluster, of which `root` is a mirror
    pool: str | None = None  # for packs and workers: workers run the packs of their own pool
    # The sweep's name, for the scheduler to show. It is set only while the batch is submitted.
    sweep: str = field(default="", compare=False)

    role: ClassVar[str | None] = None  # names the kind in the store
    holds_jobs: ClassVar[bool] = True
    is_submitted: ClassVar[bool] = True
    # The function of the node's runtime that the submit script calls for each member.
    entry_point: ClassVar[str] = "run_member"

    @classmethod
    def like(cls, other: "Batch") -> Self:
        """Returns a batch of this kind with the fields of `other`, which may be of any kind."""
        return cls(**{each.name: getattr(other, each.name) for each in fields(other)})

    @property
    def there(self) -> Self:
        """The same batch, with the paths that the scheduler and its nodes know.

        They differ from ours only behind SSH.
        """
        return replace(self, root=self.remote, remote=None) if self.remote else self

    @cached_property
    def directory(self) -> Path:
        """The directory of its submit files, claims and exit records."""
        return layout.batch_directory(self.root, self.token)

    @property
    def scripts(self) -> Path:
        """The directory of the node's runtime."""
        return Path(self.root, f"wrapper-{script_files.version()}")

    @property
    def submit_file(self) -> Path:
        """The script that the scheduler runs for each member."""
        return self.directory / "submit.sh"

    @property
    def notice(self) -> Path | None:
        """The empty directory that announces a pack to workers. Other batches have none."""
        return None


@dataclass(frozen=True)
class Pack(Batch):
    """Jobs that wait for the workers of their pool."""

    role = "pack"
    is_submitted = False

    @property
    def notice(self) -> Path | None:
        """The empty directory that announces this pack to the workers of its pool.

        Its name sorts by age, and gives a worker the pack's token, size and time limit.
        """
        if self.request.transfer:  # such workers see no shared disk, and are assigned their jobs
            return None
        name = f"{self.created_at * 1e6:018.0f}_{self.token}_{self.size}_{self.request.time or 0}"
        return Path(self.root, layout.POOLS, self.pool or "", name)


@dataclass(frozen=True)
class WorkerBatch(Batch):
    """Allocations, each of which runs the jobs of packs one after another, or in slots."""

    role = "workers"
    holds_jobs = False
    entry_point = "run_worker"


BATCH_KINDS: Mapping[str | None, type[Batch]] = {
    kind.role: kind for kind in (Batch, Pack, WorkerBatch)
}


@dataclass(frozen=True)
class Member:
    """One attempt of a job, as it goes into a batch."""

    job: int
    repeat: int
    attempt: int
    recipe: Recipe
    devices: tuple[str, ...] = ()  # its GPUs, where we share those out
    failed_on: Sequence[str] = ()  # the hosts of its failed attempts


@dataclass(frozen=True)
class AssignedJob:
    """A packed job that travels with its worker, which shares no file system with us."""

    pack: Batch
    index: int  # in its pack
    member: Member


MemberKey = tuple[str, int]  # a batch's token, and the index of one of its members
# The jobs of each worker of a batch. They are empty where workers take their own from the packs.
Assignments = Sequence[Sequence[AssignedJob]]
# For each batch, the members in question, with the scheduler's ids where they are known.
Members = Mapping[Batch, Mapping[int, str | None]]


def by_cluster(members: Members, default: str | None = None) -> Mapping[str | None, Members]:
    """Groups members by the scheduler that has their batch, or by `default` if that names none."""
    grouped: dict[str | None, dict[Batch, Mapping[int, str | None]]] = {}
    for batch, native_ids in members.items():
        grouped.setdefault(batch.cluster or default, {})[batch] = native_ids
    return grouped
