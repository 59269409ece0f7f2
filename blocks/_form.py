"""Shapes a block's form in Prefect's UI, which is drawn from the block's JSON Schema."""

from typing import Any, ClassVar

# Settings that few users change.
_LAST = ("poll_interval", "max_outage", "grace", "fetch_limit")
_OPTIONAL_SECTIONS = {"ssh", "workers"}
_SPELLINGS = {"qos": "QoS", "cpus": "CPUs", "gpus": "GPUs"}


class Form:
    """Comes before `Block` among a block's bases. It labels every field, and puts them in order."""

    _usual_fields: ClassVar[tuple[str, ...]] = ()  # the form leads with these

    @classmethod
    def model_json_schema(cls, *args: Any, **kwargs: Any) -> dict[str, Any]:
        schema: dict[str, Any] = super().model_json_schema(*args, **kwargs)  # type: ignore[misc]
        fields = schema["properties"]
        rest = sorted(fields, key=lambda name: name in _LAST)
        for position, name in enumerate(dict.fromkeys([*cls._usual_fields, *rest])):
            fields[name]["position"] = position
        # The V1 UI opens a field at its first form, and would save a section that is left empty.
        for name in fields.keys() & _OPTIONAL_SECTIONS:
            fields[name]["anyOf"].sort(key=lambda form: form.get("type") != "null")
        # Pydantic gives no title to a field that holds a model, and the UI then shows "Field".
        for model in (schema, *schema.get("definitions", {}).values()):
            for name, field in model.get("properties", {}).items():
                field.setdefault("title", name.replace("_", " ").title())
                field["title"] = _SPELLINGS.get(name, field["title"])
        return schema
