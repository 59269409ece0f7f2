"""Copies a task so that its function runs in a job, while all else stays with Prefect's engine."""

import asyncio
import copy
import inspect
import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial, wraps
from pathlib import Path
from typing import Any

import prefect
from prefect import Task
from prefect.context import TaskRunContext
from prefect.logging.loggers import task_run_logger
from prefect.states import Cancelled
from prefect.transactions import get_transaction

from prefect_sweep.api.call_future import CallFuture
from prefect_sweep.api.call_queue import CallQueue
from prefect_sweep.core.jobs.lifecycle import State
from prefect_sweep.core.wording import command, printable
from prefect_sweep.node import layout
from prefect_sweep.node.scripts.pickled import Deferred
from prefect_sweep.node.untrusted import end_of
from prefect_sweep.planning.pickle_rules import PickleRules
from prefect_sweep.planning.pickling import Pickled, pickle_object
from prefect_sweep.tasks import _on_node
from prefect_sweep.tasks._pace import END, Pace, Traffic

_LOG_BYTES = 2**18  # of the end of each of a job's logs
_MOST_RECORDS = 200  # more lines than this are sent in groups, to spare Prefect's server
_RECORD = re.compile(re.escape(_on_node.RECORD).replace(r"\{\}", r"([0-9]{1,3}|\+)"))


def remote_copy(task: Task[Any, Any], queue: CallQueue, pace: Pace) -> Task[Any, Any]:
    """A copy of the task for one task run. Its function is a coroutine that waits for a job."""
    failed: CallFuture | None = None

    @wraps(task.fn)
    async def in_a_job(*args: Any, **kwargs: Any) -> Any:
        nonlocal failed
        context = TaskRunContext.get()
        assert context
        pickled = await asyncio.to_thread(_pickled_call, task, args, kwargs)
        if queue.is_cancelled:
            return _cancelled()
        future = await asyncio.to_thread(queue.submit, task.fn, pickled, _runtime(context), failed)
        await _completion(future)
        state = future.ended.job.state if future.ended else None
        failed = future if state is State.FAILED else None
        if future.ended and future.ended.job.attempts:
            records = await asyncio.to_thread(_log_records, future, context)
            # The task's end was booked at its start, but many jobs may end in the same minute.
            await pace.wait(Traffic(logs=len(records) + END.logs))
            await asyncio.to_thread(_log, records, context)
        if state is State.CANCELLED or (state is None and queue.is_cancelled):
            return _cancelled()
        await asyncio.to_thread(future.exception)  # which unpickles
        return future.result()

    remote = copy.copy(task)
    remote.fn = in_a_job
    remote.timeout_seconds = None  # the node keeps it
    remote.on_running_hooks = [_off_the_loop(hook, task) for hook in task.on_running_hooks]
    remote.on_completion_hooks = [_off_the_loop(hook, task) for hook in task.on_completion_hooks]
    remote.on_failure_hooks = [_off_the_loop(hook, task) for hook in task.on_failure_hooks]
    if task.retry_condition_fn:
        remote.retry_condition_fn = _off_the_loop(task.retry_condition_fn, task)
    return remote


def _cancelled() -> object:
    if transaction := get_transaction():
        transaction.write_on_commit = False  # or the cache would hold this state as a result
    return Cancelled(message="Its job was cancelled.")


async def _completion(future: CallFuture) -> None:
    """Waits for a future without reading it, which `asyncio.wrap_future` would do in the loop."""
    loop, done = asyncio.get_running_loop(), asyncio.Event()
    future.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(done.set))
    await done.wait()


def _off_the_loop(hook: Callable[..., Any], task: Task[Any, Any]) -> Any:
    """Has a hook run in a thread, where it holds up no other task, and get the user's own task."""

    @wraps(hook)
    async def in_a_thread(_remote: object, task_run: object, state: object) -> object:
        answer = await asyncio.to_thread(hook, task, task_run, state)
        return await answer if inspect.isawaitable(answer) else answer

    return in_a_thread


