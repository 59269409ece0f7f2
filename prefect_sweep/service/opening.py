"""Finds or makes the run that a plan belongs to, waits for its turn, and adds a call to it."""

import json
import shutil
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from loguru import logger
from sqlalchemy import Connection

from prefect_sweep.backends.base import Unreachable
from prefect_sweep.backends.batch import Batch
from prefect_sweep.backends.connect import connect, target_of
from prefect_sweep.backends.environment import Environment, SecretSource, secrets_of
from prefect_sweep.backends.secret_fingerprints import remember_before_edit
from prefect_sweep.backends.transport.routes import transport_to
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.jobs.calls import CallSpec, CallState, Effect
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.points.expansion import Point
from prefect_sweep.core.spec.backend import ssh_of
from prefect_sweep.core.spec.sweep import is_url
from prefect_sweep.core.wording import command
from prefect_sweep.files.writing import writing_to
from prefect_sweep.node import ownership, snapshot
from prefect_sweep.planning.plan import Plan, slug
from prefect_sweep.service import advance, hosts, surroundings
from prefect_sweep.service.caller import Caller
from prefect_sweep.service.merge import Merge, effects_on
from prefect_sweep.store import Store, calls, holders, job_changes, leases, runs
from prefect_sweep.store.calls import Call
from prefect_sweep.store.runs import Run

# By sweep. Mapped tasks enqueue side by side, and would otherwise poll the store for their turn.
_turns: dict[str, threading.Lock] = {}
# Seconds between the looks of a call that waits for its turn. The pause grows with each look.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0


@dataclass(frozen=True)
class OpenedCall:
    run: Run  # as it was before the call changed it, but seen through that call
    is_new: bool
    effects: dict[Call, Effect]
    merge: Merge


