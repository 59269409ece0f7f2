"""The contract between the driver and a scheduler. Read this first to add one.

A backend builds commands and parses text. It holds no policy and never sleeps: retries, pacing and
verdicts are the driver's. The smallest complete example is `tests/backends/spool/`, and
`tests/backends/test_contract.py` checks the rules below on each backend.

**The folder.** A backend is a folder and a line in `registry.BACKENDS`. Its `config.py` defines
`CONFIG`, a subclass of `core.spec.backend.BackendConfig`. Its `backend.py` defines:

    def connect(config: CONFIG, captured: Mapping[str, str], secrets: SecretSource) -> Backend
    # captured: the variables that the run has stored, such as PATH (see environment.py)
    # secrets: finds the value of a secret that the config refers to

`connect` must return the *same object* for every config that reaches the same scheduler in the same
way, usually from a function under `functools.cache`. Runs that get the same object share one
driver, and so one query. Several threads may use that object. `connect` should not need the
scheduler to answer, since a dry run calls it too. To work over SSH, a backend runs its commands
through `transport.routes.transport_to` and writes the paths of `batch.there`.

**The life of a batch** (batch.py). The driver may be killed between any two steps.

1. The driver stores its intent to submit, under a new token.
2. `render` returns the submit files, which the workspace writes to the batch's directory.
3. `submit` gives them to the scheduler, and the driver stores the receipt.
4. The scheduler runs `submit.sh` once for each member. That claims the attempt, runs the job and
   leaves an exit record (node/PROTOCOL.md).
5. `observe` is called until every member has ended. `core.jobs.verdict.judge` weighs each answer
   against the exit record. Only a record can make a job a success.

**The submit script** runs under `bash -p`. It first sources `batch.scripts / layout.RUNTIME`, which
sets the job's environment aside. From then on it reads a variable with `inherited NAME`, which sets
`$value`, and gives one to the job with `hand_on NAME=VALUE`. It sets these shell variables, and
ends by calling the function that `batch.entry_point` names:

| Variable | Value |
|---|---|
| `root` | `batch.root`, as the node sees it |
| `batch` | `batch.directory`, likewise |
| `scripts` | `batch.scripts`, likewise |
| `member` | The member's index in the batch, from 0 |
| `restart` | How often the scheduler has started this member before; 0 if it never requeues |

PROTOCOL.md lists the optional ones. The script's own output belongs in `workspace.scheduler_log`,
where the driver looks for the cause of a failure. Quote every value with the filter `word`.

**Errors.** Any method that talks to the scheduler raises `Unreachable` when it gets no clear
answer. Never turn that into an empty answer: the driver would take running jobs for lost.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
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
    """The scheduler gave no clear answer. What was asked for may have happened all the same.

    The driver leaves the jobs' states as they are and asks again later. It gives up with an error
    once the silence has lasted for `max_outage`.
    """


class Unsent(SweepError):
    """The scheduler took none of the batch, and the user must mend something first.

    The driver puts the jobs back to wait, at no cost in retries, and reports the error.
    """


class Paused(Unreachable, Unsent):
    """The scheduler took none of the batch, for a reason that may pass, like expired credentials.

    This is the error for any refusal whose words a backend does not know. The driver puts the jobs
    back to wait, shows the message, and tries again until `max_outage`. Other runs go on.
    """


class Rejected(SweepError):
    """The scheduler refuses this request, in words which show that it always will.

    The driver fences the batch's members and fails their jobs as `rejected`, with this message. But
    if the scheduler has accepted the same request from this run before, it takes this for `Paused`.
    """


class Full(SweepError):
    """The scheduler took none of the batch, but will take jobs when others have left.

    The driver puts the jobs back to wait, and for a while keeps fewer of them at the scheduler. If
    even one job is refused while none of ours is there, it takes this for `Paused`.
    """


class TooLarge(Full):
    """The scheduler took none of the batch, since it takes fewer jobs in one call.

    The backend must have lowered `site().max_batch` below the batch's size. The driver puts the
    jobs back to wait and sends them in smaller batches, with no limit on their total.
    """


@dataclass(frozen=True)
class Receipt:
    """The scheduler's answer to a submit that it accepted."""

    native_ids: list[str]  # the scheduler's id of each member, in order
    cluster: str | None = None  # which of the site's schedulers took it; becomes `Batch.cluster`


@dataclass(frozen=True)
class Observation:
    """What a scheduler said at one moment. A member without a status counts as absent."""

    statuses: dict[MemberKey, SchedulerStatus] = field(default_factory=dict)
    # All the user's queued and running jobs, ours or not, by name. Ours count under their token.
    # It is needed only where the config has `counts_other_jobs`.
    active: Counter[str] = field(default_factory=Counter)
    paused: str | None = None  # why nothing more should be submitted for now


@dataclass(frozen=True)
class Fact:
    """One line of `prefect-sweep doctor` about a site."""

    topic: str
    text: str
    advice: str | None = None  # set if it is not as it should be


