"""Makes a call's jobs the current ones of its run, and keeps all work that still counts.

A sweep can have a million jobs, so this is done in many short transactions, between which other
sweeps go on. The call holds the run's turn meanwhile (`CallState.ENQUEUEING`). If it is killed half
way, the run stays marked as incomplete, and the next call does all of it again:

1. Pin the other calls, so that they keep their own jobs.
2. Give the run the call's spec.
3. Drop the jobs that the call does not ask for from the results.
4. Add the missing jobs, and bring back any that were dropped earlier.
5. Cancel the dropped jobs that no other call is entitled to.
"""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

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
from prefect_sweep.core.jobs.lifecycle import State, Stop
from prefect_sweep.core.points.expansion import Point, Recipe, digest_without_package
from prefect_sweep.core.values import Parameters
from prefect_sweep.core.wording import count
from prefect_sweep.node import snapshot
from prefect_sweep.planning.plan import Plan
from prefect_sweep.service.caller import forget
from prefect_sweep.store import Store, calls, holders, job_changes, merge, runs, views
from prefect_sweep.store.calls import Call
from prefect_sweep.store.parts import PART_SIZE, parts
from prefect_sweep.store.runs import Run

_UNSUCCESSFUL = (State.FAILED, State.CANCELLED)
# Files whose times of change are this close were written together, by an installer or a copy.
_SAME_INSTALLATION = 2.0


@dataclass(frozen=True)
class Grid:
    """All the points of a spec. They may be too many to keep, so `points` makes them anew."""

    digests: set[str]
    points: Callable[[], Iterable[Point]]
    has_own_inputs: bool


@dataclass
class Tally:
    added: int = 0
    known: int = 0
    requeued: int = 0


def effects_on(
    connection: Connection, others: Iterable[Call], question: CallSpec
) -> dict[Call, Effect]:
    """What a new call means for each of these. One that is about to fail is left out."""
    now, effects = time.time(), {}
    for call in others:
        if call.is_alive(now):
            effects[call] = effect_on_live_call(question, call.question, CallState(call.state))
        elif holders.is_alive(call.holder, call.alive_until, now):
            continue
        elif call.error or call.state == CallState.ENQUEUEING:
            effects[call] = Effect.FORGET
        elif calls.has_jobs_left(connection, call.run_id, call.pinned_id):
            effects[call] = effect_on_departed_call(question, call.question)
        else:
            effects[call] = Effect.FORGET
    return effects


