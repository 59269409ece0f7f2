"""Finds or makes the run that a plan belongs to, waits for its turn, and adds a call to it.

Only one call at a time may change a run's jobs. A call has its **turn** while its row in `calls` is
in the state ENQUEUEING. Getting the turn means copying inputs, which is too slow to do under the
store's write lock. So it goes in three steps, which are repeated until all succeed:

1. Without the lock, look at the sweep's latest run. If another call is in the way, wait.
2. Without the lock, make the run's directory and copy the inputs into it.
3. Under the lock, check that what was seen still holds: the latest run and its directory are the
   same, the choice between that run and a new one is the same, and no call is in the way. If so,
   add the call, and a new run if it needs one. If not, remove any new directory and start again.

`run_choice.py` chooses the run, and `core/jobs/calls.py` says which calls are in the way.
"""

import json
import shutil
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from loguru import logger
from sqlalchemy import Connection

from prefect_sweep.backends.base import Backend, Unreachable
from prefect_sweep.backends.batch import Batch
from prefect_sweep.backends.connect import connect, target_of
from prefect_sweep.backends.environment import Environment, SecretSource, secrets_of
from prefect_sweep.backends.secret_fingerprints import remember_before_edit
from prefect_sweep.backends.transport.routes import transport_to
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.jobs.calls import CallSpec, CallState, Effect
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.points.expansion import Point
from prefect_sweep.core.provenance import Commit
from prefect_sweep.core.spec.backend import ssh_of
from prefect_sweep.core.spec.sweep import is_url
from prefect_sweep.core.wording import command
from prefect_sweep.files.writing import writing_to
from prefect_sweep.node import ownership, snapshot
from prefect_sweep.planning.plan import Plan, slug
from prefect_sweep.planning.spec_file import commit_of
from prefect_sweep.service import advance, hosts, surroundings
from prefect_sweep.service.appending import AppendingMerge
from prefect_sweep.service.caller import Caller
from prefect_sweep.service.merge import Merge, effects_on
from prefect_sweep.service.run_choice import RunChoice
from prefect_sweep.store import Store, calls, flow_run_links, holders, leases, runs
from prefect_sweep.store.calls import Call
from prefect_sweep.store.runs import Run, RunSettings

# By sweep. Mapped tasks enqueue side by side, and would otherwise poll the store for their turn.
_turns: dict[str, threading.Lock] = {}
# Seconds between the looks of a call that waits for its turn. The pause grows with each look.
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 2.0
_COMMIT_LASTS = 2.0  # seconds for which single jobs share what git has said


@dataclass(frozen=True)
class OpenedCall:
    """A call that has its turn, and has yet to add its jobs with `merge`."""

    run: Run  # as it was before the call changed it, but seen through that call
    is_new: bool  # whether the run was made for this call
    effects: dict[Call, Effect]  # what it means for the run's other calls
    merge: Merge


@dataclass(frozen=True)
class _Draft:
    """What a call has decided without the write lock, from what it saw."""

    latest: Run | None  # the sweep's latest run
    continued: Run | None  # the same, or None if the call starts a new run
    number: int  # of the run that the call goes to
    directory: Path
    is_new_directory: bool
    keeps_other_jobs: bool  # of other calls, which go on and still need their inputs
    schedd: str | None


