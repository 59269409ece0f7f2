"""What a job asks of a scheduler. Jobs with equal requests can share a batch."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from prefect_sweep.core.units import format_duration, format_size


class Slots(NamedTuple):
    """How many jobs a worker runs at once, and what each of them gets."""

    number: int | None  # None for as many as the allocation holds
    cores: int  # of all its tasks together
    tasks: int
    memory: int  # MiB, or 0 if the job does not say
    gpus: int

    @property
    def are_several(self) -> bool:
        return self.number != 1


@dataclass(frozen=True)
class Request:
    """The resources and options of one job or worker. None leaves the choice to the site."""

    cpus: int | None = None
    memory: int | None = None  # MiB
    disk: int | None = None  # MiB
    time: int | None = None  # seconds
    gpus: int = 0
    gpu_model: str | None = None
    nodes: int | None = None
    tasks: int | None = None
    tasks_per_node: int | None = None
    options: tuple[tuple[str, str], ...] = ()
    exclusive: bool = False
    transfer: bool = False  # whether the scheduler carries the job's files to its node and back
    container: str | None = None  # an image for the scheduler itself to start
    slots: Slots | None = None  # only for a worker
    alone: bool = False  # only for a job: whether it must have its worker to itself

    @property
    def cores(self) -> int:
        """The cores of all its tasks together."""
        tasks = self.tasks or (self.tasks_per_node or 1) * (self.nodes or 1)
        return (self.cpus or 1) * tasks

    def describe(self) -> str:
        """The main resources, for a message."""
        parts = []
        if self.cpus:
            parts.append(f"cpus {self.cpus}")
        if self.gpus:
            parts.append(f"gpus {self.gpus}")
        if self.memory:
            parts.append(f"memory {format_size(self.memory)}")
        if self.time:
            parts.append(f"time {format_duration(self.time)}")
        return ", ".join(parts)

    @lru_cache(maxsize=1024)  # noqa: B019 - most points share theirs
    def encode(self) -> str:
        """The text that is stored. Equal requests give equal text, which the store compares."""
        return json.dumps({key: value for key, value in vars(self).items() if value})

    @staticmethod
    @lru_cache(maxsize=1024)
    def decode(text: str) -> "Request":
        fields = json.loads(text)
        if "slots" in fields:
            fields["slots"] = Slots(*fields["slots"])
        return Request(**fields | {"options": tuple(map(tuple, fields.get("options", ())))})
