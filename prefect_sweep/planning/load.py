"""Reads a spec from a file, a mapping or a Sweep, and checks all of it before anything runs."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from prefect_sweep.backends.environment import capture
from prefect_sweep.core.errors import NothingToAppend, SpecIssue
from prefect_sweep.core.placeholders.render import render_text
from prefect_sweep.core.points.expansion import Point
from prefect_sweep.core.points.space import Axis, Space, axes_of
from prefect_sweep.core.points.tables import TooManyRows
from prefect_sweep.core.spec.backend import SSH, BackendConfig, to_ssh
from prefect_sweep.core.spec.derived import baseline_values
from prefect_sweep.core.spec.series import Files
from prefect_sweep.core.spec.sweep import LONGEST_NAME, JobFolders, Sweep
from prefect_sweep.core.values import Value, values_key
from prefect_sweep.core.wording import printable
from prefect_sweep.files import input_files
from prefect_sweep.planning import function_source, own_code
from prefect_sweep.planning.axes import is_empty_glob, matched_files, read_table
from prefect_sweep.planning.default_name import name_after_content
from prefect_sweep.planning.follows import FollowedSweep
from prefect_sweep.planning.own_inputs import OwnInputs
from prefect_sweep.planning.paths import PathResolver
from prefect_sweep.planning.pickled_calls import SweepPickles
from prefect_sweep.planning.plan import Plan, slug, too_many_jobs
from prefect_sweep.planning.read_spec import BlockSource, Spec, read_spec
from prefect_sweep.planning.search_plan import search_points, with_searched_values, without_search
from prefect_sweep.planning.stored_baselines import stored_baselines
from prefect_sweep.planning.warnings.spec import input_warnings, unused_slots
from prefect_sweep.settings import read_settings
from prefect_sweep.store import Store, open_store, runs
from prefect_sweep.store.runs import Run


def load(
    source: Spec,
    blocks: BlockSource,
    backend: object = None,
    overrides: Sequence[str] = (),
    *,
    offline: bool = False,
    store: Callable[[], Store] = open_store,
    answered: Sequence[Run] = (),
    further_values: Mapping[str, object] | None = None,
    append: bool = False,
) -> Plan:
    """Reads and checks a spec, and finds all that it names: files, blocks and earlier sweeps.

    `backend` and `overrides` are as `--backend` and `--set`. With `offline`, a cluster that cannot
    be reached is no error. The store is opened only for a sweep that follows another, or that needs
    a name.

    `answered` holds the runs that the same caller has just waited for. If the sweep follows one of
    those, it gets that caller's own points, whatever other calls have asked for meanwhile.
    `further_values` are those that `Plan.one_point` will be given, if they may be objects.
    `append` is as `--append`; the store is then also opened to find a baseline.
    """
    spec, document, file = read_spec(source, blocks, backend, overrides)
    path = file.path if file else None
    base = path.parent if path else Path.cwd()
    with document.locating():
        assert not isinstance(spec.backend, str)
        config = _with_resolved_ssh(spec.backend, blocks, base).resolved(base)
        spec = spec.model_copy(update={"backend": config})
        for parameter, value in (further_values or {}).items():
            spec.objects.label(parameter, value)
        pickles = SweepPickles(spec)
        name = _name(spec, path, store, pickles)
        settings = read_settings()
        paths = PathResolver(config, base, offline)
        workdir, remote_workdir = paths.workdirs(settings.home / "jobs")
        if spec.follows and spec.follows.sweep == name:
            raise SpecIssue("a sweep cannot follow itself; give it another `name`", ("follows",))
        spec = _with_absolute_job_folders(spec, base)
        # The directories that we write, which no glob or input may take in.
        skip = [settings.home, workdir, workdir / slug(name)]
        if spec.job_folders:
            skip.append(Path(spec.job_folders.directory))

        # The points.
        files = _matched_files(spec, base, skip, name, store if append else None)
        axes = axes_of(without_search(spec), {name: list(found) for name, found in files.items()})
        axes = [*_table_axes(spec, base, axes), *axes]
        earlier = None
        warnings = unused_slots(spec, config, document)
        if spec.follows:
            own_names = {name for axis in axes for name in axis.names}
            earlier = FollowedSweep(store(), spec.follows, own_names, answered)
            axes = [earlier.axis(), *axes]
            warnings += [document.describe(("follows",), text) for text in earlier.warnings]
        if earlier and spec.function and (handed_on := earlier.objects()):
            spec.objects.by_label.update(handed_on)
            pickles = SweepPickles(spec)
        space = Space(without_search(spec), axes, settings.max_sweep_size)
        written = spec
        baselines: list[Point] = []
        if append and spec.baseline:
            baseline, baselines = stored_baselines(store(), name, spec, axes)
            spec = spec.model_copy(update={"baseline": baseline or spec.baseline})
        spec = _resolved(spec, space, completes_baseline=not baselines)

        # What their jobs are given.
        entries = paths.inputs(spec, skip)
        if earlier:
            entries += earlier.shared()
        code = _code_of_named_function(spec, path, skip)
        same_python = paths.is_same_python(spec)
        needed = own_code.needed_by_pickles(pickles.modules, spec.function, same_python, skip)
        entries = needed.added_to(entries)
        own = OwnInputs(spec, paths, skip, entries, files, earlier.own if earlier else None)
        package = " ".join(filter(None, [code.digest if code else None, needed.digest]))
        staging = replace(paths.staging(spec, entries), package=package or None)
        if inputs := input_files.digest(entries):
            staging = replace(staging, file_counts={inputs: input_files.count_files(entries)})
        environment = capture(spec.pass_env)
        code_hashes = {
            **(code.hashes if code else {}),
            **needed.hashes,
            **pickles.part_hashes,
            **own.template_hashes(),
            **function_source.installed_hash(spec.function, base),
        }
    # An appended point's baseline need not be among the new values, if the run has it.
    warned_of = spec.model_copy(update={"baseline": None}) if baselines else spec
    plan = Plan(
        spec=spec,
        name=name,
        backend=config,
        document=document,
        file=file,
        own_code=code,
        workdir=workdir,
        remote_workdir=remote_workdir,
        staging=staging,
        entries=entries,
        inputs=inputs,
        environment=environment,
        warnings=warnings + input_warnings(warned_of, written, document, base, entries, own, space),
        arguments=_arguments(path, backend, overrides),
        space=space,
        own_inputs=own.of,
        pickles=pickles,
        same_python=same_python,
        written=skip,
        conditional=space.conditional,
        code_hashes=code_hashes,
        appends=append,
        stored_baselines={values_key(point.parameters): point for point in baselines},
        followed_run=earlier.run_id if earlier else None,
    )
    return _with_search_points(plan, own) if spec.search else plan


def _matched_files(
    spec: Sweep, base: Path, skip: Sequence[Path], name: str, store: Callable[[], Store] | None
) -> dict[str, dict[Value, Path]]:
    """The files of each parameter that is a glob. Only an appending call gives the `store`."""
    try:
        return matched_files(spec, base, skip)
    except SpecIssue as issue:
        if store:
            _check_for_empty_day(spec.parameters[str(issue.location[1])], base, name, store())
        raise


def _check_for_empty_day(series: object, base: Path, name: str, store: Store) -> None:
    """Raises NothingToAppend if a glob is empty. On a sweep's first call, that may be a typo."""
    with store.read() as connection:
        run = runs.latest(connection, runs.current_owner(), name)
    if run and isinstance(series, Files) and is_empty_glob(series.files, base):
        message = f"`{printable(series.files)}` matches no file, so there is nothing to append"
        raise NothingToAppend(message, name, run.number) from None