class CallOpener:
    """Opens one call, for one plan."""

    def __init__(
        self,
        store: Store,
        plan: Plan,
        secrets: SecretSource,
        *,
        fresh: bool,
        points_digest: str | None,
    ) -> None:
        """Reads the secrets and tries the backend, so that their errors come before any change.

        `points_digest` names all the jobs of a sweep's call, and is None for `run_job`.
        """
        self._store = store
        self._plan = plan
        self._secrets = secrets
        self._log = logger.bind(sweep=plan.name)
        target = target_of(plan.backend)
        self._call_spec = CallSpec(
            plan=plan.stored,
            file=plan.file.identity if plan.file else None,
            file_digest=plan.file.digest if plan.file else None,
            points_digest=points_digest,
            surroundings=surroundings.digest_of(plan, secrets_of(plan.stored, secrets)),
            appends=plan.appends,
        )
        self._variables = surroundings.inherited_variables(plan)
        self._backend = _prepare_backend(plan, secrets)
        cluster = None
        with suppress(Unreachable):  # the driver waits for the scheduler, and fills this in
            cluster = self._backend.site().cluster
        self._choice = RunChoice(plan, fresh, target, cluster)
        self._has_caught_up = False
        self._commit = _commit_of(plan, is_single_job=points_digest is None)

    @contextmanager
    def turn(
        self,
        caller: Caller,
        with_own_inputs: Callable[[], Iterable[Point]],
        flow_runs: Collection[str],
    ) -> Iterator[OpenedCall]:
        """Waits until the call may change the run. No other call does until the block has ended.

        `with_own_inputs` gives the points whose own input files are to be copied. `flow_runs` are
        the ids of the Prefect flow runs that wait for the call.
        """
        pause = _FIRST_PAUSE
        has_said_why = False
        while True:
            with _turns.setdefault(self._plan.name, threading.Lock()):
                latest = self._latest_run()
                reason = self._reason_to_wait(latest)
                if reason is None:
                    opened = self._try_to_open(latest, with_own_inputs, flow_runs)
                    if opened is None:
                        continue
                    assert opened.run.call
                    caller.keep_alive(self._store, opened.run.call)
                    self._warn_of_other_variables(opened)
                    yield opened
                    with self._store.write() as connection:
                        calls.change(connection, [opened.run.call], state=CallState.WAITING)
                    return
            if pause >= _LONGEST_PAUSE / 2 and not has_said_why:
                self._log.info("waiting for its turn, since {}", reason)
                has_said_why = True
            time.sleep(pause)
            pause = min(_LONGEST_PAUSE, pause * 1.3)

    def _latest_run(self) -> Run | None:
        """The sweep's latest run, moved to this host if it has to be and nobody drives it.

        An unfinished run keeps a new one from starting, though its jobs may have ended long ago.
        So in that case the scheduler is asked about them, once.
        """
        with self._store.read() as connection:
            run = runs.latest(connection, runs.current_owner(), self._plan.name)
        if run is None:
            return None
        if self._choice.must_move_here(run) and not leases.is_driven(run, time.time()):
            self._log.info("run {} was on {}, and goes on here", run.number, hosts.host_of(run))
            run = hosts.move_here(self._store, run)
        with self._store.read() as connection:
            needs_new_run = self._choice.reason_for_new_run(connection, run) is not None
        if needs_new_run and run.unfinished and not self._has_caught_up:
            self._has_caught_up = True
            return advance.catch_up(self._store, run, self._secrets)
        return run

    def _reason_to_wait(self, run: Run | None) -> str | None:
        """Why the call has to wait, if it does. Raises UsageError where waiting would not help."""
        if run is None:
            return None
        if self._choice.must_move_here(run) and not self._choice.fresh:
            return f"a process on {hosts.host_of(run)} is running its jobs"
        with self._store.read() as connection:
            if not self._choice.continues(connection, run):
                return None
            effects = self._effects(connection, run)
        for call, effect in effects.items():
            if effect is not Effect.WAIT:
                continue
            who = f"another call, on {holders.host_of(call.holder or '')},"
            if call.state == CallState.ENQUEUEING:
                return f"{who} is adding its jobs"
            return f"{who} is running the sweep with other settings, secrets or PATH"
        return None

    def _effects(self, connection: Connection, run: Run) -> dict[Call, Effect]:
        others = calls.affected_by(connection, run.id, self._call_spec)
        return effects_on(connection, others, self._call_spec)

    def _try_to_open(
        self,
        latest: Run | None,
        with_own_inputs: Callable[[], Iterable[Point]],
        flow_runs: Collection[str],
    ) -> OpenedCall | None:
        """Copies the inputs and adds the call. None if another process got in the way meanwhile."""
        draft = self._draft(latest)
        committed = False
        try:
            self._fill_directory(draft, with_own_inputs)
            with self._store.write() as connection:
                if not self._still_holds(connection, draft):
                    return None
                opened = self._add_call(connection, draft)
                if opened is None:
                    return None
                flow_run_links.add(connection, flow_runs, opened.run.id, opened.run.call)
            committed = True
            return opened
        finally:
            if draft.is_new_directory and not committed:
                shutil.rmtree(draft.directory, ignore_errors=True)

    def _draft(self, latest: Run | None) -> _Draft:
        """Chooses the call's run and that run's directory."""
        plan = self._plan
        continued = None
        keeps_other_jobs = False
        with self._store.read() as connection:
            if latest and self._choice.continues(connection, latest):
                continued = latest
                effects = self._effects(connection, latest).values()
                keeps_other_jobs = plan.appends or Effect.PROTECT in effects
        if continued:
            number = continued.number
        elif latest:
            number = latest.number + 1
        else:
            number = 1
        if (plan.spec.reference or 0) > number:
            raise UsageError(
                f"`reference` is run {plan.spec.reference}, but this is run {number} of "
                f"{plan.name}; see: {command('history', plan.name)}"
            )
        parent = plan.workdir / slug(plan.name)
        if continued and self._lies_in(continued, parent):
            directory = Path(continued.directory)
            is_new_directory = False
        else:
            directory = parent / ownership.new_name(number)
            is_new_directory = True
        schedd = plan.backend.stated_cluster
        if not schedd:
            schedd = continued.schedd if continued else self._backend.begin_run()
        return _Draft(
            latest=latest,
            continued=continued,
            number=number,
            directory=directory,
            is_new_directory=is_new_directory,
            keeps_other_jobs=keeps_other_jobs,
            schedd=schedd,
        )

    def _lies_in(self, run: Run, parent: Path) -> bool:
        """Whether the run's directory is under the plan's `workdir`, here and behind SSH.

        `workdir` may have been changed, but it may also just be reached by another path.
        """
        directory = Path(run.directory)
        same_parent = directory.parent.resolve() == parent.resolve()
        return same_parent and run.remote == self._plan.remote_of(directory)

    def _fill_directory(
        self, draft: _Draft, with_own_inputs: Callable[[], Iterable[Point]]
    ) -> None:
        """Makes the run's directory, unless it is there, and copies the inputs into it."""
        plan = self._plan
        with writing_to(plan.workdir / slug(plan.name)):
            plan.make_home()
            ownership.create(draft.directory)
            if run := draft.continued:
                if draft.keeps_other_jobs and draft.is_new_directory:
                    snapshot.copy_all_of(run.directory, draft.directory)
                for root in {run.directory, str(draft.directory)}:
                    remember_before_edit(run.plan, root)
            plan.save_inputs(with_own_inputs(), draft.directory)

    def _still_holds(self, connection: Connection, draft: _Draft) -> bool:
        """Under the write lock: whether the latest run, and the choice about it, are as drafted."""
        run = runs.latest(connection, runs.current_owner(), self._plan.name)
        if _id_and_directory(run) != _id_and_directory(draft.latest):
            return False
        continues = run is not None and self._choice.continues(connection, run)
        return continues == (draft.continued is not None)

    def _add_call(self, connection: Connection, draft: _Draft) -> OpenedCall | None:
        """Under the write lock: adds the call, and any new run. None if a call is in the way."""
        now = time.time()
        settings = self._settings(draft)
        if draft.continued:
            run = runs.get(connection, draft.continued.id)
        else:
            run = self._add_run(connection, draft, settings, now)
        effects = self._effects(connection, run)
        if Effect.WAIT in effects.values():
            return None
        arguments = settings["arguments"]
        call_id = calls.add(connection, run.id, self._call_spec, arguments, self._variables, now)
        run = replace(run, call=call_id)
        kind = AppendingMerge if self._plan.appends else Merge
        merge = kind(self._store, self._plan, run, self._call_spec, settings)
        return OpenedCall(run, is_new=draft.continued is None, effects=effects, merge=merge)

    def _add_run(
        self, connection: Connection, draft: _Draft, settings: RunSettings, now: float
    ) -> Run:
        """Inserts the sweep's next run, and says why if it is not the first."""
        if draft.latest:
            earlier = runs.get(connection, draft.latest.id)
            reason = self._choice.reason_for_new_run(connection, earlier)
            self._log.info("starting run {}, since {}", draft.number, reason)
        run_id = runs.add(
            connection,
            owner=runs.current_owner(),
            name=self._plan.name,
            number=draft.number,
            target=self._choice.target,
            store_path=str(self._store.path) if self._store.path else None,
            created_at=now,
            # A sweep's jobs are added in parts. `run_job` adds its one in a single transaction.
            incomplete=self._call_spec.points_digest is not None,
            **settings,
        )
        return runs.get(connection, run_id)

    def _settings(self, draft: _Draft) -> RunSettings:
        """The columns of `runs` as the call's plan wants them."""
        plan = self._plan
        run = draft.continued
        cluster = self._choice.cluster
        if run and not cluster:
            cluster = run.cluster
        settings = RunSettings(
            spec=plan.stored.encode(),
            spec_path=str(plan.file.path) if plan.file else None,
            origin=plan.file.origin if plan.file else None,
            arguments=json.dumps(plan.arguments),
            inputs=plan.inputs,
            environment=json.dumps(plan.environment),
            directory=str(draft.directory),
            remote=plan.remote_of(draft.directory),
            schedd=draft.schedd,
            followed_run=plan.followed_run,
            cluster=cluster,
            git_commit=self._commit.id if self._commit else None,
            git_dirty=self._commit.dirty if self._commit else None,
            code=json.dumps(plan.code_hashes),
        )
        # A priority set by hand stands until the spec's own changes.
        if run is None or (run.plan.priority != plan.spec.priority and not plan.appends):
            settings["priority"] = plan.spec.priority
        return settings

    def _warn_of_other_variables(self, opened: OpenedCall) -> None:
        """Names the inherited variables that differ from those of a call that runs beside ours."""
        beside = [
            call
            for call, effect in opened.effects.items()
            if effect is Effect.PROTECT and call.holder
        ]
        if names := surroundings.differing_names(self._variables, beside):
            self._log.warning(
                "another call is running this sweep with other values of {}. A job inherits those "
                "of whichever submits it; if they matter, put them in `env` or `pass_env`",
                ", ".join(names[:10]) + (", ..." if len(names) > 10 else ""),
            )


