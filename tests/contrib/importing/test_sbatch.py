"""`import` of sbatch scripts."""

import os
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefect_sweep.cli.commands.import_ import import_config
from prefect_sweep.contrib.importing.draft import Draft, literal
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.placeholders.render import render_shell
from prefect_sweep.core.spec.document import parse


@pytest.fixture
def script(imported):
    def script(*directives, body="true", interpreter="/bin/bash", name="job.sbatch", **options):
        lines = [f"#!{interpreter}", *(f"#SBATCH {text}" for text in directives), body, ""]
        return imported(name, "\n".join(lines), **options)

    return script


@pytest.mark.parametrize(
    ("directive", "resources"),
    [
        ("-c4 -N 2 --ntasks=8  # --mem=1G", {"cpus": "4", "nodes": "2", "tasks": "8"}),
        ("--cpus-per-t 2 --tasks-per-node=3", {"cpus": "2", "tasks_per_node": "3"}),
        ("-c 1 -c 2", {"cpus": "2"}),
        ("-t 90", {"time": "1h30m"}),
        ("--time=2:30", {"time": "3m"}),
        ("--time='1:30:00'", {"time": "1h30m"}),
        ("-t2-12", {"time": "2d12h"}),
        ("-t 1-0:30", {"time": "1d30m"}),
        ("-t 1-00:00:01", {"time": "1d1m"}),
        ("--mem=4096 --tmp 1500k", {"memory": "4GB", "disk": "2MB"}),
        ("--mem 500mb", {"memory": "500MB"}),
        ("--gres=gpu", {"gpus": "1"}),
        ("--gres=gpu:a100:2", {"gpus": "a100:2"}),
    ],
)
def test_options_become_resources(script, directive, resources):
    assert script(directive).data["resources"] == resources


def test_what_resources_cannot_hold_is_passed_on_to_sbatch(script):
    spec = script(
        "--mem=0 -t UNLIMITED -N 2-4 --gres=gpu:1,nvme:100 --exclusive -Hk --nice=5",
        """--part main -A "my project" --comment 'a # {{ b }}' -J fit""",
        "--container-image image.sqsh --cpus-per-tusk=2",
    )
    assert "resources" not in spec.data
    assert spec.data["name"] == "fit"
    assert spec.plan.backend.option_templates() == {
        "mem": "0",
        "time": "UNLIMITED",
        "nodes": "2-4",
        "gres": "gpu:1,nvme:100",
        "nice": "5",
        **dict.fromkeys(["exclusive", "hold", "no-kill"], "true"),
        "partition": "main",
        "account": "my project",
        "comment": "a # {% raw %}{{ b }}{% endraw %}",
        "container-image": "image.sqsh",
        "cpus-per-tusk": "2",
    }
    assert "did you mean `cpus-per-task`?" in spec.notes


@pytest.mark.parametrize(
    ("array", "tasks", "step", "limit"),
    [
        ("0-3", [0, 1, 2, 3], 1, None),
        ("2,5,8", [2, 5, 8], 1, None),
        ("2-9:3%2", [2, 5, 8], 3, 2),
        ("20,1-7:3,4", [1, 4, 7, 20], 3, None),
    ],
)
def test_an_array_becomes_a_parameter(script, array, tasks, step, limit):
    spec = script(f"-a {array}", body="/opt/reads-the-variables")
    assert spec.points == [{"task": str(task)} for task in tasks]
    assert spec.plan.backend.max_jobs == limit
    assert spec.data["env"] == {
        "SLURM_ARRAY_TASK_ID": "{{ task }}",
        "SLURM_ARRAY_TASK_COUNT": str(len(tasks)),
        "SLURM_ARRAY_TASK_MIN": str(tasks[0]),
        "SLURM_ARRAY_TASK_MAX": str(tasks[-1]),
        "SLURM_ARRAY_TASK_STEP": str(step),
    }


def test_a_script_without_an_array_does_not_get_the_index_in_ours(script):
    spec = script(body="echo ${SLURM_ARRAY_TASK_ID:-1}")
    assert spec.data["setup"] == ["unset SLURM_ARRAY_TASK_ID"]


def test_exported_variables_and_signals_get_keys_of_their_own(script, monkeypatch):
    monkeypatch.setenv("MINE", "1")
    spec = script("--export=ALL,SIZE=3,MINE -t 10 --signal=B:SIGUSR1@90")
    assert (spec.data["env"], spec.data["pass_env"]) == ({"SIZE": "3"}, ["MINE"])
    assert spec.data["checkpoint"] == {"signal": "USR1", "before": "1m30s"}
    assert spec.data["backend"] == {"type": "slurm"}
    assert script("--export=NONE").data["backend"]["options"] == {"export": "NONE"}