def _with_search_points(plan: Plan, own: OwnInputs) -> Plan:
    with plan.document.locating():
        if not plan.space.is_allowed:
            raise too_many_jobs("too many")
        others = list(plan.space.points({}))
        points = search_points(
            plan.stored, others, plan.staging_of, plan.inputs, plan.passed, own, plan.pickles
        )
    return replace(plan, search_points=points)


def load_in_turn(
    sources: Sequence[Spec],
    blocks: BlockSource,
    backend: object,
    overrides: Sequence[str],
    *,
    offline: bool = False,
    store: Callable[[], Store],
    answered: Sequence[Run],
    append: bool = False,
) -> Iterator[Plan | NothingToAppend]:
    """Yields a plan for each spec, loading it only when the caller asks for it.

    A spec may follow those before it, so the caller runs each plan and adds its run to `answered`
    before it takes the next. A spec with nothing to append does not hold up the others.
    """
    for later in sources[1:]:  # so that a typo in the last does not wait for the first to run
        read_spec(later, blocks, backend, overrides)
    for source in sources:
        try:
            yield load(
                source,
                blocks,
                backend,
                overrides,
                offline=offline,
                store=store,
                answered=answered,
                append=append,
            )
        except NothingToAppend as nothing:
            yield nothing


def _code_of_named_function(
    spec: Sweep, path: Path | None, skip: Sequence[Path]
) -> own_code.OwnCode | None:
    if not isinstance(spec.function, str):
        return None
    return own_code.find(spec.function, path, str(spec.env.get("PYTHONPATH", "")), skip)


