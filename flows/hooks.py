"""Cancelling a flow run cancels its jobs."""

from contextlib import suppress
from typing import Any

from prefect import Flow, get_client
from prefect.client.schemas.objects import FlowRun, State
from prefect.context import FlowRunContext
from prefect.logging.loggers import flow_run_logger

from prefect_sweep.api.logs import spare_default_sink
from prefect_sweep.blocks.lookup import secret_value, store_named
from prefect_sweep.core.wording import count
from prefect_sweep.service.cancel import cancel_flow_run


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
    cancelled = cancel_flow_run(store, str(flow_run.id), secret_value)
    flow_run_logger(flow_run, flow).info("Cancelled %s", count(cancelled, "job"))


def cancel_was_requested() -> bool:
    """Asks the server whether the current flow run is being cancelled. False if it is away.

    For a flow run that no worker supervises, nothing else would notice a cancel.
    """
    context = FlowRunContext.get()
    if context is None or context.flow_run is None:
        return False
    with suppress(Exception), get_client(sync_client=True) as client:
        state = client.read_flow_run(context.flow_run.id).state
        return state is not None and (state.is_cancelling() or state.is_cancelled())
    return False
