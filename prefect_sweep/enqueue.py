"""Puts a plan's missing jobs in the store, in the run that they belong to."""

import json
import secrets
import shutil
import threading
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from loguru import logger
from sqlalchemy import Connection

from prefect_sweep.backends import connect, target_of, transport_to
from prefect_sweep.backends.base import Batch, Unreachable
from prefect_sweep.backends.environment import Environment, SecretSource, secrets_of
from prefect_sweep.core.backend_config import ssh_of
from prefect_sweep.core.errors import SpecError, UsageError
from prefect_sweep.core.expansion import Point
from prefect_sweep.core.lifecycle import State
from prefect_sweep.core.request import Request
from prefect_sweep.core.spec import Sweep, is_url
from prefect_sweep.core.wording import command, count
from prefect_sweep.filesystem import writing_to
from prefect_sweep.loading import Plan, slug
from prefect_sweep.node import ownership
from prefect_sweep.steps.reprocess import reprocess
from prefect_sweep.store import Store, merge, requests, runs, views
from prefect_sweep.store.runs import Run

# Mapped tasks enqueue side by side, and would otherwise each copy the inputs for a new run.
_turn = threading.Lock()
# More points than this are made a second time, and not kept in memory.
_MOST_KEPT = 20_000


@dataclass(frozen=True)
class _Grid:
    digests: set[str]
    points: Callable[[], Iterable[Point]]
    has_own_inputs: bool


@dataclass(frozen=True)
class Enqueued:
    run: Run
    job: int  # the last one asked for
    first_attempt: int  # that job's first since it was last queued


def enqueue_sweep(
    store: Store,
    plan: Plan,
    source: SecretSource,
    *,
    fresh: bool = False,
    flow_runs: Collection[str] = (),
) -> Run:
    # Every point is checked before anything is written.
    digests, kept, has_own_inputs = set(), [], False
    for point in plan.points():
        digests.add(point.digest)
        has_own_inputs |= bool(point.recipe.own_inputs)
        kept += [point] * (len(digests) <= _MOST_KEPT)
    for warning in plan.warnings:
        logger.bind(sweep=plan.name).warning(warning)
    repeats = range(1, plan.spec.first_repeats + 1)
    points = (lambda: kept) if len(digests) <= _MOST_KEPT else plan.points
    grid = _Grid(digests, points, has_own_inputs)
    return _Enqueueing(store, plan, source, fresh, grid).add(None, repeats, flow_runs).run


def enqueue_job(
    store: Store,
    plan: Plan,
    source: SecretSource,
    point: Point,
    repeat: int,
    flow_runs: Collection[str] = (),
) -> Enqueued:
    """Adds one job, and leaves alone the run's other jobs unless an edit has superseded them."""
    return _Enqueueing(store, plan, source, False, None).add(point, [repeat], flow_runs)


