"""One study by CERN's job_submitter and by us."""

import sys
from pathlib import Path

import pytest
import tfs
import yaml

MASK = """import sys
text = "%(BEAM)s %(TUNE).3f %(SEED)03d {{ kept }} " + " ".join(sys.argv[1:])
open("Outputdata/result.txt", "w").write(text)
"""
STUDY = {
    "mask": '"study.mask"',
    "executable": f'"{sys.executable}"',
    "script_extension": '".py"',
    "script_arguments": "{'--turns': 5}",
    "replace_dict": "{'BEAM': ['b1', 'b2'], 'TUNE': [0.28, 1e-05], 'SEED': range(7, 8), "
    "'UNUSED': 1}",
    "check_files": "['result.*']",
    "run_local": "True",
    "num_processes": "2",
}


def config(user, directory, **options):
    (user.directory / "study.mask").write_text(MASK)
    lines = STUDY | {"working_directory": f'"{user.directory / directory}"'} | options
    path = user.directory / f"{directory}.ini"
    path.write_text("[DEFAULT]\n" + "".join(f"{k} = {v}\n" for k, v in lines.items()))
    return path


def by_them(user, path):
    user.call(sys.executable, "-m", "pylhc_submitter.job_submitter", "--entry_cfg", path)


def table(root):
    jobs = tfs.read(root / "Jobs.tfs", index="JobId")
    assert all(Path(each).parent == root for each in jobs.JobDirectory)
    assert all(Path(job.JobDirectory, job.ShellScript).exists() for job in jobs.itertuples())
    jobs = jobs.drop(columns=["JobState", "JobCause"], errors="ignore")
    return jobs.assign(JobDirectory=[Path(each).name for each in jobs.JobDirectory]).to_csv()


def contents(root):
    found = [*root.glob("Job.*/*.py"), *root.glob("Job.*/Outputdata/*")]
    return {str(path.relative_to(root)): path.read_text() for path in found}


@pytest.mark.parametrize("options", [{}, {"jobid_mask": '"%%(BEAM)s.%%(TUNE).2f"'}])
def test_both_tools_give_the_same_scripts_outputs_and_table(user, options):
    by_them(user, config(user, "theirs", **options))
    user.sweep("import", config(user, "ours", **options))
    assert "warning" not in user.sweep("run", "ours.yaml").stderr
    theirs, ours = user.directory / "theirs", user.directory / "ours"
    assert len(contents(ours)) >= 4
    assert (contents(ours), table(ours)) == (contents(theirs), table(theirs))


def test_a_mask_that_is_text_gives_the_same_outputs_and_table(user):
    """job_submitter itself takes such a mask only from Python."""
    theirs, ours = user.directory / "theirs", user.directory / "ours"
    mask = "%(BEAM)s %(TUNE).3f ${#HOME} > Outputdata/result.txt"
    values = {"BEAM": ["b1  x", "b2"], "TUNE": [1.0, 0.5]}
    given = {"mask": mask, "replace_dict": values, "script_arguments": {"--turns": 5}}
    given |= {"executable": "echo", "working_directory": str(theirs), "run_local": True}
    user.call(*user.script(f"from pylhc_submitter.job_submitter import main; main(**{given})"))
    path = config(
        user, "ours", mask=mask.replace("%", "%%"), executable="echo", replace_dict=values
    )
    assert "shell code" in user.sweep("import", path).stderr
    user.sweep("run", "ours.yaml")
    assert len(contents(ours)) == 4
    assert (contents(ours), table(ours)) == (contents(theirs), table(theirs))


@pytest.mark.condor
@pytest.mark.full
def test_the_same_study_runs_on_htcondor(user):
    by_them(user, config(user, "theirs"))
    extra = "{'accounting_group': 'group_u_BE', 'request_memory': '300MB', 'log': 'x'}"
    path = config(user, "ours", run_local="False", jobflavour='"espresso"', htc_arguments=extra)
    said = user.sweep("import", path).stderr
    assert "`log` is left out" in said
    assert "`UNUSED` is left out" in said
    shown = user.sweep("run", "ours.yaml", "--dry-run").stdout
    assert '+JobFlavour = "espresso"' in shown
    assert '+AccountingGroup = "group_u_BE"' in shown
    user.sweep("run", "ours.yaml")
    theirs, ours = user.directory / "theirs", user.directory / "ours"
    assert sorted(log.suffix for log in ours.glob("Job.0/htcondor.*.0.*")) == [".err", ".out"]
    assert (contents(ours), table(ours)) == (contents(theirs), table(theirs))


