"""Checks a spec's `search` before any job is made, and chooses the points that it starts with."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from random import Random

from prefect_sweep.core.errors import SpecIssue, suggest
from prefect_sweep.core.jobs.cost import core_hours_at_limit
from prefect_sweep.core.placeholders.render import names_in
from prefect_sweep.core.points.expansion import Point, Staging
from prefect_sweep.core.search.draws import draw_untried
from prefect_sweep.core.search.schedule import fewest_rounds
from prefect_sweep.core.search.search_space import SearchSpace, scales_of
from prefect_sweep.core.search.searches import spaces_of
from prefect_sweep.core.spec import drawn
from prefect_sweep.core.spec.search import Search
from prefect_sweep.core.spec.series import Flag, Range
from prefect_sweep.core.spec.sweep import Sweep
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.switches import read_switch
from prefect_sweep.core.values import Parameters, Value, show
from prefect_sweep.core.wording import count
from prefect_sweep.planning.own_inputs import OwnInputs
from prefect_sweep.planning.pickled_calls import SweepPickles
from prefect_sweep.planning.search_points import Case, SearchPoints


def without_search(spec: Sweep) -> Sweep:
    """The spec as it is for its other parameters. Items of `exclude` keep their positions."""
    if not spec.search:
        return spec

    def is_for_search(rule: str | Mapping[str, Value]) -> bool:
        names = drawn.names_in_condition(rule) if isinstance(rule, str) else set(rule)
        return not names.isdisjoint(spec.searched)

    exclude = [None if is_for_search(rule) else rule for rule in spec.exclude]
    return spec.model_copy(update={"exclude": exclude, "baseline": None})


def with_searched_values(spec: Sweep, others: Mapping[str, list[Value]]) -> Sweep:
    """The spec as a run keeps it: with examples of the searched values, and a whole baseline."""
    search = spec.search
    assert search
    if both := [name for name in search.parameters if name in others]:
        raise SpecIssue("is a parameter outside `search` too", ("search", "parameters", both[0]))
    _check_names(spec, search, [*others, *search.parameters])
    values = {name: list(scale.examples()) for name, scale in scales_of(search).items()}
    baseline = None
    if spec.baseline is not None:
        first_case = {name: listed[0] for name, listed in others.items()}
        baseline = _whole_baseline(search, spec.baseline, SearchSpace(search, [], [first_case]))
        for name, value in baseline.items():
            if value not in values[name]:
                values[name].append(value)
    return spec.model_copy(update={"parameters": {**others, **values}, "baseline": baseline})


def _check_names(spec: Sweep, search: Search, known: Sequence[str]) -> None:
    """Refuses a name that is unknown, or is a searched parameter's where it cannot be."""
    for name, condition in drawn.conditions_of(search.parameters).items():
        location = ("search", "parameters", name, "when")
        drawn.check_condition(condition, known, location)
        if of_case := drawn.names_in_condition(condition) & set(spec.across):
            raise SpecIssue(f"cannot depend on `{min(of_case)}`, which is in `across`", location)
    for index, rule in enumerate(spec.exclude):
        if isinstance(rule, str):
            drawn.check_condition(rule, known, ("exclude", index))
    if searched := [name for name in spec.across if name in search.parameters]:
        raise SpecIssue(f"`{searched[0]}` is searched, and so cannot name a case", ("across",))
    for index, item in enumerate(spec.inputs):
        for text in filter(None, (item.path, item.url, item.name)):
            if item.varies and (searched := sorted(names_in(text) & search.parameters.keys())):
                message = f"its name cannot depend on `{searched[0]}`, which is searched"
                raise SpecIssue(f"{message}; bring all the files", ("inputs", index))


def _whole_baseline(search: Search, given: Parameters, space: SearchSpace) -> dict[str, Value]:
    """A value for every searched parameter. A flag that is left out is off."""
    if unknown := [name for name in given if name not in search.parameters]:
        hint = suggest(unknown[0], search.parameters)
        raise SpecIssue(f"is not a searched parameter; {hint}", ("baseline", unknown[0]))
    values: dict[str, Value] = {}
    left_out = []
    for name, scale in scales_of(search).items():
        choices = drawn.choices_of(search.parameters[name])
        if isinstance(choices, Flag):
            values[name] = _flag_value(choices, name, given.get(name, ()))
        elif name in given:
            place = scale.place(given[name]) if scale.dimension.size else None
            values[name] = given[name] if place is None else scale.value(place)
        else:
            values[name] = scale.examples()[0]
            left_out.append(name)
    whole = space.completed(values)
    if needed := [name for name in left_out if whole[name] != drawn.INACTIVE]:
        names = ", ".join(f"`{name}`" for name in needed)
        raise SpecIssue(f"needs a value for {names} too, since it is one point", ("baseline",))
    return whole


