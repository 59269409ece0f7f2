"""Runs one attempt inside a Ray task. It is sent whole, so it may import nothing of ours."""

import io
import os
import subprocess
import tempfile
import zipfile
from contextlib import suppress
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Order:
    """What a task needs to run one attempt, besides the content of its package."""

    entrypoint: str
    package: str
    started_key: str  # set in Ray's own key-value store, since a task's state is not to be had
    variables: dict[str, str] = field(repr=False)


def run(order: Order, package: bytes) -> tuple[int, str]:
    """Runs an order's entrypoint in its unpacked package, and returns its exit status and log."""
    from ray.experimental.internal_kv import _internal_kv_put

    _internal_kv_put(order.started_key, b"")
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")
    }
    with tempfile.TemporaryFile() as log:
        # If this worker is killed, the entrypoint sees that and ends its job.
        status = subprocess.call(
            order.entrypoint.split(),
            cwd=_unpacked(order.package, package),
            env=environment | order.variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        log.seek(0)
        return status, log.read().decode(errors="replace")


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