class _Enqueueing:
    def __init__(
        self, store: Store, plan: Plan, source: SecretSource, fresh: bool, grid: _Grid | None
    ) -> None:
        self._store, self._plan, self._source = store, plan, source
        self._fresh, self._grid = fresh, grid
        self._notes: list[tuple[str, str]] = []
        self._target = target_of(plan.backend)
        self._path = plan.path and str(plan.path)
        self._spec = plan.spec.model_copy(update={"name": plan.name}).model_dump_json()
        secrets_of(plan.spec, source)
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

    def add(self, one: Point | None, repeats: Collection[int], flows: Collection[str]) -> Enqueued:
        with _turn:
            while (enqueued := self._try(one, repeats, flows)) is None:
                pass
        for level, note in self._notes:
            logger.bind(sweep=self._plan.name).log(level, note)
        return enqueued

    def _try(
        self, one: Point | None, repeats: Collection[int], flows: Collection[str]
    ) -> Enqueued | None:
        """None if another process started a run of this sweep while the inputs were copied."""
        plan, owner = self._plan, runs.current_owner()
        with self._store.read() as connection:
            seen = runs.latest(connection, owner, plan.name)
        continues = seen is not None and self._new_run_because(seen) is None
        number = (seen.number if seen else 0) + (not continues)
        parent = plan.workdir / slug(plan.name)
        reused = seen is not None and continues and self._is_in_place(seen, parent)
        directory = Path(seen.directory) if seen and reused else parent / _run_name(number)
        stated = getattr(plan.backend, "schedd", None)
        schedd = stated or (seen.schedd if seen and continues else self._backend.begin_run())
        enqueued = None
        try:
            with writing_to(parent):
                ownership.create(directory)
                plan.save_inputs(self._with_own_inputs(one), directory)
            with self._store.write() as connection:
                latest = runs.latest(connection, owner, plan.name)
                if _place(latest) != _place(seen):
                    return None
                because = latest and self._new_run_because(latest)
                if latest and because:
                    self._notes.append(("INFO", f"starting run {number}, since {because}"))
                before = None if because else latest
                run_id = self._put_run(connection, before, number, directory, schedd)
                job = self._put_jobs(connection, run_id, before, one, repeats)
                requests.link_flow_runs(connection, flows, run_id, job if one else None)
                first = views.first_attempt(connection, run_id, job)
                result = Enqueued(runs.get(connection, run_id), job, first)
            enqueued = result
        finally:
            if enqueued is None and not reused:
                shutil.rmtree(directory, ignore_errors=True)
        return enqueued

    def _with_own_inputs(self, one: Point | None) -> Iterable[Point]:
        if not self._grid:
            return filter(None, [one])
        return self._grid.points() if self._grid.has_own_inputs else ()

    def _is_in_place(self, run: Run, parent: Path) -> bool:
        directory = Path(run.directory)
        return (directory.parent, run.remote) == (parent, self._plan.remote_of(directory))

    def _new_run_because(self, run: Run) -> str | None:
        clusters = {run.cluster, self._cluster} - {None}
        if run.target != self._target or len(clusters) > 1:
            because = f"run {run.number} was on another target, {run.place}"
        elif run.spec_path != self._path and self._edited(run):
            because = f"run {run.number} had another spec, from {run.spec_path or 'Python'}"
        elif self._fresh:
            because = "a fresh one was asked for"
        else:
            return None
        if run.unfinished:
            raise UsageError(
                f"{run.name} needs a new run, since {because}; but run {run.number} has unfinished "
                f"jobs. Let them finish, give this sweep another `name`, or cancel them with: "
                + command("cancel", run.name)
            )
        return because

    def _edited(self, run: Run) -> bool:
        stored = run.spec.model_dump_json()
        plan = self._plan
        passed = any(run.environment.get(n) != plan.environment[n] for n in plan.spec.pass_env)
        return stored != self._spec or run.inputs != plan.inputs or passed

    def _put_run(
        self,
        connection: Connection,
        run: Run | None,
        number: int,
        directory: Path,
        schedd: str | None,
    ) -> int:
        plan = self._plan
        values: dict[str, object] = {
            "spec": self._spec,
            "spec_path": self._path,
            "arguments": json.dumps(plan.arguments),
            "inputs": plan.inputs,
            "environment": json.dumps(plan.environment),
            "directory": str(directory),
            "remote": plan.remote_of(directory),
            "schedd": schedd,
            "cluster": self._cluster or (run and run.cluster),
        }
        # A priority set by hand stands until the spec's own changes.
        if run is None or run.spec.priority != plan.spec.priority:
            values["priority"] = plan.spec.priority
        if run:
            runs.change(connection, run.id, **values)
            return run.id
        identity = {"owner": runs.current_owner(), "name": plan.name, "number": number}
        return runs.add(
            connection, **identity, target=self._target, created_at=time.time(), **values
        )

    def _put_jobs(
        self,
        connection: Connection,
        run_id: int,
        before: Run | None,
        one: Point | None,
        repeats: Collection[int],
    ) -> int:
        plan = self._plan
        runs.revise(connection, run_id)
        if not one:
            runs.change(connection, run_id, adapts=True)
        if before:
            self._supersede(connection, before, one)
        points = self._grid.points() if self._grid else filter(None, [one])
        merged = merge.add_missing(connection, run_id, points, repeats, reorder=not one)
        # Picking up a run that is under way must not repeat its failures, or undo a cancel.
        ended = one or (before and before.finished_at)
        again: list[int] | None = merged.known if ended else merged.changed
        if ended and not one and plan.spec.adaptive:
            again = None  # those of its later rounds too
        queued = requests.requeue(connection, run_id, again, [State.FAILED, State.CANCELLED])
        requests.refresh_waiting(connection, run_id, merged.changed)
        reading = before and _reading(before.spec)
        stale = merged.revived if reading == _reading(plan.spec) else None
        if before and stale != []:
            queued += reprocess(connection, runs.get(connection, run_id), stale, self._source)
        if before and merged.known and plan.spec.destination not in (None, before.spec.destination):
            note = (
                "only jobs that start from now on copy to the new `destination`; --fresh runs all"
            )
            self._notes.append(("WARNING", note))
        if not one:
            parts = [f"{count(merged.added, 'new job')}"]
            parts += [f"{queued} to try again"] * bool(queued)
            parts += [f"{len(merged.known) - queued} from before"] * (len(merged.known) > queued)
            run = runs.get(connection, run_id)
            self._notes.append(("INFO", f"run {run.number} on {run.place}: {', '.join(parts)}"))
        elif not before:
            self._notes += [("WARNING", warning) for warning in plan.warnings]
        return merged.last

    def _supersede(self, connection: Connection, run: Run, one: Point | None) -> None:
        keep, repeats = self._grid.digests if self._grid else None, self._plan.spec.first_repeats
        # An edit of a point's own inputs shows in nothing but its digest.
        twin = one and one.recipe.own_inputs and merge.has_twin(connection, run.id, one)
        if keep is None and not (twin or self._edited(run)):
            return
        if keep is None:
            still = self._still_current(connection, run)
            merge.add_missing(connection, run.id, still, (), reorder=False)
            keep = {point.digest for point in still}
        most = None if self._grid is None or self._plan.spec.adaptive else repeats
        dropped, unfinished = merge.supersede(connection, run.id, keep, most)
        if dropped:
            cancelled = f"; the {unfinished} unfinished are cancelled" if unfinished else ""
            note = f"the spec has changed, so {count(dropped, 'earlier job')} no longer count"
            self._notes.append(("WARNING", note + cancelled))

    def _still_current(self, connection: Connection, run: Run) -> list[Point]:
        still = []
        for _, digest, parameters in merge.current_points(connection, run.id):
            with suppress(SpecError):
                if (point := self._plan.point(parameters)).digest == digest:
                    still.append(point)
        return still


def _reading(spec: Sweep) -> object:
    """What decides how a job's files are read."""
    return spec.metrics, spec.outputs, spec.regions


def _place(run: Run | None) -> tuple[int, str] | None:
    return (run.id, run.directory) if run else None


def _run_name(number: int) -> str:
    """Unique, since several stores or owners may share one work directory."""
    return f"run-{number}-{secrets.token_hex(3)}"