def _name(spec: Sweep, path: Path | None, store: Callable[[], Store], pickles: SweepPickles) -> str:
    """The sweep's name: the spec's own, or else its file's, or else one made from its content."""
    if spec.name:
        name = spec.name
    elif path:
        name = printable(path.stem)
    else:
        name = name_after_content(spec, store, pickles.function)
    if not name.isprintable() or len(name) > LONGEST_NAME:
        raise SpecIssue("the file's name cannot serve as the sweep's; add `name: ...`")
    return name


def _arguments(path: Path | None, backend: object, overrides: Sequence[str]) -> list[str]:
    """The arguments with which `run` would make the same plan. Empty if only Python can."""
    if not path or not isinstance(backend, str | None):
        return []
    arguments = [str(path)]
    if backend:
        arguments += ["--backend", backend]
    for override in overrides:
        arguments += ["--set", override]
    return arguments


def _table_axes(spec: Sweep, base: Path, others: Sequence[Axis]) -> list[Axis]:
    """The axis of the spec's `table`, if it has one. The other axes limit how long it may be."""
    if not spec.table:
        return []
    most = read_settings().max_sweep_size
    for_each_row = math.prod(axis.size for axis in others) * spec.first_repeats
    try:
        return [read_table(spec.table, base, max(1000, most // for_each_row))]
    except TooManyRows:
        raise too_many_jobs("too many") from None


def _resolved(spec: Sweep, space: Space, completes_baseline: bool) -> Sweep:
    """The spec as a run keeps it: every parameter has a plain list of values, from any source.

    The checks that need those values are made here, and a baseline that names part of a row is
    completed.
    """
    values = space.values()
    changes: dict[str, object] = {"parameters": values, "points": [], "together": []}
    spec = spec.model_copy(update=changes | dict.fromkeys(["table", "sample", "follows"]))
    if spec.search:
        spec = with_searched_values(spec, values)
        values = spec.listed
    spec.check_names()
    if spec.job_folders and spec.job_folders.id:
        try:
            render_text(spec.job_folders.id, {name: listed[0] for name, listed in values.items()})
        except ValueError as error:
            raise SpecIssue(str(error), ("job_folders", "id")) from None
    if (
        completes_baseline
        and not spec.search
        and (rest := space.rest_of_row(baseline_values(spec)))
    ):
        return spec.model_copy(update={"baseline": {**(spec.baseline or {}), **rest}})
    return spec


def _with_absolute_job_folders(spec: Sweep, base: Path) -> Sweep:
    if not (folders := spec.job_folders):
        return spec
    try:
        directory = str(input_files.expand_path(folders.directory, base))
    except ValueError as error:
        raise SpecIssue(str(error), ("job_folders",)) from None
    return spec.model_copy(update={"job_folders": JobFolders(directory=directory, id=folders.id)})


def _with_resolved_ssh(config: BackendConfig, blocks: BlockSource, base: Path) -> BackendConfig:
    """The backend with its `ssh` block read, and the path of OpenSSH's config made absolute.

    A run thus keeps its own copy of the block, and finds the config from any directory.
    """
    if not (login := getattr(config, "ssh", None)):
        return config
    try:
        ssh = to_ssh(blocks(login) if isinstance(login, str) else login)
        assert isinstance(ssh, SSH)
        if ssh.config:
            if not (file := input_files.expand_path(ssh.config, base)).exists():
                raise ValueError(f"its config {file} does not exist")
            ssh = ssh.model_copy(update={"config": str(file)})
    except ValueError as error:
        raise SpecIssue(str(error), ("backend", "ssh")) from None
    return config.model_copy(update={"ssh": ssh})
