"""Keeps the results of a `function` sweep whose digests an earlier release made.

A point's digest covers all of the function's own package. An earlier release looked only at the
function's module, so every point that it stored would now count as edited, and run again.

Such a point gets today's digest, and so keeps its jobs, if the module is the same and no other file
has been edited since they were submitted. A file's time shows an edit only if it is later than the
module's too, since installing or cloning a package renews them all.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager

from loguru import logger
from sqlalchemy import Connection

from prefect_sweep.core.errors import SpecError
from prefect_sweep.core.points.expansion import Point, digest_without_package
from prefect_sweep.core.wording import count
from prefect_sweep.planning.own_code import OwnCode
from prefect_sweep.planning.plan import Plan
from prefect_sweep.store import Store, merge
from prefect_sweep.store.parts import parts

# In seconds. Files whose times of change are this close were written together, by an installer or
# a copy.
_SAME_INSTALLATION = 2.0


def upgrade_digests(
    store: Store, run_id: int, plan: Plan, writing: Callable[[], AbstractContextManager[Connection]]
) -> None:
    """Gives today's digest to each old point that still counts. `writing` opens a transaction."""
    code = plan.own_code
    if not code:
        return
    with store.read() as connection:
        old_points = merge.points_without_package(connection, run_id)
    unsure = 0
    for part in parts(old_points):
        kept = {}
        for old in part:
            point = _point_that_counts(plan, old)
            if point is None:
                continue
            if _is_older_than(code, old):
                unsure += 1
            kept[old.id] = point
        with writing() as connection:
            for point_id, point in kept.items():
                merge.give_digest(connection, run_id, point_id, point)
    if unsure:
        logger.bind(sweep=plan.name).warning(
            "the function's package was written anew after {} ran, which an earlier release "
            "did not record; their results are kept. If its code has changed, use --fresh",
            count(unsure, "point"),
        )


def digests_to_upgrade(connection: Connection, run_id: int, plan: Plan) -> dict[str, str]:
    """Today's digest by the stored one, for each point that `upgrade_digests` would change."""
    old_points = merge.points_without_package(connection, run_id) if plan.own_code else []
    pairs = ((old, _point_that_counts(plan, old)) for old in old_points)
    return {old.digest: point.digest for old, point in pairs if point}


def _is_older_than(code: OwnCode, old: merge.WithoutPackage) -> bool:
    """Whether the package was written after the point's first job was submitted."""
    return old.first_submitted is not None and code.changed_at > old.first_submitted


def _point_that_counts(plan: Plan, old: merge.WithoutPackage) -> Point | None:
    """The plan's point for the same parameters, unless it or its package was edited since."""
    code = plan.own_code
    assert code
    edited_alone = code.changed_at > code.module_changed_at + _SAME_INSTALLATION
    if edited_alone and _is_older_than(code, old):
        return None
    try:
        point = plan.point(old.parameters)
    except SpecError:
        return None
    return point if digest_without_package(point, plan.passed) == old.digest else None
