"""A checked spec, with everything that is needed to make its jobs."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from prefect_sweep.core.errors import SpecIssue, UsageError, suggest
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.points.expansion import Point, Staging, make_point, request_varies
from prefect_sweep.core.points.space import Space
from prefect_sweep.core.spec.backend import BackendConfig
from prefect_sweep.core.spec.derived import baseline_values
from prefect_sweep.core.spec.document import Document
from prefect_sweep.core.spec.drawn import INACTIVE
from prefect_sweep.core.spec.sweep import Sweep
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import Parameters, Value, to_value, values_key
from prefect_sweep.files import input_files
from prefect_sweep.files.writing import make_private
from prefect_sweep.node import layout, snapshot
from prefect_sweep.planning.own_code import OwnCode
from prefect_sweep.planning.own_inputs import with_own_inputs
from prefect_sweep.planning.pickled_calls import SweepPickles
from prefect_sweep.planning.search_plan import first_values
from prefect_sweep.planning.search_points import SearchPoints
from prefect_sweep.planning.spec_file import SpecFile
from prefect_sweep.settings import read_settings


@dataclass(frozen=True)
class Plan:
    """A spec that has been checked, with all that it leaves to its surroundings filled in."""

    spec: Sweep
    name: str
    backend: BackendConfig
    document: Document
    file: SpecFile | None
    workdir: Path
    remote_workdir: Path | None
    staging: Staging
    entries: list[input_files.InputFile]  # the inputs that all points share
    inputs: str | None  # their digest, which names their snapshot
    environment: dict[str, str]
    warnings: list[str]
    arguments: list[str]  # those with which the command line would make the same plan, if it can
    space: Space
    own_inputs: Callable[[Parameters], list[input_files.InputFile]]
    own_code: OwnCode | None
    pickles: SweepPickles
    same_python: bool  # whether jobs use the Python that runs this
    written: list[Path]  # the directories that we write, which no input may take in
    conditional: list[str]  # those with a `when` in a `sample`, or `optional` in a table
    # A short hash of each part of the function and of each template, by its name for a message.
    code_hashes: dict[str, str]
    appends: bool  # whether its points join those of the run, and do not replace them
    # For an append: the run's baselines, by their `values_key`. Their files may be gone by now.
    stored_baselines: dict[frozenset[tuple[str, Value]], Point]
    followed_run: int | None = None  # the id of the run that `follows` names
    search_points: SearchPoints | None = None  # then `space` has only the other parameters

    @cached_property
    def passed(self) -> dict[str, str]:
        """The values of `pass_env`."""
        return {name: self.environment[name] for name in self.spec.pass_env}

    @cached_property
    def stored(self) -> StoredPlan:
        """The part of the plan that its run keeps."""
        return StoredPlan.of(self.spec.model_copy(update={"name": self.name}))

    def point(self, parameters: Parameters) -> Point:
        """Makes the point with these values: its own inputs, its commands and its request."""
        with self.document.locating():
            if self.search_points:
                return self.search_points.point(parameters)[0]
            return self._grid_point(parameters)

    def staging_of(self, parameters: Parameters) -> Staging:
        """The staging for these values of the parameters that are not searched."""
        staging = self.pickles.staged(self.staging, parameters)
        if staging.manifest and (inactive := self._inactive(parameters)):
            staging = replace(staging, manifest=staging.manifest | {"inactive": inactive})
        return staging

    def _grid_point(self, parameters: Parameters, request: Request | None = None) -> Point:
        staging = with_own_inputs(self.staging_of(parameters), self.own_inputs(parameters))
        return make_point(
            self.spec, self.backend, parameters, self.inputs, self.passed, staging, request
        )

    def _gone_baseline(self, parameters: Parameters) -> Point | None:
        """The run's baseline with these values, if the spec can no longer find its files."""
        if not self.stored_baselines or values_key(parameters) not in self.stored_baselines:
            return None
        try:
            self.own_inputs(parameters)
        except SpecIssue:
            return self.stored_baselines[values_key(parameters)]
        return None

    def own_entries(self, parameters: Parameters) -> list[input_files.InputFile]:
        """The inputs that one point has besides the shared ones, also in a search."""
        if self.search_points:
            return self.search_points.point(parameters)[1]
        return self.own_inputs(parameters)

    def _inactive(self, parameters: Parameters) -> list[str]:
        return [name for name in self.conditional if parameters[name] == INACTIVE]

    def make_home(self) -> None:
        """Makes PREFECT_SWEEP_HOME as a private directory, if the jobs' directories lie in it.

        Call it before making any of those, which would make the home with the usual mode.
        """
        home = read_settings().home
        if self.workdir.is_relative_to(home):
            make_private(home)

    def save_inputs(self, points: Iterable[Point], directory: Path) -> None:
        """Saves snapshots of the shared inputs, and of these points' own, in a run's directory."""
        self.pickles.files.save(directory)
        if self.search_points:
            self.search_points.save(directory)
        if self.inputs:
            snapshot.save(self.entries, layout.inputs_directory(directory, self.inputs))
        for point in points:
            own = point.recipe.own_inputs
            if own and not self._gone_baseline(point.parameters):
                entries = self.own_entries(point.parameters)
                snapshot.save(entries, layout.inputs_directory(directory, own))

    def remote_of(self, directory: Path) -> str | None:
        """The directory on the cluster that a run's local one mirrors. It is None without SSH."""
        remote = self.remote_workdir
        return str(remote.joinpath(*directory.parts[-2:])) if remote else None

    def points(self) -> Iterator[Point]:
        """Makes every point of the sweep, one at a time. Raises SpecError if there are too many.

        Of a search, those are only the points that it starts with.
        """
        with self.document.locating():
            if self.search_points:
                yield from map(self.point, list(first_values(self.search_points)))
                return
            count = self.space.size * self.spec.first_repeats
            if not self.space.is_allowed:
                raise too_many_jobs(f"{count:,}" if count < 10**18 else "over a quintillion")
            varies = request_varies(self.spec, self.backend)
            shared_request = None
            for parameters in self.space.points(baseline_values(self.spec)):
                if stored := self._gone_baseline(parameters):
                    yield stored
                    continue
                point = self._grid_point(parameters, shared_request)
                if not varies:
                    shared_request = point.request
                yield point

    def one_point(self, given: Mapping[str, object]) -> Point:
        """The point with these values. A parameter that has only one may be left out."""
        if self.search_points:
            raise UsageError(f"{self.name} is a search, which chooses its own points; run it whole")
        known = self.spec.listed
        if unknown := [name for name in given if name not in known]:
            hint = suggest(unknown[0], known)
            raise UsageError(f"`{unknown[0]}` is not a parameter of {self.name}; {hint}")
        parameters = {}
        for name, values in known.items():
            if name not in given and len(values) > 1:
                raise UsageError(f"give a value for the parameter `{name}` of {self.name}")
            try:
                parameters[name] = to_value(
                    self.spec.objects.label(name, given[name]) if name in given else values[0]
                )
            except ValueError as error:
                raise UsageError(f"the value of `{name}` {error}") from None
        return self.point(parameters)


def too_many_jobs(count: str) -> SpecIssue:
    """The error for a sweep that is over the limit on its size. `count` is its size, in words."""
    most = read_settings().max_sweep_size
    return SpecIssue(
        f"expands to {count} jobs; to allow more than {most:,}, raise PREFECT_SWEEP_MAX_SWEEP_SIZE"
    )


def slug(name: str) -> str:
    """A sweep's name in a form that is safe as the name of a directory."""
    return re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")[:60] or "sweep"
