"""The inputs that differ from point to point: chosen by a value, rendered, or handed down."""

import glob
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from pydantic import ValidationError

from prefect_sweep.core.errors import SpecIssue
from prefect_sweep.core.placeholders.render import render_percent, render_text
from prefect_sweep.core.spec.sweep import Input, Sweep
from prefect_sweep.core.values import Parameters, Value, label
from prefect_sweep.files import input_files
from prefect_sweep.files.input_files import InputFile
from prefect_sweep.files.text import encoding_of
from prefect_sweep.planning.paths import PathResolver


class OwnInputs:
    def __init__(
        self,
        spec: Sweep,
        places: PathResolver,
        skip: Sequence[Path],
        shared: Sequence[InputFile],
        files: Mapping[str, Mapping[Value, Path]],
        handed_down: Callable[[Parameters], list[InputFile]] | None,
    ) -> None:
        """`files` holds, for each parameter that is a glob, the file behind each value."""
        self._inputs = {at: item for at, item in enumerate(spec.inputs) if item.varies}
        self._places, self._skip, self._files, self._handed_down = places, skip, files, handed_down
        self._shared = {entry.name: entry for entry in shared}
        self._text = cache(_read_template)

    def of(self, parameters: Parameters) -> list[InputFile]:
        found: list[InputFile] = []
        for at, item in self._inputs.items():
            try:
                entries = self._places.find({at: _filled(item, parameters)}, self._skip)
                found += [self._rendered(entry, item, parameters) for entry in entries]
            except (ValueError, OSError) as error:
                said = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
                raise SpecIssue(f"{said} (with {label(parameters)})", ("inputs", at)) from None
        named = {entry.name for entry in found}
        for name, files in self._files.items():
            value = parameters[name]
            if value not in files:
                raise SpecIssue(f"does not match `{value}`", ("parameters", name))
            if Path(str(value)) not in named:  # or `inputs` has said how to bring it
                try:
                    found += input_files.walk(InputFile(Path(str(value)), files[value]), set())
                except ValueError as error:
                    raise SpecIssue(str(error), ("parameters", name)) from None
        found += self._handed_down(parameters) if self._handed_down else []
        return self._without_twins(found)

    def _rendered(self, entry: InputFile, item: Input, parameters: Parameters) -> InputFile:
        if not item.template or entry.source.is_dir():
            return entry
        render = render_percent if item.template == "percent" else render_text
        try:
            text = render(self._text(entry.source), parameters)
        except ValueError as error:
            raise ValueError(f"in {entry.source.name}: {error}") from None
        return replace(entry, content=text.encode(errors="surrogateescape"))

    def _without_twins(self, found: Sequence[InputFile]) -> list[InputFile]:
        own: dict[Path, InputFile] = {}
        for entry in found:
            other = self._shared.get(entry.name) or own.setdefault(entry.name, entry)
            # A template may lie in a folder that is an input too. It then takes its own place.
            if entry.content is not None and other.source == entry.source:
                own[entry.name] = entry
            elif other != entry and not (other.source.is_dir() and entry.source.is_dir()):
                message = f"{entry.source} would appear as `{entry.name}`, like {other.source}"
                raise SpecIssue(message, ("inputs",))
        return [own[name] for name in sorted(own)]


def _filled(item: Input, parameters: Parameters) -> Input:
    name = item.name and render_text(item.name, parameters)
    if item.url:
        return Input(url=render_text(item.url, parameters))
    text = item.path or ""
    alone = bool(re.fullmatch(r"\{\{[^{}]*\}\}", text))

    def literal(value: str) -> str:
        """A value names a file as it stands: it is no pattern, no variable and no way up."""
        parts = Path(value).parts
        if (alone and parts[-1:] in ((), ("..",))) or (".." in parts and not alone):
            raise ValueError(f"the value `{value}` cannot name an input")
        escaped = glob.escape(value).replace("$", "[$]").replace("~", "[~]")
        if item.link and escaped != value:
            raise ValueError(f"the name of a linked input cannot hold any of `*?[$~`: {value}")
        return escaped

    return item.model_copy(update={"path": render_text(text, parameters, literal), "name": name})


def _read_template(path: Path) -> str:
    """Bytes that are not UTF-8 pass through as they are."""
    data = path.read_bytes()
    text = data.decode(encoding_of(data[:4]), "surrogateescape").removeprefix("\ufeff")
    if "\0" in text:
        raise ValueError("it is not a text file, so it cannot be a template")
    return text.replace("\r\n", os.linesep)
