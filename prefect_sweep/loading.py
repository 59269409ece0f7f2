"""Reads a spec from a file, a mapping or a Sweep, and checks all of it before anything runs."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prefect_sweep.backends import snapshot
from prefect_sweep.backends.environment import capture
from prefect_sweep.backends.places import Places
from prefect_sweep.core import document
from prefect_sweep.core.backend_config import SSH, BackendConfig, RayConfig, to_backend, to_ssh
from prefect_sweep.core.document import Document
from prefect_sweep.core.errors import Mistake, SpecError, UsageError, suggest
from prefect_sweep.core.expansion import Point, Staging, count_jobs, grid, make_point
from prefect_sweep.core.ray_config import masked
from prefect_sweep.core.spec import LONGEST_NAME, Sweep
from prefect_sweep.core.values import Parameters, to_value
from prefect_sweep.filesystem import encoding_of
from prefect_sweep.input_warnings import input_warnings
from prefect_sweep.settings import read_settings

Spec = str | os.PathLike[str] | Mapping[str, Any] | Sweep
# Finds a saved block by `type/name`. The upper layers pass it in.
BlockSource = Callable[[str], object]

_LARGEST_SPEC = 16 * 2**20


@dataclass(frozen=True)
class Plan:
    """A spec that has been checked, with all that it leaves to its surroundings filled in."""

    spec: Sweep
    name: str
    backend: BackendConfig
    document: Document
    path: Path | None
    workdir: Path
    remote_workdir: Path | None
    staging: Staging
    entries: list[snapshot.Entry]
    inputs: str | None
    environment: dict[str, str]
    warnings: list[str]
    arguments: list[str]  # those with which the command line would make the same plan, if it can

    def point(self, parameters: Parameters) -> Point:
        with self.document.locating():
            passed = {name: self.environment[name] for name in self.spec.pass_env}
            return make_point(
                self.spec, self.backend, parameters, self.inputs, passed, self.staging
            )

    def remote_of(self, directory: Path) -> str | None:
        """The directory on the cluster that a run's own mirrors."""
        remote = self.remote_workdir
        return str(remote.joinpath(*directory.parts[-2:])) if remote else None

    def points(self) -> Iterator[Point]:
        most = read_settings().max_sweep_size
        if (count := count_jobs(self.spec)) > most:
            message = f"expands to {count:,} jobs; to allow more than {most:,}, raise "
            raise SpecError(self.document.describe((), message + "PREFECT_SWEEP_MAX_SWEEP_SIZE"))
        return map(self.point, grid(self.spec))

    def one_point(self, given: Mapping[str, object]) -> Point:
        """The point with these values. A parameter that has only one may be left out."""
        known = self.spec.parameters
        for name in given.keys() - known.keys():
            raise UsageError(f"`{name}` is not a parameter of {self.name}; {suggest(name, known)}")
        parameters = {}
        for name, values in known.items():
            if name not in given and len(values) > 1:
                raise UsageError(f"give a value for the parameter `{name}` of {self.name}")
            try:
                parameters[name] = to_value(given.get(name, values[0]))
            except ValueError as error:
                raise UsageError(f"the value of `{name}` {error}") from None
        return self.point(parameters)


def load(
    source: Spec,
    blocks: BlockSource,
    backend: object = None,
    overrides: Sequence[str] = (),
    *,
    offline: bool = False,
) -> Plan:
    written, path = _read(source)
    if backend is not None:
        _replace_backend(written, backend)
    base = path.parent if path else Path.cwd()
    with written.locating():
        _override(written, [item for item in overrides if not item.startswith("backend.")])
        if isinstance(saved := written.data.get("backend"), str) and "/" in saved:
            written.data["backend"] = blocks(saved)
        if adjustments := [item for item in overrides if item.startswith("backend.")]:
            written.data["backend"] = _backend_fields(written)
            _override(written, adjustments)
        spec = Sweep.model_validate(written.data)
        assert not isinstance(spec.backend, str)
        config = _with_login(spec.backend, blocks, base)
        if isinstance(config, RayConfig):
            config = _settled(config, base)
        spec = spec.model_copy(update={"backend": config})
        name = spec.name or (
            path.stem if path else _name_after(spec.command or spec.function or "")
        )
        if not name.isprintable() or len(name) > LONGEST_NAME:
            raise Mistake("the file's name cannot serve as the sweep's; add `name: ...`")
        home, places = read_settings().home, Places(config, base, offline)
        workdir, remote_workdir = places.workdirs(home / "jobs")
        entries = places.inputs(spec, (home, workdir, workdir / slug(name)))
        staging = places.staging(spec, entries)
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
        path=path,
        workdir=workdir,
        remote_workdir=remote_workdir,
        staging=staging,
        entries=entries,
        inputs=snapshot.digest(entries),
        environment=environment,
        warnings=input_warnings(spec, written, base, entries),
        arguments=arguments,
    )


