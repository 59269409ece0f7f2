"""`SweepTaskRunner`.

Prefect's engine stays in the flow's process, so states, retries, caching, tags and hooks are
Prefect's own, and no node needs its API. Only the call of the task's function is a job.

Each task run is a coroutine, and all share one event loop in one thread. A coroutine first waits
for the futures that its task depends on, since the engine would wait for those by blocking. It
then runs the engine on a copy of the task whose function waits for a job (`_remote_task.py`).
"""

import asyncio
import contextvars
import threading
from collections.abc import Iterable
from concurrent.futures import Future, InvalidStateError
from contextlib import ExitStack, suppress
from typing import Any, Self
from uuid import UUID

from prefect import Task, get_client
from prefect._internal.uuid7 import uuid7
from prefect.context import AsyncClientContext, FlowRunContext
from prefect.futures import PrefectConcurrentFuture, PrefectFuture
from prefect.states import Cancelled, exception_to_crashed_state
from prefect.task_engine import run_task_async
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner
from prefect.utilities.annotations import quote
from prefect.utilities.collections import StopVisiting, visit_collection

from prefect_sweep.api.call_queue import CallQueue, Shutdown
from prefect_sweep.settings import read_settings
from prefect_sweep.tasks._cancelling import CHECK_EVERY, cancel_was_requested
from prefect_sweep.tasks._lineage import waiting_flow_runs
from prefect_sweep.tasks._logs import forwarding_logs
from prefect_sweep.tasks._pace import END, START, Pace
from prefect_sweep.tasks._remote_task import remote_copy

# In seconds. Prefect's engine brings the calls of a `.map` one by one, so a lull has to be long.
_LULL = 0.4
_CANCEL_GRACE = 5  # for engines to record that their jobs are cancelled
# Without these, Prefect on a node would find an API in a shared home, or start a server there.
_NO_API = {
    "PREFECT_API_URL": "",
    "PREFECT_PROFILES_PATH": "/dev/null",
    "PREFECT_SERVER_EPHEMERAL_ENABLED": "false",
}


class SweepTaskRunner(TaskRunner[PrefectConcurrentFuture[Any]]):
    """A Prefect task runner that runs each submitted task's function as a job.

    Retries, caching and hooks stay with the flow, so the nodes need neither Prefect nor its API.

    Args:
        backend: Where the jobs run: a type, a mapping, a block or a block's `type/name`.
        name: The name of the sweep that holds the jobs. If an earlier flow run with this name was
            killed, a task that is submitted again reuses its job.
        store: The name of a `SweepStore` block, in place of the store in the settings.
        keys: Further keys of a spec, such as `resources`, `setup`, `inputs` or `retries`.

    Example:
        ```python
        from prefect import flow, task
        from prefect_sweep import SweepTaskRunner

        @task
        def square(n):
            return n * n

        @flow(task_runner=SweepTaskRunner("slurm", name="squares"))
        def squares():
            return square.map(range(100)).result()
        ```
    """

    def __init__(
        self,
        backend: object = None,
        *,
        name: str | None = None,
        store: str | None = None,
        **keys: Any,
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._backend, self._sweep, self._store, self._keys = backend, name, store, keys
        self._engines: _Engines | None = None  # made by the first submit
        self._threads: ThreadPoolTaskRunner[Any] | None = None
        self._stack = ExitStack()

    def duplicate(self) -> Self:
        return type(self)(self._backend, name=self._sweep, store=self._store, **self._keys)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SweepTaskRunner) and self._arguments == other._arguments

    @property
    def _arguments(self) -> object:
        return self._backend, self._sweep, self._store, self._keys

    def submit(
        self,
        task: Task[Any, Any],
        parameters: dict[str, Any],
        wait_for: Iterable[PrefectFuture[Any]] | None = None,
        dependencies: dict[str, set[Any]] | None = None,
    ) -> PrefectConcurrentFuture[Any]:
        """Returns the task run's future at once, also if it has to wait for other futures."""
        if not self._started:
            raise RuntimeError("Task runner is not started")
        with _starting:
            # Our own tasks only wait for jobs, which they submit themselves.
            if task.fn.__module__.partition(".")[0] == "prefect_sweep":
                self._threads = self._threads or self._stack.enter_context(ThreadPoolTaskRunner())
                return self._threads.submit(task, parameters, wait_for, dependencies)
            self._engines = self._engines or self._stack.enter_context(_Engines(self._new_queue()))
        return self._engines.submit(task, parameters, wait_for, dependencies)

    def _new_queue(self) -> CallQueue:
        return CallQueue(
            self._backend,
            self._sweep,
            self._store,
            self._keys | {"env": {**_NO_API, **(self._keys.get("env") or {})}},
            lull=_LULL,
            flow_runs=waiting_flow_runs(),
            logs=forwarding_logs,
        )

    def __exit__(self, exc_type: Any, exc_value: Any, traceback: Any) -> None:
        try:
            self._stack.__exit__(exc_type, exc_value, traceback)
        finally:
            self._engines = self._threads = None
            super().__exit__(exc_type, exc_value, traceback)


