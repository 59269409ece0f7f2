"""The sources of points that lie in files: tables and globs."""

import glob
import os
import re
from collections.abc import Collection
from pathlib import Path

from prefect_sweep.core.errors import SpecError, SpecIssue
from prefect_sweep.core.points import tables
from prefect_sweep.core.points.space import Axis
from prefect_sweep.core.points.table_layout import BadTable
from prefect_sweep.core.spec.series import Files
from prefect_sweep.core.spec.sources import Table
from prefect_sweep.core.spec.sweep import Sweep
from prefect_sweep.core.values import Value, spell
from prefect_sweep.files import input_files
from prefect_sweep.files.text import decode_text

# How .xlsx and .ods files, which are zip files, and .xls files begin.
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def matched_files(spec: Sweep, base: Path, skip: Collection[Path]) -> dict[str, dict[Value, Path]]:
    """For each parameter that is a glob: the files, by their names in a job's directory."""
    found: dict[str, dict[Value, Path]] = {}
    for name, series in spec.parameters.items():
        if not isinstance(series, Files):
            continue
        files = found[name] = {}
        try:
            for path in sorted(input_files.matches(series.files, base, skip), key=_natural_order):
                value = spell(input_files.name_of(path, base))
                if (other := files.setdefault(value, path)) != path:
                    raise ValueError(f"{other} and {path} would both appear as `{value}`")
        except (ValueError, OSError) as error:
            raise SpecIssue(str(error), ("parameters", name)) from None
    return found


def is_empty_glob(text: str, base: Path) -> bool:
    """Whether a glob matches nothing, although the folder that it starts in can be read."""
    pattern = os.path.expanduser(os.path.expandvars(text))
    if not glob.has_magic(pattern) or "$" in pattern:  # a variable that is not set stays as it is
        return False
    folder = base / next(part for part in Path(pattern).parents if not glob.has_magic(str(part)))
    can_be_read = os.path.isdir(folder) and os.access(folder, os.R_OK | os.X_OK)
    return can_be_read and not glob.glob(pattern, root_dir=base, recursive=True)


def _natural_order(path: Path) -> list[str | int]:
    """A sort key that compares runs of digits as numbers, so that run2 comes before run10."""
    parts = re.split("([0-9]{1,100})", str(path))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def read_table(table: Table, base: Path, most: int) -> Axis:
    """Reads the spec's `table` as an axis. Raises TooManyRows if it has more than `most` rows."""
    try:
        path = input_files.expand_path(table.path, base)
        with path.open("rb") as file:
            if file.read(4) in _WORKBOOKS:
                raise ValueError(f"{path} is a workbook; save its sheet as CSV UTF-8")
            lines = 0
            while chunk := file.read(2**20):
                lines += chunk.count(b"\n")
                # Not every line is a row, so this only stops a file that is far too long.
                if lines > most + max(most // 2, 100_000):
                    raise tables.TooManyRows
        text = decode_text(path.read_bytes(), str(path))
        names, rows = tables.read(text, table, most)
    except BadTable as error:
        raise SpecError(f"{path}:{error.line}: {error}") from None
    except OSError as error:
        raise SpecIssue(f"cannot read {path}: {error.strerror}", ("table",)) from None
    except ValueError as error:
        raise SpecIssue(str(error), ("table",)) from None
    return Axis.of(names, rows, ("table",))
