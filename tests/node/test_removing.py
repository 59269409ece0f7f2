"""Removing a job's files changes nothing outside its directory, wherever its links lead."""

import os
import shutil
import stat
import subprocess
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from prefect_sweep.backends.workspace import Limits
from prefect_sweep.node import ownership
from prefect_sweep.node.templates import template
from tests.node.on_node import recipe, run

AS_USER = {"user": "nobody"} if os.getuid() == 0 else {}  # root may remove anything


def shell(script, directory, **options):
    return subprocess.run(["bash", "-c", script], cwd=directory, **AS_USER, **options)


@pytest.fixture
def base():
    """A directory with a user's read-only file, `data/raw`, and a run's directory, `run`."""
    base = Path(tempfile.mkdtemp())  # pytest's own is closed to other users
    base.chmod(0o777)
    shell(f"mkdir data run; : >run/{ownership.MARKER}; : >data/raw; chmod 400 data/raw", base)
    yield base
    subprocess.run(["chmod", "-R", "u+w", base], check=True)
    shutil.rmtree(base)


def is_untouched(base):
    return stat.S_IMODE((base / "data/raw").stat().st_mode) == 0o400


@pytest.fixture(params=["here", "behind SSH"])
def remove(request, base, monkeypatch):
    """Removes paths in the run's directory, as the driver does or as its script for SSH does."""
    monkeypatch.setattr(subprocess, "run", partial(subprocess.run, **AS_USER))

    def here(*paths):
        with suppress(OSError):
            ownership.remove_inside(base / "run", paths, [])

    def behind_ssh(*paths):
        script = template("backends/transport/ssh_remove_inside.sh.j2")
        names = "".join(f"{path}\0" for path in (*paths, "")).encode()
        shell(script.render(root=base / "run", marker=ownership.MARKER), base, input=names)

    return here if request.param == "here" else behind_ssh


def test_a_link_that_cannot_be_removed_is_not_followed(base, remove):
    shell("mkdir -p job tree/a/b; ln -s ../../data job/link; chmod a-w job tree/a", base / "run")
    remove("job/link", "tree")
    assert is_untouched(base)
    assert not (base / "run/tree").exists()


def test_nothing_is_removed_from_a_directory_that_a_job_has_replaced_by_a_link(base, remove):
    shell("mkdir jobs; ln -s ../../data jobs/1", base / "run")
    remove("jobs/1/raw")
    assert is_untouched(base)


@pytest.mark.usefixtures("bash")
def test_trimming_follows_no_link_that_it_cannot_remove(base):
    job = recipe(f"mkdir -p d t/a/b; : >d/kept; ln -s {base}/data d/link; chmod a-w d t/a")
    [ran] = run(base / "run", [job], limits=Limits(keep=("d/kept",)), **AS_USER)
    assert is_untouched(base)
    assert os.listdir(ran.attempt / "work") == ["d"]


@pytest.mark.usefixtures("bash")
def test_a_kept_link_does_not_lose_its_target(tmp_path):
    job = recipe("echo 42 >step-9; ln -s step-9 answer")
    [ran] = run(tmp_path, [job], limits=Limits(keep=("answer",)))
    assert ran.read("work/answer") == "42\n"
