"""Brings a run's points and jobs in line with its spec, keeping all work that still counts."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, func, insert, select, update

from prefect_sweep.core.jobs.lifecycle import UNFINISHED, State, Stop
from prefect_sweep.core.points.expansion import Point
from prefect_sweep.core.values import Parameters, decode_parameters
from prefect_sweep.store import job_changes
from prefect_sweep.store.tables import attempts, batches, call_jobs, jobs, points

_UPDATE_POINT = update(points).where(points.c.id == bindparam("point"))


class Stored(NamedTuple):
    id: int
    digest: str
    parameters: Parameters


@dataclass
class Merged:
    added: int = 0
    known: list[int] = field(default_factory=list)  # wanted jobs that were there already
    revived: list[int] = field(default_factory=list)  # of those, ones that an edit had superseded
    changed: list[int] = field(default_factory=list)  # the revived, and any with a new request
    last: int = 0  # the last wanted job


def last_number(connection: Connection, run_id: int) -> int:
    return connection.scalar(select(func.max(jobs.c.number)).where(jobs.c.run_id == run_id)) or 0


def current_points(connection: Connection, run_id: int) -> Iterator[Stored]:
    query = select(*points.c["id", "digest", "parameters"]).where(
        points.c.run_id == run_id, points.c.position.is_not(None)
    )
    for point_id, digest, text in connection.execute(query.order_by(points.c.position)):
        yield Stored(point_id, digest, decode_parameters(text))


def has_twin(connection: Connection, run_id: int, point: Point) -> bool:
    """Whether a current point has the same parameters, and yet another digest."""
    query = select(points.c.id).where(
        points.c.run_id == run_id,
        points.c.position.is_not(None),
        points.c.parameters == json.dumps(point.parameters),
        points.c.digest != point.digest,
    )
    return connection.scalar(query.limit(1)) is not None


def add_missing(
    connection: Connection,
    run_id: int,
    wanted: Sequence[Point],
    repeats: Collection[int],
    first_position: int | None,
    other_calls: Collection[int] = (),
) -> Merged:
    """The points take the positions from `first_position` on. Without one, new ones go last.

    A point that one of `other_calls` still waits for keeps the request that it has.
    """
    merged = Merged()
    number = last_number(connection, run_id)
    ids, altered = _put_points(connection, run_id, wanted, first_position, other_calls)
    query = select(jobs.c.point_id, jobs.c.repeat, jobs.c.number, jobs.c.current)
    in_range = jobs.c.repeat.between(min(repeats, default=0), max(repeats, default=0))
    rows = connection.execute(query.where(jobs.c.point_id.in_(ids), in_range))
    stored = {(point_id, repeat): (n, current) for point_id, repeat, n, current in rows}
    new = []
    for point, point_id in zip(wanted, ids, strict=True):
        shared = {"run_id": run_id, "point_id": point_id, "request": point.request.encode()}
        for repeat in repeats:
            merged.last, current = stored.get((point_id, repeat), (number + 1, None))
            if current is None:
                number += 1
                new.append({**shared, "number": number, "repeat": repeat})
                continue
            merged.known.append(merged.last)
            if not current:
                merged.revived.append(merged.last)
            if point_id in altered or not current:
                merged.changed.append(merged.last)
    if new:
        connection.execute(insert(jobs).values(state=State.WAITING), new)
    merged.added = len(new)
    for chosen in job_changes.selections(run_id, merged.revived):
        revived = update(jobs).where(chosen)
        connection.execute(revived.where(jobs.c.stop.is_not(None)).values(stop=Stop.REQUEUE))
        connection.execute(revived.values(current=True))
    return merged


def add_repeats(
    connection: Connection, run_id: int, wanted: Iterable[tuple[int, int, bool]]
) -> None:
    """For points by their ids: how many more jobs, and whether those confirm a winner."""
    number = last_number(connection, run_id)
    rows = []
    for point_id, more, confirms in wanted:
        last = connection.scalar(select(func.max(jobs.c.repeat)).where(jobs.c.point_id == point_id))
        request = connection.scalar(select(points.c.request).where(points.c.id == point_id))
        shared = {"run_id": run_id, "point_id": point_id, "request": request, "confirms": confirms}
        rows += [{**shared, "repeat": (last or 0) + step} for step in range(1, more + 1)]
    numbered = [{**row, "number": number + at} for at, row in enumerate(rows, 1)]
    connection.execute(insert(jobs).values(state=State.WAITING), numbered)


def _put_points(
    connection: Connection,
    run_id: int,
    chunk: Sequence[Point],
    start: int | None,
    other_calls: Collection[int],
) -> tuple[list[int], set[int]]:
    """The points' ids, and those among them whose request has changed."""
    reorder = start is not None
    if start is None:
        last = connection.scalar(select(func.max(points.c.position)).filter_by(run_id=run_id))
        start = 0 if last is None else last + 1
    digests = [point.digest for point in chunk]
    query = select(points).where(points.c.run_id == run_id, points.c.digest.in_(digests))
    stored = {row.digest: row for row in connection.execute(query)}
    awaited = _awaited(connection, [row.id for row in stored.values()], other_calls)
    new: list[dict[str, Any]] = []
    edits: list[dict[str, Any]] = []
    altered = set()
    for position, point in enumerate(chunk, start):
        row = stored.get(point.digest)
        values = {
            "position": position if reorder or not row or row.position is None else row.position,
            "parameters": json.dumps(point.parameters),
            "recipe": json.dumps(vars(point.recipe)),
            "request": row.request if row and row.id in awaited else point.request.encode(),
        }
        if row is None:
            new.append({"run_id": run_id, "digest": point.digest, **values})
        elif any(getattr(row, name) != value for name, value in values.items()):
            edits.append({"point": row.id, **values})
            if row.request != values["request"]:
                altered.add(row.id)
    if edits:
        connection.execute(_UPDATE_POINT, edits)
    ids = {digest: row.id for digest, row in stored.items()}
    if new:
        added = connection.execute(insert(points).returning(points.c.digest, points.c.id), new)
        ids |= dict(added.all())
    return [ids[digest] for digest in digests], altered


