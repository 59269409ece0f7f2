"""Inputs and builds take their space once, on every side."""

import os

import pytest

MB = 2**20


def megabytes(user, directory):
    return int(user.call("du", "-sk", directory).stdout.split()[0]) / 1024


@pytest.mark.backends("local", full="slurm|condor|ray$")
def test_an_input_and_a_build_take_their_space_once_across_jobs_and_edits(user, backend):
    (user.directory / "large").write_bytes(os.urandom(4 * MB))
    scratch = user.directory / "scratch"
    is_shared = backend["type"] in ("local", "slurm") or "shared_filesystem" in backend
    keys = {
        "inputs": ["large", "small"],
        "parameters": {"n": [1, 2, 3]},
        "build": f"echo >>{user.directory}/builds; head -c {2 * MB} large >built",
        "backend": backend | {"workdir": str(scratch)},
    }
    if not is_shared:
        keys["build"] = "true"
    edits = [("1", "cat small"), ("1", "cat ./small"), ("2", "cat ./small")]
    for text, command in edits[is_shared and "ssh" in backend :]:
        (user.directory / "small").write_text(text)
        said = user.sweep("run", user.spec(command=f"test -s large && {command}", **keys)).stderr
        assert ("each job makes its own build" in said) != is_shared
    assert user.sweep("logs", "s").stdout.split() == ["2"] * 3
    if is_shared:
        assert (user.directory / "builds").read_text() == "\n\n"  # it sees the edited input
    assert 4 < megabytes(user, scratch) < 9.5
    if "ssh" in backend:
        assert 4 < megabytes(user, user.home / "jobs") < 9.5


def test_a_retry_does_not_take_the_build_that_failed_its_job(user):
    build = f"cp {user.directory}/outside made"
    spec = user.spec(build=build, command="grep good made", parameters={"n": [1, 2]})
    (user.directory / "outside").write_text("bad")
    user.sweep("run", spec, expect=1)
    (user.directory / "outside").write_text("good")
    user.sweep("retry", "s")
