"""The `resources` of a spec: what a job, or a worker, needs."""

from collections.abc import Callable, Mapping

from prefect_sweep.core import units
from prefect_sweep.core.spec.fields import Section, Text

# The parser of each key. It runs for each point, once the placeholders are filled in.
PARSERS: Mapping[str, Callable[[str], object]] = {
    "cpus": units.parse_count,
    "memory": units.parse_size,
    "disk": units.parse_size,
    "time": units.parse_limit,
    "gpus": units.parse_gpus,
    "nodes": units.parse_count,
    "tasks": units.parse_count,
    "tasks_per_node": units.parse_count,
}


# Every key is text, since it may hold a placeholder.
class Resources(Section):
    cpus: Text | None = None
    memory: Text | None = None
    disk: Text | None = None
    time: Text | None = None
    gpus: Text | None = None
    nodes: Text | None = None
    tasks: Text | None = None
    tasks_per_node: Text | None = None
