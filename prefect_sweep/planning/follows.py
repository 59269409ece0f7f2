"""What a sweep takes from the one that it follows: points, and their outputs.

| `take` | The follower's points | What a job finds in `earlier/` |
|---|---|---|
| `each` | One for each point that succeeded | The outputs of that point's first successful job |
| `best` | The best point, or each baseline's | The same |
| `all` | Only its own | Every job's outputs, and `jobs.csv` to list them |
"""

import csv
import io
import os
from collections.abc import Collection, Sequence
from pathlib import Path

from sqlalchemy import Connection

from prefect_sweep.core.analysis.groups import key_of, only
from prefect_sweep.core.errors import SpecIssue, UsageError
from prefect_sweep.core.jobs.lifecycle import State
from prefect_sweep.core.points.space import Axis, Row
from prefect_sweep.core.results import SweepResult
from prefect_sweep.core.spec.sources import Follows
from prefect_sweep.core.values import Parameters, Value, decode_parameters, plain, show
from prefect_sweep.core.wording import command, count
from prefect_sweep.files import input_files
from prefect_sweep.files.input_files import InputFile
from prefect_sweep.node.layout import WORK
from prefect_sweep.node.outputs import matching_paths
from prefect_sweep.node.ownership import MARKER, was_pruned
from prefect_sweep.node.purged import is_purged
from prefect_sweep.node.returned import load_arguments
from prefect_sweep.store import Store, calls, results, runs, views
from prefect_sweep.store.results import Success
from prefect_sweep.store.runs import Run

_FOLDER = "earlier"