def _awaited(connection: Connection, point_ids: Sequence[int], calls: Collection[int]) -> set[int]:
    """Those of the points that have an unfinished job of one of these pinned calls."""
    if not (calls and point_ids):
        return set()
    query = select(jobs.c.point_id, call_jobs.c.call_id).join_from(jobs, call_jobs)
    query = query.where(jobs.c.point_id.in_(point_ids), jobs.c.state.in_(UNFINISHED))
    return {point_id for point_id, call in connection.execute(query) if call in calls}


def unwanted(
    connection: Connection, run_id: int, keep: Collection[str], repeats: int | None
) -> tuple[list[int], list[int]]:
    """The ids of the current points whose digests are not in `keep`, and the numbers of their
    jobs and of any that are past `repeats`.
    """
    placed = points.c.run_id == run_id, points.c.position.is_not(None)
    rows = connection.execute(select(points.c.id, points.c.digest).where(*placed))
    point_ids = {point_id for point_id, digest in rows if digest not in keep}
    query = select(*jobs.c["number", "point_id", "repeat"]).filter_by(run_id=run_id, current=True)
    numbers = [
        number
        for number, point_id, repeat in connection.execute(query)
        if point_id in point_ids or (repeats is not None and repeat > repeats)
    ]
    return sorted(point_ids), numbers


def drop_jobs(connection: Connection, run_id: int, numbers: Collection[int]) -> None:
    """Leaves them out of the results. They stay in the store, in case the edit is undone."""
    for chosen in job_changes.selections(run_id, numbers):
        connection.execute(update(jobs).where(chosen).values(current=False))


def drop_points(connection: Connection, point_ids: Collection[int]) -> None:
    connection.execute(update(points).where(points.c.id.in_(point_ids)).values(position=None))


def point_ids(connection: Connection, run_id: int) -> Sequence[int]:
    return connection.scalars(select(points.c.id).where(points.c.run_id == run_id)).all()


def remove_points(connection: Connection, point_ids: Collection[int]) -> None:
    connection.execute(delete(points).where(points.c.id.in_(point_ids)))


def remove_jobs(connection: Connection, run_id: int, numbers: Collection[int]) -> None:
    for chosen in job_changes.selections(run_id, numbers):
        connection.execute(delete(jobs).where(chosen))


class WithoutPackage(NamedTuple):
    id: int
    digest: str
    parameters: Parameters
    first_submitted: float | None


def points_without_package(connection: Connection, run_id: int) -> list[WithoutPackage]:
    """The current points that a release made which did not look at a function's package."""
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
        WithoutPackage(row.id, row.digest, decode_parameters(row.parameters), row.submitted)
        for row in connection.execute(query)
    ]


def give_digest(connection: Connection, run_id: int, point_id: int, point: Point) -> None:
    """Lets a stored point, with its jobs, stand for this one, unless another does already."""
    taken = select(points.c.id).where(points.c.run_id == run_id, points.c.digest == point.digest)
    if connection.scalar(taken) is None:
        values = {"digest": point.digest, "recipe": json.dumps(vars(point.recipe))}
        connection.execute(_UPDATE_POINT, {"point": point_id, **values})