def test_a_study_that_they_began_is_resumed_and_appended_to(user):
    by_them(user, config(user, "study"))
    root = user.directory / "study"
    (root / "Job.1/Outputdata/result.txt").unlink()
    (root / "Job.1/notes.txt").write_text("mine")
    wider = "{'BEAM': ['b0', 'b1', 'b2'], 'TUNE': [0.28, 1e-05], 'SEED': 7}"
    user.sweep("import", config(user, "study", append_jobs="True", replace_dict=wider))
    user.sweep("run", "study.yaml")
    assert len(user.jobs("study")) == 3
    jobs = tfs.read(root / "Jobs.tfs", index="JobId")
    assert list(jobs.BEAM.items()) == list(enumerate(["b1", "b1", "b2", "b2", "b0", "b0"]))
    assert len([*root.glob("Job.*/Outputdata/result.txt")]) == 6
    assert (root / "before/Job.1/notes.txt").read_text() == "mine"
    user.sweep("run", "study.yaml")
    states = tfs.read(root / "Jobs.tfs").JobState
    assert list(states) == ["", "succeeded", "", "", "succeeded", "succeeded"]
    assert sorted(path.name for path in (root / "before").iterdir()) == ["Job.1", "Jobs.tfs"]


@pytest.mark.full
def test_the_config_that_they_save_is_read_and_remote_options_carry_over(user):
    by_them(user, config(user, "study", dryrun="True", jobid_mask='"%%(BEAM)s%%(TUNE)s"'))
    [saved] = (user.directory / "study").glob("*.ini")
    assert "--dry-run" in user.sweep("import", saved, "--output", "s.yaml").stderr
    user.sweep("run", "s.yaml", "--dry-run")
    eos = "root://eosuser.cern.ch//eos/user/a/ada"
    user.sweep("import", config(user, "far", run_local="", ssh="lxplus", output_destination=eos))
    spec = yaml.safe_load((user.directory / "far.yaml").read_text())
    assert spec["backend"] == {"type": "htcondor", "flavour": "workday", "ssh": "lxplus"}
    assert (spec["destination"], spec["retries"]) == (eos, 3)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"replace_dict": "{'BEAM': open('ran', 'w')}"}, "would have to be run"),
        ({"replace_dict": "{'BEAM': 1}"}, "`SEED`, which is not in replace_dict"),
        ({"mask": "echo\N{NO-BREAK SPACE}%%(BEAM)s"}, "no-break space"),
        ({"mask": '"missing.mask"  # a remark'}, "`missing.mask` is neither"),
        ({"mask": "missing.mask"}, "neither a file"),
        ({"run_local": "False", "jobflavour": "expresso"}, "did you mean `espresso`"),
    ],
)
def test_a_bad_config_is_named_and_never_run(user, options, said):
    assert said in user.sweep("import", config(user, "s", **options), expect=2).stderr
    assert not {"ran", "s.yaml"} & {path.name for path in user.directory.iterdir()}


def test_results_as_tfs_keep_numbers_and_text(user):
    values = {"x": [0.1234567890123456, 2], "word": ['say "hi"', "-O3"]}
    user.sweep("run", user.spec(parameters=values, command="true"))
    (user.directory / "r.tfs").write_text(user.sweep("results", "s", "--format", "tfs").stdout)
    frame = tfs.read(user.directory / "r.tfs")
    assert list(frame.x) == pytest.approx([0.1234567890123456] * 2 + [2] * 2, rel=1e-15)
    assert list(frame.word) == ["say 'hi'", "-O3"] * 2
    assert (frame.wall_time_mean > 0).all()


def test_a_failed_job_shows_in_the_table_and_in_its_log_and_is_not_taken_for_finished(user):
    options = dict.fromkeys(["executable", "jobid_mask", "script_arguments", "ssh"], "None  # no")
    options["mask"] = "touch Outputdata/result.txt; echo out; echo err >&2; exit %%(N)s"
    options["replace_dict"] = "{'N': [0, 3]}"
    user.sweep("import", config(user, "study", **options))
    user.sweep("run", "study.yaml", expect=1)
    root = user.directory / "study"
    jobs = tfs.read(root / "Jobs.tfs")
    assert (list(jobs.JobState), list(jobs.JobCause)) == (
        ["succeeded", "failed"],
        ["", "exit_code"],
    )
    assert (root / "Job.1/log.tmp").read_text() == "out\nerr\n"
    user.sweep("import", config(user, "study", resume_jobs="True", **options), "--output", "r.yaml")
    assert yaml.safe_load((user.directory / "r.yaml").read_text())["exclude"] == [{"N": 0}]


def test_a_log_that_may_hold_a_secret_is_not_copied(user):
    user.env["GIVEN"] = "hunter2hunter2"
    user.sweep("run", user.spec(command="echo $T", env={"T": {"env": "GIVEN"}}, job_folders="f"))
    log = (user.directory / "f/Job.0/log.tmp").read_text()
    assert "prefect-sweep logs s 1" in log
    assert "hunter2" not in log
