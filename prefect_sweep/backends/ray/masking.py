"""Finds Ray's secrets in specs and options as the user wrote them."""

import re
from typing import Any

from prefect_sweep.backends.ray.values import masked_address


def masked(item: Any, key: str = "backend") -> Any:
    """Returns a value as the user gave it, with `***` for each of Ray's secrets in it.

    It masks the parameters that Prefect records for a flow run. And `--set` refuses any value that
    it would change, so a change here also changes what the command line accepts.

    `key` says what the value is: a `spec`, a `backend`, its `address`, `token` or `headers`, or
    `overrides` of the form `key=value`.
    """
    if isinstance(item, list | tuple) and key in ("spec", "overrides"):
        return [masked(element, key) for element in item]
    if isinstance(item, str) and key == "overrides":
        # A token or header that is not a reference, or a whole backend that may hold one.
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
        return masked_address(item)
    return "***" if key == "token" and isinstance(item, str | int) else item
