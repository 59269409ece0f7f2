"""Notices that a flow run is being cancelled, by asking the server.

Cancel only changes a state there. A worker then stops the flow's process, but a flow that was
started by hand has no worker.
"""

import threading
import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.context import FlowRunContext
from prefect.logging import get_run_logger
from prefect.settings import get_current_settings

from prefect_sweep.blocks.lookup import secret_value
from prefect_sweep.core.errors import SweepError
from prefect_sweep.service.cancel import cancel_flow_run
from prefect_sweep.store import Store
from prefect_sweep.tasks._lineage import waiting_flow_runs

CHECK_EVERY = 3  # seconds

_lock = threading.Lock()
# By flow run and store: how many tasks wait for a job. A key is there while its thread runs.
_waiting: Counter[tuple[str, Store]] = Counter()


def cancel_was_requested(flow_runs: Collection[str]) -> bool:
    """Whether any of these flow runs is being cancelled. False if the server is away."""
    if not flow_runs:
        return False
    chosen = FlowRunFilter(id=FlowRunFilterId(any_=[*map(UUID, flow_runs)]))
    with suppress(Exception), get_client(sync_client=True) as client:
        states = [flow_run.state for flow_run in client.read_flow_runs(flow_run_filter=chosen)]
        return any(state and (state.is_cancelling() or state.is_cancelled()) for state in states)
    return False


@contextmanager
def heeding_cancel(store: Store) -> Iterator[None]:
    """Inside the block, a cancel of the flow run or of one above it cancels its jobs in this store.

    One thread asks for all tasks of the flow run.
    """
    context = FlowRunContext.get()
    # Nobody can cancel on Prefect's temporary server, and asking it would disturb timed jobs.
    if not (context and context.flow_run and get_current_settings().api.url):
        yield
        return
    key = str(context.flow_run.id), store
    with _lock:
        if key not in _waiting:
            threading.Thread(target=copy_context().run, args=[_heed, *key], daemon=True).start()
        _waiting[key] += 1
    try:
        yield
    finally:
        with _lock:
            _waiting[key] -= 1


def _heed(flow_run: str, store: Store) -> None:
    while True:
        time.sleep(CHECK_EVERY)
        with _lock:
            if not _waiting[flow_run, store]:
                del _waiting[flow_run, store]
                return
        if cancel_was_requested(waiting_flow_runs()):
            try:
                cancel_flow_run(store, flow_run, secret_value)
            except SweepError as error:
                get_run_logger().warning("%s", error)
