"""Names a flow run after its sweeps and their runs, as in `stencil (run 3)`."""

from collections.abc import Sequence
from typing import Any

from prefect import get_client
from prefect.context import FlowRunContext
from prefect.runtime import flow_run

from prefect_sweep.planning.read_spec import Spec, name_of
from prefect_sweep.store.runs import Run
from prefect_sweep.tasks._artifacts import publishing

_LONGEST = 200


class FlowRunName:
    """A flow run begins with the names of its specs, since their runs are not known yet."""

    def __init__(self, specs: Sequence[Spec], overrides: Sequence[str]) -> None:
        self._parts = [name_of(spec, overrides) for spec in specs]
        self._numbered = 0

    def __str__(self) -> str:
        return ", ".join(self._parts)[:_LONGEST] or "sweep"

    def add(self, run: Run) -> None:
        """Puts in the run of the next spec, and renames the flow run unless a user has named it."""
        self._parts[self._numbered] = f"{run.name} (run {run.number})"
        self._numbered += 1
        context = FlowRunContext.get()
        if not (context and context.flow and context.flow_run):
            return
        if context.flow.flow_run_name is not first_name:
            return
        context.flow_run.name = str(self)
        with publishing(run.name, "flow run's name"), get_client(sync_client=True) as client:
            client.set_flow_run_name(context.flow_run.id, str(self))


def listed(spec: object) -> list[Any]:
    """The specs of a flow run, which is given one or a list of them."""
    return list(spec) if isinstance(spec, list | tuple) else [spec]


def first_name() -> str:
    """The name with which a run of `run_sweep` begins."""
    parameters = flow_run.parameters
    return str(FlowRunName(listed(parameters["spec"]), parameters.get("overrides") or ()))
