"""The inputs that differ from point to point.

Those are the inputs with a placeholder in their path, templates, the files that a parameter's glob
matches, and the outputs of a followed sweep's point.
"""

import glob
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from prefect_sweep.core.errors import SpecIssue
from prefect_sweep.core.placeholders.render import has_placeholder, render_percent, render_text
from prefect_sweep.core.points.expansion import Staging
from prefect_sweep.core.spec.sweep import Input, Sweep
from prefect_sweep.core.values import Parameters, Value, label
from prefect_sweep.files import input_files
from prefect_sweep.files.input_files import InputFile
from prefect_sweep.planning.paths import PathResolver

Template = bool | Literal["percent"]  # an input's `template`


class OwnInputs:
    """Lists the inputs that one point has besides those that all points share."""

    def __init__(
        self,
        spec: Sweep,
        paths: PathResolver,
        skip: Sequence[Path],
        shared: Sequence[InputFile],
        files: Mapping[str, Mapping[Value, Path]],
        earlier_outputs: Callable[[Parameters], list[InputFile]] | None,
    ) -> None:
        """Takes the `shared` inputs too, since a point's own must not clash with them.

        `files` holds, for each parameter that is a glob, the file behind each value.
        """
        self._inputs = {index: item for index, item in enumerate(spec.inputs) if item.varies}
        self._paths = paths
        self._skip = skip
        self._files = files
        self._earlier_outputs = earlier_outputs
        self._shared = {entry.name: entry for entry in shared}
        self._text = cache(_read_template)

    @property
    def exist(self) -> bool:
        """Whether any point can have inputs of its own."""
        return bool(self._inputs or self._files or self._earlier_outputs)

    def of(self, parameters: Parameters) -> list[InputFile]:
        """One point's own inputs, sorted by name, with its templates rendered."""
        if not self.exist:
            return []
        return self._find(parameters, partial(rendered, parameters=parameters, read=self._text))

    def as_written(self, parameters: Parameters) -> tuple[list[InputFile], dict[str, Template]]:
        """The same with no template rendered, and the kind of each template by its name."""
        templates: dict[str, Template] = {}

        def note(entry: InputFile, kind: Template) -> InputFile:
            if not kind or entry.source.is_dir():
                return entry
            templates[str(entry.name)] = kind
            return replace(entry, content=entry.source.read_bytes())

        return self._find(parameters, note), templates

    def template_hashes(self) -> dict[str, str]:
        """A short hash of each template whose path is the same for all points."""
        hashes = {}
        for index, item in self._inputs.items():
            if item.template and not has_placeholder(item.path):
                as_named = item.model_copy(update={"name": None})
                for entry in self._paths.find({index: as_named}, self._skip):
                    hashes[f"the template `{entry.name}`"] = input_files.fingerprint(entry)[:12]
        return hashes

    def _find(
        self, parameters: Parameters, fill: Callable[[InputFile, Template], InputFile]
    ) -> list[InputFile]:
        found: list[InputFile] = []
        for index, item in self._inputs.items():
            try:
                entries = self._paths.find({index: _filled(item, parameters)}, self._skip)
                found += [fill(entry, item.template) for entry in entries]
            except (ValueError, OSError) as error:
                cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
                raise SpecIssue(f"{cause} (with {label(parameters)})", ("inputs", index)) from None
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
        if self._earlier_outputs:
            found += self._earlier_outputs(parameters)
        return self._without_duplicates(found)

    def _without_duplicates(self, found: Sequence[InputFile]) -> list[InputFile]:
        """Drops what is listed twice or is shared, and refuses two files under one name."""
        own: dict[Path, InputFile] = {}
        for entry in found:
            other = self._shared.get(entry.name) or own.setdefault(entry.name, entry)
            # A template may lie in a folder that is an input too. Its rendering then replaces it.
            if entry.content is not None and other.source == entry.source:
                own[entry.name] = entry
            elif other != entry and not (other.source.is_dir() and entry.source.is_dir()):
                message = f"{entry.source} would appear as `{entry.name}`, like {other.source}"
                raise SpecIssue(message, ("inputs",))
        return [own[name] for name in sorted(own)]


def _filled(item: Input, parameters: Parameters) -> Input:
    """The input with a point's values filled into its path, URL and name."""
    name = render_text(item.name, parameters) if item.name else None
    if item.url:
        return Input(url=render_text(item.url, parameters))
    text = item.path or ""
    is_whole_path = bool(re.fullmatch(r"\{\{[^{}]*\}\}", text))

    def literal(value: str) -> str:
        """Escapes a value, so that in a path it is no glob, no variable and no `~`."""
        parts = Path(value).parts
        has_no_name = not parts or parts[-1] == ".."
        # A value that is the whole path may lead anywhere, but one inside a path may not lead up.
        if (is_whole_path and has_no_name) or (not is_whole_path and ".." in parts):
            raise ValueError(f"the value `{value}` cannot name an input")
        escaped = glob.escape(value).replace("$", "[$]").replace("~", "[~]")
        if item.link and escaped != value:
            raise ValueError(f"the name of a linked input cannot hold any of `*?[$~`: {value}")
        return escaped

    return item.model_copy(update={"path": render_text(text, parameters, literal), "name": name})


def _read_template(path: Path) -> str:
    """A template's text, with this system's line ends. Bytes that are not UTF-8 pass through."""
    data = path.read_bytes()
    text = data.decode(json.detect_encoding(data), "surrogateescape")
    if "\0" in text:
        raise ValueError("it is not a text file, so it cannot be a template")
    return text.replace("\r\n", os.linesep)


def rendered(
    entry: InputFile,
    kind: Template,
    parameters: Parameters,
    read: Callable[[Path], str] = _read_template,
) -> InputFile:
    """The entry with its placeholders filled in, if it is a file and its input is a template."""
    if not kind or entry.source.is_dir():
        return entry
    render = render_percent if kind == "percent" else render_text
    try:
        text = render(read(entry.source), parameters)
    except ValueError as error:
        raise ValueError(f"in {entry.source.name}: {error}") from None
    return replace(entry, content=text.encode(errors="surrogateescape"))


def with_own_inputs(staging: Staging, own: list[InputFile]) -> Staging:
    """The staging of a point that has these inputs besides the shared ones."""
    if not own:
        return staging
    digest = input_files.digest(own)
    assert digest
    name = f"own-{digest[:2]}/{digest}"
    return replace(
        staging,
        own_inputs=name,
        file_counts=staging.file_counts | {name: input_files.count_files(own)},
        links=staging.links | input_files.links(own),
        urls=staging.urls | input_files.urls(own),
    )
