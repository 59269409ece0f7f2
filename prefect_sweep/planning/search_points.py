"""Makes the points of a search, also in a driver that has nothing but the store.

A sweep's points are all made by the call that has the spec. A search's come later, perhaps under
cron, when the spec's files have long been edited. So the call stores all that they depend on, as
JSON: for each point of the other parameters its staging, and the inputs that it has to itself.
Those are kept in a snapshot as they were written, and any template is filled in for each point.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from prefect_sweep.core.errors import SpecIssue
from prefect_sweep.core.points.expansion import Point, Staging, make_point
from prefect_sweep.core.spec.drawn import INACTIVE, conditions_of
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import Parameters, Value, label, to_value
from prefect_sweep.files.input_files import InputFile
from prefect_sweep.node import layout, snapshot
from prefect_sweep.planning.own_inputs import Template, rendered, with_own_inputs


@dataclass(frozen=True)
class Case:
    """A point of the parameters that are not searched."""

    values: Parameters
    staging: Staging
    inputs: list[InputFile]  # its own, with no template filled in
    templates: dict[str, Template]  # the kind of each, by its name

    @property
    def snapshot(self) -> str | None:
        """The name under which its `inputs` are kept."""
        return with_own_inputs(Staging(), self.inputs).own_inputs


@dataclass(frozen=True)
class SearchPoints:
    """All that a search's points are made from."""

    plan: StoredPlan
    inputs: str | None  # the digest of the shared snapshot
    passed: Mapping[str, str]
    cases: Sequence[Case]
    # For each searched value that is the label of an object: what that adds to a staging.
    objects: Mapping[tuple[str, Value], Staging]

    @property
    def others(self) -> list[Parameters]:
        return [case.values for case in self.cases]

    def case_of(self, values: Parameters) -> Case | None:
        own = {name: value for name, value in values.items() if name not in self.plan.searched}
        return next((case for case in self.cases if case.values == own), None)

    def point(self, values: Parameters, cap: float | None = None) -> tuple[Point, list[InputFile]]:
        """Returns the point with these values, and its own inputs. Raises SpecIssue."""
        plan, case = self.plan, self.case_of(values)
        if case is None:
            raise SpecIssue(f"no search has {label(values)}", ("parameters",))
        assert plan.search
        try:
            own = [rendered(e, case.templates.get(str(e.name), False), values) for e in case.inputs]
        except (ValueError, OSError) as error:
            raise SpecIssue(f"{error} (with {label(values)})", ("inputs",)) from None
        staging = with_own_inputs(case.staging, own)
        for item in values.items():
            if item in self.objects:
                staging = _with_object(staging, self.objects[item])
        inactive = [n for n in conditions_of(plan.search.parameters) if values[n] == INACTIVE]
        if staging.manifest and inactive:
            inactive = [*staging.manifest.get("inactive", ()), *inactive]
            staging = replace(staging, manifest=staging.manifest | {"inactive": inactive})
        point = make_point(plan, plan.backend, values, self.inputs, self.passed, staging)
        if cap:
            point = replace(point, recipe=replace(point.recipe, cap=(cap, plan.first_repeats)))
        return point, own

    def save(self, directory: Path) -> None:
        """Keeps each case's own inputs in a run's directory."""
        for case in self.cases:
            if case.snapshot:
                snapshot.save(case.inputs, layout.inputs_directory(directory, case.snapshot))

    def encode(self) -> str:
        cases = [
            {
                "values": case.values,
                "staging": asdict(case.staging),
                "snapshot": case.snapshot,
                "inputs": [[str(e.name), str(e.source), e.link, e.url] for e in case.inputs],
                "templates": case.templates,
            }
            for case in self.cases
        ]
        objects = [[*key, asdict(staging)] for key, staging in self.objects.items()]
        return json.dumps({"cases": cases, "objects": objects})

    @staticmethod
    def decode(
        text: str, plan: StoredPlan, inputs: str | None, environment: Mapping[str, str], root: str
    ) -> "SearchPoints":
        """The reverse of `encode`. Inputs then come from the snapshots in the directory `root`."""
        stored = json.loads(text)
        cases = []
        for case in stored["cases"]:
            kept = layout.inputs_directory(root, case["snapshot"] or "")
            entries = [
                InputFile(Path(name), Path(source) if link or url else kept / name, link, url)
                for name, source, link, url in case["inputs"]
            ]
            values = {name: to_value(value) for name, value in case["values"].items()}
            cases.append(Case(values, Staging(**case["staging"]), entries, case["templates"]))
        objects = {(name, to_value(v)): Staging(**each) for name, v, each in stored["objects"]}
        passed = {name: environment[name] for name in plan.pass_env}
        return SearchPoints(plan, inputs, passed, cases, objects)


def _with_object(staging: Staging, addition: Staging) -> Staging:
    """Adds one pickled value. `addition` is the staging of a point that has nothing but that."""
    own, added = staging.manifest or {}, addition.manifest or {}
    objects = {**own.get("objects", {}), **added["objects"]}
    return replace(
        staging,
        manifest={**added, **own, "objects": objects},
        pickles=sorted({*staging.pickles, *addition.pickles}),
        file_counts=staging.file_counts | addition.file_counts,
        source=f"{staging.source or ''} {addition.source}",
    )
