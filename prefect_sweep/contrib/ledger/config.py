"""The config file: how ids and logs read, and which ledger a job belongs in."""

import os
import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from prefect_sweep.contrib.ledger import files
from prefect_sweep.core.errors import SpecError, SpecIssue
from prefect_sweep.core.spec import document
from prefect_sweep.core.spec.fields import Section, Texts

TIMESTAMP = r"\d{4}-\d\d-\d\d_\d\d:\d\d:\d\d"
ID_PATTERN = rf"(?P<group>.+)_(?P<environment>[^_]+-v\d+)_{TIMESTAMP}(?:_restore_{TIMESTAMP})*"
RUN_ID_PATTERN = r"""Run ID:\s*['"`]?(\w(?:[\w./:+-]*\w)?)"""
# The reader of YAML words these for a spec.
_REWORDED = {
    "a spec is a mapping of keys, at least `command: ...`": "must hold keys, such as `rules:`",
    "a file holds one sweep": "a config is one document",
}


def _compile(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise ValueError(f"`{pattern}` is not a regular expression: {error}") from None


def _id_pattern(pattern: str) -> str:
    if not {"group", "environment"} <= _compile(pattern).groupindex.keys():
        raise ValueError("must capture both (?P<group>...) and (?P<environment>...)")
    return pattern


def _run_id_pattern(pattern: str) -> str:
    if not _compile(pattern).groups:
        raise ValueError(r"must capture the run id in brackets, like 'Run ID: (\w+)'")
    return pattern


def _rewrites(rewrites: dict[str, str | None]) -> dict[str, str | None]:
    for pattern, replacement in rewrites.items():
        try:
            _compile(pattern).sub(replacement or "", "")
        except (re.error, IndexError, ValueError) as error:
            raise SpecIssue(str(error), (pattern,)) from None
    return rewrites


Word = Annotated[str, Field(min_length=1)]


class IdRules(Section):
    """How a job's group, environment and run id are found."""

    id_pattern: Annotated[str, AfterValidator(_id_pattern)] = ID_PATTERN
    run_id_pattern: Annotated[str, AfterValidator(_run_id_pattern)] = RUN_ID_PATTERN
    log_lines: int = Field(default=50, ge=1)
    environments: Texts = Field(default_factory=list)
    rewrites: Annotated[dict[str, str | None], AfterValidator(_rewrites)] = Field(
        default_factory=dict
    )

    def rewrite(self, group: str) -> str:
        for pattern, replacement in self.rewrites.items():
            group = re.sub(pattern, replacement or "", group)
        return group


class Condition(Section):
    """Holds for a job if each of its keys does."""

    id_contains: Word | None = None
    id_lacks: Word | None = None
    entrypoint_contains: Word | None = None
    entrypoint_lacks: Word | None = None
    any: "list[Condition]" = Field(default_factory=list)
    all: "list[Condition]" = Field(default_factory=list)

    @model_validator(mode="after")
    def _tests_something(self) -> Self:
        if not any(getattr(self, key) for key in Condition.model_fields):
            raise ValueError(f"needs at least one of {', '.join(Condition.model_fields)}")
        return self

    def holds(self, job_id: str, entrypoint: str) -> bool:
        tests = (
            (self.id_contains, job_id, True),
            (self.id_lacks, job_id, False),
            (self.entrypoint_contains, entrypoint, True),
            (self.entrypoint_lacks, entrypoint, False),
        )
        return (
            all((part in text) == expected for part, text, expected in tests if part)
            and all(each.holds(job_id, entrypoint) for each in self.all)
            and (not self.any or any(each.holds(job_id, entrypoint) for each in self.any))
        )


class Rule(Condition):
    ledger: Word


class Config(IdRules):
    rules: list[Rule] = Field(default_factory=list)
    default: Word | None = None
    ignore: Condition | None = None
    ledgers: dict[str, IdRules | None] = Field(default_factory=dict)

    def destinations(self) -> list[Path]:
        named = [*(rule.ledger for rule in self.rules), self.default]
        return [Path(name) for name in named if name]

    def route(self, job_id: str, entrypoint: str) -> Path | None:
        matching = (rule.ledger for rule in self.rules if rule.holds(job_id, entrypoint))
        name = next(matching, self.default)
        return Path(name) if name else None

    def reading_for(self, ledger: Path) -> IdRules:
        """A ledger's own keys replace the general ones, except that its rewrites come on top."""
        keys = {key: getattr(self, key) for key in IdRules.model_fields}
        for name, own in self.ledgers.items():
            if own and files.resolve(Path(name)) == files.resolve(ledger):
                general = {k: v for k, v in keys["rewrites"].items() if k not in own.rewrites}
                keys |= {key: getattr(own, key) for key in own.model_fields_set}
                keys["rewrites"] = general | own.rewrites
        return IdRules.model_construct(**keys)


def load_config(path: Path) -> Config:
    """In the result, the ledgers' paths no longer depend on where the config is."""
    text = files.LINE_BREAK.sub("\n", files.read(path, "the config").text)
    if not re.search(r"(?m)^\s*(?!---\s*$)[^#\s]", text):
        return Config()
    try:
        written = document.parse(text, str(path))
    except SpecError as error:
        message = str(error)
        for old, new in _REWORDED.items():
            message = message.replace(old, new)
        raise SpecError(message) from None

    def locate(name: str) -> str:
        return str(path.parent / os.path.expanduser(name))

    with written.locating():
        config = Config.model_validate(written.data)
    return config.model_copy(
        update={
            "rules": [r.model_copy(update={"ledger": locate(r.ledger)}) for r in config.rules],
            "default": config.default and locate(config.default),
            "ledgers": {locate(name): own for name, own in config.ledgers.items()},
        }
    )
