"""The list of backends. A new one is its folder and a line in `BACKENDS`.

docs/internals/adding-a-backend.md has the steps.

A folder has two modules that are found by their names:

| Module | Defines | Imported |
|---|---|---|
| `config.py` | `CONFIG`, a subclass of `BackendConfig` | Whenever a spec is read |
| `backend.py` | `connect`, which returns a `Backend` | Only when the scheduler is needed |

A spec cannot be checked without its backend's keys, so this is the one module above `core` that
`core` imports. Hence neither it nor any `config.py` may import more than `core` as it is loaded.
base.py says what a backend must do.
"""

from pkgutil import resolve_name
from typing import Any

from prefect_sweep.core.errors import SpecIssue, suggest
from prefect_sweep.core.spec.backend import BackendConfig

# Each backend's `type`, with its folder.
BACKENDS = {
    "local": "prefect_sweep.backends.local",
    "slurm": "prefect_sweep.backends.slurm",
    "htcondor": "prefect_sweep.backends.htcondor",
    "ray": "prefect_sweep.backends.ray",
}
DEFAULT_BACKEND = "local"


def config_classes() -> dict[str, type[BackendConfig]]:
    """Every backend's config, by its type."""
    return {kind: resolve_name(f"{folder}.config:CONFIG") for kind, folder in BACKENDS.items()}


def to_backend(item: object, context: object = None) -> BackendConfig | str:
    """Reads a type's name, a mapping or a block. A saved block's `type/name` stays text."""
    if isinstance(item, str) and "/" in item:
        return item
    classes = config_classes()
    fields = _fields_of(item, classes)
    kind = str(fields.get("type", DEFAULT_BACKEND))
    if kind not in classes:
        raise SpecIssue(f"unknown backend `{kind}`; {suggest(kind, classes)}", ("type",))
    if "type" not in fields:
        _refuse_keys_of_other_backends(fields, classes)
    return classes[kind].model_validate(fields, context=context)


def without_secrets(item: Any, key: str) -> Any:
    """Masks any backend's secrets in an unchecked value, such as a flow's parameter `key`."""
    for config in config_classes().values():
        item = config.without_secrets(item, key)
    return item


def _fields_of(item: object, classes: dict[str, type[BackendConfig]]) -> dict[str, Any]:
    """Returns the keys of a backend that was given as a type's name, a mapping or a block."""
    if isinstance(item, str):
        return {"type": item}
    if isinstance(item, dict):
        return item
    for kind, config in classes.items():
        if isinstance(item, config.settings):
            return config.fields_of_block(item) | {"type": kind}
    raise ValueError("must be a type such as `slurm`, a mapping, or a block's `type/name`")


def _refuse_keys_of_other_backends(
    fields: dict[str, Any], classes: dict[str, type[BackendConfig]]
) -> None:
    """Raises SpecIssue if a backend without a `type` has a key that only other types know.

    A `partition` there is not a typing mistake, but a forgotten `type: slurm`.
    """
    for key in sorted(fields.keys() - classes[DEFAULT_BACKEND].model_fields.keys()):
        kinds = [
            f"`type: {kind}`" for kind, config in classes.items() if key in config.model_fields
        ]
        if kinds:
            advice = f"the default backend is {DEFAULT_BACKEND}; add {' or '.join(kinds)}"
            raise SpecIssue(advice, (key,))
