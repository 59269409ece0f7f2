"""Runs one attempt inside a Ray task. It is sent whole, so it may import nothing of ours."""

import io
import os
import shutil
import subprocess
import tempfile
import zipfile
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Order:
    entrypoint: str
    package: str
    started_key: str  # set in Ray's own key-value store, since a task's state is not to be had
    variables: dict[str, str] = field(repr=False)


def run(order: Order, package: bytes) -> tuple[int, str]:
    """The entrypoint's exit status and its log."""
    from ray.experimental.internal_kv import _internal_kv_put

    _internal_kv_put(order.started_key, b"")
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PREFECT_")}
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
    """Once for each node, among the files of Ray's session."""
    from ray._private.worker import global_worker

    assert global_worker.node
    path = os.path.join(global_worker.node.get_session_dir_path(), "sweep", name)
    if not os.path.isdir(path):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        draft = tempfile.mkdtemp(dir=os.path.dirname(path))
        zipfile.ZipFile(io.BytesIO(package)).extractall(draft)
        try:
            os.rename(draft, path)
        except OSError:  # another worker was first
            shutil.rmtree(draft)
    return path
