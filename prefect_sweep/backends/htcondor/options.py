"""Turns the `options` of an HTCondor backend into lines of the submit language."""

import re
from collections.abc import Mapping

from prefect_sweep.core.errors import SpecIssue
from prefect_sweep.core.placeholders.render import render_text
from prefect_sweep.core.values import Parameters

# CERN's job flavours, with their limits in seconds.
FLAVOURS: Mapping[str, int] = {
    "espresso": 20 * 60,
    "microcentury": 3600,
    "longlunch": 2 * 3600,
    "workday": 8 * 3600,
    "tomorrow": 86400,
    "testmatch": 3 * 86400,
    "nextweek": 7 * 86400,
}
_RESERVED = {
    "executable|arguments|args|shell|transfer_executable": "`command` says what jobs run",
    "output|error|log|log_xml": "`prefect-sweep logs` shows each job's output",
    "initialdir|initial_dir|iwd": "`workdir` says where jobs' files go",
    "queue|max_idle|max_materialize": "`max_jobs` limits how many jobs are queued",
    "should_transfer_files|when_to_transfer_output": "use `shared_filesystem`",
    "transfer_input_files|preserve_relative_paths": "use `inputs`",
    "transfer_output_files|transfer_output_remaps": "all that a job writes comes back",
    "output_destination": "use `destination`",
    "container_image": "use `container`",
    "max_retries|retry_until|on_exit_remove": "use `retries`",
    r"\+sweeptoken": "it is how jobs are found again after a crash",
}


def option_name(key: str) -> str:
    """Returns a submit command in lower case, or a custom attribute with a leading `+`.

    Raises SpecIssue for any other key, and for one that we set ourselves.
    """
    name = re.sub(r"(?i)^my\.", "+", key)
    if not re.fullmatch(r"\+?[A-Za-z_]\w*", name, re.ASCII):
        raise SpecIssue("write a submit command or a +Attribute, as `name: value`", (key,))
    for names, instead in _RESERVED.items():
        if re.fullmatch(names, name.lower()):
            raise SpecIssue(f"cannot be set: {instead}", (key,))
    return name if name.startswith("+") else name.lower()


def literal(text: str) -> str:
    """Escapes text so that the submit language does not take any of it for a macro."""
    if "$$(" in text:
        raise ValueError("HTCondor would replace `$$(` when the job is matched")
    return text.replace("$", "$(DOLLAR)")


def _in_string(text: str) -> str:
    """Escapes text for the inside of a quoted string."""
    # In a submit file's strings a backslash is special only before a quote.
    return literal(text).replace('"', '\\"')


def _plain(text: str) -> str:
    """Returns text that is safe inside an expression as it is, or raises ValueError."""
    if not re.fullmatch(r"[\w@%+:./-]*", text):
        raise ValueError(
            f"`{text}` would be read as part of an expression; only a word can go here"
        )
    return text


def option_value(name: str, template: str, parameters: Parameters) -> str:
    """Fills in an option's placeholders, so that no parameter's value becomes an expression.

    A custom attribute is quoted as text, unless it is a number, `true` or `false`, or the user has
    put it in quotes or parentheses. Raises ValueError for a value that cannot be made safe.
    """
    if name.startswith("+") and not re.fullmatch(r'".*"|\(.*\)', template):
        text = render_text(template, parameters)
        bare = re.fullmatch(r"(?i)-?(0|[1-9][0-9]*)(\.[0-9]+)?|true|false", text)
        return text if bare else f'"{_in_string(text)}"'
    one_string = re.fullmatch(r'"[^"\\]*"', re.sub(r"\{\{.*?\}\}", "", template))
    escape = _in_string if one_string and name.startswith("+") else _plain
    text = render_text(template, parameters, escape)
    if text.rstrip().endswith("\\"):
        raise ValueError("cannot end in a backslash, which would join it to the next line")
    return text