class FollowedSweep:
    """The finished run that a spec's `follows` names, as a source of points and inputs."""

    def __init__(
        self, store: Store, follows: Follows, own_names: Collection[str], answered: Sequence[Run]
    ) -> None:
        """Reads the run from the store. `answered` is as for `load`.

        `own_names` are the follower's own parameters, which it does not take from a best point.
        """
        self._take = follows.take
        with store.read() as connection:
            self._run = run = _finished_run(connection, follows, answered)
            result = results.read(connection, run)
            rows = connection.execute(views.points_of(run.id, run.pinned_call))
            points = {point_id: decode_parameters(text) for point_id, text in rows}
            successes = results.successes(connection, run)
        succeeded = [point for point in result.points if point.state is State.SUCCEEDED]
        # A result has its parameters in their plain form, so points are matched by that.
        wanted = {repr(point.parameters) for point in succeeded}
        self.warnings = []
        left_out = len(result.points) - len(wanted)
        if left_out and not (run.plan.search and self._take == "best"):
            self.warnings.append(
                f"leaves out {count(left_out, 'point')} of {run.name} that did not succeed."
            )
        if self._take == "best" and len(result.points) > 1:
            wanted = _best_points(run, result)
        chosen = {
            point_id: point for point_id, point in points.items() if repr(plain(point)) in wanted
        }
        self._jobs = [(job, chosen[job.point_id]) for job in successes if job.point_id in chosen]
        if not self._jobs:
            noun = "best point" if self._take == "best" else "point"
            raise _issue(f"{run.name} has no {noun} that succeeded")
        self._names = self._taken_names(own_names)
        first_of_point = {job.point_id: job for job, _ in reversed(self._jobs)}
        self._first_jobs: dict[Row, Success] = {}
        for point_id, point in chosen.items():
            if point_id in first_of_point:  # a suite's winner has no job on a case that all failed
                self._first_jobs.setdefault(self._row(point), first_of_point[point_id])

    @property
    def run_id(self) -> int:
        return self._run.id

    def _taken_names(self, own_names: Collection[str]) -> tuple[str, ...]:
        """The earlier sweep's parameters that become the follower's."""
        if self._take == "all":
            return ()
        if self._take == "best":
            return tuple(name for name in self._run.plan.parameters if name not in own_names)
        return tuple(self._run.plan.parameters)

    def _row(self, parameters: Parameters) -> Row:
        return tuple(parameters[name] for name in self._names)

    def axis(self) -> Axis:
        """The points that are taken. With `take: all` that is one row without parameters."""
        return Axis.of(self._names, list(self._first_jobs), ("follows",))

    def objects(self) -> dict[str, dict[Value, object]]:
        """The Python objects among the values that are taken, by their names and labels."""
        found: dict[str, dict[Value, object]] = {}
        for row, job in self._first_jobs.items():
            manifest = job.own_recipe.manifest or {}
            for name, label in zip(self._names, row, strict=True):
                if name in manifest.get("objects", ()) and label not in found.setdefault(name, {}):
                    loaded = load_arguments(
                        self._run.directory, {name: label}, manifest, None, False
                    )
                    found[name][label] = loaded[name]
        return found

    def own(self, parameters: Parameters) -> list[InputFile]:
        """The inputs of a follower's point: the outputs of the point that it comes from."""
        job = self._first_jobs.get(self._row(parameters))
        return self._outputs(job, Path(_FOLDER)) if job and self._take != "all" else []

    def shared(self) -> list[InputFile]:
        """With `take: all`: every job's outputs, and a table of their parameters."""
        if self._take != "all":
            return []
        listing = io.StringIO()
        writer = csv.writer(listing, lineterminator="\n")
        writer.writerow(["directory", *self._run.plan.parameters])
        entries = []
        for job, point in self._jobs:
            folder = Path(_FOLDER, str(job.job // 1000), str(job.job))
            writer.writerow([folder, *(show(point[name]) for name in self._run.plan.parameters)])
            entries += self._outputs(job, folder)
        marker = Path(self._run.directory, MARKER)  # the table is not on disk, and takes this mode
        return [
            InputFile(Path(_FOLDER, "jobs.csv"), marker, content=os.fsencode(listing.getvalue())),
            *entries,
        ]

    def _outputs(self, job: Success, folder: Path) -> list[InputFile]:
        """The files that match a job's `outputs`, as inputs below `folder`."""
        work = Path(job.directory, WORK)
        entries = {}
        try:
            patterns = job.own_recipe.outputs
            if patterns and self._run.plan.keep == "failures":
                raise ValueError(
                    "it has `keep: failures`, which drops outputs; use `keep: outputs`"
                )
            if patterns and is_purged(job.directory):
                again = command("run", *(self._run.arguments or ["SPEC"]), "--fresh")
                if was_pruned(job.directory):
                    raise ValueError(f"its files were pruned; run: {again}")
                raise ValueError(f"some of its files in {job.directory} are gone; run: {again}")
            matches = matching_paths([(job.directory, pattern) for pattern in patterns])
            for pattern, names in zip(patterns, matches, strict=True):
                if not names:
                    raise ValueError(
                        f"nothing matches {pattern} in {work}; it is gone, or too large for "
                        "`fetch_limit`"
                    )
                for name in names:
                    for entry in input_files.walk(InputFile(folder / name, work / name), set()):
                        # A job's links must not pass other files of this machine to the next.
                        if not entry.source.resolve().is_relative_to(work.resolve()):
                            raise ValueError(f"{entry.source} links outside its job's directory")
                        entries[entry.name] = entry
        except (ValueError, OSError) as error:
            raise _issue(f"job {job.job} of {self._run.name}: {error}") from None
        return [entries[name] for name in sorted(entries)]


def _best_points(run: Run, result: SweepResult) -> set[str]:
    """The `repr` of each winner's parameters. A suite's winner has a point in each case."""
    if run.plan.scales_weakly:
        raise _issue(f"{run.name} has no best point, since its scaling is weak")
    if not run.plan.seeks_winner:
        raise _issue(f"{run.name} has no best point; give it a `baseline` or `compare`")
    names = {name for winner in result.winners for name in winner.parameters}
    winning = {key_of(winner.parameters) for winner in result.winners}
    return {
        repr(point.parameters)
        for point in result.points
        if key_of(only(point.parameters, names)) in winning
    }


def _finished_run(connection: Connection, follows: Follows, answered: Sequence[Run]) -> Run:
    """The run to follow: one that this caller has just waited for, or else the store's."""
    for run in reversed(answered):
        if run.name == follows.sweep and follows.run in (None, run.number):
            return calls.reread(connection, run)
    try:
        run = runs.find(connection, runs.current_owner(), follows.sweep, follows.run)
    except UsageError as error:
        raise _issue(f"{error}. Run that one first") from None
    if run.unfinished or run.incomplete:
        raise _issue(f"{run.name} is not finished; see: {command('status', run.name)}")
    return run


def _issue(message: str) -> SpecIssue:
    return SpecIssue(message, ("follows",))
