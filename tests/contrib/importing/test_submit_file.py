"""`import` of HTCondor submit files."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from prefect_sweep.contrib.condor_submit import words
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.placeholders.render import render_text

SHOW = '#!/bin/sh\nfor word; do printf "%s|" "$word"; done\n'
FILES = {"rows.txt": "a 1\nb,2 3\n", "more.inc": "x = included\n"}
FILES |= dict.fromkeys(["a.dat", "b c.dat", "d/e.tar.gz", "d/f.txt", "d/sub/g"], "")
# The lines of a submit file, and the arguments of each of its jobs.
CASES = {
    "arguments = $(Process) in_$(ProcId).txt\nqueue 2": ["0|in_0.txt|", "1|in_1.txt|"],
    "Args = a\\\"b 'c d' $HOME {{x}} # e\nQueue": ["a\"b|'c|d'|$HOME|{{x}}|#|e|"],
    "arguments = \"a\"\"b 'c ''d' '' $(DOLLAR)(x);*\"\nqueue": ["a\"b|c 'd||$(x);*|"],
    "arguments = $(Item) $(Row) $(Step)\nqueue 2 in [1:] a, b": ["b|1|0|", "b|1|1|"],
    "arguments = $(x)\nqueue X in (\n a b\n # c\n d\n)": ["a|", "b|", "d|"],
    "arguments = $(x) $(y)\nqueue x,y from rows.txt": ["a|1|", "b|2|3|"],
    "arguments = \"'$(y)' $(x)\"\nqueue x y from (\n a, 1\n b 2, 3\n)": ["1|a|", "2, 3|b|"],
    "arguments = \"'$(f)'\"\nqueue f matching *.dat": ["a.dat|", "b c.dat|"],
    "arguments = $Fn(f) $Fx(f) $Fp(f)\nqueue f matching files d/*": ["e.tar|.gz|d/|", "f|.txt|d/|"],
    "arguments = $(f)\nqueue f matching dirs d/*": ["d/sub/|"],
    "arguments = a\nqueue\narguments = $(arguments) $(Process)\nqueue 2": ["a|", "a|1|", "a|2|"],
    "arguments = -n $(n) \\\n  $(m:none)\nn = 1\nqueue\nn = 2\nqueue": ["-n|1|none|", "-n|2|none|"],
    "n = $(Process)*3/2+1\nk = 2\narguments = $INT(n,%03d) $CHOICE(Process,x,y)\nqueue $(k)": [
        "001|x|",
        "002|y|",
    ],
    "include : more.inc\nif !defined x\ny = 1\nelif defined x\ny = 2\nelse\ny = 3\nendif\n"
    "arguments = $(x) $(y) $SUBSTR(x,1,-2)\nqueue": ["included|2|nclud|"],
    "queue arguments from (\n-a 1\n-b\n)": ["-a|1|", "-b|"],
}


@pytest.fixture
def submit(imported, write):
    write(FILES | {"show": SHOW})
    Path("show").chmod(0o755)

    def submit(*lines, **options):
        return imported("job.sub", "\n".join(["executable = show", *lines, ""]), **options)

    return submit


@pytest.mark.parametrize(("text", "arguments"), CASES.items())
def test_each_job_gets_its_arguments(submit, text, arguments):
    assert sorted(submit(text).printed()) == sorted(arguments)


@pytest.mark.condor
@pytest.mark.full
@pytest.mark.parametrize(("text", "arguments"), CASES.items())
def test_condor_submit_gives_those_arguments_too(write, text, arguments):
    write(FILES | {"job.sub": f"executable = /bin/echo\n{text}\n"})
    ads = subprocess.check_output(["condor_submit", "-dry-run", "-", "job.sub"], text=True)
    theirs = []
    for name, quoted in re.findall(r'(?m)^(Args|Arguments)="(.*)"$', ads):
        raw = quoted.replace('\\"', '"')
        split = (
            raw.split() if name == "Args" else words.arguments('"' + raw.replace('"', '""') + '"')
        )
        theirs.append("".join(f"{word}|" for word in split))
    assert theirs == arguments


def test_variables_become_parameters_under_their_own_names(submit):
    spec = submit("arguments = --in d/$(Name).txt $(Process)", "queue Name in (f)")
    assert spec.data["command"] == "./show --in d/{{ name }}.txt {{ process }}"
    spec = submit("arguments = $(x) $(Step)", "queue 100 x in (a, b)")
    assert spec.data["parameters"] == {"x": ["a", "b"], "step": {"from": "0", "to": "99"}}
    spec = submit("transfer_input_files = $(f)", "queue f matching *.dat")
    assert spec.data["parameters"] == {"f": {"files": "*.dat"}}


def test_a_matched_directory_keeps_its_slash(submit, write):
    write(["run1/", "run2/"])
    spec = submit("arguments = $(d)in.txt", "queue d matching run*")
    assert spec.printed() == ["run1/in.txt|", "run2/in.txt|"]


def test_a_later_match_does_not_get_the_text_of_the_only_one_so_far(submit):
    spec = submit("arguments = $(f) $Fn(f).out", "queue f matching a*.dat")
    assert spec.data["parameters"] == {"f": ["a.dat"]}
    assert "a*.dat: the spec lists what it matches now" in spec.notes


def test_jobs_that_are_alike_all_run(submit):
    assert submit("output = out.$(Process)", "queue 5").data["repeats"] == "5"
    assert submit("arguments = $(x)", "queue x in (a, a, b)").printed() == ["a|", "a|", "b|"]


@pytest.mark.parametrize(
    "line", ["environment = A=x y;B=$(Process){{", "environment = \"A='x y' B=$(Process){{\""]
)
def test_both_syntaxes_of_environment_are_read(submit, line):
    spec = submit(line, "queue 2")
    env = {name: render_text(text, spec.points[1]) for name, text in spec.data["env"].items()}
    assert env == {"A": "x y", "B": "1{{"}


def test_the_value_of_a_variable_from_the_shell_stays_out_of_the_spec(submit, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3 cret")
    spec = submit('environment = "KEY=$ENV(TOKEN)"', "arguments = -t=$ENV(TOKEN)", "queue")
    assert "cret" not in spec.text
    assert (spec.data["pass_env"], spec.data["setup"]) == (["TOKEN"], ['export KEY="$TOKEN"'])
    assert spec.printed() == ["-t=s3 cret|"]


@pytest.mark.parametrize("output", ["spec.yaml", "elsewhere/spec.yaml"])
@pytest.mark.parametrize(
    ("lines", "files"),
    [
        (["transfer_input_files = d/f.txt, b c.dat, d/sub"], ["b c.dat", "f.txt", "sub/g"]),
        (["transfer_input_files = d/"], ["e.tar.gz", "f.txt", "sub/g"]),
        (["transfer_input_files = d/f.txt", "preserve_relative_paths = True"], ["d/f.txt"]),
        (
            ["initialdir = d", "transfer_input_files = ../a.dat", "input = f.txt"],
            ["a.dat", "f.txt"],
        ),
        (["arguments = d/f.txt", "should_transfer_files = YES"], []),
        (["arguments = --in=d/f.txt"], ["d/f.txt"]),
    ],
)
def test_files_arrive_where_htcondor_puts_them(submit, lines, files, output):
    assert submit(*lines, "queue", output=output).files() == sorted([*files, "show"])


def test_each_job_gets_its_own_files(submit):
    lines = ["transfer_input_files = $(x)", "queue x from (", "d/f.txt", "a.dat, rows.txt", ")"]
    spec = submit(*lines)
    assert [spec.files(0), spec.files(1)] == [["f.txt", "show"], ["a.dat", "rows.txt", "show"]]


def test_on_a_shared_disk_the_files_that_the_executable_names_are_inputs(submit, write):
    write({"run.sh": "#!/bin/sh\ncat d/f.txt\n"})
    spec = submit("executable = run.sh", "should_transfer_files = NO", "queue")
    assert spec.files() == ["d/f.txt", "run.sh"]
    assert spec.plan.backend.shared_filesystem


def test_on_a_shared_disk_the_executable_stays_beside_its_modules(submit, write):
    write({"src/fit.py": "import model", "src/model.py": ""})
    spec = submit("executable = src/fit.py", "queue")
    assert (spec.data["command"], spec.files()) == ("./src/fit.py", ["src/fit.py", "src/model.py"])
    spec = submit("executable = src/fit.py", "should_transfer_files = YES", "queue")
    assert (spec.data["command"], spec.files()) == ("./fit.py", ["fit.py"])


def test_on_a_shared_disk_a_script_brings_its_modules_and_large_files_are_linked(submit, write):
    write({"fit.py": "import model", "model.py": "", "genome": "", "old.out": ""})
    os.truncate("genome", 2**30)
    lines = "executable = /usr/bin/python3", "arguments = fit.py genome old.out"
    spec = submit(*lines, "transfer_output_files = old.out", "queue")
    assert spec.data["inputs"] == ["fit.py", {"path": "genome", "link": "true"}, "model.py"]
    assert spec.data["command"] == "/usr/bin/python3 fit.py genome old.out"


def test_requests_and_attributes_are_carried_over(submit):
    spec = submit(
        *("request_cpus = $(n)", "RequestMemory = 2 * 1024", "request_disk = 2048"),
        *("request_gpus = ifThenElse(true, 0, 1)", '+JobFlavour = "espresso"', "max_retries = 3"),
        *('+Project = "p $(n)"', "MY.Wanted = Memory > 2", "+Flag = True", "getenv = true"),
        *('requirements = OpSys == "LINUX"', "priority = 5", "batch_name = fits", "mine = 1"),
        *("transfer_output_files = out_$(mine).txt, plots/", "queue n in (1, 2)"),
    )
    assert spec.data["resources"] == {"cpus": "{{ n }}", "memory": "2GB", "disk": "2MB"}
    assert spec.data["outputs"] == ["out_1.txt", "plots"]
    assert [spec.data[key] for key in ("name", "retries", "priority")] == ["fits", "3", "5"]
    backend = spec.plan.backend
    options = backend.option_templates()
    assert {name: backend.render_option(name, options[name], {"n": "2"}) for name in options} == {
        "request_gpus": "ifThenElse(true, 0, 1)",
        "+JobFlavour": '"espresso"',
        "+Project": '"p 2"',
        "+Wanted": "(Memory > 2)",
        "+Flag": "True",
        "getenv": "true",
        "requirements": '(OpSys == "LINUX")',
    }


def test_a_request_that_differs_from_job_to_job_keeps_its_unit(submit):
    spec = submit("request_memory = $(m)", "queue m in (512, 2048)")
    sizes = [render_text(spec.data["resources"]["memory"], point) for point in spec.points]
    assert sizes == ["512MB", "2GB"]


def test_an_expression_differs_from_job_to_job_only_by_words(submit):
    spec = submit('requirements = Machine == "$(m)"', "queue m in (a.org, b.org)")
    assert spec.data["backend"]["requirements"] == 'Machine == "{{ m }}"'
    spec = submit("rank = Memory > 1", "queue", "rank = Disk > 1", "queue")
    assert "rank = Memory > 1: differs from job to job" in spec.notes


def test_all_that_is_left_out_is_named(submit):
    left_out = ["output = o.$(Process)", "Error = e", "log = l", "on_exit_remove = ExitCode == 0"]
    left_out += ['transfer_output_remaps = "a = b"', "when_to_transfer_output = ON_EXIT_OR_EVICT"]
    arguments = "arguments = $(Cluster) $(Missing) $$(OpSys) $RANDOM_INTEGER(1, 9)"
    spec = submit(*left_out, arguments, "queue x from rows.txt")
    for subject in [*left_out, "$(Cluster)", "$(Missing)", "$$(...)", "$RANDOM_...", "rows.txt"]:
        assert f"{subject}: " in spec.notes
    assert spec.data["backend"] == {"type": "htcondor"}
    assert spec.plan.warnings == []


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "queues no job"),
        ("queue f matching *.none", "queues no job"),
        ("request_cpus 2\nqueue", ":2: `request_cpus 2` is neither"),
        ("queue 2  # two", ":2: HTCondor has no comments at the end of a line"),
        ("queue many", ":2: write `queue N`"),
        ("queue $(N)", r":2: \$\(N\) is not set"),
        ("queue 1000000000", ":2: `import` takes at most 100,000 jobs"),
        ("queue x from (\na", ":2: no line with `\\)`"),
        ("queue x from none.txt", "cannot read .*none.txt"),
        ("queue x from touch ran |", ":2: `import` runs no command"),
        ("include command : touch ran\nqueue", ":2: `import` runs no command"),
        ("include : job.sub", "include each other without end"),
        ("a = $(b)$(b)\nb = $(a)\narguments = $(a)\nqueue", "arguments: its macros refer"),
        ('arguments = "a\nqueue', "arguments: must end with its closing double quote"),
        ("arguments = $INT(x)\nqueue", r"\$INT\(x\) cannot be worked out"),
        ("universe = grid\nqueue", "the universe `grid`"),
    ],
)
def test_what_cannot_be_imported_is_refused_with_its_cause(submit, text, said):
    with pytest.raises(UsageError, match=said):
        submit(text)
    assert not Path("spec.yaml").exists()
    assert not Path("ran").exists()
