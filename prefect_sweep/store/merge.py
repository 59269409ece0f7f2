"""Adds, drops and removes a run's points and jobs. `service/merge.py` says in which order.

A point is known by its digest, and a job by its point and repeat. What the spec no longer asks for
is **dropped**: it stays in the store but leaves the results, and is **revived** if a later call
asks for it again. Only deleting the sweep **removes** rows.
"""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, func, insert, select, update

from prefect_sweep.core.jobs.lifecycle import UNFINISHED, UNSUCCESSFUL, State, Stop
from prefect_sweep.core.points.expansion import EncodedPoint, Point
from prefect_sweep.core.search.strategy import MoreRepeats, Purpose
from prefect_sweep.core.values import Parameters, decode_parameters
from prefect_sweep.store import job_changes
from prefect_sweep.store.rows import insert_rows, large_cache
from prefect_sweep.store.tables import attempts, batches, call_jobs, jobs, points

_UPDATE_POINT = update(points).where(points.c.id == bindparam("point"))


class StoredPoint(NamedTuple):
    id: int
    digest: str
    parameters: Parameters


@dataclass
class Merged:
    """What `add_missing` did. Jobs are given by their numbers."""

    added: int = 0  # how many jobs are new
    known: list[int] = field(default_factory=list)  # wanted jobs that were there already
    revived: list[int] = field(default_factory=list)  # of those, ones that had been dropped
    changed: list[int] = field(default_factory=list)  # the revived, and any with a new request
    wanted: list[int] = field(default_factory=list)  # all that were asked for, in that order


class _PutPoints(NamedTuple):
    """What `_put_points` did. Points are given by their ids."""

    ids: list[int]  # all of them, in order
    known: list[int]  # those that were there already
    altered: set[int]  # of those, the ones whose request has changed


def last_number(connection: Connection, run_id: int) -> int:
    """The highest number among the run's jobs, or 0 if it has none."""
    return connection.scalar(select(func.max(jobs.c.number)).where(jobs.c.run_id == run_id)) or 0


def has_points(connection: Connection, run_id: int) -> bool:
    """Whether the run has any point, dropped or not."""
    return connection.scalar(select(points.c.id).filter_by(run_id=run_id).limit(1)) is not None


def current_points(
    connection: Connection, run_id: int, without: Collection[str] = ()
) -> Iterator[StoredPoint]:
    """The points that have not been dropped, in expansion order, but for the digests `without`."""
    query = select(*points.c["id", "digest", "parameters"]).where(
        points.c.run_id == run_id, points.c.position.is_not(None)
    )
    for point_id, digest, text in connection.execute(query.order_by(points.c.position)):
        if digest not in without:
            yield StoredPoint(id=point_id, digest=digest, parameters=decode_parameters(text))


def digests(connection: Connection, run_id: int) -> dict[str, bool]:
    """The digests of all the run's points, each with whether the point is current."""
    query = select(points.c.digest, points.c.position).where(points.c.run_id == run_id)
    return {digest: position is not None for digest, position in connection.execute(query)}


def encoded_point(connection: Connection, point_id: int) -> EncodedPoint:
    query = select(*points.c[EncodedPoint._fields]).where(points.c.id == point_id)
    return EncodedPoint._make(connection.execute(query).one())


def count_successes(connection: Connection, run_id: int, point_ids: Collection[int]) -> int:
    """How many current jobs of these points have succeeded."""
    query = select(jobs.c.point_id).filter_by(run_id=run_id, current=True, state=State.SUCCEEDED)
    return sum(point_id in point_ids for point_id in connection.scalars(query))


def has_twin(connection: Connection, run_id: int, point: Point) -> bool:
    """Whether a current point has the same parameters, and yet another digest."""
    query = select(points.c.id).where(
        points.c.run_id == run_id,
        points.c.position.is_not(None),
        points.c.parameters == json.dumps(point.parameters),
        points.c.digest != point.digest,
    )
    return connection.scalar(query.limit(1)) is not None