_starting = threading.Lock()


class _Engines:
    """The event loop that runs Prefect's engine for each task run of one flow run."""

    def __init__(self, queue: CallQueue) -> None:
        self.failed = False  # for `Pace`: whether nothing more is to wait
        self._queue = queue
        context = FlowRunContext.get()
        self._flow_run = context.flow_run.id if context and context.flow_run else None
        self._above = waiting_flow_runs() - {str(self._flow_run)}
        self._client: AsyncClientContext | None = None
        self._room = asyncio.Semaphore(read_settings().max_tasks)
        self._pace = Pace(self)
        self._running: set[asyncio.Task[None]] = set()
        self._closing = asyncio.Event()
        self._shutdown: Shutdown | None = None  # set once the tasks are not to be waited for
        self._loop: Future[asyncio.AbstractEventLoop] = Future()
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        serve = contextvars.copy_context().run
        threading.Thread(
            target=serve, args=[self._serve], name="prefect-sweep-tasks", daemon=True
        ).start()
        self._loop.result()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Waits for the task runs, as Prefect's own runners do, unless the flow is stopped."""
        try:
            if kind is not None and not issubclass(kind, Exception):
                self._stop(Shutdown.CANCELLED if self._is_given_up() else Shutdown.INTERRUPTED)
            elif self._running and self._is_given_up():
                self._stop(Shutdown.CANCELLED)
            self._close()
        except BaseException:  # such as Ctrl-C during that wait
            self._stop(Shutdown.CANCELLED if self._is_given_up() else Shutdown.INTERRUPTED)
            self._close()
            raise

    def _close(self) -> None:
        with suppress(RuntimeError):  # the loop has ended already
            self._loop.result().call_soon_threadsafe(self._closing.set)
        self._closed.wait()
        self._queue.close(self._shutdown or Shutdown.NORMAL)

    def _is_given_up(self) -> bool:
        """Whether the flow run is out of time, or it or one above it is cancelled.

        False if the server is away.
        """
        if self._flow_run is None:
            return False
        if cancel_was_requested(self._above):
            return True
        with suppress(Exception), get_client(sync_client=True) as client:
            state = client.read_flow_run(self._flow_run).state
            return state is not None and state.name in ("Cancelling", "Cancelled", "TimedOut")
        return False

    def _stop(self, shutdown: Shutdown) -> None:
        """Cancels or leaves the jobs, and ends the task runs."""
        self._shutdown, self.failed = shutdown, True
        if shutdown is Shutdown.CANCELLED:
            self._queue.close(shutdown)
        with suppress(RuntimeError):  # the loop has ended already
            pause = _CANCEL_GRACE if shutdown is Shutdown.CANCELLED else 0
            loop = self._loop.result()
            loop.call_soon_threadsafe(loop.call_later, pause, self._cancel_coroutines)

    def _cancel_coroutines(self) -> None:
        for running in self._running:
            running.cancel()

    def _serve(self) -> None:
        try:
            asyncio.run(self._until_closed())
        except BaseException as error:
            if not self._loop.done():
                self._loop.set_exception(error)
        finally:
            self._closed.set()

    async def _until_closed(self) -> None:
        # A client belongs to its event loop, and making one for each task would be slow.
        async with AsyncClientContext() as self._client:
            self._loop.set_result(asyncio.get_running_loop())
            checking = asyncio.create_task(self._watch_for_cancel())
            await self._closing.wait()
            while self._running:
                await asyncio.wait(self._running)
            checking.cancel()

    async def _watch_for_cancel(self) -> None:
        """For a flow run that no worker supervises, nothing else would notice a cancel."""
        while not self._shutdown:
            await asyncio.sleep(CHECK_EVERY)
            if len(self._running) > 0 and await asyncio.to_thread(self._is_given_up):
                await asyncio.to_thread(self._stop, Shutdown.CANCELLED)

    def submit(
        self,
        task: Task[Any, Any],
        parameters: dict[str, Any],
        wait_for: Iterable[PrefectFuture[Any]] | None,
        dependencies: dict[str, set[Any]] | None,
    ) -> PrefectConcurrentFuture[Any]:
        task_run_id = uuid7()
        ended: Future[Any] = Future()
        ended.set_running_or_notify_cancel()
        arguments = {"parameters": parameters, "wait_for": wait_for, "dependencies": dependencies}
        context = contextvars.copy_context()  # with the flow run, its tags and `job_options`

        def start() -> None:
            running = asyncio.create_task(self._run(task, task_run_id, arguments, ended))
            self._running.add(running)
            running.add_done_callback(self._running.discard)
            running.add_done_callback(lambda _: _end_as_cancelled(ended))

        self._loop.result().call_soon_threadsafe(start, context=context)
        return PrefectConcurrentFuture(task_run_id, ended)

    async def _run(
        self, task: Task[Any, Any], task_run_id: UUID, arguments: dict[str, Any], ended: Future[Any]
    ) -> None:
        """Takes one task run to its final state, which becomes the result of `ended`."""
        AsyncClientContext.__var__.set(self._client)  # type: ignore[arg-type]
        try:
            await _wait_for_upstream(arguments["parameters"], arguments["wait_for"])
            async with self._room:
                await self._pace.wait(START, END)
                if self._shutdown:
                    return
                remote = remote_copy(task, self._queue, self._pace)
                state = await run_task_async(remote, task_run_id, return_type="state", **arguments)
        except asyncio.CancelledError:
            raise
        except Exception as error:
            ended.set_exception(error)
        except BaseException as error:  # such as a task's `SystemExit`, which would end the loop
            ended.set_result(await exception_to_crashed_state(error))
        else:
            # The future's callbacks run with this, and may wait for other tasks.
            await asyncio.to_thread(_end_in, state, ended)


def _end_in(state: object, ended: Future[Any]) -> None:
    with suppress(InvalidStateError):  # the flow was stopped just as the task ended
        ended.set_result(state)


def _end_as_cancelled(ended: Future[Any]) -> None:
    """Gives a task run that has come to no state of its own the state Cancelled."""
    if not ended.done():
        _end_in(Cancelled(message="The flow stopped before this task had ended."), ended)


async def _wait_for_upstream(*inputs: object) -> None:
    """Waits for every future that the engine would resolve among a task's inputs."""
    futures: list[PrefectFuture[Any]] = []

    def collect(item: object, context: dict[str, Any]) -> None:
        if isinstance(context.get("annotation"), quote):
            raise StopVisiting
        if isinstance(item, PrefectFuture):
            futures.append(item)

    visit_collection(inputs, collect, return_data=False, context={})
    for future in futures:
        if isinstance(future, PrefectConcurrentFuture):
            if not future.wrapped_future.done():
                await asyncio.wait([asyncio.wrap_future(future.wrapped_future)])
        else:
            await asyncio.to_thread(future.wait)