class Backend(Protocol):
    """One way to reach one scheduler. Subclass it, to inherit the optional methods.

    `site`, `render`, `submit`, `observe` and `cancel` are required. The others have defaults, and
    are for what only some schedulers do.
    """

    programs: tuple[str, ...] = ()  # the scheduler's commands, which `doctor` looks for on PATH
    # Whether it can stop a part of a job while the job's shell goes on, as Slurm does with a step.
    # The driver then checks successes against `diagnose`, `shows_signalled_step` and the status.
    can_cut_short: bool = False

    def site(self) -> Site:
        """Returns the cluster's name and its limits, such as the size of the largest batch.

        It is called often, so keep the answer (`transport.commands.AskedOnce`). The name is stored
        with a run, and the driver refuses to work on that run where the name differs. So it must be
        the same on every login node. Raises Unreachable if the scheduler does not answer.
        """

    def render(self, batch: Batch, members: Sequence[Member]) -> dict[str, str]:
        """Returns the files that describe a batch to the scheduler, as text by file name.

        One must be `submit.sh`. The workspace writes them to `batch.directory`, beside a job file
        for each member. All members share `batch.request`.

        It must neither submit nor write: a dry run calls it too, and so does the start of a run,
        with an empty batch, to check the work directory. Raises UsageError for a directory that the
        scheduler cannot work in.
        """

    def submit(self, batch: Batch, environment: Environment) -> Receipt:
        """Submits a batch whose files are written, and returns the id of each member.

        The scheduler must record `batch.token` with the jobs, since the receipt may get lost. The
        jobs must get `environment`, whose `given` variables may hold secrets.

        Raise Rejected, Full, Unsent or Paused only if it is certain that the scheduler took
        nothing; each of those classes says what the driver does then. In any doubt raise
        Unreachable. The driver then keeps its intent and looks for the token with `observe`. If the
        members stay absent, it fences them and submits their jobs anew in another batch.
        """

    def observe(self, members: Members) -> Observation:
        """Returns the scheduler's status of these members, in as few queries as it can.

        It must find members by their batch's token: their ids may be None, and another process may
        have submitted them. Each status has a `Presence`:

        | Presence | Means |
        |---|---|
        | ACTIVE | It is queued, running or held, as `state` says. So is any state that is unknown |
        | ENDED | It is over. Set `outcome` only for a cause that the scheduler knows better |
        | DROPPED | The scheduler knows the batch, but not this member |
        | UNSTARTED | The scheduler gave up before starting it, so the job is submitted anew |
        | NOT_ASKED | There is no reliable answer this time, which the driver takes for no news |

        Leave out a member that the scheduler does not know. The driver then goes by its exit
        record, and calls the job lost if none appears. Raises Unreachable if the query fails.
        """

    def cancel(self, members: Members) -> None:
        """Asks the scheduler to stop these members, and returns without waiting.

        The driver repeats this until `observe` shows that they have gone, so a member that has
        ended or is unknown is no error. Other members of the batch must go on, and an id that was
        reused must not hit another job. Raises Unreachable if the scheduler does not answer.
        """

    def render_workers(self, batch: Batch, assignments: Assignments) -> dict[str, str]:
        """Returns the files of a `WorkerBatch`, as `render` does for jobs.

        Override it if the scheduler carries files to the nodes. Each worker then needs the inputs
        of the jobs that `assignments` lists for it.
        """
        return self.render(batch, [])

    def own_workspace(self) -> "Workspace | None":
        """Returns a workspace of its own, if files come back neither by a shared disk nor by SSH.

        With None, `connect.workspace_of` chooses between those two.
        """
        return None

    def enforces(self, limit: int) -> bool:
        """Returns whether the scheduler keeps a time limit of `limit` seconds exactly.

        If it does not, the wrapper on the node keeps it.
        """
        return False

    def give_way(self, seconds: float) -> bool:
        """Sleeps while an exclusive job runs on this very machine, for at most `seconds`.

        Returns whether one still runs. The driver's loop calls it after every step.
        """
        return False

    def diagnose(self, log: str) -> Outcome | None:
        """Returns the ending that the scheduler announced in a job's log, such as a memory kill.

        `log` is the end of the scheduler's log and of the job's error output, so match only the
        scheduler's exact words. The driver uses the answer once the scheduler has forgotten the
        job; a memory kill outranks even the scheduler's status. None means that it names none.
        """
        return None

    def shows_signalled_step(self, log: str) -> bool:
        """Returns whether the `log` of `diagnose` says that a part of the job was told to stop."""
        return False

    def begin_run(self) -> str | None:
        """Checks the scheduler before a new run is stored. A SweepError keeps it from starting.

        Where a site has several schedulers, as HTCondor has schedds, it returns the one that the
        run keeps to. The run's batches then have that as `cluster`.
        """
        return None

    def facts(self) -> list[Fact]:
        """Returns what the site offers and limits, for `prefect-sweep doctor` to print."""
        return []

    def workdir_facts(self, workdir: Path) -> list[Fact]:
        """Returns what the scheduler will object to in a work directory, for `doctor` likewise."""
        return []

    def count_jobs(self, clusters: Collection[str | None]) -> Counter[str]:
        """Returns `Observation.active`, if that takes a call which `observe` does not make.

        The driver asks only where the config has `counts_other_jobs`. `clusters` are the schedulers
        that its runs keep to, as `begin_run` named them.
        """
        return Counter()

    def release(self, members: Members) -> None:
        """Lets held members try again.

        The driver calls it for those whose status has `needs_credentials`, or no more `holds` than
        the retry policy forgives. It must leave a hold alone that the user has set.
        """
        return

    def forget_secrets(self, batches: Collection[Batch]) -> None:
        """Wipes the secrets that `submit` had to write down for these batches.

        The driver calls it when none of their members can start any more, and again if it raises
        Unreachable.
        """
        return

    def peek(self, batch: Batch, native_id: str, log: str) -> bytes | None:
        """Returns a running job's log so far, where its files come back only at its end.

        `log` is a file's name, such as `stdout.log`. The result must begin at the log's first byte,
        and is None if it cannot be had. For the name of the member's exit record, a backend may
        return any bytes to say that the job has ended.
        """
        return None