def add_new(
    connection: Connection,
    run_id: int,
    new: Sequence[EncodedPoint],
    repeats: Collection[int],
    first_position: int,
) -> None:
    """Adds points that the run is known not to have, each with a job for each of these repeats."""
    numbers = count(last_number(connection, run_id) + 1)
    with large_cache(connection):
        ids = _insert_points(connection, run_id, dict(enumerate(new, first_position)))
        rows = [
            (point_id, next(numbers), repeat, point.request)
            for point_id, point in zip(ids, new, strict=True)
            for repeat in repeats
        ]
        _insert_jobs(connection, run_id, rows)


def add_missing(
    connection: Connection,
    run_id: int,
    wanted: Sequence[EncodedPoint],
    repeats: Collection[int],
    first_position: int | None,
    other_calls: Collection[int] = (),
    appending: bool = False,
) -> Merged:
    """Makes sure that each wanted point has a current job for each of these repeats.

    The points take the positions from `first_position` on. Without one, current points keep theirs
    and the others go last. A point that one of `other_calls` still waits for keeps the request that
    it has. With `appending`, so does every current point but one whose jobs are for `retry` to run.
    """
    merged = Merged()
    number = last_number(connection, run_id)
    put = _put_points(connection, run_id, wanted, first_position, other_calls, appending)
    query = select(*jobs.c["point_id", "repeat", "number", "current", "second_look"])
    in_range = jobs.c.repeat.between(min(repeats, default=0), max(repeats, default=0))
    rows = connection.execute(query.where(jobs.c.point_id.in_(put.known), in_range)).all()
    stored = {(row.point_id, row.repeat): (row.number, row.current) for row in rows}
    # With more `repeats`, a job that took a second look becomes an ordinary one.
    for chosen in job_changes.selections(run_id, [row.number for row in rows if row.second_look]):
        connection.execute(update(jobs).where(chosen).values(second_look=None))
    new = []
    for point, point_id in zip(wanted, put.ids, strict=True):
        for repeat in repeats:
            if (point_id, repeat) not in stored:
                number += 1
                new.append((point_id, number, repeat, point.request))
                merged.wanted.append(number)
                continue
            job, current = stored[point_id, repeat]
            merged.wanted.append(job)
            merged.known.append(job)
            if not current:
                merged.revived.append(job)
            if point_id in put.altered or not current:
                merged.changed.append(job)
    _insert_jobs(connection, run_id, new)
    merged.added = len(new)
    _revive(connection, run_id, merged.revived)
    return merged


def _insert_jobs(
    connection: Connection, run_id: int, rows: Sequence[tuple[int, int, int, str]]
) -> None:
    columns = ("point_id", "number", "repeat", "request")
    insert_rows(connection, jobs, columns, rows, run_id=run_id, state=State.WAITING.value)


def _revive(connection: Connection, run_id: int, numbers: Collection[int]) -> None:
    """Makes dropped jobs current again. One that is being stopped then goes back in the queue."""
    for chosen in job_changes.selections(run_id, numbers):
        revived = update(jobs).where(chosen)
        connection.execute(revived.where(jobs.c.stop.is_not(None)).values(stop=Stop.REQUEUE))
        connection.execute(revived.values(current=True))


def update_points(connection: Connection, run_id: int, known: Sequence[Point]) -> None:
    """Gives stored points, and their unfinished jobs, what a new plan makes of them."""
    altered = _put_points(connection, run_id, [point.encode() for point in known], None, ()).altered
    numbers = connection.scalars(select(jobs.c.number).where(jobs.c.point_id.in_(altered))).all()
    job_changes.refresh_requests(connection, run_id, numbers)


def add_proposed(
    connection: Connection, run_id: int, wanted: Sequence[Point], repeats: int
) -> None:
    """Adds a search's new points. One that an edit had dropped comes back with its first jobs."""
    encoded = [point.encode() for point in wanted]
    merged = add_missing(connection, run_id, encoded, range(1, repeats + 1), None)
    job_changes.requeue(connection, run_id, merged.revived, [State.CANCELLED])
    job_changes.mark_unread(connection, run_id, merged.revived)