def test_all_that_is_left_out_is_named_in_the_spec_and_on_the_terminal(script, capsys):
    left_out = ["--output=logs/%A_%a.out", "--error=%j.err", "--dependency=afterok:7", "--wait"]
    left_out += ["--clusters=a,b", "--signal=USR1@60", "--input=%j.txt"]
    lines = ["  #SBATCH -c 2", "#PBS -l nodes=2", "#SBATCH --mem=1G"]
    body = "\n".join([*lines[:2], "echo $1 $SLURM_ARRAY_JOB_ID $SLURM_ARRAY_TASK_ID", lines[2]])
    spec = script(*left_out, body=body)
    said = capsys.readouterr().err
    for subject in [*left_out, *lines, "$1, $2, ...", "SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID"]:
        assert f"{subject.strip()}: " in spec.notes
        assert f"note: {subject.strip()}: " in said
    assert spec.data.keys() == {"backend", "setup", "command"}
    assert spec.data["backend"] == {"type": "slurm"}
    assert "#" not in spec.data["command"]
    assert spec.plan.warnings == []


def test_comments_about_slurm_give_no_warning(script):
    body = "##SBATCH -p gpu\n# #SBATCH -c 2\n# Submit with: sbatch job.sbatch\necho done"
    assert script("-c 1", body=body).plan.warnings == []


def test_directives_of_a_script_that_this_one_writes_stay(script):
    spec = script("-c 1", body="cat <<'END'\n#SBATCH -c 2\nEND\n#SBATCH -c 3")
    assert spec.printed() == ["#SBATCH -c 2\n"]
    assert "#SBATCH -c 3: is left out" in spec.notes


@pytest.mark.parametrize(
    ("interpreter", "body", "printed"),
    [
        ("/bin/bash", "x=abc; echo '{{ x }} {% y' ${#x}\t{#", "{{ x }} {% y 3 {#"),
        ("/usr/bin/env bash", "[ $$ = $BASHPID ] && head -1 $0", "#!/usr/bin/env bash"),
        ("/bin/bash -eu", "[[ $- == *e*u* ]] && echo strict", "strict"),
        ("/bin/bash -l", "shopt -q login_shell && echo login", "login"),
        ("/bin/sh", "echo END_OF_SCRIPT ${0##*/}", "END_OF_SCRIPT slurm_script"),
        (f"{sys.executable} -S", "print(f'{{$HOME}} {1 + 1}')", "{$HOME} 2"),
        ("/usr/bin/env -S bash -e", "[[ $- == *e* ]] && echo split", "split"),
    ],
)
def test_the_script_runs_in_its_own_interpreter(script, interpreter, body, printed):
    [output] = script("-c 1", interpreter=interpreter, body=body).printed()
    assert output.splitlines()[-1] == printed


@pytest.mark.parametrize("interpreter", ["/bin/bash", "/bin/sh"])
def test_the_script_keeps_its_directory_and_its_input(script, write, interpreter):
    write({"there/in 1": "read\n"})
    spec = script("-D there -i 'in 1'", interpreter=interpreter, body="pwd; cat")
    assert spec.printed() == [f"{Path.cwd()}/there\nread\n"]


@given(st.lists(st.sampled_from([*"{}%#$ \t\n'\"-x\x1b\u2028é", "{% endraw %}", "---"])))
def test_any_text_arrives_as_it_was(pieces):
    text = "".join(pieces)
    written = Draft({"command": literal(text)}, ["a note"]).text()
    assert render_shell(parse(written, "spec").data["command"] or "", {}) == text


def test_a_script_with_tabs_and_trailing_spaces_is_a_readable_block(script):
    assert script(body="if true; then \n\techo\nfi").text.endswith(
        "command: |\n  if true; then \n  \techo\n  fi\n"
    )


def test_the_files_that_the_script_names_are_inputs_and_so_are_theirs(script, write):
    write(["data/in_1.txt", "data/in_2.txt", "my file", "a.dat", "b.dat", "conf/x", "src/model.py"])
    write(["unused", "commented", "results/out_1.txt", "logs/", "listed.fa", "prog", "prog.c"])
    write({"src/train.py": "import os, model\nopen('w.npy')\nopen('old.csv', 'w')\nunused = 1"})
    write({"list.txt": "listed.fa\n", "w.npy": b"\xff", "old.csv": "", "Makefile": "p: prog.c"})
    spec = script(
        "-a 1-2 -o logs/%a",
        body="""cd $SLURM_SUBMIT_DIR  # commented
        OUT=results
        python "${SLURM_SUBMIT_DIR}"/src/train.py --config=conf "my file" $(head -1 list.txt)
        make; cc -o prog *.dat
        ./prog $HOME/unused data/in_${SLURM_ARRAY_TASK_ID}.txt > $OUT/out_$SLURM_ARRAY_TASK_ID.txt
        """,
    )
    assert spec.files(1) == [
        *("Makefile", "a.dat", "b.dat", "conf/x", "data/in_2.txt", "list.txt", "listed.fa"),
        *("my file", "prog.c", "src/model.py", "src/train.py", "w.npy"),
    ]
    assert spec.data["setup"] == ["mkdir -p -- results", "export SLURM_SUBMIT_DIR=$PWD"]
    assert "prog: is not among the `inputs`" in spec.notes
    assert spec.plan.warnings == []


