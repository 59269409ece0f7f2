"""Keeps a process's calls alive in the store for as long as it waits in them."""

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import replace
from types import TracebackType
from typing import Self

from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.jobs.calls import CallSpec, CallState
from prefect_sweep.store import Store, calls
from prefect_sweep.store.holders import LEASE_SECONDS
from prefect_sweep.store.parts import parts
from prefect_sweep.store.runs import Run

_RENEW_EVERY = LEASE_SECONDS / 6


class Caller:
    """One user's command, flow or task. While it is open, no other call takes its jobs away.

    It makes one call at a time. `runs` holds the run of each, as that call sees it.
    """

    def __init__(self) -> None:
        self.runs: list[Run] = []
        self._calls: list[tuple[Store, int]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None
    ) -> None:
        self.close()

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Has a flow that runs inside the block make its call through this caller.

        The command line then prints the result of that very call, or finishes it if Prefect fails.
        """
        reset = _lent.set(self)
        try:
            yield
        finally:
            _lent.reset(reset)

    def keep_alive(self, store: Store, call_id: int) -> None:
        """Has a call renewed in the background until this caller is closed."""
        self._calls.append((store, call_id))
        _heartbeat.add(store, call_id)

    def join(self, store: Store, run: Run) -> Run:
        """Makes a call for the run's current jobs. Returns the run as that call sees it."""
        # Empty surroundings differ from those of any plan, so calls that enqueue wait for this one.
        call_spec = CallSpec(run.plan, None, None, points_digest="", surroundings="")
        while True:
            with store.write() as connection:
                now = time.time()
                alive = [call for call in calls.of_run(connection, run.id) if call.is_alive(now)]
                if all(call.state != CallState.ENQUEUEING for call in alive):
                    call_id = calls.add(connection, run.id, call_spec, run.arguments_json, {}, now)
                    calls.change(connection, [call_id], state=CallState.WAITING)
                    break
            time.sleep(1)
        self.keep_alive(store, call_id)
        return replace(run, call=call_id)

    def mark_answered(self) -> None:
        """Marks the caller's last call as answered, so that its next one does not wait for that."""
        if self._calls:
            store, call_id = self._calls[-1]
            with store.write() as connection:
                calls.change(connection, [call_id], state=CallState.ANSWERED)

    def close(self) -> None:
        """Leaves all of the caller's calls. It cancels no job."""
        while self._calls:
            store, call_id = self._calls.pop()
            _heartbeat.discard(store, call_id)
            with suppress(SweepError):  # a call that is not renewed runs out by itself
                _leave(store, call_id)


_lent: ContextVar[Caller | None] = ContextVar("lent", default=None)


def lent_or_new() -> AbstractContextManager[Caller]:
    """The caller that `Caller.lent` has lent, which the block leaves open, or else a new one."""
    lent = _lent.get()
    return nullcontext(lent) if lent else Caller()


def _leave(store: Store, call_id: int) -> None:
    """Removes a call or, if it has jobs left, only notes that its process has gone.

    A later call can then tell whose those jobs are.
    """
    with store.impatient():
        with store.read() as connection:
            call = calls.get(connection, call_id)
            stays = call is not None and calls.has_jobs_left(
                connection, call.run_id, call.pinned_id
            )
        if stays:
            with store.write() as connection:
                calls.change(connection, [call_id], holder=None)
        else:
            forget(store, call_id)


def forget(store: Store, call_id: int) -> None:
    """Removes a call, and its list of jobs part by part. The jobs themselves stay."""
    with store.read() as connection:
        listed = calls.listed_job_ids(connection, call_id)
    # The first job is unlisted when the call is removed, which spares `run_job` a commit.
    for part in parts(listed[1:]):
        with store.write() as connection:
            calls.unlist(connection, call_id, part)
    with store.write() as connection:
        calls.remove(connection, call_id)


class _Heartbeat:
    """One thread renews all of this process's calls. A mapped task can have thousands."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls: dict[Store, set[int]] = {}
        self._thread: threading.Thread | None = None

    def add(self, store: Store, call_id: int) -> None:
        with self._lock:
            self._calls.setdefault(store, set()).add(call_id)
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(
                    target=self._renew_for_ever, name="prefect-sweep-calls", daemon=True
                )
                self._thread.start()

    def discard(self, store: Store, call_id: int) -> None:
        with self._lock:
            self._calls[store].discard(call_id)

    def _renew_for_ever(self) -> None:
        while True:
            time.sleep(_RENEW_EVERY)
            with self._lock:
                due = [(store, list(ids)) for store, ids in self._calls.items()]
            for store, ids in due:
                for part in parts(ids):
                    with suppress(SweepError), store.write() as connection:
                        calls.change(connection, part, alive_until=time.time() + LEASE_SECONDS)


_heartbeat = _Heartbeat()