def add_repeats(connection: Connection, run_id: int, wanted: Iterable[MoreRepeats]) -> None:
    """Adds further repeats, as waiting jobs. `wanted` names the points by their ids."""
    number = last_number(connection, run_id)
    rows = []
    for point_id, more, purpose in wanted:
        last = connection.scalar(select(func.max(jobs.c.repeat)).where(jobs.c.point_id == point_id))
        request = connection.scalar(select(points.c.request).where(points.c.id == point_id))
        shared = {
            "run_id": run_id,
            "point_id": point_id,
            "request": request,
            "confirms": purpose is Purpose.CONFIRMATION,
            "second_look": purpose is Purpose.SECOND_LOOK,
        }
        rows += [{**shared, "repeat": (last or 0) + step} for step in range(1, more + 1)]
    numbered = [{**row, "number": number + offset} for offset, row in enumerate(rows, 1)]
    connection.execute(insert(jobs).values(state=State.WAITING), numbered)


def _put_points(
    connection: Connection,
    run_id: int,
    chunk: Sequence[EncodedPoint],
    start: int | None,
    other_calls: Collection[int],
    appending: bool = False,
) -> _PutPoints:
    """Inserts the points that are new and updates the others. `start` is the first position."""
    reorder = start is not None
    if start is None:
        last = connection.scalar(select(func.max(points.c.position)).filter_by(run_id=run_id))
        start = 0 if last is None else last + 1
    digests = [point.digest for point in chunk]
    query = select(points).where(points.c.run_id == run_id, points.c.digest.in_(digests))
    stored = {row.digest: row for row in connection.execute(query)}
    ids = {digest: row.id for digest, row in stored.items()}
    known = list(ids.values())
    awaited = _awaited(connection, known, other_calls)
    for_retry = _for_retry(connection, known) if appending else set()
    new = {}
    edits: list[dict[str, Any]] = []
    altered = set()
    for position, point in enumerate(chunk, start):
        row = stored.get(point.digest)
        if row is None:
            new[position] = point
            continue
        if appending and row.position is not None and row.id not in for_retry:
            continue
        values = {
            "position": position if reorder or row.position is None else row.position,
            "parameters": point.parameters,
            "recipe": point.recipe,
            "request": row.request if row.id in awaited else point.request,
        }
        if any(getattr(row, name) != value for name, value in values.items()):
            edits.append({"point": row.id, **values})
            if row.request != values["request"]:
                altered.add(row.id)
    if edits:
        connection.execute(_UPDATE_POINT, edits)
    if new:
        new_ids = _insert_points(connection, run_id, new)
        ids.update(zip((point.digest for point in new.values()), new_ids, strict=True))
    return _PutPoints([ids[digest] for digest in digests], known, altered)


def _insert_points(
    connection: Connection, run_id: int, by_position: Mapping[int, EncodedPoint]
) -> Sequence[int]:
    """Inserts new points, and returns their ids in the same order."""
    last_id = connection.scalar(select(func.max(points.c.id))) or 0
    rows = [(position, *point) for position, point in by_position.items()]
    insert_rows(connection, points, ("position", *EncodedPoint._fields), rows, run_id=run_id)
    # Ids only grow, and nobody else writes during this transaction.
    added = select(points.c.id).where(points.c.id > last_id).order_by(points.c.id)
    return connection.scalars(added).all()


def _awaited(connection: Connection, point_ids: Sequence[int], calls: Collection[int]) -> set[int]:
    """Those of the points that have an unfinished job of one of these pinned calls."""
    if not (calls and point_ids):
        return set()
    query = select(jobs.c.point_id, call_jobs.c.call_id).join_from(jobs, call_jobs)
    query = query.where(jobs.c.point_id.in_(point_ids), jobs.c.state.in_(UNFINISHED))
    return {point_id for point_id, call in connection.execute(query) if call in calls}


