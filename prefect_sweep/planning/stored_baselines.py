"""Lets appended points be compared with a baseline that an earlier call has added."""

from collections.abc import Sequence

from prefect_sweep.core.points.expansion import Point
from prefect_sweep.core.points.space import Axis
from prefect_sweep.core.spec.derived import baseline_values
from prefect_sweep.core.spec.sweep import Sweep
from prefect_sweep.core.values import Parameters, alike
from prefect_sweep.store import Store, merge, runs


def stored_baselines(
    store: Store, name: str, spec: Sweep, axes: Sequence[Axis]
) -> tuple[Parameters, list[Point]]:
    """The baseline of the sweep's latest run, and the points that have its values.

    Both are empty unless the spec names that same baseline. It may name only a part of the
    baseline's row, as a table's label does, since the row itself may be in an earlier table.
    """
    typed = spec.baseline or {}
    with store.read() as connection:
        run = runs.latest(connection, runs.current_owner(), name)
        if run is None:
            return {}, []
        stored = baseline_values(run.plan)
        in_rows = {each for axis in axes if typed.keys() & axis.names for each in axis.names}
        if not typed.keys() <= stored.keys() <= in_rows:
            return {}, []
        if not all(alike(stored[each], typed[each]) for each in typed):
            return {}, []
        current = merge.current_points(connection, run.id)
        ids = [point.id for point in current if stored.items() <= point.parameters.items()]
        return stored, [merge.encoded_point(connection, each).decode() for each in ids]
