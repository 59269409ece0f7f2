"""The values in a Ray backend that need more than a type."""

import base64
import re
from typing import Any
from urllib.parse import unquote

_TRUTH = {"true": True, "1": True, "false": False, "0": False}

# The statuses of a Ray job that has ended.
FINAL = ("SUCCEEDED", "FAILED", "STOPPED")


def split_password(address: str) -> tuple[str, str | None]:
    """The address without its login, and that login as the value of an Authorization header."""
    match = re.fullmatch(
        r"(\w[\w+.-]*://)?(?:(.*)@)?([\w.:\[\]-]+(?:/[\w./~%-]*)?)", address.strip()
    )
    port = re.search(r":([^:/\]]*)(/|$)", match[3]) if match else None
    if not match or (port and not (port[1].isdigit() and int(port[1]) < 2**16)):
        # The text is not repeated, since it may hold a password.
        raise ValueError("must look like http://head:8265")
    login = match[2] and "Basic " + base64.b64encode(unquote(match[2]).encode()).decode()
    return f"{match[1] or ''}{match[3].rstrip('/')}", login or None


def to_verify(item: object) -> bool | str:
    """Whether to check a server's certificate, or the path of the authorities to check it by."""
    return _TRUTH.get(str(item).lower(), str(item))


def head_address(text: str) -> str:
    """Given anything else, `ray.init` might start a cluster of its own."""
    if not re.fullmatch(r"ray://[\w.\[\]:-]+|[\w.\[\]:-]+:[0-9]{1,5}", text):
        raise ValueError("must be the head's host:port or ray://host:port, and not its dashboard")
    return text


def typed_runtime_env(environment: dict[str, Any]) -> dict[str, Any]:
    """A spec's scalars are all text, but Ray wants numbers and switches in some places."""

    def typed(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: v if key.endswith("version") else typed(v) for key, v in item.items()}
        if isinstance(item, str) and re.fullmatch("-?[0-9]+|true|false", item):
            return item == "true" if item.isalpha() else int(item)
        return item

    if "working_dir" in environment:
        raise ValueError("`working_dir` is made from `inputs`; list your files there")
    variables = environment.get("env_vars") or {}
    if not isinstance(variables, dict):
        raise ValueError("`env_vars` must map names to values")
    texts = {name: str(value) for name, value in variables.items()}
    return dict(typed(environment)) | ({"env_vars": texts} if texts else {})


def masked(item: Any, key: str = "backend") -> Any:
    """A backend, or a spec that holds one, without the secrets that were written as values."""
    if isinstance(item, list | tuple) and key in ("spec", "overrides"):
        return [masked(each, key) for each in item]
    if isinstance(item, str) and key == "overrides":
        secret = re.match(
            r"backend\.(token|headers)[^=]*=(?!\{(env|block):)|backend=(?=.*(token|headers|@))",
            item,
        )
        if secret:
            return f"{secret[0]}***"
        name, _, value = item.partition("=")
        if name.strip() == "backend.address":
            return f"{name}={masked(value, 'address')}"
        return re.sub(r"(?<=://)[^/]*@", "***@", item)
    if isinstance(item, dict) and key in ("spec", "backend"):
        return {name: masked(value, name) for name, value in item.items()}
    if isinstance(item, dict) and key == "headers":
        return {name: masked(value, "token") for name, value in item.items()}
    if isinstance(item, str) and key == "address":
        # As in `split_password`, a login reaches to the last `@` and may hold a slash.
        return re.sub(r"\A(\s*\w[\w+.-]*://)?.*@", r"\1***@", item, flags=re.DOTALL)
    return "***" if key == "token" and isinstance(item, str | int) else item