def _for_retry(connection: Connection, point_ids: Sequence[int]) -> set[int]:
    """Those of the points whose jobs have all ended, and not all with success."""
    query = select(jobs.c.point_id, jobs.c.state).where(jobs.c.point_id.in_(point_ids))
    rows = connection.execute(query).all()
    unsuccessful = {point_id for point_id, state in rows if state in UNSUCCESSFUL}
    return unsuccessful - {point_id for point_id, state in rows if state in UNFINISHED}


def unwanted(
    connection: Connection, run_id: int, keep: Collection[str], repeats: int | None
) -> tuple[list[int], list[int]]:
    """What is to be dropped: the ids of points, and the numbers of jobs.

    The points are the current ones whose digests are not in `keep`. The jobs are theirs and, if
    `repeats` is given, any with a higher repeat that did not take a second look.
    """
    current = points.c.run_id == run_id, points.c.position.is_not(None)
    rows = connection.execute(select(points.c.id, points.c.digest).where(*current))
    point_ids = {point_id for point_id, digest in rows if digest not in keep}
    query = select(jobs.c.number, jobs.c.point_id, jobs.c.repeat, jobs.c.second_look)
    current_jobs = connection.execute(query.filter_by(run_id=run_id, current=True))
    numbers = [
        number
        for number, point_id, repeat, second_look in current_jobs
        if point_id in point_ids or (repeats is not None and repeat > repeats and not second_look)
    ]
    return sorted(point_ids), numbers


def drop_jobs(connection: Connection, run_id: int, numbers: Collection[int]) -> None:
    """Leaves jobs out of the results. They stay in the store, in case the edit is undone."""
    for chosen in job_changes.selections(run_id, numbers):
        connection.execute(update(jobs).where(chosen).values(current=False))


def drop_points(connection: Connection, point_ids: Collection[int], now: float) -> None:
    """Leaves points out of the results, by taking their positions away."""
    chosen = update(points).where(points.c.id.in_(point_ids))
    connection.execute(chosen.values(position=None, dropped_at=now))


def point_ids(connection: Connection, run_id: int) -> Sequence[int]:
    """The ids of all the run's points, dropped ones too."""
    return connection.scalars(select(points.c.id).where(points.c.run_id == run_id)).all()


def remove_points(connection: Connection, point_ids: Collection[int]) -> None:
    connection.execute(delete(points).where(points.c.id.in_(point_ids)))


def remove_jobs(connection: Connection, run_id: int, numbers: Collection[int]) -> None:
    for chosen in job_changes.selections(run_id, numbers):
        connection.execute(delete(jobs).where(chosen))


class WithoutPackage(NamedTuple):
    """A stored point whose digest does not cover its function's package."""

    id: int
    digest: str
    parameters: Parameters
    first_submitted: float | None  # when its first attempt was submitted, if any was


def points_without_package(connection: Connection, run_id: int) -> list[WithoutPackage]:
    """The current points whose recipes have no `package`, since an earlier release wrote them."""
    submitted = (
        select(func.min(batches.c.created_at))
        .select_from(jobs.join(attempts).join(batches, batches.c.id == attempts.c.batch_id))
        .where(jobs.c.point_id == points.c.id)
        .scalar_subquery()
    )
    query = select(*points.c["id", "digest", "parameters"], submitted.label("submitted")).where(
        points.c.run_id == run_id,
        points.c.position.is_not(None),
        ~points.c.recipe.contains('"package": '),
    )
    return [
        WithoutPackage(
            id=row.id,
            digest=row.digest,
            parameters=decode_parameters(row.parameters),
            first_submitted=row.submitted,
        )
        for row in connection.execute(query)
    ]


def give_digest(connection: Connection, run_id: int, point_id: int, point: Point) -> None:
    """Gives a stored point the digest and recipe of `point`, so that its jobs count for that.

    It does nothing if the run has a point with that digest already.
    """
    taken = select(points.c.id).where(points.c.run_id == run_id, points.c.digest == point.digest)
    if connection.scalar(taken) is None:
        values = {"digest": point.digest, "recipe": point.encode().recipe}
        connection.execute(_UPDATE_POINT, {"point": point_id, **values})