def _prepare_backend(plan: Plan, secrets: SecretSource) -> Backend:
    """Connects to the plan's backend, has it check the work directory, and makes `destination`."""
    backend = connect(plan.backend, plan.environment, secrets)
    workdir = plan.remote_workdir or plan.workdir
    # Rendering an empty batch raises if the scheduler cannot take this path.
    backend.render(Batch("", str(workdir), Request(), 0, 0), [])
    destination = plan.staging.destination
    if destination and not is_url(destination):
        # A node makes nothing above this, or its own disk could pass for the destination.
        making = ["mkdir", "-p", destination]
        transport_to(ssh_of(plan.backend)).run(making, Environment(plan.environment))
    return backend


def _commit_of(plan: Plan, is_single_job: bool) -> Commit | None:
    """The commit of the spec's file or, for a spec from Python, of the current directory."""
    directory = plan.file.path.resolve().parent if plan.file else Path.cwd()
    if is_single_job:  # thousands may be mapped at once
        return _recent_commit_of(directory, time.monotonic() // _COMMIT_LASTS)
    return commit_of(directory)


@lru_cache(maxsize=16)
def _recent_commit_of(directory: Path, period: float) -> Commit | None:
    """`period` is only there to keep the cache current."""
    return commit_of(directory)


def _id_and_directory(run: Run | None) -> tuple[int, str] | None:
    return (run.id, run.directory) if run else None