class CallOpener:
    """Finds or makes the run for one plan, and adds a call to it."""

    def __init__(
        self, store: Store, plan: Plan, source: SecretSource, fresh: bool, points_digest: str | None
    ) -> None:
        self._store, self._plan, self._source, self._fresh = store, plan, source, fresh
        self._log = logger.bind(sweep=plan.name)
        self._target = target_of(plan.backend)
        file = plan.file
        identity, text = (file.identity, file.digest) if file else (None, None)
        around = surroundings.digest_of(plan, secrets_of(plan.stored, source))
        self._question = CallSpec(plan.stored, identity, text, points_digest, around)
        self._variables = surroundings.inherited_variables(plan)
        self._path = str(file.path) if file else None
        self._origin = file.origin if file else None
        self._has_looked = False
        self._backend = backend = connect(plan.backend, plan.environment, source)
        workdir = plan.remote_workdir or plan.workdir
        backend.render(Batch("", str(workdir), Request(), 0, 0), [])  # refuses a bad one
        if (destination := plan.staging.destination) and not is_url(destination):
            # A node makes nothing above this, or its own disk could pass for the destination.
            making = ["mkdir", "-p", destination]
            transport_to(ssh_of(plan.backend)).run(making, Environment(plan.environment))
        self._cluster = None
        with suppress(Unreachable):  # the driver waits for the scheduler, and fills this in
            self._cluster = backend.site().cluster

    @contextmanager
    def turn(
        self,
        caller: Caller,
        with_own_inputs: Callable[[], Iterable[Point]],
        flow_runs: Collection[str],
    ) -> Iterator[OpenedCall]:
        """Waits until the call may change the run. No other call does until the block has ended."""
        pause, told = _FIRST_PAUSE, False
        while True:
            with _turns.setdefault(self._plan.name, threading.Lock()):
                seen = self._latest_run()
                if not (obstacle := self._obstacle(seen)):
                    if not (opened := self._try(seen, with_own_inputs, flow_runs)):
                        continue
                    assert opened.run.call
                    caller.keep_alive(self._store, opened.run.call)
                    self._warn_of_other_variables(opened)
                    yield opened
                    with self._store.write() as connection:
                        calls.change(connection, [opened.run.call], state=CallState.WAITING)
                    return
            if pause >= _LONGEST_PAUSE / 2 and not told:
                self._log.info("waiting for its turn, since {}", obstacle)
                told = True
            time.sleep(pause)
            pause = min(_LONGEST_PAUSE, pause * 1.3)

    def _warn_of_other_variables(self, opened: OpenedCall) -> None:
        beside = (
            c for c, effect in opened.effects.items() if effect is Effect.PROTECT and c.holder
        )
        if names := surroundings.differing_names(self._variables, beside):
            self._log.warning(
                "another call is running this sweep with other values of {}. A job inherits those "
                "of whichever submits it; if they matter, put them in `env` or `pass_env`",
                ", ".join(names[:10]) + (", ..." if len(names) > 10 else ""),
            )

    def is_edit_of(self, run: Run) -> bool:
        plan = self._plan
        passed = any(run.environment.get(name) != value for name, value in plan.passed.items())
        other_spec = run.plan.encode() != plan.stored.encode()
        return other_spec or run.inputs != plan.inputs or passed

    def _latest_run(self) -> Run | None:
        """Brought to this host and, if it stands in the way of a new run, up to date."""
        with self._store.read() as connection:
            run = runs.latest(connection, runs.current_owner(), self._plan.name)
        if run is None:
            return None
        if self._is_for_this_host(run) and not leases.is_driven(run, time.time()):
            self._log.info("run {} was on {}, and goes on here", run.number, hosts.host_of(run))
            run = hosts.move_here(self._store, run)
        with self._store.read() as connection:
            ends = self._new_run_because(connection, run)
        if ends and run.unfinished and not self._has_looked:
            self._has_looked = True
            return advance.catch_up(self._store, run, self._source)
        return run

    def _is_for_this_host(self, run: Run) -> bool:
        """Whether it is a local run of another host, which this call goes on with."""
        is_replaced = self._fresh and not run.unfinished
        return self._plan.backend.runs_here and not is_replaced and hosts.can_move_here(run)

    def _obstacle(self, run: Run | None) -> str | None:
        """Why the call has to wait. Raises UsageError where waiting would not help."""
        if run is None:
            return None
        if self._is_for_this_host(run) and not self._fresh:
            return f"a process on {hosts.host_of(run)} is running its jobs"
        with self._store.read() as connection:
            if not self._continues(connection, run):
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
        others = calls.unlike(connection, run.id, self._question)
        return effects_on(connection, others, self._question)

    def _continues(self, connection: Connection, run: Run) -> bool:
        """Raises UsageError if a new run is needed, and this one has not ended."""
        because = self._new_run_because(connection, run)
        if because and run.unfinished:
            raise UsageError(
                f"{run.name} needs a new run, since {because}; but run {run.number} has unfinished "
                f"jobs. Let them finish, give this sweep another `name`, or cancel them with: "
                + command("cancel", run.name)
            )
        return because is None

    def _new_run_because(self, connection: Connection, run: Run) -> str | None:
        clusters = {run.cluster, self._cluster} - {None}
        if run.target != self._target or len(clusters) > 1:
            return f"run {run.number} was on another target, {run.target_label}"
        if not self._has_same_source(connection, run) and self.is_edit_of(run):
            return f"run {run.number} had another spec, from {run.spec_path or 'Python'}"
        return "a fresh one was asked for" if self._fresh else None

    def _has_same_source(self, connection: Connection, run: Run) -> bool:
        """Whether the spec is the run's own file, that file in another clone, or a copy of it that
        is being run at this moment, as when a deployment downloads its files for each flow run.
        """
        if run.spec_path == self._path or (self._origin and self._origin == run.origin):
            return True
        text, now = self._question.file_digest, time.time()
        others = calls.of_run(connection, run.id) if text else []
        return any(call.file_digest == text and call.is_alive(now) for call in others)

    def _try(
        self,
        seen: Run | None,
        with_own_inputs: Callable[[], Iterable[Point]],
        flow_runs: Collection[str],
    ) -> OpenedCall | None:
        """None if another process got in the way while the inputs were copied."""
        plan = self._plan
        with self._store.read() as connection:
            before = seen if seen and self._continues(connection, seen) else None
            shared = before and Effect.PROTECT in self._effects(connection, before).values()
        number = before.number if before else (seen.number if seen else 0) + 1
        parent = plan.workdir / slug(plan.name)
        reused = before is not None and self._is_in_place(before, parent)
        directory = (
            Path(before.directory) if before and reused else parent / ownership.new_name(number)
        )
        stated = plan.backend.stated_cluster
        schedd = stated or (before.schedd if before else self._backend.begin_run())
        opened = None
        try:
            with writing_to(parent):
                plan.make_home()
                ownership.create(directory)
                if before and shared and not reused:
                    snapshot.copy_all_of(before.directory, directory)  # for the other calls' jobs
                if before:
                    for root in {before.directory, str(directory)}:
                        remember_before_edit(before.plan, root)
                plan.save_inputs(with_own_inputs(), directory)
            with self._store.write() as connection:
                added = self._add_call(
                    connection, seen, number, self._settings(before, directory, schedd)
                )
                if added:
                    job_changes.link_flow_runs(connection, flow_runs, added.run.id, added.run.call)
            opened = added
        finally:
            if opened is None and not reused:
                shutil.rmtree(directory, ignore_errors=True)
        return opened

    def _add_call(
        self, connection: Connection, seen: Run | None, number: int, settings: dict[str, object]
    ) -> OpenedCall | None:
        plan, owner, now = self._plan, runs.current_owner(), time.time()
        run = runs.latest(connection, owner, plan.name)
        if _id_and_directory(run) != _id_and_directory(seen):
            return None
        continues = run is not None and self._continues(connection, run)
        if continues != (seen is not None and seen.number == number):
            return None
        if run and not continues:
            self._log.info(
                "starting run {}, since {}", number, self._new_run_because(connection, run)
            )
        if run is None or not continues:
            identity: dict[str, object] = {
                "owner": owner,
                "name": plan.name,
                "number": number,
                "target": self._target,
            }
            identity["store_path"] = self._store.path and str(self._store.path)
            unfilled = self._question.points_digest is not None
            run_id = runs.add(
                connection, **identity, created_at=now, incomplete=unfilled, **settings
            )
            run = runs.get(connection, run_id)
        effects = self._effects(connection, run)
        if Effect.WAIT in effects.values():
            return None
        call = calls.add(
            connection, run.id, self._question, json.dumps(plan.arguments), self._variables, now
        )
        run = replace(run, call=call)
        merge = Merge(self._store, plan, run, self._question, settings)
        return OpenedCall(run, not continues, effects, merge)

    def _is_in_place(self, run: Run, parent: Path) -> bool:
        """The work directory may have been changed, but it may also be reached by another path."""
        directory = Path(run.directory)
        same_parent = directory.parent.resolve() == parent.resolve()
        return same_parent and run.remote == self._plan.remote_of(directory)

    def _settings(self, run: Run | None, directory: Path, schedd: str | None) -> dict[str, object]:
        plan = self._plan
        values: dict[str, object] = {
            "spec": plan.stored.encode(),
            "spec_path": self._path,
            "origin": self._origin,
            "arguments": json.dumps(plan.arguments),
            "inputs": plan.inputs,
            "environment": json.dumps(plan.environment),
            "directory": str(directory),
            "remote": plan.remote_of(directory),
            "schedd": schedd,
            "cluster": self._cluster or (run and run.cluster),
        }
        # A priority set by hand stands until the spec's own changes.
        if run is None or run.plan.priority != plan.spec.priority:
            values["priority"] = plan.spec.priority
        return values


def _id_and_directory(run: Run | None) -> tuple[int, str] | None:
    return (run.id, run.directory) if run else None
