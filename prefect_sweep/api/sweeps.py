"""`start_sweep`, its handle, and `load_result`."""

import asyncio
import threading
import time
from collections.abc import Generator, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

from loguru import logger

from prefect_sweep.api import exiting
from prefect_sweep.api.logs import logging_to_python, spare_default_sink
from prefect_sweep.api.lookup import backend_block, secret_value, store_named
from prefect_sweep.api.progress import ProgressBar
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.jobs.lifecycle import UNFINISHED, State
from prefect_sweep.core.results import SweepFailed, SweepResult
from prefect_sweep.core.wording import describe_states
from prefect_sweep.driver.watch import Watch
from prefect_sweep.planning.load import load
from prefect_sweep.planning.plan import Plan
from prefect_sweep.planning.read_spec import Spec
from prefect_sweep.report.changes import alert
from prefect_sweep.report.failures import summary
from prefect_sweep.report.full_result import read_full_result
from prefect_sweep.report.status import Status, read_status
from prefect_sweep.service.appending import check_call
from prefect_sweep.service.caller import Caller
from prefect_sweep.service.cancel import cancel_calls
from prefect_sweep.service.conclude import conclude
from prefect_sweep.service.enqueue import enqueue_sweep
from prefect_sweep.store import Store, calls, runs
from prefect_sweep.store.flow_run_links import FlowRunLink
from prefect_sweep.store.runs import Run

# In seconds: how often the bar moves, how long `status` waits for the jobs to be stored, and how
# long the end of the program waits for them to be submitted.
_TICK = 0.2
_LONGEST_ENQUEUE = 5.0
_LONGEST_EXIT = 30.0


def start_sweep(
    spec: Spec,
    backend: object = None,
    overrides: Sequence[str] | None = None,
    fresh: bool = False,
    store: str | None = None,
    append: bool = False,
) -> "SweepHandle":
    """Starts the jobs of a sweep that are missing, and returns at once. It needs no Prefect server.

    Args:
        spec: A `Sweep`, a mapping with the same keys, or the path of a YAML file.
        backend: Replaces the spec's backend: a type, a mapping, a block or a block's `type/name`.
        overrides: Changes to the spec, each like `resources.memory=4GB`.
        fresh: Start a new run, in which every job runs again.
        store: The name of a `SweepStore` block, in place of the store in the settings.
        append: Add the spec's points to those that the sweep has, as in `run_sweep`.

    Raises:
        SpecError: The spec has a mistake.

    Example:
        ```python
        from prefect_sweep import Sweep, start_sweep

        sweep = Sweep(name="squares", function=lambda n: n * n, parameters={"n": [1, 2, 3]})
        result = start_sweep(sweep).result()
        print([point.jobs[0].value for point in result.points])
        ```
    """
    spare_default_sink()
    plan = load(
        spec,
        backend_block,
        backend,
        overrides or (),
        store=partial(store_named, store),
        append=append,
    )
    check_call(plan, fresh)
    next(plan.points())  # most mistakes in placeholders show in any point
    return SweepHandle(plan, store_named(store), fresh)


def load_result(sweep: str, run: int | None = None, store: str | None = None) -> SweepResult:
    """Reads a sweep's result from the store. For a run that is under way, it is the result so far.

    Args:
        sweep: The sweep's name.
        run: The number of one of its runs. The default is the latest.
        store: The name of a `SweepStore` block, in place of the store in the settings.

    Example:
        ```python
        from prefect_sweep import load_result

        print(load_result("squares").to_frame(per="job"))
        ```
    """
    spare_default_sink()
    with store_named(store).read() as connection:
        return read_full_result(connection, runs.find(connection, runs.current_owner(), sweep, run))


