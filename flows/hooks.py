"""Cancelling a flow run cancels its jobs."""

from typing import Any

from prefect import Flow
from prefect.client.schemas.objects import FlowRun, State
from prefect.logging.loggers import flow_run_logger

from prefect_sweep.api.logs import spare_default_sink
from prefect_sweep.blocks.lookup import secret_value, store_named
from prefect_sweep.core.wording import count
from prefect_sweep.service.cancel import cancel_flow_run


def cancel_jobs(flow: Flow[Any, Any], flow_run: FlowRun, state: State[Any]) -> None:
    """A hook that cancels the jobs that a flow run, or a flow inside it, has enqueued.

    It looks the jobs up in the store, since Prefect may run it in another process. If your flow has
    a parameter called `store`, that names the store's block. Otherwise the settings name the store.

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
