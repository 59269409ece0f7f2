"""The end of a job's file reads the same in every Unicode encoding."""

import pytest

from prefect_sweep.node.untrusted import end_of


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_the_end_of_a_log_is_decoded_as_its_start_says(tmp_path, encoding, mark):
    text = "x" * 500 + "\ntime: 3 µs\n"
    log = tmp_path / "log"
    log.write_bytes((mark + text).encode(encoding))
    assert end_of(log, tmp_path, 10_000) == (text, False)
    assert end_of(log, tmp_path, 101) == ("time: 3 µs\n", True)


def test_an_empty_log_has_no_text(tmp_path):
    (tmp_path / "log").touch()
    assert end_of(tmp_path / "log", tmp_path, 100) == ("", False)
