"""Submission ids: where they come from and what they say."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from prefect_sweep.contrib.ledger import files, patterns
from prefect_sweep.contrib.ledger.config import ID_PATTERN, TIMESTAMP, IdRules
from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.core.lines import LINE_BREAK
from prefect_sweep.node.cpu_limit import TooSlow

_LISTS = (".txt", ".list")
# A heading, a rule, a comment or a Markdown fence in a pasted list.
_NOT_AN_ID = re.compile(r"submission[\s_-]?ids?:?|[-=\s]*|#.*|```\w*", re.IGNORECASE)


class Unrecordable(SweepError):
    """One job cannot be entered. The others still can."""


@contextmanager
def matching(key: str) -> Iterator[None]:
    """Raises Unrecordable if the pattern under this key of the config runs out of time."""
    try:
        yield
    except TooSlow:
        raise Unrecordable(
            f"`{key}` took more than {patterns.SECONDS:g} s on it, and was stopped; "
            "avoid a repeat inside a repeat, and begin the pattern with fixed text"
        ) from None


class Section(NamedTuple):
    """The group and the environment under which a job's entry stands in a ledger."""

    group: str
    environment: str


def read_ids(arguments: Sequence[str]) -> list[str] | None:
    """The ids in the arguments and in the files that they name, each once. None means `all`."""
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
    """The ids in a file that has one on each line."""
    lines = LINE_BREAK.split(files.read(path, "the ids in").text)
    for number, line in enumerate(lines, 1):
        # Files that were joined keep their byte order marks, and DOS ends one with Ctrl-Z.
        word = re.sub(r"[\ufeff\u200b\x1a]|\s#.*", "", line).strip().strip("\"',;").strip()
        if _NOT_AN_ID.fullmatch(word):
            continue
        if not word.isprintable():
            raise UsageError(f"{path}:{number}: holds a tab or the like; write one id to a line")
        yield word


def section_of(job_id: str, rules: IdRules, known: Mapping[str, Collection[str]]) -> Section:
    """Reads the group and the environment from a job's id, or raises Unrecordable.

    `known` has the environments of each group in the ledger.
    """
    match = id_parts(job_id, rules)
    if not match:
        usual = rules.id_pattern == ID_PATTERN
        form = "GROUP_ENVIRONMENT-vN_YYYY-MM-DD_HH:MM:SS" if usual else rules.id_pattern
        raise Unrecordable(f"the id does not read {form}; correct it, or set `id_pattern`")
    section = Section(_rewrite(match["group"], rules), match["environment"])
    if rules.id_pattern == ID_PATTERN:
        section = _known_split(f"{match['group']}_{match['environment']}", rules, known) or section
    if not section.group:
        raise Unrecordable(f"the rewrites leave nothing of the group `{match['group']}`")
    return section


def id_parts(job_id: str, rules: IdRules) -> dict[str, str] | None:
    """The `group` and the `environment` that `id_pattern` captures in an id, if it gives both."""
    with matching("id_pattern"):
        parts = patterns.named_groups(rules.id_pattern, job_id)
    return parts if parts and parts["group"] and parts["environment"] else None


def _rewrite(group: str, rules: IdRules) -> str:
    with matching("rewrites"):
        return patterns.rewritten(rules.rewrites, group)


def _known_split(name: str, rules: IdRules, known: Mapping[str, Collection[str]]) -> Section | None:
    """Splits `GROUP_ENVIRONMENT` where that gives names that are in use, if anywhere.

    Both parts may hold `_`. A pair that the ledger has comes first, then a known environment, then
    a known group.
    """
    cuts = [cut for cut, letter in enumerate(name) if letter == "_" and cut > 0]
    splits = [Section(_rewrite(name[:cut], rules), name[cut + 1 :]) for cut in cuts]
    environments = set(rules.environments).union(*known.values())
    choices = [split for split in splits if split.environment in known.get(split.group, ())]
    choices += [split for split in splits if split.environment in environments]
    # A capital begins an environment, or `pbt_lr_Ant-v5` would be `lr_Ant-v5` in a group `pbt`.
    if not splits[-1].environment[0].isupper():
        choices += [split for split in reversed(splits) if split.group in known]
    return next(iter(choices), None)


def is_older(job_id: str, other: str) -> bool:
    """Whether a job was submitted before another, by the times in their ids.

    It is False unless both ids hold a time.
    """
    ours, theirs = (re.findall(TIMESTAMP, text) for text in (job_id, other))
    if not (ours and theirs):
        return False
    return (max(ours), len(ours)) < (max(theirs), len(theirs))
