"""Turns the bytes of a user's file into text."""

import codecs

from prefect_sweep.core.errors import SpecError

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


def encoding_of(start: bytes) -> str:
    """The encoding of a text file that begins with these four bytes."""
    marked = next((encoding for mark, encoding in _MARKS if start.startswith(mark)), None)
    if marked is None and len(start) == 4 and start.count(0) == 2:
        return {(1, 3): "utf-16-le", (0, 2): "utf-16-be"}.get(
            (start.index(0), start.rindex(0)), "utf-8"
        )
    return marked or "utf-8"


def decode_text(data: bytes, source: str) -> str:
    try:
        return data.decode(encoding_of(data[:4])).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SpecError(f"{source}:{line}: is not UTF-8 text; save the file as UTF-8") from None
