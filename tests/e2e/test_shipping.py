"""`destination` and `container`."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.harness import CONDOR

APPTAINER = Path(os.environ.get("APPTAINER_ROOT", "/opt/testbed-apptainer"), "bin")
WRITE = "mkdir -p 'd/e f'; echo {{ code }} | tee a.txt 'd/e f/.g' other; exit {{ code }}"


def delivered(directory):
    [run] = directory.glob("s/run-1-*")
    return {str(p.relative_to(run)): p.read_text() for p in run.rglob("*") if p.is_file()}


@pytest.mark.backends("local", "condor", full="slurm|ray$")
@pytest.mark.parametrize("form", ["path", pytest.param("uri", marks=pytest.mark.xrootd)])
def test_outputs_are_copied_and_that_never_hides_a_failure(user, backend, form):
    place = destination = user.directory / "kept 'here'"
    if form == "uri":
        folder = f"eos/{os.urandom(4).hex()}"
        place = Path(os.environ["TESTBED"], "xrootd/data", folder)
        destination = f"{os.environ['TESTBED_XROOTD']}//{folder}"
    spec = user.spec(
        parameters={"code": [0, 3]},
        command=WRITE,
        outputs=["*.txt", "d"],
        destination=str(destination),
        backend=backend,
    )
    user.sweep("run", spec, expect=1)
    assert [(job["cause"], job["exit_code"]) for job in user.jobs()] == [
        (None, 0),
        ("exit_code", 3),
    ]
    assert delivered(place) == {
        "1/a.txt": "0\n",
        "1/d/e f/.g": "0\n",
        "2.failed-1/a.txt": "3\n",
        "2.failed-1/d/e f/.g": "3\n",
    }


@pytest.mark.parametrize("form", ["path", pytest.param("uri", marks=pytest.mark.xrootd)])
def test_a_failed_copy_fails_the_job(user, form):
    destination = "s.yaml/x" if form == "path" else f"{os.environ['TESTBED_XROOTD']}//closed"
    spec = user.spec(
        parameters={"code": [0, 3]}, command=WRITE, outputs="a.txt", destination=destination
    )
    said = user.sweep("run", spec, expect=1).stderr
    assert re.search(r"could not be copied to `destination`\n +\| .*(does not see|3010)", said)
    assert [cause for _, cause, _ in user.endings()] == ["missing_output", "exit_code"]


@pytest.mark.condor
def test_a_large_output_at_its_destination_does_not_travel_back_as_well(user):
    spec = user.spec(
        command="seq 300000 | tee big counted > not-an-output; echo > small",
        outputs=["big", "counted", "small"],
        metrics={"last": {"regex": r"\d+", "file": "counted"}},
        destination="kept",
        backend=CONDOR | {"fetch_limit": "1MB"},
    )
    user.sweep("run", spec)
    assert sorted(os.listdir(user.jobs()[0]["directory"])) == ["counted", "not-an-output", "small"]
    assert sorted(delivered(user.directory / "kept")) == ["1/big", "1/counted", "1/small"]


@pytest.mark.backends("condor", "slurm-ssh", "ray", full="local")
def test_an_output_arrives_whether_it_is_a_link_or_an_input(user, backend):
    for name in ("a", "b", "c"):
        (user.directory / name).write_text(name)
        os.utime(user.directory / name, (1, 1))
    spec = user.spec(
        inputs=["a", "b", "c"],
        command="""mv a b; mkdir d; echo 5 | tee real > d/f
            ln -s "$PWD/real" absolute; ln -s ../real d/up; ln -s d latest""",
        outputs=["absolute", "latest/f", "c"],
        metrics={"m": {"regex": r"\d", "file": "d/up"}},
        backend=backend,
    )
    user.sweep("run", spec)
    [job] = user.jobs()
    texts = [
        Path(job["directory"], name).read_text() for name in ("absolute", "latest/f", "b", "c")
    ]
    assert (texts, job["metrics"]["m"]) == (["5\n", "5\n", "a", "c"], 5)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """A directory image that has bash and coreutils, and nothing else."""
    if not APPTAINER.exists():
        pytest.skip("needs Apptainer, which `make test-full` installs where there is micromamba")
    root = tmp_path_factory.mktemp("image")
    names = "bash sh env cat cp mv ln ls rm mkdir chmod sleep wc cksum"
    programs = [f"/usr/bin/{name}" for name in names.split()]
    libraries = re.findall(r"\s(/\S+) \(", subprocess.check_output(["ldd", *programs], text=True))
    for file in {*programs, *libraries}:
        (root / file[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, root / file[1:])
    for name in ("dev", "proc", "sys", "tmp", "etc", "var/tmp", "root", "srv", ".singularity.d"):
        (root / name).mkdir(parents=True)
    (root / "bin").symlink_to("usr/bin")
    (root / "etc/which").write_text("inside\n")
    # HTCondor tries an image with `apptainer test` first.
    (root / ".singularity.d/test").write_text("#!/bin/sh\n")
    (root / ".singularity.d/test").chmod(0o755)
    return root


@pytest.mark.full
@pytest.mark.backends("local", full="slurm|condor$|condor-shared$")
def test_a_job_runs_in_its_container(user, backend, image):
    # As root it would ask for every capability, so it runs as users run it.
    ordinary = "unshare --user --map-user=testbed --map-group=testbed"
    user.shim("apptainer", f'exec {ordinary} {APPTAINER}/apptainer "$@"')
    (user.directory / "in").write_text("given\n")
    spec = user.spec(
        parameters={"code": [0, 3]},
        container=str(image),
        inputs=["in"],
        env={"V": "set"},
        command="cat /etc/which in > out; echo $V >> out; exit {{ code }}",
        backend=backend,
    )
    user.sweep("run", spec, expect=1)
    for job in user.jobs():
        assert job["exit_code"] == job["parameters"]["code"]
        assert Path(job["directory"], "out").read_text() == "inside\ngiven\nset\n"
    again = user.sweep("shell", "s", 1, input="rm out; sweep_command; cat out")
    assert again.stdout == "inside\ngiven\nset\n"


@pytest.mark.full
@pytest.mark.condor
def test_a_job_that_htcondor_cannot_start_is_not_tried_for_ever(user, image):
    spec = user.spec(command="true", container=str(image / "usr"), retries=0, backend=CONDOR)
    assert "HTCondor could not start it" in user.sweep("run", spec, expect=1).stderr
    [(state, cause, _)] = user.endings()
    assert (state, cause, user.queued()) == ("failed", "node_failure", [])


def test_a_container_that_cannot_start_is_named_and_a_new_image_is_a_new_job(user):
    user.shim("apptainer", "echo 'FATAL: no such image' >&2; exit 255")
    user.sweep("run", user.spec(command="true"))
    said = user.sweep("run", user.spec(command="true", container="docker://x"), expect=1).stderr
    assert "its container could not be started\n    | FATAL: no such image" in said
    assert user.endings() == [("failed", "build", 1)]