@pytest.mark.parametrize(
    "body",
    [
        "cat d/in_00?.txt",
        "cat d/in_{001..002}.txt",
        "cat d/in_$(printf %03d $N).txt",
        'name=$(printf "d/in_%03d.txt" $N)',
        "files=(d/in_[0-9]*)",
        'cat "${FIRST:-d/in_001.txt}" "$PWD"/d/in_002.txt',
        "cat d/in_${NAMES[${SLURM_ARRAY_TASK_ID}]}.txt",
        "if true; then\n  IN=d/in_001.txt\nelse\n  IN=d/in_002.txt\nfi\ncat $IN",
        "i=1\nwhile cat d/in_00$i.txt; do\n  i=$((i + 1))\ndone",
        "show() { cat $IN; }\nIN=d/in_00?.txt\nshow",
        "TOP=${SLURM_SUBMIT_DIR:-$PWD}\ncat $TOP/d/in_*",
        "mkdir run; cd run; cat ../d/in_*",
    ],
)
def test_files_are_found_however_the_shell_spells_them(script, write, body):
    write(["d/in_001.txt", "d/in_002.txt", "d/other.txt"])
    assert script(body=body).files() == ["d/in_001.txt", "d/in_002.txt"]


@pytest.mark.parametrize(
    ("body", "files"),
    [('matlab -batch "fit(3)"', ["fit.m", "model.m"]), ("java Fit", ["Fit$1.class", "Fit.class"])],
)
def test_code_that_is_named_without_its_extension_is_found(script, write, body, files):
    write([*files, "other.txt"])
    assert script(body=body).files() == files


def test_a_directory_that_arrives_without_its_files_is_named(script, write):
    write(["data/a.csv", "logs/"])
    spec = script(body="mkdir -p data logs\ntrain --data data")
    assert "data: is not among the `inputs`" in spec.notes
    assert "logs:" not in spec.notes


def test_large_files_and_environments_are_linked(script, write):
    write(["big/genome", "venv/pyvenv.cfg", "venv/bin/python"])
    os.truncate("big/genome", 2**30)
    spec = script(body="venv/bin/python big big/genome")
    assert spec.data["inputs"] == [{"path": name, "link": "true"} for name in ("venv", "big")]


@pytest.mark.parametrize("name", ["project/job.sbatch", "project/slurm/job.sbatch"])
def test_files_keep_their_paths_wherever_the_spec_is_written(script, write, name, monkeypatch):
    write(["project/data/a.dat", "project/data/b.dat", "project/run.sh", "above.txt"])
    if "slurm" in name:  # as with `sbatch slurm/job.sbatch`
        monkeypatch.chdir("project")
        name = "slurm/job.sbatch"
    spec = script(body="./run.sh data/*.dat ../above.txt", name=name, output="specs/s.yaml")
    assert spec.files() == ["data/a.dat", "data/b.dat", "run.sh"]
    assert "../above.txt: jobs will not find it" in spec.notes


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_script_saved_on_windows_gives_the_same_spec(imported, encoding):
    text = "#!/bin/bash\n#SBATCH -c 2\necho é\n"
    saved = text.replace("\n", "\r\n").encode(encoding)
    assert imported("job", saved).text == imported("job", text).text


@pytest.mark.parametrize(
    ("directive", "said"),
    [
        ("-t 1h", "--time=1h: is not a time"),
        ("--mem=lots", "--mem=lots: is not a size"),
        ("--mem=4 GB", "`GB` is not an option"),
        ("--time = 5", "without spaces around"),
        ("--cpus=2", "--cpus is ambiguous"),
        ("--partition --mem=1G", "--partition needs a value"),
        ("-c many", "is not a whole number"),
        ("-Z", "no option -Z"),
        ("-J 'open", "quote that is not closed"),
        ("\N{EN DASH}mem=1G", "typographic"),
        ("-a 5-1", "is not a list of indices"),
        ("-a 0-999999999", "more than 1,000,000 tasks"),
        ("hetjob", "heterogeneous"),
    ],
)
def test_a_wrong_directive_is_refused_with_its_line(script, directive, said):
    with pytest.raises(UsageError, match=rf"^job\.sbatch:2: .*{said}"):
        script(directive)
    assert not Path("spec.yaml").exists()


def test_no_file_is_overwritten(write):
    write({"job.sbatch": "#!/bin/sh\ntrue\n", "job.yaml": "mine"})
    with pytest.raises(UsageError, match=r"job\.yaml exists already"):
        import_config(Path("job.sbatch"))
    assert Path("job.yaml").read_text() == "mine"
