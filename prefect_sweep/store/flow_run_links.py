"""The links from Prefect's flow runs to calls, through which a cancel finds its jobs."""

from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import Connection, insert, select

from prefect_sweep.store.tables import flow_runs


class FlowRunLink(NamedTuple):
    """A call that a Prefect flow run waits for."""

    run_id: int
    call_id: int | None
    job: int | None  # a link from before calls were recorded names one job, or none for all


def add(
    connection: Connection, flow_run_ids: Iterable[str], run_id: int, call_id: int | None
) -> None:
    """Records that these flow runs wait for a call, so that cancelling one finds its jobs."""
    row = {"run_id": run_id, "call_id": call_id}
    for flow_run_id in flow_run_ids:
        connection.execute(insert(flow_runs), {"flow_run_id": flow_run_id, **row})


def of_flow_run(connection: Connection, flow_run_id: str) -> list[FlowRunLink]:
    """The calls that this flow run waits for."""
    query = select(*flow_runs.c["run_id", "call_id", "job_number"])
    rows = connection.execute(query.where(flow_runs.c.flow_run_id == flow_run_id))
    return [FlowRunLink(run_id=row.run_id, call_id=row.call_id, job=row.job_number) for row in rows]