def _flag_value(flag: Flag, name: str, given: Value) -> Value:
    words = tuple(flag.flag)
    if show(given) == show(words) or read_switch(given) is True:
        return words
    if not given or read_switch(given) is False:
        return ()
    raise SpecIssue(
        f"is a flag, so write true or false, and not `{show(given)}`", ("baseline", name)
    )


def search_points(
    plan: StoredPlan,
    others: Sequence[Parameters],
    staging_of: Callable[[Parameters], Staging],
    inputs: str | None,
    passed: Mapping[str, str],
    own: OwnInputs,
    pickles: SweepPickles,
) -> SearchPoints:
    """Gathers what the search's points are made from, given the points of the other parameters."""
    assert plan.search
    cases = [Case(each, staging_of(each), *own.as_written(each)) for each in others]
    objects = {}
    for name, parameter in plan.search.parameters.items():
        choices = drawn.choices_of(parameter)
        values = list(choices) if isinstance(choices, list) else []
        if plan.baseline:
            values.append(plan.baseline[name])
        for value in values:
            added = pickles.staged(Staging(), {name: value})
            if added.manifest and added.manifest["objects"]:
                objects[name, value] = added
    return SearchPoints(plan, inputs, passed, cases, objects)


def first_values(points: SearchPoints) -> Iterator[Parameters]:
    """Yields the values of each search's first points: its baseline's, or else a drawn one's.

    Raises SpecIssue if a space is empty, or if its points cannot be made or paid for.
    """
    plan = points.plan
    assert plan.search
    spaces = spaces_of(plan, points.others)
    examples = []
    for space in spaces:
        if not (found := draw_untried(space, set(), 1, Random(f"{plan.search.seed} first"))):
            raise SpecIssue("leaves no point of the search, or too few to find one", ("exclude",))
        values = space.values(found[0])
        examples += [points.point({**case, **values})[0] for case in space.cases]
        for case in space.cases:
            yield {**case, **(plan.baseline or values)}
    _check_budget(plan, plan.search, len(spaces) * max(len(s.cases) for s in spaces), examples)


def _check_budget(plan: StoredPlan, search: Search, cases: int, examples: Sequence[Point]) -> None:
    budget = search.budget
    fewest = fewest_rounds(bool(plan.baseline)) * cases * plan.first_repeats
    if budget.jobs and budget.jobs < fewest:
        message = f"is too small to confirm anything, which takes {count(fewest, 'job')}"
        raise SpecIssue(message, ("search", "budget", "jobs"))
    for key in ("time", "core_hours"):
        if getattr(budget, key) and not plan.resources.time:
            message = "needs `resources.time`, since a job without a limit could overrun it"
            raise SpecIssue(message, ("search", "budget", key))
    requests = [point.request for point in examples]
    longest = max(request.time or 0 for request in requests)
    if budget.seconds and budget.seconds < 2 * longest:
        message = "is too short to confirm anything; make it twice `resources.time`, or lower that"
        raise SpecIssue(message, ("search", "budget", "time"))
    dearest = max(core_hours_at_limit(request) or 0 for request in requests)
    if budget.core_hours and budget.core_hours < 2 * dearest:
        message = f"is too small to confirm anything, since one job can cost {dearest:.3g}"
        raise SpecIssue(
            f"{message}; raise it, or lower `resources.time`", ("search", "budget", "core_hours")
        )


def continuous_integers(search: Search) -> Iterator[str]:
    """Yields the parameters whose range looks like whole numbers, and yet is continuous."""
    for name, parameter in search.parameters.items():
        series = drawn.choices_of(parameter)
        if isinstance(series, Range) and not series.is_spaced:
            is_whole = series.start.isdigit() and series.to.isdigit()
            if is_whole and max(series.ends) > 1:
                yield name