def _with_login(config: BackendConfig, blocks: BlockSource, base: Path) -> BackendConfig:
    """A run keeps its own copy of an SSH block, and finds the configuration from any directory."""
    if not (login := getattr(config, "ssh", None)):
        return config
    try:
        ssh = to_ssh(blocks(login) if isinstance(login, str) else login)
        assert isinstance(ssh, SSH)
        if ssh.config:
            if not (file := snapshot.expand_path(ssh.config, base)).exists():
                raise ValueError(f"its config {file} does not exist")
            ssh = ssh.model_copy(update={"config": str(file)})
    except ValueError as error:
        raise Mistake(str(error), ("backend", "ssh")) from None
    return config.model_copy(update={"ssh": ssh})


def _settled(config: RayConfig, base: Path) -> RayConfig:
    from prefect_sweep.backends.ray.credentials import settled  # slow to import

    return settled(config, base)


def name_of(source: Spec, overrides: Sequence[str]) -> str:
    """A label for a spec that has not been checked yet, and may not even be readable."""
    with suppress(UsageError):
        written, path = _read(source)
        _override(written, [item for item in overrides if item.startswith("name=")])
        return str(written.data.get("name") or (path.stem if path else "sweep"))[:LONGEST_NAME]
    return "sweep"


def slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")[:60] or "sweep"


def _name_after(command: str) -> str:
    """Nameless sweeps must not share a name, or each would supersede the other's jobs."""
    return "sweep-" + hashlib.sha256(command.encode()).hexdigest()[:8]


def _read(source: Spec) -> tuple[Document, Path | None]:
    if isinstance(source, Sweep):
        # A dump would leave the backend's secrets out.
        return Document("spec", source.model_dump(mode="json") | {"backend": source.backend}), None
    if isinstance(source, Mapping):
        return Document("spec", dict(source)), None
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"a spec is a path, a mapping or a Sweep, not {type(source).__name__}")
    path = Path(os.path.abspath(os.path.expanduser(source)))
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_SPEC + 1)
    except OSError as error:
        beside = [other.name for other in path.parent.glob("*.y*ml")]
        hint = f"; {suggest(path.name, beside)}" if beside and not path.exists() else ""
        raise SpecError(f"cannot read the spec {path}: {error.strerror}{hint}") from None
    if len(data) > _LARGEST_SPEC:
        raise SpecError(f"{source}: is larger than the {_LARGEST_SPEC >> 20} MB a spec may be")
    try:
        text = data.decode(encoding_of(data[:4])).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SpecError(f"{source}:{line}: is not UTF-8 text; save the file as UTF-8") from None
    return document.parse(text, os.fspath(source)), path


def _backend_fields(written: Document) -> object:
    """The backend as a mapping, so that single keys of a block can be overridden."""
    item = written.data.get("backend") or "local"
    try:
        config = item if isinstance(item, dict) else to_backend(item)
    except ValueError as error:
        raise Mistake(str(error), ("backend",)) from None
    return config if isinstance(config, dict | str) else dict(config)


def _replace_backend(written: Document, backend: object) -> None:
    """Naming the type that the spec has already keeps the spec's settings for it."""
    present = written.data.get("backend")
    kind = (
        present.get("type", "local")
        if isinstance(present, dict)
        else getattr(present, "type", None)
    )
    if kind != backend:
        written.override("backend", backend, "--backend")


def _override(written: Document, overrides: Sequence[str]) -> None:
    for item in overrides:
        key, equals, text = item.partition("=")
        if not equals or not key:
            raise UsageError(f"--set {item}: write KEY=VALUE, as in resources.memory=4GB")
        value, parts = document.parse_value(key, text), key.split(".")
        kind = "token" if parts[1:2] == ["headers"] and parts[2:] else parts[-1]
        if parts[0] == "backend" and len(parts) < 4 and masked(value, kind) != value:
            raise UsageError(
                f"--set {key}: options are recorded, so they cannot hold a secret. "
                "Use Ray's own variables, a block, or {env: NAME}."
            )
        if key not in Sweep.model_fields and key in (written.data.get("parameters") or {}):
            raise UsageError(f"--set {item}: to set a parameter, write parameters.{item}")
        written.override(key, value, f"--set {key}")
