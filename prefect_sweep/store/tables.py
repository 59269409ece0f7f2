"""The store's tables. A change here needs a migration. Times are seconds since the epoch."""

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
    target = ForeignKey(f"{table}.id", ondelete="CASCADE")
    return Column(name, Integer, target, nullable=nullable, primary_key=key)


runs = Table(
    "runs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("owner", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("number", Integer, nullable=False),
    Column("target", Text, nullable=False),
    Column("cluster", Text),  # unknown until the scheduler has answered once
    Column("spec", Text, nullable=False),  # JSON, with the backend resolved
    Column("spec_path", PathText),
    Column("arguments", Text),  # JSON: what `run` needs to be given for this spec again
    Column("inputs", Text),  # the digest of the latest snapshot
    Column("environment", Text, nullable=False),
    Column("directory", PathText, nullable=False),
    Column("priority", Integer, nullable=False),
    Column("revision", Integer, nullable=False, default=0),  # grows with every change to a job
    Column("ceiling", Integer),  # how many jobs the scheduler seems willing to hold
    Column("ceiling_until", Double, nullable=False, default=0),
    Column("lease_holder", Text),
    Column("lease_epoch", Integer, nullable=False, default=0),
    Column("lease_until", Double, nullable=False, default=0),
    Column("created_at", Double, nullable=False),
    Column("finished_at", Double),  # set while the stored speedups are final
    Column("remote", PathText),  # over SSH, the directory on the cluster that `directory` mirrors
    Column("schedd", Text),
    Column("reviewed", Integer),  # the revision at which no check and no repeat was left to make
    Column("adapts", Boolean),  # whether adaptive repeats may be added
    Column("findings", Text),  # JSON: the winners and warnings that go with the stored speedups
    Column("origin", PathText),  # for a spec in a git checkout: its remote, and its path there
    Column("incomplete", Boolean),  # set while its jobs are being added or deleted, part by part
    Column("store_path", PathText),  # where an SQLite store last lay, which shows a copy or a move
    Column("borrowed", Text),  # JSON: directories that belong to the home that this was copied from
    UniqueConstraint("owner", "name", "number", name="runs_by_name"),
    Index("runs_open", "owner", "finished_at"),
    sqlite_autoincrement=True,
)

points = Table(
    "points",
    metadata,
    Column("id", Integer, primary_key=True),
    _reference("run_id", "runs"),
    Column("digest", Text, nullable=False),
    Column("position", Integer),  # none once an edit of the spec has superseded the point
    Column("parameters", Text, nullable=False),
    Column("recipe", Text, nullable=False),
    Column("request", Text, nullable=False),
    UniqueConstraint("run_id", "digest", name="points_by_digest"),
    Index("points_by_position", "run_id", "position"),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", Integer, primary_key=True),
    _reference("run_id", "runs"),
    _reference("point_id", "points"),
    Column("number", Integer, nullable=False),  # the id that users see
    Column("repeat", Integer, nullable=False),
    Column("current", Boolean, nullable=False, default=True),
    Column("state", Text, nullable=False),
    Column("stop", Text),
    Column("cause", Text),
    Column("exit_code", Integer),
    Column("message", PathText),
    Column("request", Text, nullable=False),  # the point's, or more after a retry
    Column("attempts", Integer, nullable=False, default=0),
    Column("first_attempt", Integer, nullable=False, default=1),  # since the user last queued it
    Column("retries_spent", Integer, nullable=False, default=0),
    Column("not_before", Double, nullable=False, default=0),
    Column("revision", Integer, nullable=False, default=0),
    Column("confirms", Boolean),  # whether it is a fresh sample for a winner that was chosen before
    Column("unread", Boolean),  # true if its files must be read again once it has succeeded
    UniqueConstraint("point_id", "repeat", name="jobs_by_point"),
    UniqueConstraint("run_id", "number", name="jobs_by_number"),
    Index("jobs_by_state", "run_id", "state", "repeat", "number"),
    Index("jobs_by_revision", "run_id", "revision"),
    # On PostgreSQL it has the same condition; naming that here would import its dialect.
    Index("jobs_unread", "run_id", "state", sqlite_where=text("unread IS NOT NULL")),
)

