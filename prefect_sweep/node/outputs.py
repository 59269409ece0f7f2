"""Finds the files that a spec's globs match in an attempt's directory.

The node's own matcher does that (scripts/outputs.sh), so a glob means the same here as there.
"""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.points.expansion import Recipe
from prefect_sweep.node import script_files
from prefect_sweep.node.layout import ELSEWHERE, WORK
from prefect_sweep.node.untrusted import open_from_node

# One bash takes this many globs, and gets this many seconds for them.
_AT_ONCE, _SECONDS = 500, 120
_LONGEST_LISTING = 2**22


def matching_paths(wanted: Sequence[tuple[str, str]]) -> list[list[str]]:
    """For each attempt's directory and glob: the sorted matches, relative to its `work`."""
    return _matches([(os.path.join(attempt, WORK), pattern) for attempt, pattern in wanted])


def have_outputs(attempts: Sequence[tuple[Recipe, str]]) -> list[bool]:
    """For each recipe and attempt's directory: whether every glob of `outputs` has a match."""
    wanted = [(attempt, pattern) for recipe, attempt in attempts for pattern in recipe.outputs]
    absent = [pair for pair, found in zip(wanted, matching_paths(wanted), strict=True) if not found]
    missing = set(absent) - _matched_elsewhere(absent)
    return [
        Path(attempt, WORK).is_dir()
        and missing.isdisjoint((attempt, pattern) for pattern in recipe.outputs)
        for recipe, attempt in attempts
    ]


def has_outputs(recipe: Recipe, attempt: str) -> bool:
    """Returns what `have_outputs` does, for a single attempt."""
    return have_outputs([(recipe, attempt)])[0]


def elsewhere_listing(names: Iterable[str]) -> bytes:
    """Returns the content of `elsewhere.txt`, which lists the files that did not come back.

    It has a line for each name, with its backslashes and line breaks escaped.
    """
    lines = (name.replace("\\", "\\\\").replace("\n", "\\n") + "\n" for name in names)
    return os.fsencode("".join(lines))


def _names_elsewhere(attempt: str) -> list[str]:
    """Reads an attempt's `elsewhere.txt`, without names that would lead out of `work`."""
    try:
        with open_from_node(Path(attempt, ELSEWHERE), Path(attempt).parent) as file:
            lines = os.fsdecode(file.read(_LONGEST_LISTING)).split("\n")[:-1]
    except OSError:
        return []
    escapes = {"\\n": "\n", "\\\\": "\\"}
    names = (re.sub(r"\\[n\\]", lambda match: escapes[match[0]], line) for line in lines)
    return [name for name in names if not os.path.isabs(name) and ".." not in Path(name).parts]


def _matched_elsewhere(wanted: Sequence[tuple[str, str]]) -> set[tuple[str, str]]:
    """Returns the pairs of attempt and glob that match a file which did not come back.

    The matcher needs real files, so empty ones are made for it in a temporary directory.
    """
    listed = {attempt: _names_elsewhere(attempt) for attempt, _ in wanted}
    wanted = [(attempt, pattern) for attempt, pattern in wanted if listed[attempt]]
    if not wanted:
        return set()
    with tempfile.TemporaryDirectory() as scratch:
        stand_ins = {attempt: Path(scratch, str(index)) for index, attempt in enumerate(listed)}
        for attempt, names in listed.items():
            for path in (stand_ins[attempt] / name for name in names):
                with suppress(OSError, ValueError):  # no file could have had that name
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.touch()
        found = _matches([(str(stand_ins[attempt]), pattern) for attempt, pattern in wanted])
    return {pair for pair, paths in zip(wanted, found, strict=True) if paths}


def _matches(wanted: Sequence[tuple[str, str]]) -> list[list[str]]:
    """Returns the matches for each directory and glob. A plain name needs no process for that."""
    globs = [pair for pair in dict.fromkeys(wanted) if re.search(r"[*?[]", pair[1])]
    found: dict[tuple[str, str], list[str]] = {}
    for start in range(0, len(globs), _AT_ONCE):
        some = globs[start : start + _AT_ONCE]
        found.update(zip(some, _ask_bash(some), strict=True))
    for directory, name in set(wanted) - found.keys():
        found[directory, name] = [name] if os.path.exists(f"{directory}/{name}") else []
    return [found[pair] for pair in wanted]


def _ask_bash(wanted: Sequence[tuple[str, str]]) -> list[list[str]]:
    """Runs the node's matcher once, and returns the sorted matches for each directory and glob."""
    asked = "".join(f"{directory}\0{pattern}\0" for directory, pattern in wanted)
    try:
        answer = subprocess.run(
            ["bash", "-p", "-c", script_files.source("outputs.sh") + "print_matches"],
            input=os.fsencode(asked),
            env={"PATH": os.pathsep.join([*os.get_exec_path(), os.defpath])},
            capture_output=True,
            timeout=_SECONDS,
            check=True,
            start_new_session=True,
        )
    except (OSError, subprocess.SubprocessError) as error:
        slow = isinstance(error, subprocess.TimeoutExpired)
        why = f"it took over {_SECONDS}s" if slow else "`bash` is not on PATH, or does not work"
        raise SweepError(f"cannot look for `{wanted[0][1]}` in {wanted[0][0]}: {why}") from None
    found: list[list[str]] = [[]]
    for path in os.fsdecode(answer.stdout).split("\0")[:-1]:
        if path:
            found[-1].append(path)
        else:
            found.append([])
    return [sorted(set(paths)) for paths in found[:-1]]
