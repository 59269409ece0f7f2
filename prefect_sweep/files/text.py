"""Turns the bytes of a user's file into text."""

import json

from prefect_sweep.core.errors import SpecError
from prefect_sweep.core.lines import line_at


def decode_text(data: bytes, source: str) -> str:
    """The text of a UTF-8, UTF-16 or UTF-32 file, without its byte order mark.

    Raises SpecError, with `source` and the line, for bytes that are none of those.
    """
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding, "replace")
        line = line_at(before, len(before))
        raise SpecError(f"{source}:{line}: is not UTF-8 text; save the file as UTF-8") from None
