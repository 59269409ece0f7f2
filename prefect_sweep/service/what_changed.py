"""Names what has changed between a run's points and a new plan, down to the file.

A point's digest only tells that something differs. To say what, a stored point is compared with its
**twin**: the plan's point that has the same values and another digest. Their recipes show which key
differs, the manifests of their snapshots which input file, and `Plan.code_hashes` which part of a
function. Messages hold only names. The value of a variable may be a secret, and is never shown.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from sqlalchemy import Connection

from prefect_sweep.core.errors import SpecError
from prefect_sweep.core.points.expansion import EncodedPoint, Point, Recipe
from prefect_sweep.core.values import decode_parameters, values_key
from prefect_sweep.core.wording import count, one_line
from prefect_sweep.files.input_files import InputFile, fingerprint
from prefect_sweep.node import snapshot
from prefect_sweep.planning.function_parts import WHOLE
from prefect_sweep.planning.plan import Plan
from prefect_sweep.store import merge, runs
from prefect_sweep.store.runs import Run

_MOST_COMPARED = 200  # twins; each may take reading its input files again
_MOST_NAMED = 5
_WHOLE_FUNCTION = f"{WHOLE} has changed"
# The fields of a recipe that go into its digest as they are. Each is named like its key.
_PLAIN_FIELDS = ("setup", "build", "command", "validate", "container", "warmup")
# The keys of a plan that say what its jobs do, besides `env` and the contents of the inputs.
_KEYS = {*_PLAIN_FIELDS, "function", "repeat_as"}


@dataclass(frozen=True)
class Comparison:
    """How a plan's points differ from the current points of a run."""

    twins: dict[int, str]  # by the id of each current point that has a twin: that twin's digest
    changes: list[str]  # what makes them differ, as clauses
    example: Point | None  # the first of the twins
    unasked: int  # how many current points have values that the plan does not ask for


def compare_points(
    connection: Connection,
    run: Run,
    plan: Plan,
    digests: Collection[str],
    points: Iterable[EncodedPoint] | None = None,
) -> Comparison:
    """Compares the run's current points with the plan's `points`, which have these `digests`.

    A search and `run_job` have no list of points. Without one, the plan is asked for a point with
    the values of each current one whose digest is not in `digests`.
    """
    if run.plan.parameters.keys() != plan.stored.parameters.keys():
        return Comparison(twins={}, changes=[], example=None, unasked=0)
    stale = list(merge.current_points(connection, run.id, without=digests))
    others = {values_key(old.parameters): old for old in stale}
    if points is None:
        points = _made_again(plan, stale)
    differences = _Differences(connection, run, plan)
    twins: dict[int, str] = {}
    changes: list[str] = []
    example = None
    for point in points if others else ():
        old = others.get(values_key(decode_parameters(point.parameters)))
        if old is None or old.digest == point.digest:
            continue
        twins[old.id] = point.digest
        if len(twins) <= _MOST_COMPARED:
            new = point.decode()
            example = example or new
            changes += differences.of_twins(merge.encoded_point(connection, old.id).decode(), new)
    return Comparison(twins, list(dict.fromkeys(changes)), example, len(others) - len(twins))


def _made_again(plan: Plan, stored: Iterable[merge.StoredPoint]) -> Iterator[EncodedPoint]:
    """Yields the plan's point for the values of each stored one, where it can make one."""
    for old in stored:
        with suppress(SpecError):
            yield plan.point(old.parameters).encode()


def why_run_again(
    connection: Connection, run: Run, plan: Plan, comparison: Comparison
) -> str | None:
    """A sentence on the jobs that an edit replaces, and on what it has changed. None if none."""
    old_names, new_names = (dict.fromkeys(each.parameters, "") for each in (run.plan, plan.stored))
    if old_names != new_names:
        renamed = _compare("the parameter `{}`", old_names, new_names)
        return f"no earlier job counts, since {list_changes(list(renamed))}"
    if not comparison.twins:
        return None
    stored = merge.digests(connection, run.id)  # an edit that is undone brings its jobs back
    replaced = {old for old, digest in comparison.twins.items() if digest not in stored}
    why = list_changes(comparison.changes)
    if finished := merge.count_successes(connection, run.id, replaced):
        verb = "runs" if finished == 1 else "run"
        return f"{count(finished, 'finished job')} {verb} again, since {why}"
    return f"the jobs of {count(len(comparison.twins), 'point')} are replaced, since {why}"


def dropping_note(comparison: Comparison) -> str:
    """Tells a user who may have meant to add points that the run's other points are dropped."""
    return (
        f"`run` drops {count(comparison.unasked, 'point')} that the spec does not list, and "
        "cancels their unfinished jobs. To add points and keep the others, use --append. Appending "
        "a dropped point brings it back"
    )


