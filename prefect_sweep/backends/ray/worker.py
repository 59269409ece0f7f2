"""Runs one attempt inside a Ray task. It is sent whole, so it may import nothing of ours."""

import io
import os
import signal
import subprocess
import tempfile
import zipfile
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True)
class Order:
    """What a task needs to run one attempt, besides the content of its package."""

    entrypoint: str
    package: str
    started_key: str  # set in Ray's own key-value store, since a task's state is not to be had
    variables: dict[str, str] = field(repr=False)
    job_file: bytes = field(repr=False)


class Result(NamedTuple):
    """What a task returns."""

    status: int  # the entrypoint's
    log: bytes  # which holds the job's files
    warning: str | None = None  # of trouble that has not touched the job


def run(order: Order, package: bytes) -> Result:
    """Runs an order's entrypoint in its unpacked package."""
    from ray.experimental.internal_kv import _internal_kv_put

    _internal_kv_put(order.started_key, b"")
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")
    }
    with tempfile.TemporaryFile() as log, tempfile.NamedTemporaryFile() as job_file:
        job_file.write(order.job_file)
        job_file.flush()
        # If this worker is killed, the entrypoint sees that and ends its job.
        status = subprocess.call(
            [*order.entrypoint.split(), job_file.name],
            cwd=_unpacked(order.package, package),
            env=environment | order.variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            preexec_fn=_default_signals,
        )
        log.seek(0)
        return Result(status, log.read())


def _default_signals() -> None:
    """Ray's workers block SIGINT, and those that a script has started ignore it and others.

    A job would inherit both, and bash can undo neither.
    """
    numbers = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)
    for number in numbers:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)


def _unpacked(name: str, package: bytes) -> str:
    """Returns the directory of a package, which is unpacked once for each node and Ray session."""
    from ray._private.worker import global_worker

    assert global_worker.node
    path = os.path.join(global_worker.node.get_session_dir_path(), "sweep", name)
    unpack(package, path)
    return path


def unpack(package: bytes, path: str) -> None:
    """Extracts the files that `path` lacks: all at first, and later what a cleaner has removed."""
    zipped = zipfile.ZipFile(io.BytesIO(package))
    missing = [name for name in zipped.namelist() if not os.path.exists(os.path.join(path, name))]
    if not missing:
        return
    os.makedirs(path, exist_ok=True)
    # Other workers may be at the same, so each file appears whole, and none is replaced.
    with tempfile.TemporaryDirectory(dir=os.path.dirname(path)) as draft:
        for name in missing:
            target = os.path.join(path, name)
            os.makedirs(os.path.dirname(target), exist_ok=True)
            if not name.endswith("/"):
                with suppress(FileExistsError):
                    os.link(zipped.extract(name, draft), target)
