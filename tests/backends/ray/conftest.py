import os

import pytest

from tests.proxy import Proxy


@pytest.fixture
def user(user):
    """One whose home Ray's workers cannot see."""
    if os.environ.get("TESTBED"):
        user.leave_cluster()
    return user


@pytest.fixture
def proxy():
    with Proxy() as proxy:
        yield proxy