def _runtime(context: TaskRunContext) -> dict[str, str]:
    """The variables from which `prefect.runtime` answers on a node."""
    run = context.task_run
    facts = {
        "TASK_RUN__ID": run.id,
        "TASK_RUN__NAME": run.name,
        "TASK_RUN__RUN_COUNT": run.run_count,
        "TASK_RUN__TASK_NAME": context.task.name,
        "FLOW_RUN__ID": run.flow_run_id,
    }
    return {f"PREFECT__RUNTIME__{name}": printable(str(v)) for name, v in facts.items() if v}


def _without_prefect(part: Any) -> object:
    """What travels in place of the parts of Prefect that tasks commonly use."""
    if part is prefect.get_run_logger:
        return _on_node.get_run_logger
    return Deferred(_on_node.as_function, part.fn) if isinstance(part, Task) else part


def _module_with_tasks(function: Callable[..., Any]) -> list[str]:
    """The name of a function's module, if that makes tasks and so could not do without Prefect.

    A package is left out, since its other modules go by name and may well import from it.
    """
    while isinstance(function, partial):
        function = function.func
    names = dict(getattr(sys.modules.get(function.__module__), "__dict__", {}))
    makes_tasks = any(
        item is prefect or item is prefect.task or issubclass(type(item), Task)
        for item in names.values()
    )
    return [function.__module__] if makes_tasks and "__path__" not in names else []


def _pickled_call(task: Task[Any, Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Pickled:
    """Pickles the call with all that it uses of the task's own module.

    A node that imported that module would need Prefect, and would take seconds over it.
    """
    call = partial(_on_node.run, task.timeout_seconds, task.fn, *args, **kwargs)
    rules = PickleRules(_without_prefect, [_on_node.__name__, *_module_with_tasks(task.fn)])
    named = dict(zip(inspect.signature(task.fn).parameters, args, strict=False)) | kwargs
    return pickle_object(call, task.name, rules, partial(task.fn, **named))


def _log(records: list[tuple[int, str]], context: TaskRunContext) -> None:
    log = task_run_logger(context.task_run, context.task)
    for level, message in records:
        log.log(level, "%s", message)


def _log_records(future: CallFuture, context: TaskRunContext) -> list[tuple[int, str]]:
    """For the task run's log: where its job ran, and what that printed and logged."""
    assert future.ended
    sweep, job, _, mask = future.ended
    where = f"Job {job.id} of {sweep} ran on {job.host or 'no node'} as {job.native_id}"
    records = []
    for name in (layout.STDOUT, layout.STDERR):
        with suppress(OSError):
            end = end_of(Path(future.attempt, name), Path(future.attempt).parent, _LOG_BYTES)
            text = end.text
            if name == layout.STDERR and job.state is State.FAILED:  # Prefect logs the exception
                text = text.partition("Traceback (most recent call last):")[0]
            if end.cut:
                records.append((logging.WARNING, f"Only the end of {name} follows."))
            if text.strip():
                records += _records(
                    printable(mask.quote(text)), context.task.log_prints is not False
                )
    return [(logging.INFO, f"{where}; see: {command('logs', sweep, job.id)}"), *_fewer(records)]


def _records(text: str, with_prints: bool) -> list[tuple[int, str]]:
    """Splits a job's output into its log records and printed lines, each with its level."""
    records: list[tuple[int, str]] = []
    for line in text.split("\n"):
        printed, *record = _RECORD.split(line, maxsplit=1)
        if with_prints and printed.strip():
            records.append((logging.INFO, printed))
        if record and record[0] != "+":
            records.append((int(record[0]), record[1]))
        elif record and records:
            level, begun = records[-1]
            records[-1] = level, f"{begun}\n{record[1]}"
    return records


def _fewer(records: list[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Joins neighbouring records, where there are too many. A group has its highest level."""
    size = len(records) // _MOST_RECORDS + 1
    for start in range(0, len(records), size):
        levels, messages = zip(*records[start : start + size], strict=True)
        yield max(levels), "\n".join(messages)
