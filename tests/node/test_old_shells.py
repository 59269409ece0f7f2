"""Old shells give the same results: bash 4.4 for real, and macOS's 3.2 by taking features away."""

import os
import re
import shutil
from pathlib import Path

import pytest

from prefect_sweep.node import layout, script_files
from prefect_sweep.node.outputs import matching_paths
from prefect_sweep.node.shell_needs import missing_features
from tests.harness import SLURM
from tests.node.on_node import recipe, run

# What bash 3.2 lacks, each with a spelling that today's bash does not know either.
LACKING = {
    "globstar": "no_globstar",
    "mapfile": "no_mapfile",
    " -N ": " -Z ",
    "local -A": "local -Z",
    "EPOCHREALTIME": "NO_EPOCHREALTIME",
    "BASH_VERSINFO[0]": "3",
    "${BASH_CMDS[": "${NO_BASH_CMDS[/",
}
TREE = "mkdir -p out/a/b out/.c; for f in out/{1,a/2,a/b/3,.c/4}.txt; do echo $f >$f; done"
NESTED = ["out/.c/4.txt", "out/1.txt", "out/a/2.txt", "out/a/b/3.txt"]


@pytest.fixture
def like_macos(tmp_path, monkeypatch):
    """Takes features out of the node's scripts, and returns an environment with BSD's `mv`."""

    def aged(text):
        for feature, unknown in LACKING.items():
            text = text.replace(feature, unknown)
        return text

    files, source = dict(script_files.for_jobs()), script_files.source
    files[layout.RUNTIME] = aged(files[layout.RUNTIME])
    monkeypatch.setattr(script_files, "for_jobs", lambda: files)
    monkeypatch.setattr(script_files, "source", lambda name: aged(source(name)))
    mv = tmp_path / "mv"
    mv.write_text(f'#!/bin/sh\n[ "$1" != -T ] && exec {shutil.which("mv")} "$@"\n')
    mv.chmod(0o755)
    return {"PATH": f"{tmp_path}:{os.defpath}"}


def files_under(directory):
    [copy] = directory.rglob("out")
    return sorted(str(path.relative_to(copy.parent)) for path in copy.rglob("*.txt"))


@pytest.mark.parametrize("packed", [False, True], ids=["unpacked", "packed"])
def test_every_stage_works_without_what_bash_3_lacks(tmp_path, like_macos, packed):
    recipes = []
    for name in "ab":
        (tmp_path / name).mkdir()
        job = recipe(
            f"wait $early; echo $?; {TREE}",
            setup=["(exit 4) & early=$!"],
            build=f"echo >>{tmp_path}/builds; mkdir -p d/e; : >d/e/f",
            build_key="key",
            record={"version": "echo 1; echo 2"},
            outputs=["out", "**/3.txt"],
            destination=str(tmp_path / name),
        )
        recipes.append(job)
    for ran in run(tmp_path / "run", recipes, like_macos, packed):
        assert (ran.ending, ran.read()) == (("succeeded", 0), "4\n")
        assert ran.record.software.record == {"version": "1\n2"}
        assert ran.record.began <= ran.record.command_span[0] < ran.record.command_span[1]
        assert ran.read(layout.STEPS) == ""
    assert files_under(tmp_path / "a") == files_under(tmp_path / "b") == NESTED
    assert (tmp_path / "builds").read_text() == "\n"


def test_two_stars_match_the_same_files_without_globstar(tmp_path, request):
    work = tmp_path / layout.WORK
    for name in ("d/e/deep.bin", "d/a.bin", ".h/a.bin", "a b/e/c.bin", "top.bin"):
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).touch()
    (work / "link").symlink_to("d")
    (work / "d/up").symlink_to("..")
    globs = ["**", "**/", "d/**", "**/*.bin", "**/e/*", "*/**/*.bin", "**/**/*.bin", "no/**", "d**"]
    wanted = [(str(tmp_path), glob) for glob in globs]
    expected = matching_paths(wanted)
    request.getfixturevalue("like_macos")
    assert matching_paths(wanted) == expected


@pytest.mark.full
@pytest.mark.slurm
def test_a_packed_sweep_delivers_nested_outputs_under_an_old_bash(user, old_bash):
    user.env["PATH"] = f"{old_bash}:{user.env['PATH']}"
    user.shim("sbatch", f'sed -i "1s|/bin/bash|{old_bash}/bash|" "${{@: -1}}"; real "$@"')
    (user.directory / "kept").mkdir()
    spec = user.spec(
        parameters={"n": [1, 2, 3]},
        command=f"{TREE}; readlink /proc/$$/exe /proc/$PPID/exe",
        outputs=["out", "**/3.txt"],
        destination=str(user.directory / "kept"),
        backend=SLURM | {"workers": 1},
    )
    user.sweep("run", spec)
    assert set(user.sweep("logs", "s").stdout.split()) == {str(Path(old_bash, "bash").resolve())}
    copies = list((user.directory / "kept").rglob("out"))
    assert [files_under(copy.parent) for copy in copies] == [NESTED] * 3


@pytest.mark.parametrize("shell", ["without_clock", pytest.param("old", marks=pytest.mark.full)])
def test_jobs_that_share_cores_get_their_caution_without_bashs_clock(user, request, shell):
    if shell == "old":
        user.env["PATH"] = f"{request.getfixturevalue('old_bash')}:{user.env['PATH']}"
    spec = user.spec(
        parameters={"n": [1, 2]},
        setup="unset EPOCHREALTIME" if shell == "without_clock" else "true",
        command=f"{user.count}; until [ $(ls {user.tally} | wc -l) = 4 ]; do sleep 0.1; done",
        baseline={"n": 1},
        repeats=2,
        exclusive=False,
        backend={"type": "local", "slots": 4},
    )
    assert "4 jobs shared cores" in user.sweep("run", spec).stderr


@pytest.mark.parametrize("shell", ["said", pytest.param("old", marks=pytest.mark.full)])
def test_the_doctor_names_what_the_spec_uses_and_the_shell_lacks(user, request, shell):
    if shell == "old":
        user.env["PATH"] = f"{request.getfixturevalue('old_bash')}:{user.env['PATH']}"
    setup = "BASH_VERSION=4.4.20" if shell == "said" else "true"
    spec = user.spec(setup=setup, command="mapfile lines </dev/null; echo $EPOCHREALTIME")
    said = user.sweep("doctor", spec).stdout
    assert re.search(
        r"note +shell +jobs run in bash 4.4, but the spec uses `\$EPOCHREALTIME`", said
    )
    assert "mapfile" not in said


@pytest.mark.parametrize(
    ("text", "lacks", "has"),
    [
        ("declare -gA table", (3, 2), (4, 0)),
        ("echo ${name,,}", (3, 2), (4, 0)),
        ("make |& tee log", (3, 2), (4, 0)),
        ("[[ ! -v name ]]", (4, 1), (4, 2)),
        ("a & b & wait -n", (4, 2), (4, 3)),
        ('echo "${words[@]@Q}"', (4, 3), (4, 4)),
        ("wait -n -p id", (5, 0), (5, 1)),
    ],
)
def test_a_feature_is_missing_until_the_version_that_brought_it(text, lacks, has):
    assert len(missing_features(recipe(text), lacks)) == 1
    assert missing_features(recipe(text), has) == []
