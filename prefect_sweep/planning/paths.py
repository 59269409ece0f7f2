"""Where the paths of a spec lie: on this machine or, over SSH, on the cluster."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from prefect_sweep.backends.base import Unreachable
from prefect_sweep.backends.transport import remote_paths
from prefect_sweep.backends.transport.routes import connection_to
from prefect_sweep.backends.transport.ssh import Connection
from prefect_sweep.core.errors import SpecIssue
from prefect_sweep.core.points.expansion import Staging
from prefect_sweep.core.spec.backend import BackendConfig, ssh_of
from prefect_sweep.core.spec.sweep import Input, Sweep, is_url
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.files import input_files
from prefect_sweep.planning import function_source
from prefect_sweep.planning.pickled_calls import base_manifest

_REMOTE_WORKDIR = "~/.prefect-sweep/jobs"


@contextmanager
def _blaming(*location: str) -> Iterator[None]:
    """Turns a ValueError in the block into a SpecIssue at this key of the spec."""
    try:
        yield
    except ValueError as error:
        raise SpecIssue(str(error), location) from None


class PathResolver:
    """Makes a spec's paths absolute, by asking the cluster for those that lie behind SSH."""

    def __init__(self, config: BackendConfig, base: Path, offline: bool) -> None:
        """`offline` lets a spec be looked at while its cluster cannot be reached."""
        self._config = config
        self._base = base
        self._offline = offline
        ssh = ssh_of(config)
        self._connection = connection_to(ssh) if ssh else None

    def _path(self, text: str, must_exist: bool = False) -> Path:
        """The absolute form of a path that jobs use, on the machine where they run."""
        if not self._connection:
            path = input_files.expand_path(text, self._base)
            if must_exist and not path.exists():
                raise ValueError(f"{path} does not exist")
            return path
        return self._ask(remote_paths.existing if must_exist else remote_paths.expand, text)

    def _ask(self, question: Callable[[Connection, str], Path], text: str) -> Path:
        """Asks the cluster for a path. Offline, no answer leaves the path as it was typed."""
        assert self._connection
        try:
            return question(self._connection, text)
        except Unreachable:
            if self._offline:
                return Path(text)
            raise

    def workdirs(self, default: Path) -> tuple[Path, Path | None]:
        """The local directory for runs and, over SSH, the one on the cluster that it mirrors."""
        stated = self._config.workdir
        with _blaming("backend", "workdir"):
            if self._connection:
                return default, self._path(stated or _REMOTE_WORKDIR)
            workdir = self._path(stated) if stated else default
            return workdir, None

    def inputs(self, spec: Sweep | StoredPlan, skip: Sequence[Path]) -> list[input_files.InputFile]:
        """The inputs that all points share, with a function's module if it lies beside the spec."""
        inputs = list(spec.inputs)
        function = spec.function
        if isinstance(function, str) and (module := function_source.beside(function, self._base)):
            inputs.append(Input(path=module.name))
        return self.find(
            {index: item for index, item in enumerate(inputs) if not item.varies}, skip
        )

    def find(
        self, inputs: Mapping[int, Input], skip: Sequence[Path]
    ) -> list[input_files.InputFile]:
        """Lists the files of these inputs. Over SSH, links and programs are the cluster's."""
        on_cluster = self._on_cluster if self._connection else None
        return input_files.find(inputs, self._base, skip, on_cluster)

    def _on_cluster(self, item: Input) -> Path:
        if item.program:
            return self._ask(remote_paths.program, item.program)
        return self._path(item.path or "", must_exist=True)

    def staging(self, spec: Sweep, entries: Sequence[input_files.InputFile]) -> Staging:
        """What every job needs on its node besides the snapshot, given the shared inputs."""
        function = spec.function
        module = None
        if isinstance(function, str) and not function_source.beside(function, self._base):
            module = function_source.installed_digest(function)
        sources = [part for part in (module, self._config.node_environment) if part]
        manifest = None
        if function:
            manifest = base_manifest(self._config)
            manifest["metrics"] = list(dict.fromkeys([*spec.metrics, spec.compare]))
        if manifest and spec.repeat_as:
            manifest["repeat_as"] = spec.repeat_as
            sources.append(f"repeat_as {spec.repeat_as}")
        return Staging(
            python=os.path.dirname(sys.executable)
            if function and self.is_same_python(spec)
            else None,
            manifest=manifest,
            source=" ".join(sources) or None,
            links=input_files.links(entries),
            urls=input_files.urls(entries),
            has_programs=any(item.program for item in spec.inputs),
            container=self._path_or_url("container", spec.container, must_exist=True),
            destination=self._path_or_url("destination", spec.destination, must_exist=False),
        )

    def is_same_python(self, spec: Sweep) -> bool:
        """Whether the jobs use the Python that runs this, unless `setup` chooses another."""
        return self._config.shares_python and not (self._connection or spec.container)

    def _path_or_url(self, key: str, text: str | None, must_exist: bool) -> str | None:
        with _blaming(key):
            return text if not text or is_url(text) else str(self._path(text, must_exist))
