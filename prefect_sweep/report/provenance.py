"""Where a run's results came from, for the report and the JSON: its spec, commit and software."""

import io
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from enum import Enum

import yaml
from pydantic import BaseModel, SecretStr
from pydantic.fields import FieldInfo

from prefect_sweep.core.credentials import HIDDEN, hide_in_urls, is_credential_name
from prefect_sweep.core.provenance import MODULES, PATH, Commit
from prefect_sweep.core.spec.backend import BackendConfig
from prefect_sweep.core.spec.measuring import Metric
from prefect_sweep.core.spec.sweep import Input, Sweep
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import Value, plain
from prefect_sweep.core.wording import count, printable
from prefect_sweep.store.history import Origin

_MOST_VALUES = 10  # of one fact
# A section that states only this key can be written as the key's value.
_SHORT_FORMS: Mapping[type, str] = {Input: "path", Metric: "regex", BackendConfig: "type"}
# The keys that hold variables or headers.
_VARIABLES = ("env", "env_vars", "headers", "metadata")


def spec_as_written(plan: StoredPlan) -> dict[str, object]:
    """Returns a run's spec as a user would write it, as JSON's types and without its defaults.

    A run keeps only each parameter's values. So `together`, `points`, `table`, `sample` and
    `follows` appear as the lists of values that they gave.

    A secret appears as its reference, such as `{env: TOKEN}`. A report is made to be passed on, so
    a password in a URL and a plain variable that is named like a credential are hidden too.
    """
    spec = _stated(plan, Sweep.model_fields)
    spec["parameters"] = {
        name: [_plain_value(value) for value in values]
        for name, values in plan.parameters.items()
        if name not in plan.searched
    }
    if not spec["parameters"]:
        del spec["parameters"]
    if plan.search:
        spec["search"] = plan.search.model_dump(mode="json", exclude_defaults=True)
    if plan.baseline:
        spec["baseline"] = plain(plan.baseline)
    return spec


def _plain_value(value: Value) -> object:
    return plain({"value": value})["value"]


def _stated(model: BaseModel, fields: Mapping[str, FieldInfo]) -> dict[str, object]:
    """Returns those of a model's keys whose values differ from their defaults in `fields`."""
    found = {}
    for name, field in fields.items():
        if name not in type(model).model_fields:
            continue
        value = getattr(model, name)
        if value != field.get_default(call_default_factory=True):
            found[field.alias or name] = _written(value, name)
    return found


def _written(item: object, key: str = "") -> object:
    """Returns the value of `key` as JSON's types."""
    if isinstance(item, BaseModel):
        return _section(item)
    if isinstance(item, dict):
        return {
            name: HIDDEN if _is_credential(key, name, value) else _written(value, name)
            for name, value in item.items()
        }
    if isinstance(item, list | tuple):
        return [_written(part) for part in item]
    if isinstance(item, SecretStr):
        return HIDDEN
    if isinstance(item, Enum):
        return item.value
    return hide_in_urls(item) if isinstance(item, str) else item


def _is_credential(key: str, name: object, value: object) -> bool:
    """Whether an item of the mapping under `key` is plain text with a name such as API_TOKEN."""
    return key in _VARIABLES and isinstance(value, str) and is_credential_name(str(name))


def _section(section: BaseModel) -> object:
    """Returns a section's stated keys, or its short form."""
    keys = _stated(section, type(section).model_fields)
    if isinstance(section, BackendConfig):
        keys = {"type": section.type, **keys}
    for kind, main_key in _SHORT_FORMS.items():
        if isinstance(section, kind) and list(keys) == [main_key]:
            return keys[main_key]
    return keys


class _SpecDumper(yaml.SafeDumper):
    """Writes a text of several lines as a block, as a script is written in a spec."""

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def spec_yaml(plan: StoredPlan) -> str:
    """Returns `spec_as_written` as YAML, with each short list or mapping on one line."""
    node = _SpecDumper(io.StringIO(), default_flow_style=None, sort_keys=False).represent_data(
        spec_as_written(plan)
    )
    assert isinstance(node, yaml.MappingNode)
    node.flow_style = False
    return str(yaml.serialize(node, Dumper=_SpecDumper, allow_unicode=True, width=110))


def date(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M} UTC"


def facts(origin: Origin, latest_call: Commit | None) -> list[tuple[str, str]]:
    """Returns a name and a text for a run's commit and dates, and for its jobs' software.

    `latest_call` is the commit at which the spec was last run, whether or not that started a job.
    """
    found = [("commit", _commit(origin.commit))]
    if latest_call and latest_call != origin.commit:
        found.append(("last called at", _commit(latest_call)))
    found.append(("started", date(origin.started_at)))
    found.append(("ended", date(origin.finished_at) if origin.finished_at else "not yet"))
    return [*found, *_software(origin)]


def _commit(commit: Commit | None) -> str:
    if commit is None:
        return "none is known"
    return f"{commit.id}, dirty: with uncommitted changes" if commit.dirty else commit.id


def _software(origin: Origin) -> Iterator[tuple[str, str]]:
    """Yields each value of each fact. One that not all jobs had comes with their number."""
    for fact, jobs_by_value in origin.facts.items():
        if fact == PATH and len(jobs_by_value) == 1:
            continue  # it is long, and matters only where it differs
        for value, jobs in jobs_by_value.most_common(_MOST_VALUES):
            name = fact if jobs == origin.succeeded else f"{fact} ({count(jobs, 'job')})"
            text = value.replace(":", " ") if fact == MODULES else value
            yield name, printable(text).strip() or "none"
        if len(jobs_by_value) > _MOST_VALUES:
            yield fact, f"... and {len(jobs_by_value) - _MOST_VALUES:,} more"
