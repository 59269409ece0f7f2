"""Reads a spec from a file, a mapping or a Sweep, and checks all of it before anything runs."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from prefect_sweep.backends.environment import capture
from prefect_sweep.core.errors import SpecIssue
from prefect_sweep.core.placeholders.render import render_text
from prefect_sweep.core.points.space import Axis, Space, axes_of
from prefect_sweep.core.points.tables import TooManyRows
from prefect_sweep.core.spec.backend import SSH, BackendConfig, to_ssh
from prefect_sweep.core.spec.derived import baseline_values
from prefect_sweep.core.spec.sweep import LONGEST_NAME, JobFolders, Sweep
from prefect_sweep.core.wording import printable
from prefect_sweep.files import input_files
from prefect_sweep.planning import own_code
from prefect_sweep.planning.axes import matched_files, read_table
from prefect_sweep.planning.default_name import name_after_content
from prefect_sweep.planning.follows import FollowedSweep
from prefect_sweep.planning.own_inputs import OwnInputs
from prefect_sweep.planning.paths import PathResolver
from prefect_sweep.planning.plan import Plan, slug, too_many_jobs
from prefect_sweep.planning.read_spec import BlockSource, Spec, read_spec
from prefect_sweep.planning.warnings import input_warnings
from prefect_sweep.settings import read_settings
from prefect_sweep.store import Store, open_store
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
) -> Plan:
    """The store is opened only for a sweep that follows another, or that needs a name.

    `answered` holds the runs that the same caller has just seen through. If the sweep follows one
    of those, it gets that caller's own points, whatever other calls have asked for meanwhile.
    """
    spec, written, file = read_spec(source, blocks, backend, overrides)
    path = file.path if file else None
    base = path.parent if path else Path.cwd()
    with written.locating():
        assert not isinstance(spec.backend, str)
        config = _with_login(spec.backend, blocks, base).resolved(base)
        spec = spec.model_copy(update={"backend": config})
        name = spec.name or (printable(path.stem) if path else name_after_content(spec, store))
        if not name.isprintable() or len(name) > LONGEST_NAME:
            raise SpecIssue("the file's name cannot serve as the sweep's; add `name: ...`")
        home, places = read_settings().home, PathResolver(config, base, offline)
        workdir, remote_workdir = places.workdirs(home / "jobs")
        if spec.follows and spec.follows.sweep == name:
            raise SpecIssue("a sweep cannot follow itself; give it another `name`", ("follows",))
        spec = _with_folders(spec, base)
        skip = [home, workdir, workdir / slug(name)]
        skip += [Path(spec.job_folders.directory)] if spec.job_folders else []
        files = matched_files(spec, base, skip)
        axes = axes_of(spec, {name: list(found) for name, found in files.items()})
        axes = [*_table(spec, base, axes), *axes]
        own_names = {name for axis in axes for name in axis.names}
        earlier = (
            FollowedSweep(store(), spec.follows, own_names, answered) if spec.follows else None
        )
        space = Space(
            spec, [*([earlier.axis()] if earlier else []), *axes], read_settings().max_sweep_size
        )
        spec = _resolved(spec, space)
        entries = places.inputs(spec, skip) + (earlier.shared() if earlier else [])
        own = OwnInputs(spec, places, skip, entries, files, earlier.own if earlier else None)
        python_path = str(spec.env.get("PYTHONPATH", ""))
        code = own_code.find(spec.function, path, python_path, skip) if spec.function else None
        staging = replace(places.staging(spec, entries), package=code.digest if code else None)
        if inputs := input_files.digest(entries):
            staging = replace(staging, file_counts={inputs: input_files.count_files(entries)})
        left_out = [
            written.describe(("follows",), w) for w in (earlier.warnings if earlier else ())
        ]
        environment = capture(spec.pass_env)
    arguments = []
    if path and isinstance(backend, str | None):
        arguments = [str(path), *(["--backend", backend] if backend else [])]
        arguments += [word for item in overrides for word in ("--set", item)]
    return Plan(
        spec=spec,
        name=name,
        backend=config,
        document=written,
        file=file,
        own_code=code,
        workdir=workdir,
        remote_workdir=remote_workdir,
        staging=staging,
        entries=entries,
        inputs=inputs,
        environment=environment,
        warnings=left_out + input_warnings(spec, written, base, entries, space),
        arguments=arguments,
        space=space,
        own_inputs=own.of,
    )


def load_in_turn(
    sources: Sequence[Spec],
    blocks: BlockSource,
    backend: object,
    overrides: Sequence[str],
    *,
    offline: bool = False,
    store: Callable[[], Store],
    answered: Sequence[Run],
) -> Iterator[Plan]:
    """Each may follow those before it, so it is loaded only when they have run.

    The caller adds each of those runs to `answered`.
    """
    for later in sources[1:]:  # so that a slip in the last does not wait for the first to run
        read_spec(later, blocks, backend, overrides)
    for source in sources:
        yield load(
            source, blocks, backend, overrides, offline=offline, store=store, answered=answered
        )


def _table(spec: Sweep, base: Path, others: Sequence[Axis]) -> list[Axis]:
    if not spec.table:
        return []
    most = read_settings().max_sweep_size
    for_each_row = math.prod(axis.size for axis in others) * spec.first_repeats
    try:
        return [read_table(spec.table, base, max(1000, most // for_each_row))]
    except TooManyRows:
        raise too_many_jobs("too many") from None


def _resolved(spec: Sweep, space: Space) -> Sweep:
    """As a run keeps it: with plain lists of values, from wherever those came."""
    values = space.values()
    changes: dict[str, object] = {"parameters": values, "points": [], "together": []}
    spec = spec.model_copy(update=changes | dict.fromkeys(["table", "sample", "follows"]))
    spec.check_names()
    if spec.job_folders and spec.job_folders.id:
        try:
            render_text(spec.job_folders.id, {name: of[0] for name, of in values.items()})
        except ValueError as error:
            raise SpecIssue(str(error), ("job_folders", "id")) from None
    if rest := space.rest_of_row(baseline_values(spec)):
        return spec.model_copy(update={"baseline": {**(spec.baseline or {}), **rest}})
    return spec


def _with_folders(spec: Sweep, base: Path) -> Sweep:
    if not (folders := spec.job_folders):
        return spec
    try:
        directory = str(input_files.expand_path(folders.directory, base))
    except ValueError as error:
        raise SpecIssue(str(error), ("job_folders",)) from None
    return spec.model_copy(update={"job_folders": JobFolders(directory=directory, id=folders.id)})


def _with_login(config: BackendConfig, blocks: BlockSource, base: Path) -> BackendConfig:
    """A run keeps its own copy of an SSH block, and finds the configuration from any directory."""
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
