"""What a result came from: the commit that was checked out, and the software on the node."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from prefect_sweep.core.masking import Mask
from prefect_sweep.core.values import excerpt

_MOST_SHOWN = 3


class Commit(NamedTuple):
    """The state of the git checkout that holds a spec."""

    id: str
    dirty: bool  # whether a tracked file had changes that were not committed

    @staticmethod
    def stored(commit: str | None, dirty: bool | None) -> "Commit | None":
        """Reads the store's two columns."""
        return Commit(commit, bool(dirty)) if commit else None

    def __str__(self) -> str:
        return f"{self.id[:10]}-dirty" if self.dirty else self.id[:10]


@dataclass(frozen=True)
class Software:
    """What a job found on its node, after `setup`. None stands for what is not known."""

    kernel: str | None = None
    modules: str | None = None  # as in LOADEDMODULES: names, joined by colons
    path: str | None = None
    record: dict[str, str] = field(default_factory=dict)  # the output of each `record` command

    @staticmethod
    def decode(text: str) -> "Software":
        keys = json.loads(text)
        return Software(keys["kernel"], keys["modules"], keys["path"], keys["record"])

    def encode(self) -> str:
        return json.dumps(asdict(self), sort_keys=True)

    def masked(self, mask: Mask, names: Collection[str]) -> "Software":
        """Masks all that a job can choose, and keeps the `record` commands with these names."""
        record = {name: mask.quote(self.record[name]) for name in names if name in self.record}
        if not mask.knows_all_secrets:
            return Software(self.kernel, record=record)
        modules, path = (text and mask.hide(text) for text in (self.modules, self.path))
        return Software(self.kernel and mask.hide(self.kernel), modules, path, record)

    @property
    def module_names(self) -> list[str] | None:
        return None if self.modules is None else [name for name in self.modules.split(":") if name]

    @property
    def facts(self) -> dict[str, str]:
        """Each thing that is known, by its name in messages and reports."""
        facts = {KERNEL: self.kernel, MODULES: self.modules, PATH: self.path}
        facts |= {f"record.{name}": output for name, output in self.record.items()}
        return {name: value for name, value in facts.items() if value is not None}


KERNEL, MODULES, PATH, COMMIT, CPU_MODEL = "kernel", "modules", "PATH", "commit", "CPU model"


def describe_values(fact: str, jobs_by_value: Mapping[str, int]) -> str:
    """Lists the values that one fact has had, by the part in which they differ, for a message."""
    values = sorted(jobs_by_value, key=lambda value: -jobs_by_value[value])
    shown = [
        f"{part} ({jobs_by_value[value]:,})"
        for value, part in zip(values[:_MOST_SHOWN], differing_parts(fact, values), strict=False)
    ]
    return "; ".join(shown) + ("; ..." if len(values) > _MOST_SHOWN else "")


def differing_parts(fact: str, values: Sequence[str]) -> list[str]:
    """Shortens each value to the directories, modules or first line that not all of them have."""
    separator = ":" if fact in (MODULES, PATH) else "\n"
    lists = [value.split(separator) for value in values]
    # Where only the order differs, that shows first at the same place in each list.
    common = set.intersection(*map(set, lists))
    unlike = (at for at, items in enumerate(zip(*lists, strict=False)) if len(set(items)) > 1)
    first_difference = next(unlike, 0)
    parts = []
    for items in lists:
        own = [item for item in items if item and item not in common]
        if all(set(other) == common for other in lists):
            own = [f"{items[first_difference]} first"]
        text = ":".join(own) if separator == ":" else "".join(own[:1])
        parts.append(excerpt(text, 120) or "none")
    return parts
