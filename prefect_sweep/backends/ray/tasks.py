"""Runs jobs as tasks on Ray's workers. They belong to this process, and end with it."""

import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

from loguru import logger

from prefect_sweep.backends import workspace
from prefect_sweep.backends.base import Backend, Observation, Receipt, Rejected, Unsent
from prefect_sweep.backends.batch import Batch, Member, MemberKey, Members
from prefect_sweep.backends.environment import Environment
from prefect_sweep.backends.ray import job_log, options, package, worker
from prefect_sweep.backends.ray.access import check_listening
from prefect_sweep.backends.ray.replies import Denied, last_words
from prefect_sweep.backends.ray.worker import Order
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.jobs.admission import Site
from prefect_sweep.core.jobs.lifecycle import Cause, Outcome, State, failure
from prefect_sweep.core.jobs.verdict import CANCELLED_THERE, Presence, SchedulerStatus
from prefect_sweep.files.writing import writing_to

_LARGEST_BATCH = 100
_MOST_PENDING = 1000
_LARGEST_PACKAGE = 2**30
_GONE = SchedulerStatus(
    Presence.ENDED, outcome=failure(Cause.LOST, "it ended with its driver"), handed_back=True
)

# Starts a job's task, given its id, its order, a reference to its package and remote options.
# Returns Ray's reference to the task's `worker.Result`.
Launcher = Callable[[int, Order, Any, Mapping[str, Any]], Any]
# By run directory. A flow puts its own here, which makes Prefect tasks.
launchers: dict[str, Launcher] = {}

# The backend that has joined a cluster, if any. A process can join only one.
_joined: list["RayTasks"] = []


@contextmanager
def _connected(address: str) -> Iterator[None]:
    """Turns a lost connection to Ray into an error that says what to do."""
    try:
        yield
    except ConnectionError as error:
        raise SweepError(
            f"the connection to Ray at {address} is lost ({last_words(str(error))}), "
            "and its tasks with it; run the same command again"
        ) from None


def _join(address: str, runtime_env: dict[str, Any], tries: int = 3) -> None:
    """Connects this process to a cluster.

    For `ray://` the head forks a server for each client, and now and then that dies at once. Only
    that failure is tried again.
    """
    import ray

    try:
        ray.init(
            address,
            runtime_env=runtime_env or None,
            log_to_driver=False,
            logging_level=logging.ERROR,
        )
    except Exception as error:
        # Each of Ray's messages for such a death names that server's log.
        if tries == 1 or "ray_client_server_" not in str(error):
            raise
        logger.warning("Ray at {} could not start a server for us; trying again", address)
        ray.shutdown()
        _join(address, runtime_env, tries - 1)


def _plain_task(job: int, order: Order, packed: Any, remote: Mapping[str, Any]) -> Any:
    """The default `Launcher`, which starts a Ray task that Prefect does not know of."""
    import ray

    task = ray.remote(worker.run).options(name=f"sweep job {job}", **remote)
    return task.remote(order, packed)


@dataclass
class _Task:
    job: int
    reference: Any  # Ray's, to its result; None once that is collected
    status: SchedulerStatus
    cancelled: bool = False