class Merge:
    """One call's changes to its run. `settings` holds the columns of `runs` that its plan sets."""

    def __init__(
        self, store: Store, plan: Plan, run: Run, question: CallSpec, settings: Mapping[str, object]
    ) -> None:
        """`run` is as it was before the call, and is seen through that call."""
        self._store, self._plan, self._before = store, plan, run
        self._question, self._settings = question, settings
        self._log = logger.bind(sweep=plan.name)
        self._protected: list[int] = []  # the calls whose jobs keep the request that they have
        self._reads_anew = reading_settings(run.plan) != reading_settings(plan.stored)

    def add_grid(self, grid: Grid, effects: Mapping[Call, Effect]) -> Tally:
        spec, run_id = self._plan.spec, self._before.id
        self._make_room(effects)
        with self._writing() as connection:
            runs.change(connection, run_id, **self._settings, incomplete=True, adapts=True)
        self._keep_released_results()
        dropped = self._drop_others(grid.digests, None if spec.adaptive else spec.first_repeats)
        tally = self._add(grid.points(), range(1, spec.first_repeats + 1))
        # Picking up a run that is under way must not repeat its failures, or undo a cancel.
        if self._before.finished_at:
            for numbers in self._current_jobs(_UNSUCCESSFUL):
                with self._writing() as connection:
                    tally.requeued += job_changes.requeue(
                        connection, run_id, numbers, _UNSUCCESSFUL
                    )
        if self._reads_anew or self._before.incomplete:
            for numbers in self._current_jobs(set(State) - {State.WAITING, *_UNSUCCESSFUL}):
                with self._writing() as connection:
                    job_changes.mark_unread(connection, run_id, numbers)
        self._cancel_unwanted(dropped)
        with self._writing() as connection:
            runs.change(connection, run_id, incomplete=False, adapts=True)
        return tally

    def add_job(
        self, point: Point, repeat: int, effects: Mapping[Call, Effect], edited: bool
    ) -> int:
        """Returns the job's number. The run's other jobs stay, unless an edit has changed them."""
        run_id, recipe = self._before.id, point.recipe
        self._make_room(effects)
        self._keep_released_results()
        if not edited and (recipe.own_inputs or recipe.source or recipe.package):
            # An edit of such a file shows in nothing but the point's digest.
            with self._store.read() as connection:
                edited = merge.has_twin(connection, run_id, point)
        dropped = self._drop_others(self._render_again(), None) if edited else 0
        with self._writing() as connection:
            runs.change(connection, run_id, **self._settings)
            merged = self._add_part(connection, [point], [repeat], None, Tally())
            job_changes.requeue(connection, run_id, [merged.last], _UNSUCCESSFUL)
            if self._reads_anew:
                job_changes.mark_unread(connection, run_id, None)
            assert self._before.call
            calls.list_for(connection, self._before.call, run_id, [merged.last])
        if edited:
            self._cancel_unwanted(dropped)
        return merged.last

    @contextmanager
    def _writing(self) -> Iterator[Connection]:
        """Raises SweepError if the sweep was cancelled, deleted or taken over meanwhile."""
        with self._store.write() as connection:
            calls.reread(connection, self._before)
            runs.revise(connection, self._before.id)
            yield connection

    def _current_jobs(self, states: Collection[State]) -> Iterator[list[int]]:
        with self._store.read() as connection:
            return parts(views.current_numbers(connection, self._before.id, states))

    def _make_room(self, effects: Mapping[Call, Effect]) -> None:
        self._protected = [call.id for call in effects if effects[call] is Effect.PROTECT]
        for call, effect in effects.items():
            if effect is Effect.FORGET:
                forget(self._store, call.id)
            elif effect is Effect.SHARE:
                with self._writing() as connection:
                    spec, digest = self._settings["spec"], self._question.file_digest
                    edit = {"file_digest": digest} if call.file == self._question.file else {}
                    calls.change(connection, [call.id], spec=spec, **edit)
            elif effect is Effect.INVALIDATE:
                self._fail(call, "and a newer call has taken the sweep over")
            elif not call.pinned:
                self._pin(call)

    def _pin(self, call: Call) -> None:
        for numbers in self._current_jobs(set(State)):
            with self._writing() as connection:
                if calls.get(connection, call.id) is None:  # it has ended meanwhile
                    return
                calls.list_for(connection, call.id, call.run_id, numbers)
        with self._writing() as connection:
            calls.change(connection, [call.id], pinned=True)

    def _fail(self, call: Call, consequence: str) -> None:
        path = self._plan.file.path if self._plan.file else "its spec"
        with self._writing() as connection:
            error = f"{path} was edited while this call waited, {consequence}."
            calls.change(connection, [call.id], error=error)

    def _add(self, points: Iterable[Point], repeats: range) -> Tally:
        """Points are rendered as `parts` takes them, and so outside the transactions."""
        tally, position = Tally(), 0
        for some_points in parts(points, max(1, PART_SIZE // len(repeats))):
            for some_repeats in parts(repeats):
                with self._writing() as connection:
                    self._add_part(connection, some_points, some_repeats, position, tally)
            position += len(some_points)
        return tally

    def _add_part(
        self,
        connection: Connection,
        points: Sequence[Point],
        repeats: Sequence[int],
        position: int | None,
        tally: Tally,
    ) -> merge.Merged:
        run_id = self._before.id
        merged = merge.add_missing(connection, run_id, points, repeats, position, self._protected)
        job_changes.unpark(connection, run_id, merged.known)
        if merged.changed:
            tally.requeued += job_changes.requeue(connection, run_id, merged.changed, _UNSUCCESSFUL)
            job_changes.refresh_requests(connection, run_id, merged.changed)
        # The way to read their files may have changed while they were dropped.
        job_changes.mark_unread(connection, run_id, merged.revived)
        tally.added += merged.added
        tally.known += len(merged.known)
        return merged

    def _drop_others(self, keep: Collection[str], repeats: int | None) -> int:
        """Drops other points, and further repeats, from the results. Returns how many jobs."""
        with self._store.read() as connection:
            point_ids, numbers = merge.unwanted(connection, self._before.id, keep, repeats)
        for part in parts(numbers):
            with self._writing() as connection:
                merge.drop_jobs(connection, self._before.id, part)
        for part in parts(point_ids):
            with self._writing() as connection:
                merge.drop_points(connection, part)
        return len(numbers)

    def _cancel_unwanted(self, dropped: int) -> None:
        run_id = self._before.id
        with self._store.read() as connection:
            others = [c for c in calls.of_run(connection, run_id) if c.id != self._before.call]
            effects = effects_on(connection, others, self._question)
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

    def _without_inputs(self, recipes: Mapping[int, str]) -> set[int]:
        """The jobs among these whose inputs went with their clone. They would hold up the rest."""
        lost = set()
        for number, recipe in recipes.items():
            try:
                snapshot.ensure_whole(str(self._settings["directory"]), [Recipe.decode(recipe)])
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
            points = [
                p
                for each in part
                if (p := self._point(each.parameters)) and p.digest == each.digest
            ]
            with self._writing() as connection:
                merge.add_missing(connection, self._before.id, points, (), None, self._protected)
            unchanged |= {point.digest for point in points}
        return unchanged

    def _point(self, parameters: Parameters) -> Point | None:
        with suppress(SpecError):
            return self._plan.point(parameters)
        return None

    def _keep_released_results(self) -> None:
        """A store from before a function's package counted knows only the function's own module.

        Its jobs still count if that module is the same and no other file has been edited since
        they were submitted. A file's time says that only if it is later than the module's too,
        since installing or cloning a package renews them all.
        """
        if not (code := self._plan.own_code):
            return
        with self._store.read() as connection:
            stored = merge.points_without_package(connection, self._before.id)
        edited_alone = code.changed_at > code.module_changed_at + _SAME_INSTALLATION
        unsure = 0
        for part in parts(stored):
            kept = {}
            for each in part:
                point = self._point(each.parameters)
                if not point or digest_without_package(point, self._plan.passed) != each.digest:
                    continue
                newer = each.first_submitted is not None and code.changed_at > each.first_submitted
                if not (newer and edited_alone):
                    kept[each.id] = point
                    unsure += newer
            with self._writing() as connection:
                for point_id, point in kept.items():
                    merge.give_digest(connection, self._before.id, point_id, point)
        if unsure:
            self._log.warning(
                "the function's package was written anew after {} ran, which an earlier release "
                "did not record; their results are kept. If its code has changed, use --fresh",
                count(unsure, "point"),
            )
