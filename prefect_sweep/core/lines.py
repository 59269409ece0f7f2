"""The lines of a text, whichever system saved it."""

import re

LINE_BREAK = re.compile(r"\r\n|\r|\n")


def line_at(text: str, position: int) -> int:
    """The number, from 1, of the line that holds the character at `position`."""
    return len(LINE_BREAK.findall(text, 0, position)) + 1