def changes_for_all_points(connection: Connection, run: Run, plan: Plan) -> list[str]:
    """What the plan does otherwise than the run's latest call did, whatever a point's values."""
    return list(_Differences(connection, run, plan).of_plans())


def list_changes(changes: Sequence[str]) -> str:
    """Joins the first few of these clauses."""
    text = "; ".join(map(one_line, changes[:_MOST_NAMED])) or "what they run has changed"
    if len(changes) > _MOST_NAMED:
        return f"{text}; and more has changed"
    return text


class _Differences:
    """Yields a clause, such as "the input `a.txt` has changed", for each difference."""

    def __init__(self, connection: Connection, run: Run, plan: Plan) -> None:
        self._connection = connection
        self._run = run
        self._plan = plan
        self._shared: dict[str | None, list[str]] = {}  # by the name of the old snapshot
        self._passed = {name: run.environment.get(name) for name in run.plan.pass_env}

    def of_twins(self, old: Point, new: Point) -> Iterator[str]:
        before, after = old.recipe, new.recipe
        yield from _compare("`{}`", _plain_fields(before), _plain_fields(after))
        if (
            before.repeated != after.repeated
            and self._run.plan.repeat_as != self._plan.spec.repeat_as
        ):
            yield "`repeat_as` has changed"
        # The recipes of an earlier release lack the values of `pass_env`.
        yield from _compare("the variable `{}`", self._passed | before.env, after.env)
        if before.inputs != after.inputs:
            yield from self._shared_inputs(before.inputs)
        if before.own_inputs != after.own_inputs:
            yield from self._files(before.own_inputs, self._plan.own_entries(new.parameters))
        yield from _compare("the input `{}`", before.links | before.urls, after.links | after.urls)
        if (before.source, before.package) != (after.source, after.package):
            objects = _compare("the object in `{}`", _objects(old), _objects(new))
            yield from [*self._code, *objects] or [_WHOLE_FUNCTION]

    def of_plans(self) -> Iterator[str]:
        old, new = self._run.plan, self._plan.stored
        before, after = (plan.model_dump(mode="json") for plan in (old, new))
        yield from _compare(
            "`{}`", *({key: each[key] for key in _KEYS} for each in (before, after))
        )
        variables = self._passed | before["env"], self._plan.passed | after["env"]
        yield from _compare("the variable `{}`", *variables)
        if self._run.inputs != self._plan.inputs:
            yield from self._shared_inputs(self._run.inputs) or ["`inputs` has changed"]
        elif [item for item in old.inputs if item.varies] != [
            item for item in new.inputs if item.varies
        ]:
            yield "`inputs` has changed"
        yield from self._code

    def _shared_inputs(self, old_snapshot: str | None) -> list[str]:
        if old_snapshot not in self._shared:
            self._shared[old_snapshot] = self._files(old_snapshot, self._plan.entries)
        return self._shared[old_snapshot]

    def _files(self, old_snapshot: str | None, entries: Sequence[InputFile]) -> list[str]:
        """Compares a snapshot with the inputs that take its place."""
        old = snapshot.fingerprints(self._run.directory, old_snapshot) if old_snapshot else {}
        if old is None:
            return ["an input has changed (its earlier copy is gone, so it cannot be named)"]
        new = {str(entry.name): fingerprint(entry) for entry in entries if entry.copied}
        return list(_compare("the input `{}`", old, new))

    @cached_property
    def _code(self) -> list[str]:
        """The parts of the function, the templates and the node's environment that differ."""
        old = runs.code_hashes(self._connection, self._run.id)
        found = [] if old is None else list(_compare("{}", old, self._plan.code_hashes))
        if _WHOLE_FUNCTION in found and len(found) > 1:  # a part of it says more
            found.remove(_WHOLE_FUNCTION)
        if self._run.backend.node_environment != self._plan.backend.node_environment:
            found.append("`backend.runtime_env` has changed")
        return found


def _plain_fields(recipe: Recipe) -> dict[str, object]:
    fields = {name: getattr(recipe, name) for name in _PLAIN_FIELDS}
    if recipe.command.startswith("_sweep_call "):  # the command that calls a function
        fields["function"] = fields.pop("command")
    return fields


def _objects(point: Point) -> dict[str, str]:
    """The fingerprint of each pickled value, which `pickled_calls.staged` has put in `source`."""
    words = (word.partition("=") for word in (point.recipe.source or "").split())
    return {name: value for name, _, value in words if value and name in point.parameters}


def _compare(subject: str, old: Mapping[str, object], new: Mapping[str, object]) -> Iterator[str]:
    """Yields a clause for each name whose value differs. `subject` has a `{}` for the name."""
    for name in sorted(old.keys() | new.keys()):
        if name not in old:
            yield f"{subject.format(name)} is new"
        elif name not in new:
            yield f"{subject.format(name)} is gone"
        elif old[name] != new[name]:
            yield f"{subject.format(name)} has changed"
