"""Chooses which waiting jobs fit beside those that are at a target already."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from prefect_sweep.core.jobs.request import Request


@dataclass(frozen=True)
class Site:
    """What a target is called and what it can take."""

    cluster: str  # the scheduler's own name for itself
    max_batch: int  # the most members in one submit
    cores: int | None = None  # set where we, not a scheduler, share out the machine
    gpus: tuple[str, ...] = ()
    most_pending: int | None = None  # set where the scheduler is no place for a long queue
    lends_nodes: bool = True  # whether a job can have a machine to itself


@dataclass(frozen=True)
class Load:
    """What one live job or worker takes of a machine that we share out."""

    request: Request
    devices: tuple[str, ...] = ()


def admit(
    waiting: Iterable[Request], live: Sequence[Load], site: Site, slots: int | None
) -> list[tuple[str, ...]]:
    """Admits waiting jobs in order while they fit. Returns the GPUs of each that is admitted.

    Where a scheduler shares out the machines, all fit. `slots` counts jobs in place of cores.
    A job that does not fit holds up those behind it, or small jobs would starve a large one.
    """
    if site.cores is None:
        return [() for _ in waiting]
    capacity = slots or site.cores

    def weight(request: Request) -> int:
        if request.exclusive:
            return capacity
        return 1 if slots else min(request.cores, capacity)

    room = capacity - sum(weight(load.request) for load in live)
    taken = {device for load in live for device in load.devices}
    free = [device for device in site.gpus if device not in taken]
    admitted: list[tuple[str, ...]] = []
    for request in waiting:
        # A job that wants more GPUs than exist goes ahead, for the backend to reject.
        gpus = request.gpus if request.gpus <= len(site.gpus) else 0
        room -= weight(request)
        if room < 0 or gpus > len(free):
            break
        admitted.append(tuple(free[:gpus]))
        del free[:gpus]
    return admitted
