"""Finds the files that a spec's globs match in an attempt's directory."""

import fnmatch
import glob
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from prefect_sweep.core.expansion import Recipe
from prefect_sweep.node.layout import ELSEWHERE, WORK
from prefect_sweep.node.untrusted import read_end


def matching_paths(wanted: Sequence[tuple[str, str]]) -> list[list[str]]:
    """For each attempt's directory and glob: the sorted matches, relative to its `work`."""
    return [
        sorted(glob.glob(pattern, root_dir=Path(attempt, WORK), recursive=True))
        for attempt, pattern in wanted
    ]


def have_outputs(attempts: Sequence[tuple[Recipe, str]]) -> list[bool]:
    """For each recipe and attempt's directory: whether every glob of `outputs` has a match."""
    return [has_outputs(recipe, attempt) for recipe, attempt in attempts]


def has_outputs(recipe: Recipe, attempt: str) -> bool:
    work = Path(attempt, WORK)
    elsewhere = []
    with suppress(OSError):
        elsewhere = read_end(Path(attempt, ELSEWHERE), Path(attempt).parent, 2**22).splitlines()
    return work.is_dir() and all(
        any(glob.iglob(pattern, root_dir=work, recursive=True))
        or fnmatch.filter(elsewhere, str(Path(pattern.replace("**/", "*"))))
        for pattern in recipe.outputs
    )
