"""A file that is submitted by hand and its imported spec give the same outputs."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from prefect_sweep.planning.load import load
from tests.harness import ROOT, wait_until
from tests.manual import blocks

ARRAY = """#!/bin/bash
#SBATCH -J s --array=2-9:3%3  # three tasks
#SBATCH -t 5 --mem 100 -c1 -o logs/%a.out --export=ALL,GREETING=hello
cd $SLURM_SUBMIT_DIR
#SBATCH --partition=none
words=(a b c)
echo "$GREETING {{ task }} ${#words[@]} $SLURM_ARRAY_TASK_ID of $SLURM_ARRAY_TASK_COUNT"
sh double.sh < data/$SLURM_ARRAY_TASK_ID.txt | tee results/$SLURM_ARRAY_TASK_ID.txt
"""
IN_PYTHON = f"""#!{sys.executable} -S
#SBATCH -J s -a 2,5,8 -i data/%a.txt -o logs/%a.out
import os
print(f"{{{{task}}}} {{os.environ['SLURM_ARRAY_TASK_ID']}}", input(), open("double.sh").read())
"""
WITH_SRUN = f"""#!/bin/sh
#SBATCH -J s -a 2-8:3 -n 2 -o logs/%a.out --export=NONE
{shutil.which("srun")} /usr/bin/printenv SLURM_ARRAY_TASK_ID SLURM_NTASKS | sort
echo $SLURM_JOB_NAME $SLURM_ARRAY_TASK_MIN $SLURM_ARRAY_TASK_MAX $SLURM_ARRAY_TASK_STEP
"""
SHOW = """#!/bin/sh
cd "$_CONDOR_SCRATCH_DIR"
printf '[%s]' "$@" "$GREETING"
cat ./*.txt
"""
TRANSFER = "should_transfer_files = YES\ntransfer_input_files = data/$(n).txt\n"
FROM_A_LIST = f"""{TRANSFER}
arguments = "$(Process) '$(text)' ""{{{{ n }}}}"" $$([$(n) + 1])"
environment = "GREETING='hello $(n)'"
request_memory = 64
+Project = "p"
queue n, text from (
  2, two words
  5, $HOME;*
)
"""
MATCHING = f"""{TRANSFER}
n = $Fn(file)
arguments = $(file) \\"$INT(n,%03d)\\"
environment = GREETING=a b;OTHER=c
queue file matching files data/*.txt
"""
SEVERAL = f"""{TRANSFER}
n = 2
arguments = $(Process) $(Step)
queue 2
n = 8
arguments = $(Process) more words
queue
"""


@pytest.fixture
def project(user):
    for folder in ("data", "logs", "results"):
        (user.directory / folder).mkdir()
    for n in (2, 5, 8):
        (user.directory / f"data/{n}.txt").write_text(f"{n}0\n")
    (user.directory / "double.sh").write_text("read n; echo $((2 * n))\n")
    (user.directory / "show.sh").write_text(SHOW)
    return user.directory


def outputs_of_sweep(user, *arguments, name="s"):
    # A real run may also warn of a scheduler that is slow to answer.
    assert load(user.directory / f"{name}.yaml", None).warnings == []
    user.sweep("run", f"{name}.yaml", *arguments)
    logs = (Path(job["directory"]).with_name("stdout.log") for job in user.jobs(name))
    return [log.read_text() for log in logs]


def outputs_by_hand(project):
    return [log.read_text() for log in sorted((project / "logs").glob("*.out"))]


QUICKLY = "--set", "backend.poll_interval=0.5"
FULL = pytest.mark.full


@pytest.mark.slurm
@pytest.mark.parametrize(
    ("script", "arguments"),
    [
        pytest.param(ARRAY, QUICKLY, id="array"),
        pytest.param(ARRAY, (*QUICKLY, "--set", "backend.workers=1"), id="packed", marks=FULL),
        pytest.param(ARRAY, ("--backend", "local"), id="local", marks=FULL),
        pytest.param(
            ARRAY,
            ("--backend", "htcondor", *QUICKLY),
            id="condor",
            marks=[FULL, pytest.mark.condor],
        ),
        pytest.param(IN_PYTHON, QUICKLY, id="python", marks=FULL),
        pytest.param(WITH_SRUN, QUICKLY, id="srun", marks=FULL),
    ],
)
def test_an_sbatch_script(user, project, script, arguments):
    (project / "s.sbatch").write_text(script)
    user.sweep("import", "s.sbatch")
    array = user.call("sbatch", "--parsable", "s.sbatch").stdout.strip()
    ours = outputs_of_sweep(user, *arguments)
    wait_until(lambda: array not in user.call("squeue", "-h", "-o%F").stdout.split(), 300)
    assert ours == outputs_by_hand(project)
    assert len(set(ours)) == 3


@pytest.mark.condor
@pytest.mark.parametrize(
    "text",
    [
        pytest.param(FROM_A_LIST, id="from"),
        pytest.param(MATCHING, id="matching", marks=FULL),
        pytest.param(SEVERAL, id="several", marks=FULL),
    ],
)
def test_a_submit_file(user, project, text):
    head = "executable = show.sh\noutput = logs/$(Process).out\nlog = events\n"
    (project / "s.sub").write_text(head + text)
    user.sweep("import", "s.sub")
    user.call("condor_submit", "s.sub")
    ours = outputs_of_sweep(user, *QUICKLY)
    wait_until(lambda: (project / "events").read_text().count("Job terminated.") == len(ours), 300)
    assert ours == outputs_by_hand(project)
    assert len(set(ours)) > 1


def test_the_manual_shows_the_specs_that_are_written(user):
    page = "docs/guides/importing.md"
    for name, text in re.findall(
        r"`([\w./]+)`:\n\n```\w+\n(.*?)```", (ROOT / page).read_text(), re.S
    ):
        (user.directory / name).write_text(text)
    for name in ("simulate", "in_1.txt", "in_4.txt", "in_7.txt", "fit.sh", "a.csv", "b.csv"):
        (user.directory / name).touch(0o755)
    for file, spec in zip(("job.sbatch", "fits.sub"), blocks(page, "yaml"), strict=True):
        user.sweep("import", file)
        assert (user.directory / file).with_suffix(".yaml").read_text() == spec
