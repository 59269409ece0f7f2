"""The config file: how ids and logs read, and which ledger a job belongs in."""

import os
import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from prefect_sweep.contrib.ledger import files
from prefect_sweep.core.errors import SpecIssue
from prefect_sweep.core.lines import LINE_BREAK
from prefect_sweep.core.spec import document
from prefect_sweep.core.spec.fields import Section, Texts

TIMESTAMP = r"\d{4}-\d\d-\d\d_\d\d:\d\d:\d\d"
ID_PATTERN = rf"(?P<group>.+)_(?P<environment>[^_]+-v\d+)_{TIMESTAMP}(?:_restore_{TIMESTAMP})*"
RUN_ID_PATTERN = r"""Run ID:\s*['"`]?(\w(?:[\w./:+-]*\w)?)"""
_CONFIG_FILE = document.FileKind(
    not_a_mapping="must hold keys, such as `rules:`",
    several_documents="a config is one document; remove the `---`",
)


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
        """Whether a job with this id and command meets the condition."""
        tests = (
            (self.id_contains, job_id, True),
            (self.id_lacks, job_id, False),
            (self.entrypoint_contains, entrypoint, True),
            (self.entrypoint_lacks, entrypoint, False),
        )
        return (
            all((part in text) == expected for part, text, expected in tests if part)
            and all(condition.holds(job_id, entrypoint) for condition in self.all)
            and (not self.any or any(condition.holds(job_id, entrypoint) for condition in self.any))
        )


# A condition, with the ledger that the jobs which meet it go into.
class Rule(Condition):
    ledger: Word


# The whole file. `ledgers` holds the rules for ids that single ledgers have of their own.
class Config(IdRules):
    rules: list[Rule] = Field(default_factory=list)
    default: Word | None = None
    ignore: Condition | None = None
    ledgers: dict[str, IdRules | None] = Field(default_factory=dict)

    def destinations(self) -> list[Path]:
        """Every ledger that `route` can choose."""
        named = [*(rule.ledger for rule in self.rules), self.default]
        return [Path(name) for name in named if name]

    def route(self, job_id: str, entrypoint: str) -> Path | None:
        """The ledger for a new job: that of the first rule that holds, or else the default."""
        matching = (rule.ledger for rule in self.rules if rule.holds(job_id, entrypoint))
        name = next(matching, self.default)
        return Path(name) if name else None

    def id_rules_for(self, ledger: Path) -> IdRules:
        """The rules for one ledger's ids.

        Its own keys replace the general ones, except that its rewrites are added after them.
        """
        keys = {key: getattr(self, key) for key in IdRules.model_fields}
        for name, own in self.ledgers.items():
            if own and files.resolve(Path(name)) == files.resolve(ledger):
                general = {k: v for k, v in keys["rewrites"].items() if k not in own.rewrites}
                keys |= {key: getattr(own, key) for key in own.model_fields_set}
                keys["rewrites"] = general | own.rewrites
        return IdRules.model_construct(**keys)


def load_config(path: Path) -> Config:
    """Reads a config file. A ledger's relative path in it starts at the file's directory."""
    text = LINE_BREAK.sub("\n", files.read(path, "the config").text)
    if not re.search(r"(?m)^\s*(?!---\s*$)[^#\s]", text):
        return Config()  # the file holds nothing but comments and `---`
    written = document.parse(text, str(path), kind=_CONFIG_FILE)

    def locate(name: str) -> str:
        return str(path.parent / os.path.expanduser(name))

    with written.locating():
        config = Config.model_validate(written.data)
    return config.model_copy(
        update={
            "rules": [r.model_copy(update={"ledger": locate(r.ledger)}) for r in config.rules],
            "default": locate(config.default) if config.default else None,
            "ledgers": {locate(name): own for name, own in config.ledgers.items()},
        }
    )
