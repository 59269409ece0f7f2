"""Reads a spec from a file, a mapping or a Sweep, with the changes that a call asks for."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from prefect_sweep.backends.registry import DEFAULT_BACKEND, to_backend, without_secrets
from prefect_sweep.core.errors import SpecError, SpecIssue, UsageError, suggest
from prefect_sweep.core.spec import document
from prefect_sweep.core.spec.document import Document
from prefect_sweep.core.spec.objects import FROM_A_FILE, VALUE_KEYS, as_typed
from prefect_sweep.core.spec.sweep import LONGEST_NAME, Sweep
from prefect_sweep.core.units import parse_size
from prefect_sweep.files.text import decode_text
from prefect_sweep.planning.spec_file import SpecFile, describe
from prefect_sweep.settings import read_settings

Spec = str | os.PathLike[str] | Mapping[str, Any] | Sweep
# Finds a saved block by `type/name`. The upper layers pass it in.
BlockSource = Callable[[str], object]


def read_spec(
    source: Spec, blocks: BlockSource, backend: object, overrides: Sequence[str]
) -> tuple[Sweep, Document, SpecFile | None]:
    """Reads and validates a spec, without looking for the files that it names.

    It returns the spec, the document that knows each key's line, and the file if there is one.
    Overrides of the backend's keys are applied last, so that they can change a saved block's.
    """
    written, file = _read(source)
    if backend is not None:
        _replace_backend(written, backend)
    with written.locating():
        _override(written, [item for item in overrides if not item.startswith("backend.")])
        saved = written.data.get("backend")
        if isinstance(saved, str) and "/" in saved:
            written.data["backend"] = blocks(saved)
        if adjustments := [item for item in overrides if item.startswith("backend.")]:
            written.data["backend"] = _backend_as_mapping(written)
            _override(written, adjustments)
        return (
            Sweep.model_validate(written.data, context=FROM_A_FILE if file else None),
            written,
            file,
        )


def name_of(source: Spec, overrides: Sequence[str]) -> str:
    """A label for a spec that has not been checked yet, and may not even be readable."""
    with suppress(UsageError):
        written, file = _read(source)
        _override(written, [item for item in overrides if item.startswith("name=")])
        return str(written.data.get("name") or (file.path.stem if file else "sweep"))[:LONGEST_NAME]
    return "sweep"


def _read(source: Spec) -> tuple[Document, SpecFile | None]:
    """The unchecked data of a spec, and its file if it has one."""
    if isinstance(source, Sweep):
        # A dump has only labels of objects, and leaves the backend's secrets out.
        keys = source.objects.restored(source.model_dump(mode="json"))
        whole = {"function": source.function, "backend": source.backend}
        return Document("spec", keys | whole), None
    if isinstance(source, Mapping):
        return Document("spec", dict(source)), None
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"a spec is a path, a mapping or a Sweep, not {type(source).__name__}")
    path = Path(os.path.abspath(os.path.expanduser(source)))
    settings = read_settings()
    most = parse_size(settings.max_spec_size) * 2**20
    try:
        with path.open("rb") as file:
            data = file.read(most + 1)
    except OSError as error:
        beside = [other.name for other in path.parent.glob("*.y*ml")]
        hint = f"; {suggest(path.name, beside)}" if beside and not path.exists() else ""
        raise SpecError(f"cannot read the spec {path}: {error.strerror}{hint}") from None
    if len(data) > most:
        raise SpecError(
            f"{source}: is larger than {settings.max_spec_size}. Put long lists of points in a "
            "`table`, or raise PREFECT_SWEEP_MAX_SPEC_SIZE."
        )
    text = decode_text(data, os.fspath(source))
    written = document.parse(text, os.fspath(source), settings.max_spec_values)
    return written, describe(path, written.data)


def _backend_as_mapping(written: Document) -> object:
    """The backend as a mapping, so that single keys of a block can be overridden."""
    item = written.data.get("backend") or DEFAULT_BACKEND
    try:
        config = item if isinstance(item, dict) else to_backend(item)
    except ValueError as error:
        raise SpecIssue(str(error), ("backend",)) from None
    return config if isinstance(config, dict | str) else dict(config)


def _replace_backend(written: Document, backend: object) -> None:
    """Applies `--backend`. Naming the type that the spec has already keeps its settings."""
    present = written.data.get("backend")
    if isinstance(present, dict):
        kind = present.get("type", DEFAULT_BACKEND)
    else:
        kind = getattr(present, "type", None)
    if kind != backend:
        written.override("backend", backend, "--backend")


def _holds_secret(key: str, value: object) -> bool:
    """Whether `--set` gives a backend's secret itself, and not a reference to it."""
    parts = key.split(".")
    if parts[0] != "backend" or len(parts) > 3:
        return False
    # The value of any one header is as secret as a token.
    is_header = len(parts) == 3 and parts[1] == "headers"
    return bool(without_secrets(value, "token" if is_header else parts[-1]) != value)


def _override(written: Document, overrides: Sequence[str]) -> None:
    """Applies each `KEY=VALUE` of `--set` to the document."""
    for item in overrides:
        key, equals, text = item.partition("=")
        if not equals or not key:
            raise UsageError(f"--set {item}: write KEY=VALUE, as in resources.memory=4GB")
        value = document.parse_value(key, text)
        if _holds_secret(key, value):
            raise UsageError(
                f"--set {key}: options are recorded, so they cannot hold a secret. "
                "Use Ray's own variables, a block, or {env: NAME}."
            )
        if key not in Sweep.model_fields and key in (written.data.get("parameters") or {}):
            raise UsageError(f"--set {item}: to set a parameter, write parameters.{item}")
        if key.partition(".")[0] in VALUE_KEYS:
            value = as_typed(value)
        written.override(key, value, f"--set {key}")
