"""Takes pickled calls, makes jobs of them and completes their futures, all in one thread.

The executor and the task runner are both thin layers over this. The thread repeats three things:

1. It stores the calls that have come. It first waits for a lull, so that the calls of one `map`
   reach the scheduler as one array.
2. It has the jobs of cancelled futures stopped.
3. It reads what has changed in the store, and completes futures.

The driver does the rest in a thread of its own, as for any sweep.
"""

import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import copy_context
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from typing import Any

from prefect_sweep.api import exiting
from prefect_sweep.api.call_future import CallFuture
from prefect_sweep.api.logs import logging_to_python, spare_default_sink
from prefect_sweep.api.lookup import backend_block, secret_value, store_named
from prefect_sweep.api.options import current_resources
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.spec.objects import function_name
from prefect_sweep.node.pickles import Piece
from prefect_sweep.planning.call_points import CallPoints, PickledCall, spec_for_calls
from prefect_sweep.planning.load import load
from prefect_sweep.planning.pickling import Pickled
from prefect_sweep.service.call_run import CallRun, open_call_run
from prefect_sweep.store.faults import StoreUnavailable
from prefect_sweep.store.parts import PART_SIZE

# In seconds.
_TICK = 0.03
_LONGEST_GATHERING = 5.0
_LEAST_BETWEEN_BATCHES = 1.0  # on a cluster, whose scheduler is called once for each


class Shutdown(Enum):
    """How a queue is closed, from the gentlest way to the harshest."""

    NORMAL = auto()  # it waits for its calls, and the next of its name starts anew
    FAILED = auto()  # it waits for them, and the next picks them up
    INTERRUPTED = auto()  # it leaves them for the next to pick up
    CANCELLED = auto()  # it cancels them, running or not

    @staticmethod
    def after(error: type[BaseException] | None) -> "Shutdown":
        """The shutdown for a block or a program that has raised this, if anything."""
        if error is None:
            return Shutdown.NORMAL
        is_failure = issubclass(error, Exception | SystemExit | GeneratorExit)
        return Shutdown.FAILED if is_failure else Shutdown.INTERRUPTED


