"""Submission ids: where they come from and what they say."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from prefect_sweep.contrib.ledger import files
from prefect_sweep.contrib.ledger.config import ID_PATTERN, TIMESTAMP, IdRules
from prefect_sweep.core.errors import SweepError, UsageError

_LISTS = (".txt", ".list")
_NOT_AN_ID = re.compile(r"submission[\s_-]?ids?:?|[-=\s]*|#.*|```\w*", re.IGNORECASE)


class Unrecordable(SweepError):
    """One job cannot be entered. The others still can."""


class Section(NamedTuple):
    group: str
    environment: str


def read_ids(arguments: Sequence[str]) -> list[str] | None:
    """Each id once, or None for all that the cluster has."""
    if not arguments:
        raise UsageError("name the jobs: submission ids, a .txt or .list file of them, or `all`")
    if "all" in arguments:
        if len(arguments) > 1:
            raise UsageError("`all` stands alone; give either it or ids")
        return None
    ids: list[str] = []
    for argument in arguments:
        if argument.lower().endswith(_LISTS):
            ids += _listed_in(Path(os.path.expanduser(argument)))
        elif os.path.isfile(argument):
            raise UsageError(f"{argument}: the name of a file of ids must end in .txt or .list")
        elif not argument.strip():
            raise UsageError("one of the ids is empty")
        else:
            ids.append(argument.strip())
    return list(dict.fromkeys(ids))


def _listed_in(path: Path) -> Iterator[str]:
    lines = files.LINE_BREAK.split(files.read(path, "the ids in").text)
    for number, line in enumerate(lines, 1):
        # Files that were joined keep their byte order marks, and DOS ends one with Ctrl-Z.
        word = re.sub(r"[\ufeff\u200b\x1a]|\s#.*", "", line).strip().strip("\"',;").strip()
        if _NOT_AN_ID.fullmatch(word):
            continue
        if not word.isprintable():
            raise UsageError(f"{path}:{number}: holds a tab or the like; write one id to a line")
        yield word


def section_of(job_id: str, reading: IdRules, known: Mapping[str, Collection[str]]) -> Section:
    """`known` has the environments of each group in the ledger."""
    match = re.fullmatch(reading.id_pattern, job_id)
    if not match or not match["group"] or not match["environment"]:
        usual = reading.id_pattern == ID_PATTERN
        form = "GROUP_ENVIRONMENT-vN_YYYY-MM-DD_HH:MM:SS" if usual else reading.id_pattern
        raise Unrecordable(f"the id does not read {form}; correct it, or set `id_pattern`")
    place = Section(reading.rewrite(match["group"]), match["environment"])
    if reading.id_pattern == ID_PATTERN:
        place = _known_split(job_id[: match.end("environment")], reading, known) or place
    if not place.group:
        raise Unrecordable(f"the rewrites leave nothing of the group `{match['group']}`")
    return place


def _known_split(
    name: str, reading: IdRules, known: Mapping[str, Collection[str]]
) -> Section | None:
    """Both parts may hold `_`, so only the names in use can tell where the group ends."""
    cuts = [at for at, letter in enumerate(name) if letter == "_" and at]
    splits = [Section(reading.rewrite(name[:at]), name[at + 1 :]) for at in cuts]
    environments = set(reading.environments).union(*known.values())
    choices = [split for split in splits if split.environment in known.get(split.group, ())]
    choices += [split for split in splits if split.environment in environments]
    # A capital begins an environment, or `pbt_lr_Ant-v5` would be `lr_Ant-v5` in a group `pbt`.
    if not splits[-1].environment[0].isupper():
        choices += [split for split in reversed(splits) if split.group in known]
    return next(iter(choices), None)


def is_older(job_id: str, other: str) -> bool:
    """False unless both ids say when they were submitted."""
    ours, theirs = (re.findall(TIMESTAMP, each) for each in (job_id, other))
    return bool(ours and theirs) and (max(ours), len(ours)) < (max(theirs), len(theirs))
