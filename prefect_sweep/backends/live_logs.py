"""Reads the logs of attempts, wherever they are at the moment."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from prefect_sweep.backends.base import Backend
from prefect_sweep.backends.batch import Batch
from prefect_sweep.backends.transport.routes import transport_to
from prefect_sweep.core.spec.backend import BackendConfig, ssh_of
from prefect_sweep.node import log_archive, untrusted

_CHUNK, _REMOTE_CHUNK = 2**20, 2**24
# Asking for a running job's logs takes a call to its node, so it is not done for a whole sweep.
_MOST_PEEKED = 4


@dataclass(frozen=True)
class Log:
    """One log file of one attempt."""

    batch: Batch
    path: Path  # where it is on this machine, or will be
    live: bool  # whether its attempt is still at the scheduler, as far as the store knows
    running_as: str | None  # its id at the scheduler, if it may be running

    @property
    def is_remote(self) -> bool:
        """Whether the log may still be growing on a disk that this machine does not see."""
        return self.live and bool(self.batch.remote or self.batch.request.transfer)

    @property
    def there(self) -> Path:
        """Its path on the cluster."""
        return self.batch.there.root / self.path.relative_to(self.batch.root)


class LogReader:
    """Follows logs as they grow, and gives each of their bytes once.

    `unreadable` collects the logs that exist here but cannot be read, with the reason.
    """

    def __init__(self, config: BackendConfig, backend: Callable[[], Backend]) -> None:
        """`backend` is called only if a running job's log must be asked of the scheduler."""
        self._backend = cache(backend)
        self._transport = transport_to(ssh_of(config))
        self._offsets: dict[Path, int] = {}
        self.unreadable: dict[Path, str] = {}

    def read_new(self, logs: Sequence[Log]) -> Iterator[tuple[Log, bytes]]:
        """Yields what the logs have gained since the last call, in chunks.

        Over SSH this takes one round trip for all of them, and more only for a log that has gained
        more than one chunk.
        """
        remote = {log.there: self._offset(log) for log in logs if log.live and log.batch.remote}
        fetched = self._transport.read(remote, _REMOTE_CHUNK) if remote else {}
        running = {log.running_as for log in logs if log.running_as}
        for log in logs:
            chunks = self._there(log, fetched) if log.there in remote else self._here(log)
            for data in chunks:
                yield self._take(log, data)
            if log.running_as and log.batch.request.transfer and len(running) <= _MOST_PEEKED:
                whole = self._backend().peek(log.batch, log.running_as, log.path.name) or b""
                if data := whole[self._offset(log) :]:
                    yield self._take(log, data)

    def _there(self, log: Log, fetched: Mapping[Path, bytes]) -> Iterator[bytes]:
        """Yields the fetched chunk of a remote log, and fetches on while chunks are full."""
        while data := fetched.get(log.there):
            yield data
            if len(data) != _REMOTE_CHUNK:
                return
            fetched = self._transport.read({log.there: self._offset(log)}, _REMOTE_CHUNK)

    def _offset(self, log: Log) -> int:
        return self._offsets.get(log.path, 0)

    def _take(self, log: Log, data: bytes) -> tuple[Log, bytes]:
        """Moves the log's offset past `data`, and returns the two as `read_new` yields them."""
        self._offsets[log.path] = self._offset(log) + len(data)
        return log, data

    def _here(self, log: Log) -> Iterator[bytes]:
        """Yields the new chunks of a log on this machine. A missing log has none."""
        try:
            with untrusted.open_from_node(log.path, log.path.parent.parent) as file:
                file.seek(self._offset(log))
                yield from iter(lambda: file.read(_CHUNK), b"")
        except FileNotFoundError:
            yield from log_archive.read_from(log.path, self._offset(log))
        except OSError as error:
            self.unreadable[log.path] = error.strerror or ""
