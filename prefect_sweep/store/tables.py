"""The store's tables. Their names and columns are a stored format: a change needs a migration.

A sweep has one or more `runs`. A run has `points`, a point has one of the `jobs` for each repeat,
and a job has `attempts`. Each attempt belongs to one of the `batches`, and what it measured is in
`samples` and `regions`, and what it ran with in `software`. `calls` records who is waiting for a
run's jobs.

Times are seconds since the epoch. Deleting a row deletes the rows that refer to it. A boolean that
a later migration added can be null, which counts as false.
"""

from sqlalchemy import (
    Boolean,
    Column,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
    text,
)

metadata = MetaData()

# Python spells a byte that is not UTF-8 as a lone surrogate, which no database takes. In the
# store, each of those 128 has a code point from the end of Unicode's last private plane.
_TO_STORED = {0xDC00 + byte: 0x10FE00 + byte for byte in range(128, 256)}
_FROM_STORED = {stored: surrogate for surrogate, stored in _TO_STORED.items()}


class PathText(TypeDecorator[str]):
    """Text that may hold any file's name."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value if value is None or value.isascii() else value.translate(_TO_STORED)

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return value if value is None or value.isascii() else value.translate(_FROM_STORED)


def _reference(name: str, table: str, *, nullable: bool = False, key: bool = False) -> Column[int]:
    """A column that holds the id of a row of `table`. `key` makes it part of the primary key."""
    target = ForeignKey(f"{table}.id", ondelete="CASCADE")
    return Column(name, Integer, target, nullable=nullable, primary_key=key)


# One edition of a sweep, at one target.
runs = Table(
    "runs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("owner", Text, nullable=False),  # the user's login name
    Column("name", Text, nullable=False),  # the sweep's name
    Column("number", Integer, nullable=False),  # counts the sweep's runs, from 1
    Column("target", Text, nullable=False),  # a host, or a kind of cluster and the way to it
    Column("cluster", Text),  # the scheduler's own name; null until it has answered once
    Column("spec", Text, nullable=False),  # JSON: the `StoredPlan`
    Column("spec_path", PathText),  # the spec's file; null for a spec from Python
    Column("arguments", Text),  # JSON: what `run` needs to be given for this spec again
    Column("inputs", Text),  # the digest of the latest snapshot of the input files
    Column("environment", Text, nullable=False),  # JSON: the caller's PATH and the like
    Column("directory", PathText, nullable=False),  # where new batches are written, on this machine
    Column("priority", Integer, nullable=False),  # higher goes first
    Column("revision", Integer, nullable=False, default=0),  # grows with every change to a job
    # After the scheduler has refused a batch as too many: the most slots that the run may fill,
    # and the time until which that limit holds.
    Column("ceiling", Integer),
    Column("ceiling_until", Double, nullable=False, default=0),
    # The process that drives the run, how often that has changed, and when its lease runs out.
    # See `leases.py`.
    Column("lease_holder", Text),
    Column("lease_epoch", Integer, nullable=False, default=0),
    Column("lease_until", Double, nullable=False, default=0),
    Column("created_at", Double, nullable=False),
    Column("finished_at", Double),  # set while the stored speedups are final
    Column("remote", PathText),  # over SSH, the directory on the cluster that `directory` mirrors
    Column("schedd", Text),  # on HTCondor, the schedd that its batches are submitted to
    # The revision at which the last review ended. A review compares outputs with the baseline's
    # and adds adaptive repeats, so it is due again as soon as `revision` is another.
    Column("reviewed", Integer),
    # Whether a review may queue jobs: adaptive repeats, and retries of outputs that differ from
    # the baseline's. `run` and `retry` set it; `cancel` and the end of the review clear it.
    Column("adapts", Boolean),
    Column("findings", Text),  # JSON: the winners, regressions and warnings of a finished run
    Column("origin", PathText),  # for a spec in a git checkout: its remote, and its path there
    Column("incomplete", Boolean),  # set while its jobs are being added or deleted, part by part
    Column("store_path", PathText),  # where an SQLite store last lay, which shows a copy or a move
    Column("borrowed", Text),  # JSON: directories that belong to the home that this was copied from
    # The commit that the latest call's spec was checked out at, and whether it had local changes.
    Column("git_commit", Text),
    Column("git_dirty", Boolean),
    # For an executor's or a task runner's run: true until that has ended normally. Else null.
    Column("resumable", Boolean),
    Column("search", Text),  # JSON: what a search makes its points from (`SearchPoints`)
    Column("followed_run", Integer),  # the id of the run that it follows, which `prune` then keeps
    Column("disk", Text),  # JSON: what its directories took when it last finished
    Column("discarded", PathText),  # a directory that no batch names, and `prune` is to remove
    Column("appended", Boolean),  # whether it has more points than its latest spec may list
    Column("appended_revision", Integer),  # its revision when an append last added a job
    # JSON: a short hash of each part of the latest call's function and of each template, by which
    # the next call names what has changed.
    Column("code", Text),
    UniqueConstraint("owner", "name", "number", name="runs_by_name"),
    Index("runs_open", "owner", "finished_at"),
    sqlite_autoincrement=True,
)

# One value for each parameter, with what those values make of the spec.
points = Table(
    "points",
    metadata,
    Column("id", Integer, primary_key=True),
    _reference("run_id", "runs"),
    Column("digest", Text, nullable=False),  # its identity: the same digest keeps its jobs
    Column("position", Integer),  # in expansion order; null once the spec no longer has the point
    Column("parameters", Text, nullable=False),  # JSON
    Column("recipe", Text, nullable=False),  # JSON: the `Recipe`, which says what its jobs run
    Column("request", Text, nullable=False),  # JSON: the `Request`, the resources for one job
    Column("dropped_at", Double),  # when it last lost its position; the same for all of one edit
    UniqueConstraint("run_id", "digest", name="points_by_digest"),
    Index("points_by_position", "run_id", "position"),
)

# One repeat of one point.
jobs = Table(
    "jobs",
    metadata,
    Column("id", Integer, primary_key=True),
    _reference("run_id", "runs"),
    _reference("point_id", "points"),
    Column("number", Integer, nullable=False),  # the id that users see
    Column("repeat", Integer, nullable=False),  # from 1
    # Whether the run's latest call asks for it. Other jobs are kept, but left out of the results.
    Column("current", Boolean, nullable=False, default=True),
    Column("state", Text, nullable=False),  # a `State`
    Column("stop", Text),  # a `Stop`, while the job is marked to be taken off its scheduler
    Column("cause", Text),  # a `Cause`: why it failed
    Column("exit_code", Integer),
    Column("message", PathText),
    Column("request", Text, nullable=False),  # the point's, or more after a retry
    Column("attempts", Integer, nullable=False, default=0),  # the number of its latest attempt
    # Since the user last queued it: the number of its first attempt, and the retries it has used.
    Column("first_attempt", Integer, nullable=False, default=1),
    Column("retries_spent", Integer, nullable=False, default=0),
    Column("not_before", Double, nullable=False, default=0),  # the earliest time to submit it
    Column("revision", Integer, nullable=False, default=0),  # the run's, when this job last changed
    Column("confirms", Boolean),  # whether it is a fresh sample for a winner that was chosen before
    Column("unread", Boolean),  # true if its files must be read again once it has succeeded
    Column("second_look", Boolean),  # whether it only tests a suspected regression
    # Its priority is the run's minus this. Only an appended job has a priority of its own.
    Column("priority_gap", Integer, nullable=False, default=0, server_default="0"),
    UniqueConstraint("point_id", "repeat", name="jobs_by_point"),
    UniqueConstraint("run_id", "number", name="jobs_by_number"),
    Index("jobs_by_state", "run_id", "state", "priority_gap", "repeat", "number"),
    Index("jobs_by_revision", "run_id", "revision"),
    # On PostgreSQL it has the same condition; naming that here would import its dialect.
    Index("jobs_unread", "run_id", "state", sqlite_where=text("unread IS NOT NULL")),
)

# What one scheduler call submits. A pack is a batch too, though it is only written.
batches = Table(
    "batches",
    metadata,
    Column("id", Integer, primary_key=True),
    _reference("run_id", "runs"),
    # Our own unique name for it, chosen before the submit, by which it is found after a crash.
    Column("token", Text, nullable=False),
    Column("root", PathText, nullable=False),  # the run's `directory` when the batch was made
    Column("request", Text, nullable=False),  # JSON: the resources for each member
    Column("size", Integer, nullable=False),  # how many members it has: attempts, or workers
    Column("cluster", Text),  # for HTCondor, the schedd
    Column("created_at", Double, nullable=False),
    Column("remote", PathText),  # the run's `remote` when the batch was made
    # Null for jobs that go to the scheduler, `pack` for jobs that workers run, or `workers`.
    Column("role", Text),
    # Workers run the packs of their own pool. In Python this column is `batches.c.pool`.
    Column("lane", Text, key="pool"),
    Column("git_commit", Text),  # this and the next are the run's, when the batch was made
    Column("git_dirty", Boolean),
    UniqueConstraint("token", name="batches_by_token"),
    Index("batches_by_run", "run_id"),
    sqlite_autoincrement=True,
)

# One try of a job.
attempts = Table(
    "attempts",
    metadata,
    Column("id", Integer, primary_key=True),
    _reference("run_id", "runs"),
    _reference("job_id", "jobs"),
    _reference("batch_id", "batches"),
    Column("number", Integer, nullable=False),  # counts the job's attempts, from 1
    Column("member", Integer, nullable=False),  # its index in its batch, from 0
    # How often the scheduler had started this member before. Each start is an attempt of its own.
    Column("restart", Integer, nullable=False, default=0),
    Column("devices", Text, nullable=False, default=""),  # the GPUs that we gave it, as in `0,1`
    Column("live", Boolean, nullable=False, default=True),  # may still be at the scheduler
    # The scheduler's id for it. Null while the submit is only an intent, which may or may not have
    # reached the scheduler. In a pack it is empty until a worker has the attempt.
    Column("native_id", Text),
    Column("state", Text, nullable=False),
    Column("cause", Text),
    Column("exit_code", Integer),
    Column("message", PathText),
    Column("log_tail", PathText),  # the end of its log, to show with a failure
    Column("host", Text),
    Column("directory", PathText, nullable=False),
    Column("started_at", Double),
    Column("awaited_since", Double),  # since when it waits for late files, or for its release
    Column("ended_at", Double),  # when a driver noticed its end
    Column("cpu_model", Text),
    Column("cores", Text),  # the CPU cores that it was allowed on, as in `0-3,8`
    Column("command_start", Double),  # this and the next are by the node's clock
    Column("command_end", Double),
    Column("matched", Text),  # the rule by which its output was compared with the baseline's
    Column("worker", Text),  # TOKEN.MEMBER of the worker that took it, or was assigned it
    Column("software_id", Integer),  # its row in `software`
    Column("cpu_wait", Double),  # the estimated share of its command's time spent waiting for a CPU
    Column("empty_match", PathText),  # what equalled the baseline's output only by being empty
    Column("read_as", Text),  # the `reading_digest` of the plan by which its files were last read
    Column("to_drop", Boolean),  # true from when `keep` wants its files gone, until they are
    Column("build_memory", Double),  # in MiB: the peak of its build's largest process
    UniqueConstraint("job_id", "number", name="attempts_by_job"),
    # As with `jobs_unread`, the migration gives it the same condition on PostgreSQL.
    Index("attempts_to_drop", "run_id", "live", sqlite_where=text("to_drop IS NOT NULL")),
    Index("attempts_live", "run_id", "live"),
    Index("attempts_by_batch", "batch_id", "member"),
)

# What attempts found on their nodes. All of a run that found the same share one row.
software = Table(
    "software",
    metadata,
    Column("id", Integer, primary_key=True),
    _reference("run_id", "runs"),
    Column("digest", Text, nullable=False),  # of `facts`, which is too long for an index
    Column("facts", Text, nullable=False),  # JSON: the `Software`
    UniqueConstraint("run_id", "digest", name="software_by_digest"),
)

# Allocations that run packed jobs, for as long as they may be at their scheduler.
workers = Table(
    "workers",
    metadata,
    Column("id", Integer, primary_key=True),
    _reference("run_id", "runs"),
    _reference("batch_id", "batches"),
    Column("member", Integer, nullable=False),  # its index in its batch, from 0
    Column("native_id", Text),  # the scheduler's id; null while the submit is only an intent
    Column("stop", Boolean, nullable=False, default=False),  # whether it is to be cancelled
    Column("held_since", Double),  # set while it is held, waiting for the user's credentials
    Index("workers_by_run", "run_id"),
)

# The value of each metric that an attempt measured.
samples = Table(
    "samples",
    metadata,
    _reference("attempt_id", "attempts", key=True),
    Column("metric", Text, primary_key=True),
    Column("value", Double, nullable=False),
)

# The time that an attempt spent in each timed region of its code, such as a loop.
regions = Table(
    "regions",
    metadata,
    _reference("attempt_id", "attempts", key=True),
    Column("file", Text, primary_key=True),
    Column("region", Text, primary_key=True),
    Column("seconds", Double, nullable=False),
)

# Each point's speedup over its baseline. `low` and `high` bound its confidence interval.
speedups = Table(
    "speedups",
    metadata,
    _reference("point_id", "points", key=True),
    Column("metric", Text, nullable=False),
    Column("value", Double, nullable=False),
    Column("low", Double),
    Column("high", Double),
)

# The calls that wait for a run, and those that left before their jobs had ended.
calls = Table(
    "calls",
    metadata,
    Column("id", Integer, primary_key=True),
    _reference("run_id", "runs"),
    Column("state", Text, nullable=False),  # a `CallState`
    Column("holder", Text),  # its process, as `holders.py` names it; null once it has left
    Column("alive_until", Double, nullable=False),  # it counts as dead unless renewed by then
    Column("spec", Text, nullable=False),  # JSON: its own `StoredPlan`
    Column("arguments", Text),  # as in `runs`
    Column("file", PathText),  # names the file of its spec, if it has one
    Column("file_digest", Text),  # of what that file says
    Column("points_digest", Text),  # of all the jobs that it asks for; none if it asks for one
    Column("surroundings", Text, nullable=False),  # a digest; see `CallSpec`
    Column("variables", Text, nullable=False),  # JSON: a keyed fingerprint of each, by its name
    Column("pinned", Boolean, nullable=False),  # whether `call_jobs` lists its jobs
    Column("error", PathText),  # why it can no longer get what it asked for
    Index("calls_by_run", "run_id"),
    sqlite_autoincrement=True,
)

# The jobs of each pinned call; see `calls.py`.
call_jobs = Table(
    "call_jobs",
    metadata,
    _reference("call_id", "calls", key=True),
    _reference("job_id", "jobs", key=True),
    Column("position", Integer, nullable=False),  # of the job's point, among the call's
    Index("call_jobs_by_job", "job_id"),
)

# Which Prefect flow runs wait for which jobs, so that cancelling one can find them.
flow_runs = Table(
    "flow_runs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("flow_run_id", Text, nullable=False),  # or a task run's, or the mark of a `fresh` call
    _reference("run_id", "runs"),
    Column("job_number", Integer),  # only in links from before `call_id`; none for the whole run
    Column("call_id", Integer),  # that call may be gone by now
    Index("flow_runs_by_id", "flow_run_id"),
)

# Jobs of the `job` commands. On Ray they are plain Ray jobs; elsewhere, sweeps of one job.
single_jobs = Table(
    "single_jobs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("owner", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("backend", Text, nullable=False),  # JSON: the way to its Ray cluster; empty for a sweep
    Column("command", Text, nullable=False),
    Column("status", Text, nullable=False),  # as last seen
    Column("created_at", Double, nullable=False),
    UniqueConstraint("owner", "name", "backend", name="single_jobs_by_name"),
)