class RayTasks(Backend):
    """The `Backend` for `mode: tasks`. A member that this process did not submit has ended."""

    def __init__(self, address: str, token: str | None, runtime_env: Mapping[str, Any]) -> None:
        self.address = address
        self._token = token
        self._runtime_env = dict(runtime_env)
        self._tasks: dict[MemberKey, _Task] = {}
        self._packages: dict[str, Any] = {}
        self._lock = threading.RLock()

    def site(self) -> Site:
        return Site(self.address, _LARGEST_BATCH, most_pending=_MOST_PENDING, lends_nodes=False)

    def begin_run(self) -> None:
        self.attach()

    def attach(self) -> None:
        """Joins the cluster, unless this process has done so. Raises Unsent if it cannot.

        Only a process that submits needs this, and with it Ray itself.
        """
        if self._token:
            os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=self._token)
        # Ray would take over SIGTERM, by which Prefect cancels a flow run.
        os.environ.setdefault("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", "1")
        on_sigterm = signal.getsignal(signal.SIGTERM)
        import ray
        import ray.cloudpickle

        with self._lock:
            ray.cloudpickle.register_pickle_by_value(worker)  # type: ignore[no-untyped-call]
            if ray.is_initialized():
                if _joined and _joined[0] is not self:
                    raise Unsent(
                        f"this process has joined Ray at {_joined[0].address}; "
                        "use another process for another cluster or `runtime_env`"
                    )
                return
            try:
                check_listening(self.address)
                _join(self.address, self._runtime_env)
                _joined[:] = [self]
                if threading.current_thread() is threading.main_thread():
                    signal.signal(signal.SIGTERM, on_sigterm or signal.SIG_DFL)
            except SweepError as error:
                raise Unsent(str(error)) from None
            except Exception as error:
                if "uthenticat" in str(error):
                    raise Denied(
                        f"Ray at {self.address} refuses the token; set RAY_AUTH_TOKEN"
                    ) from None
                raise Unsent(
                    f"cannot join Ray at {self.address}: {last_words(str(error))}"
                ) from None

    def render(self, batch: Batch, members: Sequence[Member]) -> dict[str, str]:
        return package.render(batch, members)

    def submit(self, batch: Batch, environment: Environment) -> Receipt:
        # Ray would run a task again by itself, and the store alone grants retries.
        remote = options.needs(batch.request) | {"max_retries": 0}
        self.attach()
        tickets = package.tickets(batch)
        launch = launchers.get(batch.root, _plain_task)
        with _connected(self.address):
            packed = [self._put(batch, ticket) for ticket in tickets]
        ids = [f"{batch.token}.{member}" for member in range(batch.size)]
        for member, ticket in enumerate(tickets):
            variables = package.given_variables(ticket, environment.given)
            job_file = workspace.job_file(batch, member).read_bytes()
            order = Order(ticket.entrypoint, ticket.package, ids[member], variables, job_file)
            try:
                reference = launch(ticket.job, order, packed[member], remote)
            except (ValueError, TypeError) as error:
                raise Rejected(f"Ray: {last_words(str(error))}") from None
            waiting = SchedulerStatus(Presence.ACTIVE, native_id=ids[member])
            with self._lock:
                self._tasks[batch.token, member] = _Task(ticket.job, reference, waiting)
        return Receipt(ids)

    def _put(self, batch: Batch, ticket: package.Ticket) -> Any:
        """Returns the reference to a package in Ray's object store, and puts it there once."""
        import ray

        if ticket.package not in self._packages:
            self._packages[ticket.package] = ray.put(package.build(batch, ticket, _LARGEST_PACKAGE))
        return self._packages[ticket.package]

    def observe(self, members: Members) -> Observation:
        batches = {batch.token: batch for batch in members}
        wanted = [(batch.token, member) for batch in members for member in members[batch]]
        with self._lock:
            asked = set(wanted)
            self._tasks = {
                key: task for key, task in self._tasks.items() if task.reference or key in asked
            }
            active = {
                key: task for key, task in self._tasks.items() if task.reference and key in asked
            }
            if active:
                with _connected(self.address):
                    self._catch_up(batches, active)
            return Observation(
                {key: self._tasks[key].status if key in self._tasks else _GONE for key in wanted}
            )

    def _catch_up(self, batches: Mapping[str, Batch], active: Mapping[MemberKey, _Task]) -> None:
        """Notes which tasks have started or ended, and delivers the files of the ended ones."""
        import ray
        from ray.experimental import internal_kv

        references = [task.reference for task in active.values()]
        ready = set(ray.wait(references, num_returns=len(references), timeout=0)[0])
        started = {key.decode() for key in internal_kv._internal_kv_list("sweep-")}
        for (token, member), task in active.items():
            native_id = f"{token}.{member}"
            if native_id in started:
                internal_kv._internal_kv_del(native_id)
                task.status = SchedulerStatus(Presence.ACTIVE, State.RUNNING, native_id=native_id)
            if task.reference in ready:
                outcome = _collect(batches[token], member, task)
                task.reference = None
                task.status = SchedulerStatus(
                    Presence.ENDED, words="as a task", outcome=outcome, native_id=native_id
                )

    def cancel(self, members: Members) -> None:
        with self._lock:
            found = [
                self._tasks.get((batch.token, member))
                for batch in members
                for member in members[batch]
            ]
            for task in found:
                if task and task.reference and not task.cancelled:
                    import ray

                    with _connected(self.address):
                        # A gentle one is a SIGINT, which workers started by a script ignore.
                        ray.cancel(task.reference, force=True)
                    task.cancelled = True


def _collect(batch: Batch, member: int, task: _Task) -> Outcome | None:
    """Delivers the files of a task that has ended, or says why there are none."""
    import ray
    from ray import exceptions

    causes = {
        exceptions.OutOfMemoryError: Cause.OUT_OF_MEMORY,
        exceptions.RuntimeEnvSetupError: Cause.BUILD,
        exceptions.TaskUnschedulableError: Cause.REJECTED,
    }
    try:
        result: worker.Result = ray.get(task.reference)
    except Exception as error:
        if isinstance(error, exceptions.TaskCancelledError):
            return CANCELLED_THERE
        cause = next(
            (cause for kind, cause in causes.items() if isinstance(error, kind)), Cause.NODE_FAILURE
        )
        return failure(cause, f"Ray: {last_words(str(error))}")
    if result.warning:
        _warn_once(result.warning)
    with writing_to(batch.root):
        job_log.deliver(batch, member, task.job, result.log)
    return None


@cache
def _warn_once(text: str) -> None:
    logger.warning("{}", text)
