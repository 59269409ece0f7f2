"""Runs jobs on this machine. Each is a session of its own, so it outlives a killed driver.

There is no scheduler, so this backend does that part itself. It finds an earlier driver's jobs by
their command lines, and kills the processes that a job has left behind.
"""

import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

import psutil

from prefect_sweep.backends import workspace
from prefect_sweep.backends.base import Backend, Observation, Receipt, Rejected, Unreachable
from prefect_sweep.backends.batch import Batch, Member, MemberKey, Members
from prefect_sweep.backends.environment import Environment, SecretSource
from prefect_sweep.backends.local import cores
from prefect_sweep.backends.local.config import LocalConfig
from prefect_sweep.backends.local.exclusive import Turns
from prefect_sweep.backends.transport.commands import missing_directory
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.jobs.admission import Site
from prefect_sweep.core.jobs.lifecycle import State
from prefect_sweep.core.jobs.verdict import Presence, SchedulerStatus
from prefect_sweep.core.wording import count
from prefect_sweep.node.templates import template

# Every process of a job inherits this, also one that leaves the job's session.
_MARKER = "SWEEP_TOKEN"
# The wrapper needs five seconds to end its job. If it takes much longer, it is stuck itself.
_KILL_AFTER = 8.0


def connect(config: LocalConfig, captured: Mapping[str, str], secrets: SecretSource) -> Backend:
    """Returns the process's one local backend."""
    return _shared()


@cache
def _shared() -> Backend:
    return Local()


@dataclass
class _Wrapper:
    """The process that runs one member's submit script."""

    process: psutil.Process
    child: "subprocess.Popen[bytes] | None" = None  # None when an earlier driver started it
    asked_to_stop: float | None = None  # when it was sent SIGTERM
    descendants: list[psutil.Process] = field(default_factory=list)  # as seen by `cancel`

    def alive(self) -> bool:
        if self.child:
            return self.child.poll() is None
        with suppress(psutil.Error):
            return self.process.is_running() and self.process.status() != psutil.STATUS_ZOMBIE
        return False


