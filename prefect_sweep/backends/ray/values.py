"""The values in a Ray backend that need more than a type."""

import base64
import re
from typing import Any
from urllib.parse import unquote

from prefect_sweep.core.switches import read_switch

# The statuses of a Ray job that has ended.
FINAL = ("SUCCEEDED", "FAILED", "STOPPED")


def split_password(address: str) -> tuple[str, str | None]:
    """Returns an address without its login, and that login as an Authorization header's value.

    Raises ValueError for a text that is no address.
    """
    match = re.fullmatch(
        r"(\w[\w+.-]*://)?(?:(.*)@)?([\w.:\[\]-]+(?:/[\w./~%-]*)?)", address.strip()
    )
    port = re.search(r":([^:/\]]*)(/|$)", match[3]) if match else None
    if not match or (port and not (port[1].isdigit() and int(port[1]) < 2**16)):
        # The text is not repeated, since it may hold a password.
        raise ValueError("must look like http://head:8265")
    scheme, login, location = match.groups(default="")
    header = None
    if login:
        header = "Basic " + base64.b64encode(unquote(login).encode()).decode()
    return scheme + location.rstrip("/"), header


def to_verify(item: object) -> bool | str:
    """Whether to check a server's certificate, or the path of the authorities to check it by."""
    switch = read_switch(item, digits=True)
    return str(item) if switch is None else switch


def head_address(text: str) -> str:
    """Returns the text if it is the address of a head, or raises ValueError.

    Given anything else, `ray.init` might start a cluster of its own.
    """
    if not re.fullmatch(r"ray://[\w.\[\]:-]+|[\w.\[\]:-]+:[0-9]{1,5}", text):
        raise ValueError("must be the head's host:port or ray://host:port, and not its dashboard")
    return text


def typed_runtime_env(environment: dict[str, Any]) -> dict[str, Any]:
    """Checks a runtime environment, and turns its whole numbers, `true` and `false` into values.

    A spec's scalars are all text, but Ray wants numbers and booleans for some keys. Versions and
    `env_vars` stay text.
    """

    def typed(item: Any) -> Any:
        if isinstance(item, dict):
            return {
                key: value if key.endswith("version") else typed(value)
                for key, value in item.items()
            }
        if item in ("true", "false"):
            return item == "true"
        if isinstance(item, str) and re.fullmatch("-?[0-9]+", item):
            return int(item)
        return item

    if "working_dir" in environment:
        raise ValueError("`working_dir` is made from `inputs`; list your files there")
    variables = environment.get("env_vars") or {}
    if not isinstance(variables, dict):
        raise ValueError("`env_vars` must map names to values")
    result = dict(typed(environment))
    if variables:
        result["env_vars"] = {name: str(value) for name, value in variables.items()}
    return result
