"""Globs mean the same on a node and in the driver, and no job runs on part of its files."""

import io
import os
import shutil
import zipfile

import pytest

from prefect_sweep.backends.ray.worker import unpack
from prefect_sweep.node import layout
from prefect_sweep.node.outputs import elsewhere_listing, have_outputs, matching_paths
from tests.node.on_node import recipe, run

pytestmark = pytest.mark.usefixtures("bash")

NAMES = ["outb.txt", "7.dat", ".hidden", "d/e/deep.bin", "é.utf", "\udce9.latin", "a\nb", "c\\n"]
GLOBS = {
    "out[^a].txt": ["outb.txt"],
    "out[^b].txt": [],
    "out[!a].txt": ["outb.txt"],
    "[[:digit:]].dat": ["7.dat"],
    "[[:alpha:]].dat": [],
    "**/*.bin": ["d/e/deep.bin"],
    "*.bin": [],
    "*hidden": [],
    ".*": [".hidden"],
    "?.utf": ["é.utf"],
    "??.utf": [],
    "?.latin": ["\udce9.latin"],
    "a?b": ["a\nb"],
    "c[\\\\]n": ["c\\n"],
    "d/e": ["d/e"],
    "{outb,x}.txt": [],
    "@(outb).tx?": [],
}
MAKE = "mkdir -p d/e; " + "; ".join(f": >'{name}'" for name in NAMES)


def test_a_glob_means_the_same_on_the_node_in_the_driver_and_for_files_left_elsewhere(tmp_path):
    setup = ["shopt -s dotglob extglob nocaseglob; set -f"]
    recipes = [recipe(MAKE, setup=setup, outputs=[glob]) for glob in GLOBS]
    ended = run(tmp_path / "a [b]* \udce9", recipes, {"LC_ALL": "C"}, packed=True)
    attempts = [str(ran.attempt) for ran in ended]
    expected = [bool(matches) for matches in GLOBS.values()]
    assert [ran.record.stage == "done" for ran in ended] == expected
    assert matching_paths(list(zip(attempts, GLOBS, strict=True))) == list(GLOBS.values())
    assert have_outputs(list(zip(recipes, attempts, strict=True))) == expected
    for ran in ended:
        shutil.rmtree(ran.attempt / layout.WORK)
        (ran.attempt / layout.WORK).mkdir()
        (ran.attempt / layout.ELSEWHERE).write_bytes(elsewhere_listing(NAMES))
    assert have_outputs(list(zip(recipes, attempts, strict=True))) == expected


@pytest.mark.parametrize(("counts", "runs"), [({"x": 2}, True), ({"x": 3}, False), ({}, True)])
def test_a_job_does_not_run_on_a_snapshot_that_has_lost_files(tmp_path, counts, runs):
    snapshot = layout.inputs_directory(tmp_path, "x")
    (snapshot / "empty").mkdir(parents=True)
    for name in (".a", "b\nc"):
        (snapshot / name).touch()
    [ran] = run(tmp_path, [recipe("echo ran", inputs="x", file_counts=counts)])
    assert bool(ran.read()) == runs
    if not runs:
        assert (ran.record.stage, ran.ending[0]) == ("prepare", "node_failure")
        assert "inputs has lost files" in ran.record.outcome.message


def test_a_shared_build_that_has_lost_files_is_made_again(tmp_path):
    build = f"echo >>{tmp_path}/builds; mkdir d; echo 1 >d/a; echo 2 >d/.b"
    job = recipe("cat d/a d/.b", build=build, build_key="key")
    ended = run(tmp_path / "run", [job, job])
    [kept] = (tmp_path / "run" / layout.BUILDS).rglob(".b")
    kept.unlink()
    ended += run(tmp_path / "run", [job, job], first=3)
    assert [ran.read() for ran in ended] == ["1\n2\n"] * 4
    assert (tmp_path / "builds").read_text() == "\n\n"


def test_rays_unpacked_package_is_mended(tmp_path):
    package = io.BytesIO()
    with zipfile.ZipFile(package, "w") as zipped:
        for name in ("inputs/empty/", "inputs/a", "inputs/b"):
            zipped.writestr(name, "")
    unpack(package.getvalue(), str(tmp_path / "package"))
    (tmp_path / "package/inputs/a").unlink()
    unpack(package.getvalue(), str(tmp_path / "package"))
    assert sorted(os.listdir(tmp_path / "package/inputs")) == ["a", "b", "empty"]
