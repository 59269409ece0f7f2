"""What the command line lends to the code of single jobs, which may not import it."""

from collections.abc import Callable
from dataclasses import dataclass

from prefect_sweep.backends.environment import SecretSource
from prefect_sweep.planning.read_spec import BlockSource
from prefect_sweep.store import Store
from prefect_sweep.store.runs import Run


@dataclass(frozen=True)
class Session:
    """The store, and the ways to read Prefect's blocks and to print a log, for one command."""

    store: Store
    blocks: BlockSource
    secrets: SecretSource
    # Prints the log of a run's only job, and follows it for as long as the last argument says so.
    print_log: Callable[[Store, Run, Callable[[], bool]], None]
