"""Which flow runs are waiting for the jobs that are being enqueued."""

from contextlib import suppress

from prefect.context import FlowRunContext
from prefect.runtime import flow_run


def waiting_flow_runs() -> set[str]:
    """The ids of the current flow run, its parent and its root. Cancelling any of them counts."""
    context = FlowRunContext.get()
    if context is None or context.flow_run is None:
        return set()
    found = {str(context.flow_run.id)}
    if context.flow_run.parent_task_run_id:
        with suppress(Exception):  # these ask the server, whose absence must not stop jobs
            ancestors = flow_run.parent_flow_run_id, flow_run.root_flow_run_id
            found |= {str(ancestor) for ancestor in ancestors if ancestor}
    return found