class CallQueue:
    """The calls of one executor or task runner. Any thread may use it."""

    def __init__(
        self,
        backend: object,
        name: str | None,
        store: str | None,
        keys: Mapping[str, Any],
        *,
        lull: float = 0.05,
        flow_runs: Collection[str] = (),
        logs: Callable[[str], AbstractContextManager[object]] = logging_to_python,
    ) -> None:
        """Raises SpecError for a mistake in the spec's `keys`. It stores nothing before a call.

        `lull` is in seconds. `logs` shows our lines about a sweep while it is entered.
        """
        spare_default_sink()
        self._has_name = name is not None
        spec = spec_for_calls(
            f"calls-{secrets.token_hex(4)}" if name is None else name, backend, keys
        )
        self._plan = load(spec, backend_block)
        self._plan.point({})  # for its checks
        self._store = store_named(store)
        self._points = CallPoints(self._plan)
        self._lull, self._flow_runs, self._logs = lull, flow_runs, logs
        self._thread: threading.Thread | None = None
        self._context = copy_context()  # by which `logs` may find its flow run
        self._closed = threading.Event()
        self._awaited: dict[int, CallFuture] = {}  # by job; only the thread changes it
        self._stored_at = 0.0

        self._lock = threading.Lock()  # for all that follows
        self._new: list[tuple[PickledCall, CallFuture]] = []
        self._pieces: dict[str, Piece] = {}  # those of the new calls, so that each is held once
        self._cancelled: list[CallFuture] = []
        self._occurrences: Counter[str] = Counter()
        self._first_arrival = self._latest_arrival = 0.0
        self._shutdown: Shutdown | None = None
        self._error: BaseException | None = None

    def submit(
        self,
        function: Callable[..., Any],
        pickled: Pickled,
        environment: Mapping[str, str] | None = None,
        after: CallFuture | None = None,
    ) -> CallFuture:
        """Queues a pickled call of this function, with the resources of `job_options`.

        `after` is the future of an earlier try that has failed. If the call is the same, it is a
        further attempt of that job. Raises RuntimeError once the queue is closed.
        """
        name = function_name(function) or ""
        call = self._points.prepare(name, function, pickled, current_resources())
        future = CallFuture()
        future.add_done_callback(self._note_cancel)
        with self._lock:
            self.check_open()
            if after and after.identity and after.identity[0] == pickled.fingerprint:
                future.identity = after.identity
            else:
                self._occurrences[pickled.fingerprint] += 1
                future.identity = pickled.fingerprint, self._occurrences[pickled.fingerprint]
            call = replace(
                call,
                pickled=self._sharing_pieces(pickled),
                environment=environment or {},
                occurrence=future.identity[1],
            )
            self._latest_arrival = time.monotonic()
            if not self._new:
                self._first_arrival = self._latest_arrival
            self._new.append((call, future))
            if self._thread is None:
                self._thread = threading.Thread(
                    target=partial(self._context.run, self._serve),
                    name="prefect-sweep-queue",
                    daemon=True,
                )
                exiting.call_at_exit(self._close_at_exit)
                self._thread.start()
        return future

    @property
    def is_cancelled(self) -> bool:
        return self._shutdown is Shutdown.CANCELLED

    def check_open(self) -> None:
        """Raises RuntimeError after `close`, and SweepError after an error that ended all calls."""
        if self._shutdown:
            raise RuntimeError("cannot schedule new futures after shutdown")
        if self._error:
            raise SweepError(f"{self._plan.name} takes no more calls: {self._error}")

    def cancel_pending(self) -> None:
        """Cancels every future whose job is not known to be running."""
        with self._lock:
            futures = [*(future for _, future in self._new), *self._awaited.values()]
        for future in futures:
            future.cancel()

    def close(self, shutdown: Shutdown, wait: bool = True) -> None:
        """Takes no more calls. A later, harsher shutdown replaces an earlier one."""
        if shutdown is Shutdown.INTERRUPTED and not self._has_name:
            shutdown = Shutdown.CANCELLED  # nobody could pick them up
        with self._lock:
            if self._shutdown is None or shutdown.value > self._shutdown.value:
                self._shutdown = shutdown
        if wait and self._thread and self._thread is not threading.current_thread():
            self._closed.wait()

    def close_after(self, error: type[BaseException] | None) -> None:
        """Closes it for a block that has raised this, if anything. Ctrl-C cuts the wait short."""
        try:
            self.close(Shutdown.after(error))
        except KeyboardInterrupt:
            self.close(Shutdown.INTERRUPTED)
            raise

    def _close_at_exit(self, error: type[BaseException] | None) -> None:
        self.close_after(None if self._shutdown else error)

    def _sharing_pieces(self, pickled: Pickled) -> Pickled:
        """Returns the call with the queue's own copy of each piece, to hold equal ones once."""

        def shared(pieces: list[Piece]) -> list[Piece]:
            return [self._pieces.setdefault(piece.digest, piece) for piece in pieces]

        return replace(pickled, streams=shared(pickled.streams), buffers=shared(pickled.buffers))

    def _note_cancel(self, future: Future[Any]) -> None:
        if future.cancelled() and isinstance(future, CallFuture):
            with self._lock:
                self._cancelled.append(future)

    def _serve(self) -> None:
        """The queue's thread. However it ends, it fails the futures that have no outcome yet."""
        error: BaseException = SweepError(f"{self._plan.name} was closed before this call ended")
        opening = partial(open_call_run, self._store, self._plan, secret_value, self._flow_runs)
        try:
            with self._logs(self._plan.name), opening() as run:
                is_renamed = run.name != self._plan.name
                with self._logs(run.name) if is_renamed else nullcontext():
                    self._work(run)
        except BaseException as trouble:
            error = trouble
        with self._lock:
            self._error = error
            left = [*(future for _, future in self._new), *self._awaited.values()]
            self._new, self._awaited = [], {}
        for future in left:
            future.fail(error)
        exiting.forget(self._close_at_exit)
        self._closed.set()

    def _work(self, run: CallRun) -> None:
        """Serves the calls until the queue is closed, and then ends their run."""
        while True:
            shutdown = self._shutdown  # read first, since no call is added after it is set
            if shutdown in (Shutdown.INTERRUPTED, Shutdown.CANCELLED):
                break
            if shutdown and not (self._new or self._awaited):
                break
            with suppress(StoreUnavailable):  # the driver decides how long to bear with that
                self._store_new(run)
                self._stop_cancelled(run)
                self._complete(run)
            time.sleep(_TICK)
        if shutdown is Shutdown.INTERRUPTED:
            self._stop_cancelled(run)
            run.leave()
            return
        run.finish(resumable=shutdown is Shutdown.FAILED and self._has_name)
        self._complete(run)

    def _is_gathering(self, now: float) -> bool:
        """Whether the new calls wait for more, so that they reach the scheduler together."""
        if self._shutdown:
            return False
        if not self._plan.backend.is_attached and now < self._stored_at + _LEAST_BETWEEN_BATCHES:
            return True
        is_lull = now >= self._latest_arrival + self._lull
        return not is_lull and now < self._first_arrival + _LONGEST_GATHERING

    def _store_new(self, run: CallRun) -> None:
        if not self._new or self._is_gathering(time.monotonic()):
            return
        for _ in range(0, len(self._new), PART_SIZE):
            part = self._new[:PART_SIZE]
            wanted = [(call, future) for call, future in part if not future.cancelled()]
            jobs = run.add([call for call, _ in wanted]) if wanted else []
            with self._lock:
                for (_, future), job in zip(wanted, jobs, strict=True):
                    future.job = job
                    self._awaited[job] = future
                del self._new[: len(part)]
                self._pieces = {}
        self._stored_at = self._first_arrival = time.monotonic()

    def _stop_cancelled(self, run: CallRun) -> None:
        with self._lock:
            cancelled = self._cancelled[:]
        jobs = [future.job for future in cancelled if future.job and future.job in self._awaited]
        if jobs:
            run.cancel(jobs)
        with self._lock:
            del self._cancelled[: len(cancelled)]
            for job in jobs:
                self._awaited.pop(job, None)

    def _complete(self, run: CallRun) -> None:
        news = run.news(self._awaited)
        for job in news.running:
            self._awaited[job].start()
        for ended in news.ended:
            future = self._awaited[ended.job.id]
            if future.start():  # a cancelled one is left to `_stop_cancelled`
                with self._lock:
                    del self._awaited[ended.job.id]
                future.end(ended)
