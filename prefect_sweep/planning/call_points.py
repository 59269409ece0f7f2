"""Makes a point of each call that an executor or a task runner is given.

Such a run has a spec like any other, which says where and how its jobs run. But its points do not
come from parameters. Each is one pickled call, with the one job that makes it.
"""

import hashlib
import operator
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from prefect_sweep.core.errors import SpecError, UsageError
from prefect_sweep.core.points.expansion import Point, make_point, make_request
from prefect_sweep.core.spec.objects import VALUE_KEYS, as_typed
from prefect_sweep.core.spec.resources import Resources
from prefect_sweep.core.spec.sweep import Sweep
from prefect_sweep.node import layout, snapshot
from prefect_sweep.planning.own_code import NeededCode, needed_by_pickles, package_of
from prefect_sweep.planning.own_inputs import with_own_inputs
from prefect_sweep.planning.pickled_calls import files_of, staged
from prefect_sweep.planning.pickling import Pickled
from prefect_sweep.planning.plan import Plan

# The keys of a spec that say what to run, or how to compare it.
_NOT_FOR_CALLS = {
    *VALUE_KEYS,
    *("command", "function", "together", "table", "follows", "repeats", "repeat_as"),
    *("compare", "match_baseline", "across", "scaling", "job_folders"),
    *("regression_threshold", "on_regression", "reference"),
}
# Looking for edits of the user's modules takes at most this share of the time.
_LOOKING_SHARE = 1 / 20


def spec_for_calls(name: str, backend: object, keys: Mapping[str, Any]) -> dict[str, Any]:
    """The spec of a run of calls. Raises SpecError for a key that has no meaning there."""
    if unfit := sorted(keys.keys() & _NOT_FOR_CALLS):
        raise SpecError(f"`{unfit[0]}` is for a sweep, and not for single calls; see start_sweep")
    if keys.get("keep") == "failures":
        raise SpecError("`keep: failures` would drop what calls return; use `outputs`")
    # These two only hold the places that each call fills in for itself.
    stand_ins = {"function": operator.call, "parameters": {"call": as_typed(["each"])}}
    return {**keys, **stand_ins, "name": name, "backend": backend}


@dataclass(frozen=True)
class PickledCall:
    """A function with its arguments, as they were when it was submitted."""

    name: str  # the function's
    pickled: Pickled
    code: NeededCode
    spec: Sweep  # the run's, with this call's resources
    environment: Mapping[str, str] = field(default_factory=dict)  # no part of its identity
    occurrence: int = 1  # equal calls all run, and are told apart by their order


class CallPoints:
    """Makes the points of one plan's calls."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._code: dict[object, tuple[float, NeededCode]] = {}  # each with when it gets stale

    def prepare(
        self,
        name: str,
        function: Callable[..., Any],
        pickled: Pickled,
        resources: Mapping[str, Any],
    ) -> PickledCall:
        """Finds the code that a call needs. Raises SpecError if the resources cannot be had."""
        plan = self._plan
        spec = plan.spec
        if resources:
            with plan.document.locating():
                given = Resources.model_validate({**dict(spec.resources), **resources})
                spec = spec.model_copy(update={"resources": given})
                make_request(spec, plan.backend, {}, plan.staging.container)
        return PickledCall(name, pickled, self._needed_code(function, pickled), spec)

    def _needed_code(self, function: Callable[..., Any], pickled: Pickled) -> NeededCode:
        key = pickled.modules, package_of(function)
        began = time.monotonic()
        stale_at, code = self._code.get(key, (0, None))
        if code is None or began >= stale_at:
            plan = self._plan
            try:
                code = needed_by_pickles(pickled.modules, function, plan.same_python, plan.written)
            except OSError as error:
                raise UsageError(f"cannot read a module that the call needs: {error}") from None
            self._code[key] = began + (time.monotonic() - began) / _LOOKING_SHARE, code
        return code

    def save(self, calls: Sequence[PickledCall], root: str) -> list[Point]:
        """Writes the calls' pickles and modules into a run's directory. Returns their points."""
        plan = self._plan
        files = files_of(call.pickled for call in calls)
        files.save(root)
        with plan.document.locating():
            own_inputs = plan.own_inputs({})
        stagings = {}
        for code in {id(call.code): call.code for call in calls}.values():
            own = code.added_to(own_inputs)
            staging = with_own_inputs(replace(plan.staging, package=code.digest), own)
            if staging.own_inputs:
                snapshot.save(own, layout.inputs_directory(root, staging.own_inputs))
            stagings[id(code)] = staging
        points = []
        for call in calls:
            staging = stagings[id(call.code)]
            # What a call returns is its owner's business, so none of it is stored as a metric.
            own_keys = {"metrics": None, "environment": call.environment}
            staging = replace(staging, manifest={**(staging.manifest or {}), **own_keys})
            staging = staged(staging, files, call.pickled, {})
            spec = call.spec.model_copy(update={"function": call.name})
            with plan.document.locating():
                point = make_point(spec, plan.backend, {}, plan.inputs, plan.passed, staging)
            points.append(_told_apart(point, call))
        return points


def _told_apart(point: Point, call: PickledCall) -> Point:
    """Gives a call's point a label, and a digest that an equal call's has not."""
    digest = hashlib.sha256(f"{point.digest} {call.occurrence}".encode()).hexdigest()[:32]
    return replace(point, digest=digest, parameters={"call": f"{call.name} {digest[:10]}"})
