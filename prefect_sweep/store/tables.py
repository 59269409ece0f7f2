"""The store's tables. A change here needs a migration. Times are seconds since the epoch."""

from sqlalchemy import (
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

metadata = MetaData()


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
    Column("spec_path", Text),
    Column("arguments", Text),  # JSON: what `run` needs to be given for this spec again
    Column("inputs", Text),  # the digest of the latest snapshot
    Column("environment", Text, nullable=False),
    Column("directory", Text, nullable=False),
    Column("priority", Integer, nullable=False),
    Column("revision", Integer, nullable=False, default=0),  # grows with every change to a job
    Column("ceiling", Integer),  # how many jobs the scheduler seems willing to hold
    Column("ceiling_until", Double, nullable=False, default=0),
    Column("lease_holder", Text),
    Column("lease_epoch", Integer, nullable=False, default=0),
    Column("lease_until", Double, nullable=False, default=0),
    Column("created_at", Double, nullable=False),
    Column("finished_at", Double),  # set while the stored speedups are final
    Column("remote", Text),  # over SSH, the directory on the cluster that `directory` mirrors
    Column("schedd", Text),
    Column("reviewed", Integer),  # the revision at which no check and no repeat was left to make
    Column("adapts", Boolean),  # whether adaptive repeats may be added
    Column("findings", Text),  # JSON: the winners and warnings that go with the stored speedups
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
    Column("message", Text),
    Column("request", Text, nullable=False),  # the point's, or more after a retry
    Column("attempts", Integer, nullable=False, default=0),
    Column("first_attempt", Integer, nullable=False, default=1),  # since the user last queued it
    Column("retries_spent", Integer, nullable=False, default=0),
    Column("not_before", Double, nullable=False, default=0),
    Column("revision", Integer, nullable=False, default=0),
    Column("confirms", Boolean),  # whether it is a fresh sample for a winner that was chosen before
    UniqueConstraint("point_id", "repeat", name="jobs_by_point"),
    UniqueConstraint("run_id", "number", name="jobs_by_number"),
    Index("jobs_by_state", "run_id", "state", "repeat", "number"),
    Index("jobs_by_revision", "run_id", "revision"),
)

batches = Table(
    "batches",
    metadata,
    Column("id", Integer, primary_key=True),
    _reference("run_id", "runs"),
    Column("token", Text, nullable=False),
    Column("root", Text, nullable=False),
    Column("request", Text, nullable=False),
    Column("size", Integer, nullable=False),
    Column("cluster", Text),  # for HTCondor, the schedd
    Column("created_at", Double, nullable=False),
    Column("remote", Text),
    Column("role", Text),  # `pack` for jobs that workers run, and `workers` for those
    Column("lane", Text),  # workers run the packs of their own lane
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
    Column("message", Text),
    Column("log_tail", Text),
    Column("host", Text),
    Column("directory", Text, nullable=False),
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

# Which Prefect flow runs wait for which jobs, so that cancelling one can find them.
flow_runs = Table(
    "flow_runs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("flow_run_id", Text, nullable=False),
    _reference("run_id", "runs"),
    Column("job_number", Integer),  # none for the whole run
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
