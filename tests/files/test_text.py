"""A user's file reads the same in every encoding that editors save it in."""

import pytest

from prefect_sweep.core.errors import SpecError
from prefect_sweep.files.text import decode_text

ENCODINGS = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
MARKS = ["", "\ufeff"]


@pytest.mark.parametrize("mark", MARKS)
@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("text", ["", "name: Zoë 🙂\r\n"])
def test_the_text_comes_back_without_its_mark(text, encoding, mark):
    assert decode_text((mark + text).encode(encoding), "f") == text


@pytest.mark.parametrize("mark", MARKS)
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_bytes_that_are_no_text_are_named_by_their_line(encoding, mark):
    data = f"{mark}a\nb\n\udc00\nc\n".encode(encoding, "surrogatepass")
    with pytest.raises(SpecError, match=r"^f:3: is not UTF-8 text"):
        decode_text(data, "f")
