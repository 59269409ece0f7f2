"""Turns a function and its objects into what a recipe says of them: a manifest and snapshots.

node/PROTOCOL.md describes the manifest, which `call.py` follows on the node.
"""

import importlib.util
import io
import marshal
import sys
import zipfile
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import cloudpickle

from prefect_sweep.core.errors import SpecIssue, UsageError
from prefect_sweep.core.points.expansion import Staging
from prefect_sweep.core.spec.backend import BackendConfig, ClusterSettings, ssh_of
from prefect_sweep.core.spec.sweep import Sweep
from prefect_sweep.core.units import parse_size
from prefect_sweep.core.values import Parameters, Value, show
from prefect_sweep.node import script_files
from prefect_sweep.node.pickles import PickleFiles, Piece
from prefect_sweep.node.scripts.call import COMPANION
from prefect_sweep.planning.function_parts import WHOLE, part_hashes
from prefect_sweep.planning.pickling import Pickled, pickle_object
from prefect_sweep.settings import read_settings

_WRAPPING = 2**16  # bytes of `fetch_limit` that are left for a value's header


@cache
def _runtime() -> Piece:
    """A zip file with our cloudpickle and pickled.py, compiled, so that a node needs neither."""
    folder = Path(cloudpickle.__file__).parent
    sources = {f"cloudpickle/{file.stem}": file.read_text() for file in sorted(folder.glob("*.py"))}
    sources[COMPANION] = script_files.source("pickled.py")
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as zipped:
        for name, source in sources.items():
            code = marshal.dumps(compile(source, f"{name}.py", "exec", dont_inherit=True), 2)
            # After the version, a compiled file has twelve bytes about a source that is not here.
            compiled = importlib.util.MAGIC_NUMBER + bytes(12) + code
            zipped.writestr(zipfile.ZipInfo(f"{name}.pyc"), compiled)
    return Piece.of(packed.getvalue())


def files_of(objects: Iterable[Pickled]) -> PickleFiles:
    """Lays these objects out in snapshots, with what a node needs to load them."""
    pieces = [piece for each in objects for piece in (*each.streams, *each.buffers)]
    return PickleFiles(pieces, alone=[_runtime()] if pieces else [])


def base_manifest(config: BackendConfig) -> dict[str, Any]:
    """The part of a manifest that every function has: how large a value it may return."""
    size = read_settings().max_result_size
    largest, limit = parse_size(size) * 2**20, f"PREFECT_SWEEP_MAX_RESULT_SIZE, {size}"
    if isinstance(config, ClusterSettings) and (ssh_of(config) or config.transfers_files):
        fetched = parse_size(config.fetch_limit) * 2**20 - _WRAPPING
        if fetched < largest:
            largest, limit = fetched, f"`fetch_limit`, {config.fetch_limit}"
    return {"largest": largest, "limit": limit}


def staged(
    staging: Staging, files: PickleFiles, function: Pickled | None, objects: Mapping[str, Pickled]
) -> Staging:
    """Adds a pickled function and pickled values, by their parameters' names, to a staging."""
    if function is None and not objects:
        return staging
    runtime = files.addresses[_runtime().digest].snapshot
    snapshots = {runtime}

    def stored(pickled: Pickled) -> dict[str, object]:
        streams = [files.addresses[piece.digest] for piece in pickled.streams]
        buffers = [files.addresses[piece.digest] for piece in pickled.buffers]
        snapshots.update(address.snapshot for address in (*streams, *buffers))
        return {"streams": streams, "buffers": buffers}

    manifest = {
        **(staging.manifest or {}),
        "python": sys.implementation.cache_tag,
        "runtime": runtime,
        "objects": {name: stored(pickled) for name, pickled in objects.items()},
    }
    identity = [staging.source or "", *(f"{n}={objects[n].fingerprint}" for n in sorted(objects))]
    if function:
        manifest["function"] = stored(function)
        identity.append(function.fingerprint)
    return replace(
        staging,
        manifest=manifest,
        pickles=sorted(snapshots),
        source=" ".join(identity),
        file_counts=staging.file_counts | dict.fromkeys(sorted(snapshots), 1),
    )


class SweepPickles:
    """A spec's callable and the objects among its values, each pickled once for all its points."""

    def __init__(self, spec: Sweep) -> None:
        """Raises SpecIssue for one that cannot be pickled."""
        self.function = None
        self.part_hashes: dict[str, str] = {}
        if callable(spec.function):
            self.function = _pickled(spec.function, spec.function_name or "", "function")
            self.part_hashes = part_hashes(spec.function) | {WHOLE: self.function.fingerprint}
        self._values: dict[tuple[str, Value], Pickled] = {
            (name, label): _pickled(item, f"{name}={show(label)}", "parameters", name)
            for name, known in spec.objects.by_label.items()
            for label, item in known.items()
        }
        self._all = [*filter(None, [self.function]), *self._values.values()]
        self.files = files_of(self._all)

    @property
    def modules(self) -> Collection[str]:
        """The top-level modules that any of them needs."""
        return frozenset().union(*(pickled.modules for pickled in self._all))

    def staged(self, staging: Staging, parameters: Parameters) -> Staging:
        """The staging of the point that has these values."""
        if not self._all:
            return staging
        objects = {key[0]: self._values[key] for key in parameters.items() if key in self._values}
        return staged(staging, self.files, self.function, objects)


def _pickled(item: object, name: str, *location: str) -> Pickled:
    try:
        return pickle_object(item, name)
    except UsageError as error:
        raise SpecIssue(str(error), location) from None
