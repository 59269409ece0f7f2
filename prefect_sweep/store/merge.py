"""Brings a run's points and jobs in line with its spec, keeping all work that still counts."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, func, insert, select, true, update

from prefect_sweep.core.expansion import Point
from prefect_sweep.core.lifecycle import State, Stop
from prefect_sweep.core.values import Parameters, decode_parameters
from prefect_sweep.store import requests
from prefect_sweep.store.tables import jobs, points

_CHUNK = 2000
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


def current_points(connection: Connection, run_id: int) -> list[Stored]:
    query = select(*points.c["id", "digest", "parameters"]).where(
        points.c.run_id == run_id, points.c.position.is_not(None)
    )
    rows = connection.execute(query.order_by(points.c.position))
    return [Stored(point_id, digest, decode_parameters(text)) for point_id, digest, text in rows]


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
    wanted: Iterable[Point],
    repeats: Collection[int],
    *,
    reorder: bool,
) -> Merged:
    """With `reorder`, the points take the order given. Otherwise new ones go last."""
    merged = Merged()
    number = last_number(connection, run_id)
    last = connection.scalar(select(func.max(points.c.position)).where(points.c.run_id == run_id))
    position = 0 if reorder or last is None else last + 1
    for chunk in _chunks(wanted):
        ids, altered = _put_points(connection, run_id, chunk, position, reorder)
        position += len(chunk)
        query = select(jobs.c.point_id, jobs.c.repeat, jobs.c.number, jobs.c.current)
        rows = connection.execute(query.where(jobs.c.point_id.in_(ids)))
        stored = {(point_id, repeat): (n, current) for point_id, repeat, n, current in rows}
        new = []
        for point, point_id in zip(chunk, ids, strict=True):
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
        merged.added += len(new)
    for chosen in requests.selections(run_id, merged.revived):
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


def _chunks(items: Iterable[Point]) -> Iterator[list[Point]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, _CHUNK)):
        yield chunk


def _put_points(
    connection: Connection, run_id: int, chunk: Sequence[Point], start: int, reorder: bool
) -> tuple[list[int], set[int]]:
    """The points' ids, and those among them whose request has changed."""
    digests = [point.digest for point in chunk]
    query = select(points).where(points.c.run_id == run_id, points.c.digest.in_(digests))
    stored = {row.digest: row for row in connection.execute(query)}
    new: list[dict[str, Any]] = []
    edits: list[dict[str, Any]] = []
    altered = set()
    for position, point in enumerate(chunk, start):
        row = stored.get(point.digest)
        values = {
            "position": position if reorder or not row or row.position is None else row.position,
            "parameters": json.dumps(point.parameters),
            "recipe": json.dumps(vars(point.recipe)),
            "request": point.request.encode(),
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


def supersede(
    connection: Connection, run_id: int, keep: Collection[str], repeats: int | None
) -> tuple[int, int]:
    """Drops other points, and further repeats, from the results and cancels their jobs.

    Returns how many jobs that is, and how many of them had not ended.
    """
    placed = select(points.c.id, points.c.digest).where(
        points.c.run_id == run_id, points.c.position.is_not(None)
    )
    dropped = [
        {"point": point_id, "position": None}
        for point_id, digest in connection.execute(placed)
        if digest not in keep
    ]
    if dropped:
        connection.execute(_UPDATE_POINT, dropped)
    stale = points.c.position.is_(None)
    query = select(jobs.c.number).join_from(jobs, points)
    query = query.where(jobs.c.run_id == run_id, jobs.c.current == true())
    numbers = connection.scalars(
        query.where(stale if repeats is None else stale | (jobs.c.repeat > repeats))
    ).all()
    if not numbers:
        return 0, 0
    for chosen in requests.selections(run_id, numbers):
        connection.execute(update(jobs).where(chosen).values(current=False))
    return len(numbers), requests.stop(connection, run_id, numbers, Stop.CANCEL)
