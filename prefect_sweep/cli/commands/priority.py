"""The `priority` command."""

from typing import Annotated

from cyclopts import Parameter, validators
from loguru import logger

from prefect_sweep.cli.options import DEFAULTS, Common, find_run
from prefect_sweep.service.priority import set_priority


def priority(
    sweep: str,
    n: Annotated[int, Parameter(validator=validators.Number(gte=-(10**9), lte=10**9))],
    /,
    *,
    common: Common = DEFAULTS,
) -> None:
    """Change the priority of a sweep's jobs that are still waiting.

    Args:
        sweep: The sweep's name.
        n: The new priority. Higher goes first.
    """
    store = common.start()
    run = find_run(store, sweep)
    set_priority(store, run.id, n)
    logger.bind(sweep=sweep).info("its priority is now {}", n)
