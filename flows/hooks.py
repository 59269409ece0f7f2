"""Cancelling a flow run cancels its jobs."""

from contextlib import suppress
from typing import Any
from uuid import UUID

from prefect import Flow, get_client
from prefect.client.schemas.objects import FlowRun, State
from prefect.context import FlowRunContext
from prefect.logging.loggers import flow_run_logger

from prefect_sweep.api.logs import spare_default_sink
from prefect_sweep.blocks.lookup import secret_value, store_named
from prefect_sweep.core.wording import count
from prefect_sweep.service.cancel import cancel_flow_run
from prefect_sweep.tasks._lineage import waiting_flow_runs


def cancel_jobs(flow: Flow[Any, Any], flow_run: FlowRun, state: State[Any]) -> None:
    """A hook that cancels the jobs that a flow run, or a flow inside it, has enqueued.

    It may run in another process, so it finds them in the store: the one whose block the flow's
    `store` parameter names, or else the one in the settings.

    Example:
        ```python
        from prefect import flow
        from prefect_sweep.flows import cancel_jobs, run_sweep

        @flow(on_cancellation=[cancel_jobs])
        def nightly():
            run_sweep("stencil.yaml")
            run_sweep("compression.yaml")
        ```
    """
    spare_default_sink()
    block = flow_run.parameters.get("store")
    store = store_named(block if isinstance(block, str) else None)
    # None are left if the flow has noticed the cancel first, and has said so itself.
    if cancelled := cancel_flow_run(store, str(flow_run.id), secret_value):
        flow_run_logger(flow_run, flow).info("Cancelled %s", count(cancelled, "job"))


def cancel_was_requested(also_of_parents: bool = False) -> bool:
    """Asks the server whether the current flow run is being cancelled. False if it is away.

    For a flow run that no worker supervises, nothing else would notice a cancel.
    """
    context = FlowRunContext.get()
    if context is None or context.flow_run is None:
        return False
    ids = map(UUID, waiting_flow_runs()) if also_of_parents else [context.flow_run.id]
    with suppress(Exception), get_client(sync_client=True) as client:
        states = (client.read_flow_run(flow_run).state for flow_run in ids)
        return any(state and (state.is_cancelling() or state.is_cancelled()) for state in states)
    return False
