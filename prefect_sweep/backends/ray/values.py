"""The values in a Ray backend that need more than a type."""

import base64
import re
from typing import Any, NamedTuple
from urllib.parse import unquote

from prefect_sweep.core.switches import read_switch

# The statuses of a Ray job that has ended.
FINAL = ("SUCCEEDED", "FAILED", "STOPPED")

_SCHEME = r"(?:\w[\w+.-]*://)?"
_HOST = r"(?:[\w.-]+|\[[\w:.]+\])(?::(?P<port>[0-9]{1,5}))?"
_PATH = r"(?:/[\w./~%@:+=,;-]*)?"


class _AddressParts(NamedTuple):
    scheme: str  # with its `://`, or empty
    login: str | None
    location: str  # the host, the port and the path


def _parts_of(address: str) -> _AddressParts:
    """Cuts an address into its parts, without checking them.

    In a URL the login ends before the first slash, and a later `@` belongs to the path, as in
    JupyterHub's `/user/me@lab.org/proxy/8265`. But people leave a slash in a password unescaped.
    So the login reaches to the last `@` if no host stands before the first slash, or if a host with
    a port follows that `@`.
    """
    match = re.fullmatch(f"({_SCHEME})(.*)", address.strip(), re.DOTALL)
    assert match
    scheme, rest = match.groups()
    login, at, host = rest.partition("/")[0].rpartition("@")
    is_url = re.fullmatch(_HOST, host) and not re.search(r"@[^@/]+:[0-9]+(/[^@]*)?\Z", rest)
    if not is_url:
        login, at, _ = rest.rpartition("@")
    return _AddressParts(scheme, login if at else None, rest[len(login + at) :])


def split_password(address: str) -> tuple[str, str | None]:
    """Returns an address without its login, and that login as an Authorization header's value.

    Raises ValueError for a text that is no address.
    """
    scheme, login, location = _parts_of(address)
    match = re.fullmatch(_HOST + _PATH, location)
    if not match or int(match["port"] or 0) >= 2**16:
        # The text is not repeated, since it may hold a password.
        raise ValueError("must look like http://head:8265")
    header = None
    if login:
        header = "Basic " + base64.b64encode(unquote(login).encode()).decode()
    return scheme + location.rstrip("/"), header


def masked_address(address: str) -> str:
    """Returns an address, which need not be valid, with `***` for its login."""
    scheme, login, location = _parts_of(address)
    if not re.fullmatch(_HOST + _PATH, location):
        return re.sub(rf"\A(\s*{_SCHEME}).*@", r"\1***@", address, flags=re.DOTALL)
    return address if login is None else f"{scheme}***@{location}"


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
