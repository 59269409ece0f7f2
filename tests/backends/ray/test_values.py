"""The values of a Ray backend's keys, read without a cluster."""

import pytest

from prefect_sweep.backends.ray.values import to_verify


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("True", True),
        ("1", True),
        (False, False),
        ("0", False),
        ("no", False),
        ("ca.pem", "ca.pem"),
    ],
)
def test_verify_is_a_switch_or_else_a_path(given, meant):
    assert to_verify(given) == meant