class Local(Backend):
    """The `Backend` for this machine. A member's id is the process id of its wrapper."""

    def __init__(self) -> None:
        self._wrappers: dict[MemberKey, _Wrapper] = {}
        self._lock = threading.Lock()
        self._site: Site | None = None
        self._turns = Turns()

    def site(self) -> Site:
        if self._site is None:
            affinity = getattr(os, "sched_getaffinity", None)
            usable = len(affinity(0)) if affinity else os.cpu_count() or 1
            self._site = Site(socket.gethostname(), 1000, usable, _gpus())
        return self._site

    def render(self, batch: Batch, members: Sequence[Member]) -> dict[str, str]:
        recipes = [member.recipe for member in members]
        unbinds = cores.unbinds_ranks(batch.request, recipes, self.site().cores or 1)
        script = template("backends/local/local.sh.j2").render(
            batch=batch, marker=_MARKER, unbinds_ranks=unbinds
        )
        return {"submit.sh": script}

    def submit(self, batch: Batch, environment: Environment) -> Receipt:
        request = batch.request
        gpus = len(self.site().gpus)
        if request.gpus > gpus:
            raise Rejected(f"it asks for {count(request.gpus, 'GPU')} and this machine has {gpus}")
        if (request.nodes or 1) > 1:
            raise Rejected(f"it asks for {request.nodes} nodes and the local backend has one")
        variables = environment.here()
        return Receipt([self._start(batch, member, variables) for member in range(batch.size)])

    def _start(self, batch: Batch, member: int, environment: Mapping[str, str]) -> str:
        """Starts one member's wrapper, and returns its process id."""
        takes_turns = batch.request.exclusive and batch.holds_jobs
        holding = self._turns.held_back() if takes_turns else cores.reserved(batch.request)
        try:
            with workspace.scheduler_log(batch, member).open("ab") as log, holding as held:
                child = subprocess.Popen(
                    ["bash", "-p", str(batch.submit_file), str(member)],
                    cwd=batch.directory,
                    env={**environment, _MARKER: f"{batch.token}.{member}"},
                    stdin=held,  # it keeps its cores, or its turn, while it has this open
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        except BlockingIOError as error:
            raise Unreachable(f"no process could be started: {error.strerror}") from None
        except FileNotFoundError as error:
            if error.filename != "bash":
                raise missing_directory(batch.directory) from None
            raise SweepError("`bash` is not on PATH, and jobs need it") from None
        with self._lock:
            self._wrappers[batch.token, member] = _Wrapper(psutil.Process(child.pid), child)
        return str(child.pid)

    def observe(self, members: Members) -> Observation:
        """Reports the wrappers that are alive, and leaves the others to their exit records.

        Unless a wrapper is known to have ended with status 0, what is left of its job is killed.
        """
        self._turns.let_start()  # for a driver that takes single steps, and so never sleeps
        observation = Observation()
        unclean: dict[MemberKey, _Wrapper | None] = {}
        with self._lock:
            for key, wrapper in self._find(members):
                if wrapper and wrapper.alive():
                    observation.statuses[key] = SchedulerStatus(
                        Presence.ACTIVE, State.RUNNING, native_id=str(wrapper.process.pid)
                    )
                    continue
                self._wrappers.pop(key, None)
                if not (wrapper and wrapper.child and wrapper.child.returncode == 0):
                    unclean[key] = wrapper
        if unclean:
            _send(signal.SIGKILL, _processes_of(unclean))
        return observation

    def give_way(self, seconds: float) -> bool:
        return self._turns.sleep(seconds)

    def cancel(self, members: Members) -> None:
        """Sends SIGTERM to each wrapper. A later call kills a job that has not ended by it."""
        now = time.monotonic()
        with self._lock:
            wrappers = {key: found for key, found in self._find(members) if found and found.alive()}
        stuck = {}
        for key, wrapper in wrappers.items():
            with suppress(psutil.Error):
                wrapper.descendants += wrapper.process.children(recursive=True)
            if wrapper.asked_to_stop is None:
                wrapper.asked_to_stop = now
                _send(signal.SIGTERM, [wrapper.process])
            elif now - wrapper.asked_to_stop > _KILL_AFTER:
                stuck[key] = wrapper
        if stuck:
            _send(signal.SIGKILL, _processes_of(stuck))

    def _find(self, members: Members) -> list[tuple[MemberKey, _Wrapper | None]]:
        """Returns each member with its wrapper, if it has one.

        The wrappers of an earlier driver are adopted, by the submit file in their command line.
        """
        commands = {
            (str(batch.submit_file), str(member)): (batch.token, member)
            for batch in members
            for member in members[batch]
        }
        if any(key not in self._wrappers for key in commands.values()):
            for process in _own_processes():
                with suppress(psutil.Error, OSError, ValueError):
                    *_, submit_file, member = process.cmdline()
                    key = commands.get((submit_file, member))
                    if key and os.getsid(process.pid) == process.pid:
                        self._wrappers.setdefault(key, _Wrapper(process))
        return [(key, self._wrappers.get(key)) for key in commands.values()]


def _own_processes() -> Iterator[psutil.Process]:
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.uids().real == os.getuid():
                yield process


def _processes_of(jobs: Mapping[MemberKey, _Wrapper | None]) -> list[psutil.Process]:
    """Returns the processes of these jobs, found by session, by `_MARKER` or by descent."""
    markers = {f"{token}.{member}" for token, member in jobs}
    wrappers = [wrapper for wrapper in jobs.values() if wrapper]
    sessions = {wrapper.process.pid for wrapper in wrappers if wrapper.child}
    found = [process for wrapper in wrappers for process in wrapper.descendants]
    for process in _own_processes():
        with suppress(psutil.Error, OSError):
            if os.getsid(process.pid) in sessions or process.environ().get(_MARKER) in markers:
                found += [process, *process.children(recursive=True)]
    return found


def _send(number: signal.Signals, processes: Collection[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


def _gpus() -> tuple[str, ...]:
    """Returns the GPUs that jobs may use: those of CUDA_VISIBLE_DEVICES, or else all."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None and shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
        with suppress(OSError, subprocess.SubprocessError):
            listed = subprocess.check_output(query, text=True, timeout=30)
    return tuple(gpu for gpu in (listed or "").replace(",", " ").split() if gpu != "-1")
