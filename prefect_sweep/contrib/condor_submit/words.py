"""Splits the values of `arguments` and `environment`. A wrong one raises ValueError.

Each has two syntaxes. A value in double quotes has the new one: spaces separate its words, single
quotes keep a word together, and a quote that is doubled stands for itself. In the old one nothing
groups words. Spaces separate arguments there, and semicolons separate variables.
"""

import re

_WORD = re.compile(r"(?:'(?:[^']|'')*'|[^ \t'])+")
_QUOTED = re.compile(r"'((?:[^']|'')*)'")


def arguments(text: str) -> list[str]:
    if text.startswith('"'):
        return _new_syntax(text)
    if re.search(r'(?<!\\)"', text):
        raise ValueError('write a double quote as \\", or put the whole value in double quotes')
    return re.findall(r"[^ \t]+", text.replace('\\"', '"'))


def environment(text: str) -> dict[str, str]:
    entries = _new_syntax(text) if text.startswith('"') else re.findall(r"[^;\s][^;]*", text)
    variables = {}
    for entry in entries:
        name, equals, value = entry.partition("=")
        if not equals or not name:
            raise ValueError("write each variable as NAME=VALUE")
        variables[name] = value
    return variables


def _new_syntax(text: str) -> list[str]:
    if not re.fullmatch(r'"(?:[^"]|"")*+"', text):
        raise ValueError('must end with its closing double quote; write one inside it as ""')
    if text.count("'") % 2:
        raise ValueError("has a single quote that is not closed")
    words = _WORD.findall(text[1:-1].replace('""', '"'))
    return [_QUOTED.sub(lambda match: match[1].replace("''", "'"), word) for word in words]
