"""The flow runs above the current one. They all wait for the jobs that are being enqueued."""

import hashlib
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple
from uuid import UUID

from prefect import get_client
from prefect.context import FlowRunContext


class _Parent(NamedTuple):
    flow_run: UUID
    place: str  # which of the parent's subflows the child is; a retry of the parent keeps it
    parent_task_run: UUID | None  # the parent's own


def waiting_flow_runs() -> set[str]:
    """The ids of the current flow run and of all above it. Cancelling any of them counts."""
    context = FlowRunContext.get()
    if context is None or context.flow_run is None:
        return set()
    parents = _parents(context.flow_run.parent_task_run_id)
    return {str(context.flow_run.id), *(str(parent.flow_run) for parent in parents)}


def id_across_retries() -> str | None:
    """Names the current flow run, and the same in every retry of it or of a flow run above it.

    A retried flow run keeps its id, but its subflows get new ones. So a subflow is named by the
    topmost flow run, and by the way down from there.
    """
    context = FlowRunContext.get()
    if context is None or context.flow_run is None:
        return None
    parents = _parents(context.flow_run.parent_task_run_id)
    top = parents[-1].flow_run if parents else context.flow_run.id
    way = "\n".join(parent.place for parent in parents)
    return f"{top}/{hashlib.sha256(way.encode()).hexdigest()[:16]}"


def _parents(task_run: UUID | None) -> list[_Parent]:
    """From the nearest up, as far as the server tells. Its absence must not stop jobs."""
    found = []
    with suppress(Exception):
        while task_run and (parent := _parent(task_run)):
            found.append(parent)
            task_run = parent.parent_task_run
    return found


@lru_cache(maxsize=256)  # each mapped task asks
def _parent(task_run_id: UUID) -> _Parent | None:
    """The flow run in which this task run stands for a subflow, if it is in any."""
    with get_client(sync_client=True) as client:
        task_run = client.read_task_run(task_run_id)
        if task_run.flow_run_id is None:
            return None
        flow_run = client.read_flow_run(task_run.flow_run_id)
    place = f"{task_run.task_key} {task_run.dynamic_key}"
    return _Parent(flow_run.id, place, flow_run.parent_task_run_id)
