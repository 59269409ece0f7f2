"""What a sweep takes from the one that it follows: points, and their outputs."""

import csv
import io
import os
from collections.abc import Collection, Sequence
from pathlib import Path

from sqlalchemy import Connection

from prefect_sweep.core.errors import SpecIssue, UsageError
from prefect_sweep.core.jobs.lifecycle import State
from prefect_sweep.core.points.expansion import Recipe
from prefect_sweep.core.points.space import Axis, Row
from prefect_sweep.core.spec.sources import Follows
from prefect_sweep.core.values import Parameters, decode_parameters, plain, show
from prefect_sweep.core.wording import command, count
from prefect_sweep.files import input_files
from prefect_sweep.files.input_files import InputFile
from prefect_sweep.node.layout import WORK
from prefect_sweep.node.outputs import matching_paths
from prefect_sweep.node.ownership import MARKER
from prefect_sweep.node.purged import is_purged
from prefect_sweep.store import Store, calls, results, runs, views
from prefect_sweep.store.results import Success
from prefect_sweep.store.runs import Run

_FOLDER = "earlier"


class FollowedSweep:
    def __init__(
        self, store: Store, follows: Follows, own_names: Collection[str], answered: Sequence[Run]
    ) -> None:
        """A parameter that the follower sets itself is not taken from the best point."""
        self._take = follows.take
        with store.read() as connection:
            self._run = run = _finished_run(connection, follows, answered)
            result = results.read(connection, run)
            rows = connection.execute(views.points_of(run.id, run.pinned_call))
            points = {point_id: decode_parameters(text) for point_id, text in rows}
            successes = results.successes(connection, run)
        good = {repr(p.parameters) for p in result.points if p.state is State.SUCCEEDED}
        self.warnings = []
        if left_out := len(result.points) - len(good):
            self.warnings.append(
                f"leaves out {count(left_out, 'point')} of {run.name} that did not succeed."
            )
        if self._take == "best" and len(result.points) > 1:
            good = {repr(winner.parameters) for winner in result.winners}
            if not run.plan.seeks_winner:
                raise _mistake(f"{run.name} has no best point; give it a `baseline` or `compare`")
        chosen = {at: point for at, point in points.items() if repr(plain(point)) in good}
        self._jobs = [(job, chosen[job.point_id]) for job in successes if job.point_id in chosen]
        if not self._jobs:
            raise _mistake(
                f"{run.name} has no {'best ' * (self._take == 'best')}point that succeeded"
            )
        taken = [n for n in run.plan.parameters if self._take == "each" or n not in own_names]
        self._names = () if self._take == "all" else tuple(taken)
        self._first: dict[Row, Success] = {}
        first = {job.point_id: job for job, _ in reversed(self._jobs)}
        for at, point in chosen.items():
            self._first.setdefault(self._row(point), first[at])

    def _row(self, parameters: Parameters) -> Row:
        return tuple(parameters[name] for name in self._names)

    def axis(self) -> Axis:
        return Axis.of(self._names, list(self._first), ("follows",))

    def own(self, parameters: Parameters) -> list[InputFile]:
        """The outputs of the first repeat of the point that this one comes from."""
        job = self._first.get(self._row(parameters))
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
        mark = Path(self._run.directory, MARKER)  # lends its mode
        return [
            InputFile(Path(_FOLDER, "jobs.csv"), mark, content=os.fsencode(listing.getvalue())),
            *entries,
        ]

    def _outputs(self, job: Success, folder: Path) -> list[InputFile]:
        work, entries = Path(job.directory, WORK), {}
        try:
            patterns = Recipe.decode(job.recipe).outputs
            if patterns and is_purged(job.directory):
                again = command("run", *(self._run.arguments or ["SPEC"]), "--fresh")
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
                        # A job's links must not hand other files of this machine to the next.
                        if not entry.source.resolve().is_relative_to(work.resolve()):
                            raise ValueError(f"{entry.source} links outside its job's directory")
                        entries[entry.name] = entry
        except (ValueError, OSError) as error:
            raise _mistake(f"job {job.job} of {self._run.name}: {error}") from None
        return [entries[name] for name in sorted(entries)]


def _finished_run(connection: Connection, follows: Follows, answered: Sequence[Run]) -> Run:
    for run in reversed(answered):
        if run.name == follows.sweep and follows.run in (None, run.number):
            return calls.reread(connection, run)
    try:
        run = runs.find(connection, runs.current_owner(), follows.sweep, follows.run)
    except UsageError as error:
        raise _mistake(f"{error}. Run that one first") from None
    if run.unfinished or run.incomplete:
        raise _mistake(f"{run.name} is not finished; see: {command('status', run.name)}")
    return run


def _mistake(message: str) -> SpecIssue:
    return SpecIssue(message, ("follows",))
