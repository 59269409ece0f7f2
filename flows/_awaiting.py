"""Lets a coroutine wait for `run_sweep`, which then runs in a thread.

Ctrl-C, and the signal with which Prefect cancels a flow run, reach only the main thread. There
asyncio turns them into cancelling the coroutine, which passes that on as an *interruption*.
"""

import asyncio
import dis
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import ContextVar, copy_context
from types import FrameType
from typing import Any, TypeVar

from prefect import Flow, Task
from prefect.context import FlowRunContext
from prefect.logging import get_run_logger

R = TypeVar("R")

# How long an interrupted flow gets to put its local jobs back. Prefect kills a process after 30.
_PARTING_SECONDS = 28

# In such a thread: a future that is done once its coroutine has been cancelled.
_interruption: ContextVar["Future[None] | None"] = ContextVar("interruption", default=None)


def is_awaited(caller: FrameType) -> bool:
    """Whether the call that this frame is making stands right after an `await`.

    Both `run_sweep(...)` and `await run_sweep(...)` must work in a coroutine, the first giving the
    result and the second something to await. Only the caller's next instruction tells them apart.
    """
    if not caller.f_code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        return False
    instructions = dis.get_instructions(caller.f_code)
    return (
        next(each for each in instructions if each.offset > caller.f_lasti).opname
        == "GET_AWAITABLE"
    )


def warn_if_blocking() -> None:
    """Warns if a plain call is about to block the event loop of an async flow."""
    context = FlowRunContext.get()
    if not (context and context.flow and context.flow.isasync):
        return
    with suppress(RuntimeError):  # this thread runs no event loop
        asyncio.get_running_loop()
        get_run_logger().warning(
            "This call of run_sweep blocks the flow's event loop until the sweep has ended. "
            "Write `await run_sweep(...)`, or `run_sweep.aio(...)` for a coroutine."
        )


def next_subflow(flow: Flow[..., Any]) -> AbstractContextManager[object]:
    """Takes the parent's next place for a run of this flow, and returns the context to run it in.

    Prefect numbers a flow's subflows as they start, and a retry of the parent finds their results
    by those numbers. Threads start in any order, so the number is taken before.
    """
    parent = FlowRunContext.get()
    if parent is None:
        return nullcontext()
    numbers = parent.task_run_dynamic_keys
    context = parent.model_copy(update={"task_run_dynamic_keys": dict(numbers)})
    key = Task(flow.fn).task_key
    numbers[key] = int(numbers.get(key, -1)) + 1
    return context


async def in_thread(call: Callable[[], R]) -> R:
    """Makes the call in a thread of its own, since asyncio's pool has room for only a few."""
    outcome: Future[R] = Future()
    outcome.set_running_or_notify_cancel()
    interruption: Future[None] = Future()

    def work() -> None:
        _interruption.set(interruption)
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=copy_context().run, args=[work], daemon=True)
    thread.start()
    try:
        return await asyncio.wrap_future(outcome)
    except asyncio.CancelledError:
        interruption.set_result(None)
        await asyncio.to_thread(thread.join, _PARTING_SECONDS)
        raise


def wait_unless_interrupted(future: "Future[None]", seconds: float) -> bool:
    """Waits so long for a future, and returns whether it is done."""
    wait([future, _interruption.get() or future], seconds, FIRST_COMPLETED)
    return future.done()


def is_interrupted() -> bool:
    """Whether a coroutine has awaited this flow run, and has been cancelled."""
    interruption = _interruption.get()
    return interruption is not None and interruption.done()