batches = Table(
    "batches",
    metadata,
    Column("id", Integer, primary_key=True),
    _reference("run_id", "runs"),
    Column("token", Text, nullable=False),
    Column("root", PathText, nullable=False),
    Column("request", Text, nullable=False),
    Column("size", Integer, nullable=False),
    Column("cluster", Text),  # for HTCondor, the schedd
    Column("created_at", Double, nullable=False),
    Column("remote", PathText),
    Column("role", Text),  # `pack` for jobs that workers run, and `workers` for those
    Column("lane", Text, key="pool"),  # workers run the packs of their own lane
    UniqueConstraint("token", name="batches_by_token"),
    Index("batches_by_run", "run_id"),
    sqlite_autoincrement=True,
)

attempts = Table(
    "attempts",
    metadata,
    Column("id", Integer, primary_key=True),
    _reference("run_id", "runs"),
    _reference("job_id", "jobs"),
    _reference("batch_id", "batches"),
    Column("number", Integer, nullable=False),
    Column("member", Integer, nullable=False),
    Column("restart", Integer, nullable=False, default=0),
    Column("devices", Text, nullable=False, default=""),
    Column("live", Boolean, nullable=False, default=True),  # may still be at the scheduler
    Column("native_id", Text),  # none for an intent; empty in a pack, until a worker has it
    Column("state", Text, nullable=False),
    Column("cause", Text),
    Column("exit_code", Integer),
    Column("message", PathText),
    Column("log_tail", PathText),
    Column("host", Text),
    Column("directory", PathText, nullable=False),
    Column("started_at", Double),
    Column("awaited_since", Double),  # since when it waits for late files, or for its release
    Column("ended_at", Double),
    Column("cpu_model", Text),
    Column("cores", Text),  # those that it was allowed on
    Column("command_start", Double),  # by the node's clock
    Column("command_end", Double),
    Column("matched", Text),  # names the rule by which it was compared with its baseline
    Column("worker", Text),  # TOKEN.MEMBER of the one that took it, or was dealt it
    UniqueConstraint("job_id", "number", name="attempts_by_job"),
    Index("attempts_live", "run_id", "live"),
    Index("attempts_by_batch", "batch_id", "member"),
)

# Allocations that run packed jobs, for as long as they may be at their scheduler.
workers = Table(
    "workers",
    metadata,
    Column("id", Integer, primary_key=True),
    _reference("run_id", "runs"),
    _reference("batch_id", "batches"),
    Column("member", Integer, nullable=False),
    Column("native_id", Text),  # none while the submit is only an intent
    Column("stop", Boolean, nullable=False, default=False),
    Column("held_since", Double),  # while it waits for the user's credentials
    Index("workers_by_run", "run_id"),
)

samples = Table(
    "samples",
    metadata,
    _reference("attempt_id", "attempts", key=True),
    Column("metric", Text, primary_key=True),
    Column("value", Double, nullable=False),
)

regions = Table(
    "regions",
    metadata,
    _reference("attempt_id", "attempts", key=True),
    Column("file", Text, primary_key=True),
    Column("region", Text, primary_key=True),
    Column("seconds", Double, nullable=False),
)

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
    Column("state", Text, nullable=False),
    Column("holder", Text),  # its process; none once it has left
    Column("alive_until", Double, nullable=False),
    Column("spec", Text, nullable=False),
    Column("arguments", Text),
    Column("file", PathText),  # names the file of its spec, if it has one
    Column("file_digest", Text),  # of what that file says
    Column("points_digest", Text),  # of all the jobs that it asks for; none if it asks for one
    Column("surroundings", Text, nullable=False),  # a digest; see `Question`
    Column("variables", Text, nullable=False),  # JSON: a keyed fingerprint of each, by its name
    Column("pinned", Boolean, nullable=False),  # whether `call_jobs` lists its jobs
    Column("error", PathText),  # why it can no longer get what it asked for
    Index("calls_by_run", "run_id"),
    sqlite_autoincrement=True,
)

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
    Column("flow_run_id", Text, nullable=False),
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
