import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.node import on_node

OLD_BASH = Path(os.environ.get("TESTBED_OLD_BASH", "/opt/testbed-bash/bin/bash"))


@pytest.fixture
def old_bash():
    """A directory for PATH that holds bash 4.4, or the one that TESTBED_OLD_BASH names."""
    if not OLD_BASH.exists():
        leave = pytest.fail if os.environ.get("CI") else pytest.skip
        leave("needs `tests/testbed install old_bash`")
    directory = Path(tempfile.mkdtemp())  # pytest's own is closed to other users
    directory.chmod(0o755)
    (directory / "bash").symlink_to(OLD_BASH)
    yield directory
    shutil.rmtree(directory)


@pytest.fixture(params=["own_bash", pytest.param("old_bash", marks=pytest.mark.full)])
def bash(request, monkeypatch):
    """Runs a test with this machine's bash and with an old one, on the node and in the driver."""
    if request.param == "old_bash":
        directory = request.getfixturevalue("old_bash")
        monkeypatch.setitem(on_node.BARE, "PATH", f"{directory}:{os.defpath}")
        monkeypatch.setenv("PATH", str(directory), prepend=":")
