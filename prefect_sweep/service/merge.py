"""Makes a call's jobs the current ones of its run, and keeps all work that still counts.

A sweep can have a million jobs, so this is done in many short transactions, between which other
sweeps go on. The call holds the run's turn meanwhile (`CallState.ENQUEUEING`). If it is killed half
way, the run stays marked as incomplete, and the next call does all of it again:

1. Pin the other calls, so that they keep their own jobs.
2. Give the run the call's spec.
3. Drop the jobs that the call does not ask for from the results.
4. Add the missing jobs, and bring back any that were dropped earlier.
5. Cancel the dropped jobs that no other call is entitled to.

An appending call leaves out steps 3 and 5 (`appending.py`).
"""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from loguru import logger
from sqlalchemy import Connection

from prefect_sweep.core.errors import SpecError, SweepError
from prefect_sweep.core.jobs.calls import (
    CallSpec,
    CallState,
    Effect,
    effect_on_departed_call,
    effect_on_live_call,
    reading_settings,
)
from prefect_sweep.core.jobs.lifecycle import UNSUCCESSFUL, State, Stop
from prefect_sweep.core.points.expansion import EncodedPoint, Point, Recipe
from prefect_sweep.core.wording import count
from prefect_sweep.files.writing import writing_to
from prefect_sweep.node import snapshot
from prefect_sweep.planning.plan import Plan
from prefect_sweep.service.caller import forget
from prefect_sweep.service.grid import Grid
from prefect_sweep.service.old_digests import upgrade_digests
from prefect_sweep.service.priority import set_priority
from prefect_sweep.service.search_merge import continuation
from prefect_sweep.service.what_changed import (
    Comparison,
    compare_points,
    dropping_note,
    why_run_again,
)
from prefect_sweep.store import Store, calls, holders, job_changes, merge, runs, searches, views
from prefect_sweep.store.calls import Call
from prefect_sweep.store.parts import PART_SIZE, parts
from prefect_sweep.store.runs import Run, RunSettings

# A part of a new run can have this many times the usual number of jobs.
_GROWTH = 10


@dataclass
class Tally:
    """How many of a call's jobs were new, were there already, and were put back in the queue."""

    added: int = 0
    known: int = 0
    requeued: int = 0


def effects_on(
    connection: Connection, others: Iterable[Call], call_spec: CallSpec
) -> dict[Call, Effect]:
    """What a new call means for each of the others.

    One that has been given an error, and whose process has yet to notice, is left out.
    """
    now = time.time()
    effects = {}
    for call in others:
        if call.is_alive(now):
            effects[call] = effect_on_live_call(call_spec, call.call_spec, CallState(call.state))
        elif holders.is_alive(call.holder, call.alive_until, now):
            continue
        elif call.error or call.state == CallState.ENQUEUEING:
            effects[call] = Effect.FORGET
        elif calls.has_jobs_left(connection, call.run_id, call.pinned_id):
            effects[call] = effect_on_departed_call(call_spec, call.call_spec)
        else:
            effects[call] = Effect.FORGET
    return effects