class SweepHandle:
    """A sweep that `start_sweep` has started. A thread of this process drives it.

    Ctrl-C or a notebook's Stop button ends only the wait. Call `result` again to go on waiting.
    """

    def __init__(self, plan: Plan, store: Store, fresh: bool) -> None:
        self.name = plan.name
        self._plan, self._store, self._fresh = plan, store, fresh
        self._bar = ProgressBar(plan.name)
        self._run: Future[Run] = Future()  # done once the jobs are in the store
        self._result: Future[SweepResult] = Future()
        self._result.set_running_or_notify_cancel()  # so that a cancelled `await` leaves it alone
        self._is_cancelled = False
        self._is_exiting = False
        exiting.call_at_exit(self._stop_at_exit)
        threading.Thread(target=self._work, name="prefect-sweep-handle", daemon=True).start()

    def result(self, timeout: float | None = None) -> SweepResult:
        """Waits for the result. Awaiting the handle does the same.

        Raises:
            SweepFailed: A job failed or was cancelled. Its `result` holds what was found.
            TimeoutError: `timeout` seconds have passed. The sweep goes on.
        """
        with self._bar.waiting():
            return self._result.result(timeout)

    def __await__(self) -> Generator[Any, None, SweepResult]:
        with self._bar.waiting():
            return (yield from asyncio.wrap_future(self._result).__await__())

    def done(self) -> bool:
        """Whether `result` would return or raise without waiting."""
        return self._result.done()

    def status(self) -> Status:
        """Where the sweep stands, with the fields of `prefect-sweep status --json`."""
        if not wait([self._run], _LONGEST_ENQUEUE).done:
            reasons = {"its jobs are not in the store yet": 0}
            target, priority = self._plan.backend.target_name, self._plan.spec.priority
            return Status(
                self.name, 0, dict.fromkeys(State, 0), target, priority, True, reasons, None
            )
        run = self._run.result()
        with self._store.read() as connection:
            is_open = run.call and calls.get(connection, run.call)
            run = calls.reread(connection, run) if is_open else runs.get(connection, run.id)
            return read_status(connection, run, time.time())

    def cancel(self) -> None:
        """Cancels the jobs that have not ended, and waits until they have stopped."""
        self._is_cancelled = True
        if wait([self._run], _LONGEST_ENQUEUE).done and not self.done():
            self._cancel(self._run.result())

    def __repr__(self) -> str:
        return f"<SweepHandle {self.name}: {'done' if self.done() else 'under way'}>"

    def _cancel(self, run: Run) -> None:
        cancel_calls(self._store, [FlowRunLink(run.id, run.call, None)], secret_value)

    def _stop_at_exit(self, _error: object) -> None:
        self._is_exiting = True
        wait([self._result], _LONGEST_EXIT)

    def _work(self) -> None:
        try:
            with logging_to_python(self.name), Caller() as caller:
                result = self._run_to_its_end(caller)
        except BaseException as error:
            if not isinstance(error, SweepFailed) and not self._is_exiting:
                with logging_to_python(self.name):  # nobody may ever ask for the result
                    logger.bind(sweep=self.name).error("{}", error)
            if not self._run.done():
                self._run.set_exception(error)
            self._result.set_exception(error)
        else:
            self._result.set_result(result)
        exiting.forget(self._stop_at_exit)

    def _run_to_its_end(self, caller: Caller) -> SweepResult:
        store = self._store
        run = enqueue_sweep(store, self._plan, secret_value, fresh=self._fresh, caller=caller)
        self._run.set_result(run)
        if self._is_cancelled:
            self._cancel(run)
        with Watch(store, run, secret_value) as watch:
            while not wait([watch.finished], _TICK).done:
                self._bar.update(watch.counts)
                has_taken_a_step = any(watch.counts[state] for state in UNFINISHED)
                if self._is_exiting and has_taken_a_step:
                    watch.interrupt()
                    raise SweepError(f"the program ended at {describe_states(watch.counts)}")
            watch.finished.result()
        conclude(store, run)
        with store.read() as connection:
            run = calls.reread(connection, run)
            result = read_full_result(connection, run)
            lines = [*alert(run.plan, result), *summary(connection, run)]
        self._bar.update(result.counts)
        if not result.succeeded or (result.regressions and run.plan.on_regression == "fail"):
            raise SweepFailed("\n".join(lines), result)
        if len(lines) > 1:
            logger.bind(summary=True).warning("\n".join(lines))
        return result
