"""The texts that a sweep's jobs are made from: its keys, its templates and its scripts."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

from prefect_sweep.core.errors import Location
from prefect_sweep.core.placeholders.render import has_placeholder
from prefect_sweep.core.points.space import Space
from prefect_sweep.core.spec.backend import BackendConfig
from prefect_sweep.core.spec.fields import Secret
from prefect_sweep.core.spec.sweep import Sweep
from prefect_sweep.core.values import show
from prefect_sweep.files.input_files import InputFile
from prefect_sweep.planning.own_inputs import OwnInputs, Template

# These limits keep the warnings quick, however large the sweep and its inputs are.
_MOST_POINTS = 100
_MOST_FILES = 20
_FIRST_BYTES = 2**16

_FILE_NAME = re.compile(r"[\w./+-]+")
# A script may name itself in a message on its usage, or keep a copy of itself with its results.
_RUNS_NO_FILE = re.compile(r"(?<![\w./-])(echo|printf|cp) [^\n;&|`(]*")


class JobTexts:
    """Finds those texts for a spec whose parameters have been resolved."""

    def __init__(
        self, spec: Sweep, space: Space, base: Path, shared: Sequence[InputFile], own: OwnInputs
    ) -> None:
        """`base` is the spec's directory, and `shared` holds the inputs that all points get."""
        self._spec, self._space, self._base = spec, space, base
        self._shared, self._own = shared, own

    @cached_property
    def shell(self) -> dict[Location, str]:
        """The keys that bash runs, in the order in which it does."""
        spec = self._spec
        texts: dict[Location, str | None] = {
            **{("setup", index): item for index, item in enumerate(spec.setup)},
            ("build",): spec.build,
            **{("record", name): text for name, text in spec.record.items()},
            ("command",): spec.command,
            ("validate",): spec.validation,
        }
        return {location: text for location, text in texts.items() if text}

    @cached_property
    def keys(self) -> dict[Location, str]:
        """Every key that reaches a job with its placeholders filled in."""
        spec = self._spec
        assert isinstance(spec.backend, BackendConfig)
        options = spec.backend.option_templates()
        texts: dict[Location, str | None] = {
            **self.shell,
            **{("env", name): show(v) for name, v in spec.env.items() if not isinstance(v, Secret)},
            **{("resources", name): text for name, text in spec.resources.model_dump().items()},
            **{("backend", "options", name): text for name, text in options.items()},
            **{("outputs", index): text for index, text in enumerate(spec.outputs)},
            **{("metrics", name, "file"): metric.file for name, metric in spec.metrics.items()},
        }
        for index, item in enumerate(spec.inputs):
            texts["inputs", index] = item.path or item.url
            texts["inputs", index, "as"] = item.name
        return {location: text for location, text in texts.items() if text}

    def templates(self) -> set[tuple[str, Template]] | None:
        """The text and the kind of each input that is a template.

        Returns None if they cannot all be read, or if too many points have their own.
        """
        items = [item for item in self._spec.inputs if item.template]
        if not items:
            return set()
        differ = any(has_placeholder(item.path) for item in items)
        if not self._space.is_allowed or (differ and self._space.size > _MOST_POINTS):
            return None
        found = set()
        try:
            for point in islice(self._space.points({}), None if differ else 1):
                entries, kinds = self._own.as_written(point)
                found |= {
                    (_decoded(entry.content), kinds[str(entry.name)])
                    for entry in entries
                    if entry.content and str(entry.name) in kinds
                }
        except ValueError:  # making the point will report it
            return None
        return found

    @cached_property
    def named_files(self) -> dict[tuple[Location, str], str]:
        """The start of each file that the shell text names, such as a script that it runs.

        Each is listed by the key that names it and by its own name. A point's own inputs count as
        named by the command, since a placeholder stands for them there.
        """
        own = self._inputs_of_first_point()
        inputs = {entry.name.name: entry for entry in [*self._shared, *own] if not entry.url}
        files: dict[Path, tuple[Location, str]] = {}
        for location, text in self.shell.items():
            for word in dict.fromkeys(
                _FILE_NAME.findall(_RUNS_NO_FILE.sub("", without_comments(text)))
            ):
                entry = inputs.get(word.rpartition("/")[2])
                with suppress(OSError):  # a word can be too long for a file's name
                    path = entry.source if entry else self._base / word
                    if path.is_file():
                        files.setdefault(path, (location, str(entry.name) if entry else word))
        for entry in own:
            if entry.copied and entry.source.is_file():
                files.setdefault(entry.source, (("command",), str(entry.name)))
        return {key: _start_of(path) for path, key in islice(files.items(), _MOST_FILES)}

    def _inputs_of_first_point(self) -> list[InputFile]:
        if self._space.is_allowed and self._own.exist:
            with suppress(ValueError):  # making the point will report it
                return self._own.as_written(next(self._space.points({})))[0]
        return []


def without_comments(script: str) -> str:
    """Shell text without its comments, in which the name of a file means nothing."""
    return re.sub(r"(?m)(?:^|[ \t])#.*", "", script)


def _start_of(path: Path) -> str:
    """The start of a text file. It is empty for any other, and for one that cannot be read."""
    # A file in /proc has the size 0, and reading one may never end.
    with suppress(OSError):
        if size := path.stat().st_size:
            with path.open("rb") as file:
                text = _decoded(file.read(min(size, _FIRST_BYTES)))
            return "" if "\0" in text else text
    return ""


def _decoded(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), "replace")