class Merge:
    """One call's changes to its run, which it makes with one of the public methods."""

    def __init__(
        self, store: Store, plan: Plan, run: Run, call_spec: CallSpec, settings: RunSettings
    ) -> None:
        """`run` is as it was before the call, and is seen through that call."""
        self._store = store
        self._plan = plan
        self._before = run
        self._call_spec = call_spec
        self._settings = settings
        self._log = logger.bind(sweep=plan.name)
        self._protected: list[int] = []  # the calls whose jobs keep the request that they have
        self._reads_anew = reading_settings(run.plan) != reading_settings(plan.stored)

    def add_grid(self, grid: Grid, effects: Mapping[Call, Effect]) -> Tally:
        """Makes the jobs of a whole sweep the run's current ones, in the five steps above.

        If the run had finished, its unsuccessful jobs are queued again. If their files are now to
        be read in another way, its other jobs are marked for that.
        """
        spec = self._plan.spec
        run_id = self._before.id
        self._apply_effects(effects)
        upgrade_digests(self._store, run_id, self._plan, self._writing)
        comparison = self._say_what_changed(grid.digests, grid.encoded())
        with self._writing() as connection:
            runs.change(connection, run_id, **self._settings, incomplete=True, adapts=True)
        self._end_appending()
        dropped = self._drop_others(grid.digests, None if spec.adaptive else spec.first_repeats)
        tally = self._add(grid.encoded(), range(1, spec.first_repeats + 1))
        # Picking up a run that is under way must not repeat its failures, or undo a cancel.
        if self._before.finished_at:
            for numbers in self._current_jobs(UNSUCCESSFUL):
                with self._writing() as connection:
                    tally.requeued += job_changes.requeue(connection, run_id, numbers, UNSUCCESSFUL)
        if self._reads_anew or self._before.incomplete:
            self._mark_all_unread()
        cancelled = self._cancel_unwanted(dropped)
        if comparison.unasked and (cancelled or self._before.appended):
            self._log.warning(dropping_note(comparison))
        with self._writing() as connection:
            runs.change(connection, run_id, incomplete=False, adapts=True)
        return tally

    def add_search(self, effects: Mapping[Call, Effect]) -> Tally:
        """Starts a search, or goes on with what the run holds of it (`search_merge.py`)."""
        run_id, maker = self._before.id, self._plan.search_points
        assert maker
        with self._store.read() as connection:
            going_on = continuation(connection, self._plan, self._before)
        self._say_what_changed({point.digest for point in going_on.kept})
        directory = Path(self._settings["directory"])
        with writing_to(directory):  # any of them may yet be repeated
            self._plan.save_inputs(going_on.kept, directory)
        self._apply_effects(effects)
        with self._writing() as connection:
            runs.change(
                connection, run_id, **self._settings, incomplete=True, search=maker.encode()
            )
            if going_on.reopens:
                searches.reopen(connection, run_id)
        self._end_appending()
        wanted = {point.digest for point in (*going_on.kept, *going_on.first)}
        dropped = self._drop_others(wanted, None)
        tally = Tally()
        for part in parts(going_on.kept):
            with self._writing() as connection:
                merge.update_points(connection, run_id, part)
        with self._writing() as connection:
            tally.known = sum(views.counts(connection, run_id).values())
            merge.add_proposed(connection, run_id, going_on.first, self._plan.spec.first_repeats)
            tally.added = sum(views.counts(connection, run_id).values()) - tally.known
            tally.requeued = job_changes.requeue(
                connection, run_id, going_on.to_requeue, UNSUCCESSFUL
            )
            if self._reads_anew or self._before.incomplete:
                job_changes.mark_unread(connection, run_id, None)
        self._cancel_unwanted(dropped)
        with self._writing() as connection:
            runs.change(connection, run_id, incomplete=False, adapts=True)
        return tally

    def add_job(
        self, point: Point, repeat: int, effects: Mapping[Call, Effect], edited: bool
    ) -> int:
        """Adds one job, or queues it again if it was unsuccessful, and returns its number.

        The run's other jobs stay, but for those that an edit has changed. `edited` says whether the
        plan differs from the run's.
        """
        run_id = self._before.id
        recipe = point.recipe
        self._apply_effects(effects)
        upgrade_digests(self._store, run_id, self._plan, self._writing)
        if not edited and (recipe.own_inputs or recipe.source or recipe.package):
            # An edit of such a file shows in nothing but the point's digest.
            with self._store.read() as connection:
                edited = merge.has_twin(connection, run_id, point)
        dropped = 0
        if edited:
            unchanged = self._render_again()
            self._say_what_changed(unchanged)
            dropped = self._drop_others(unchanged, None)
        with self._writing() as connection:
            runs.change(connection, run_id, **self._settings)
            merged = self._add_part(connection, [point.encode()], [repeat], None, Tally())
            job_changes.requeue(connection, run_id, merged.wanted, UNSUCCESSFUL)
            if self._reads_anew:
                job_changes.mark_unread(connection, run_id, None)
            assert self._before.call
            calls.list_for(connection, self._before.call, run_id, merged.wanted)
        if edited:
            self._cancel_unwanted(dropped)
        return merged.wanted[0]

    def begin_calls(self) -> None:
        """Gives the run the call's spec, for `add_calls` to add to. It has no other call."""
        with self._writing() as connection:
            runs.change(connection, self._before.id, **self._settings, resumable=True)

    def add_calls(self, points: Sequence[Point]) -> list[int]:
        """Adds a job for each point, or queues an unsuccessful one again. Returns their ids."""
        run_id = self._before.id
        encoded = [point.encode() for point in points]
        with self._writing() as connection:
            merged = self._add_part(connection, encoded, [1], None, Tally())
            job_changes.requeue(connection, run_id, merged.known, UNSUCCESSFUL)
            assert self._before.call
            calls.list_for(connection, self._before.call, run_id, merged.wanted)
        return merged.wanted

    @contextmanager
    def _writing(self) -> Iterator[Connection]:
        """A write transaction that raises the run's revision.

        Raises SweepError if the sweep was cancelled, deleted or taken over meanwhile.
        """
        with self._store.write() as connection:
            calls.reread(connection, self._before)
            runs.revise(connection, self._before.id)
            yield connection

    def _current_jobs(self, states: Collection[State]) -> Iterator[list[int]]:
        """The numbers of the current jobs in these states, in parts for one transaction each."""
        with self._store.read() as connection:
            return parts(views.current_numbers(connection, self._before.id, states))

    def _end_appending(self) -> None:
        """Gives all jobs the spec's priority, since one spec describes the whole run again."""
        if self._before.appended:
            set_priority(self._store, self._before.id, self._plan.spec.priority)
            with self._writing() as connection:
                runs.change(connection, self._before.id, appended=False, appended_revision=None)

    def _mark_all_unread(self) -> None:
        """Has the files of all current jobs read again, now or once they have succeeded."""
        for numbers in self._current_jobs(set(State) - {State.WAITING, *UNSUCCESSFUL}):
            with self._writing() as connection:
                job_changes.mark_unread(connection, self._before.id, numbers)

    def _apply_effects(self, effects: Mapping[Call, Effect]) -> None:
        """Does to each other call what its effect says, before the run's jobs change."""
        self._protected = [call.id for call in effects if effects[call] is Effect.PROTECT]
        for call, effect in effects.items():
            if effect is Effect.FORGET:
                forget(self._store, call.id)
            elif effect is Effect.SHARE:
                with self._writing() as connection:
                    values = calls.CallValues(spec=self._settings["spec"])
                    if call.file == self._call_spec.file:
                        values["file_digest"] = self._call_spec.file_digest
                    calls.change(connection, [call.id], **values)
            elif effect is Effect.INVALIDATE:
                self._fail(call, "and a newer call has taken the sweep over")
            elif not call.pinned:  # PROTECT or SUPERSEDE
                self._pin(call)

    def _pin(self, call: Call) -> None:
        """Lists the run's current jobs for another call, which then keeps those as its own."""
        for numbers in self._current_jobs(set(State)):
            with self._writing() as connection:
                if calls.get(connection, call.id) is None:  # it has ended meanwhile
                    return
                calls.list_for(connection, call.id, call.run_id, numbers)
        with self._writing() as connection:
            calls.change(connection, [call.id], pinned=True)

    def _fail(self, call: Call, consequence: str) -> None:
        """Gives another call an error about the edit, which its process will raise."""
        path = self._plan.file.path if self._plan.file else "its spec"
        with self._writing() as connection:
            error = f"{path} was edited while this call waited, {consequence}."
            calls.change(connection, [call.id], error=error)

    def _add(self, points: Iterable[EncodedPoint], repeats: range) -> Tally:
        """Adds the missing jobs of all points, part by part."""
        with self._store.read() as connection:
            is_empty = not merge.has_points(connection, self._before.id)
        if is_empty and len(repeats) <= PART_SIZE:
            return self._add_to_empty_run(points, repeats)
        tally = Tally()
        position = 0
        for some_points in parts(points, max(1, PART_SIZE // len(repeats))):
            for some_repeats in parts(repeats):
                with self._writing() as connection:
                    self._add_part(connection, some_points, some_repeats, position, tally)
            position += len(some_points)
        return tally

    def _add_to_empty_run(self, points: Iterable[EncodedPoint], repeats: range) -> Tally:
        """The same, where nothing has to be looked up."""
        position = 0
        for part in parts(points, PART_SIZE // len(repeats), _GROWTH):
            with self._writing() as connection:
                merge.add_new(connection, self._before.id, part, repeats, position)
            position += len(part)
        return Tally(added=position * len(repeats))

    def _add_part(
        self,
        connection: Connection,
        points: Sequence[EncodedPoint],
        repeats: Sequence[int],
        position: int | None,
        tally: Tally,
    ) -> merge.Merged:
        """Adds the missing jobs of some points, updates the known ones, and counts in `tally`."""
        run_id = self._before.id
        merged = merge.add_missing(connection, run_id, points, repeats, position, self._protected)
        job_changes.unpark(connection, run_id, merged.known)
        if merged.changed:
            tally.requeued += job_changes.requeue(connection, run_id, merged.changed, UNSUCCESSFUL)
            job_changes.refresh_requests(connection, run_id, merged.changed)
        # The way to read their files may have changed while they were dropped.
        job_changes.mark_unread(connection, run_id, merged.revived)
        tally.added += merged.added
        tally.known += len(merged.known)
        return merged

    def _say_what_changed(
        self, digests: Collection[str], points: Iterable[EncodedPoint] | None = None
    ) -> Comparison:
        """Logs why the plan's points replace jobs of the run. Call it before the run changes."""
        with self._store.read() as connection:
            comparison = compare_points(connection, self._before, self._plan, digests, points)
            why = why_run_again(connection, self._before, self._plan, comparison)
        if why:
            self._log.warning(why)
        return comparison

    def _drop_others(self, keep: Collection[str], repeats: int | None) -> int:
        """Drops other points, and further repeats, from the results. Returns how many jobs."""
        with self._store.read() as connection:
            point_ids, numbers = merge.unwanted(connection, self._before.id, keep, repeats)
        for part in parts(numbers):
            with self._writing() as connection:
                merge.drop_jobs(connection, self._before.id, part)
        now = time.time()
        for part in parts(point_ids):
            with self._writing() as connection:
                merge.drop_points(connection, part, now)
        return len(numbers)

    def _cancel_unwanted(self, dropped: int) -> int:
        """Cancels the unfinished jobs that are neither current nor owed to another call.

        Returns how many. A superseded call that loses jobs by this gets an error. `dropped` is only
        for the log.
        """
        run_id = self._before.id
        with self._store.read() as connection:
            others = [
                call for call in calls.of_run(connection, run_id) if call.id != self._before.call
            ]
            effects = effects_on(connection, others, self._call_spec)
            entitled = [call for call in effects if effects[call] in (Effect.PROTECT, Effect.WAIT)]
            unfinished = set(views.unstopped_numbers(connection, run_id, current=False))
            unwanted = unfinished - calls.unfinished_jobs(connection, entitled)
            departed = [call for call in entitled if not call.is_alive(time.time())]
            waiting = calls.waiting_recipes(connection, departed)
            losses = {
                call: len(unwanted & calls.unfinished_jobs(connection, [call]))
                for call, effect in effects.items()
                if effect is Effect.SUPERSEDE
            }
        unwanted |= unfinished & self._without_inputs(waiting)
        for call, lost in losses.items():
            if lost:
                self._fail(call, f"which has cancelled {count(lost, 'job')} that it asked for")
        for part in parts(sorted(unwanted)):
            with self._writing() as connection:
                job_changes.stop(connection, run_id, part, Stop.CANCEL)
        if going_on := len(unfinished - unwanted):
            self._log.info("leaving {} to the other calls of this sweep", count(going_on, "job"))
        if unwanted or (dropped and not entitled):
            verb = "counts" if dropped == 1 else "count"
            note = f"the spec has changed, so {count(dropped, 'earlier job')} no longer {verb}"
            if unwanted:
                note += f"; the {len(unwanted)} unfinished are cancelled"
            self._log.warning(note)
        return len(unwanted)

    def _without_inputs(self, recipes: Mapping[int, str]) -> set[int]:
        """The jobs among these whose inputs were deleted with their clone of a repository.

        They could never start, and would hold up the rest.
        """
        lost = set()
        for number, recipe in recipes.items():
            try:
                snapshot.ensure_whole(self._settings["directory"], [Recipe.decode(recipe)])
            except SweepError:
                lost.add(number)
        if lost:
            self._log.warning(
                "the inputs of {} from another clone are gone", count(len(lost), "job")
            )
        return lost

    def _render_again(self) -> set[str]:
        """Updates the run's points that the plan still makes, and returns their digests."""
        with self._store.read() as connection:
            stored = list(merge.current_points(connection, self._before.id))
        unchanged = set()
        for part in parts(stored):
            points = [point.encode() for point in self._still_made(part)]
            with self._writing() as connection:
                merge.add_missing(connection, self._before.id, points, (), None, self._protected)
            unchanged |= {point.digest for point in points}
        return unchanged

    def _still_made(self, stored: Iterable[merge.StoredPoint]) -> Iterator[Point]:
        """The plan's points for the same parameters, where their digests are the same too."""
        for old in stored:
            try:
                point = self._plan.point(old.parameters)
            except SpecError:
                continue
            if point.digest == old.digest:
                yield point
