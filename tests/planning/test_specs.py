import re

import pytest

from prefect_sweep import SpecError, Sweep
from prefect_sweep.core.values import plain
from prefect_sweep.planning.load import load


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run.sh").write_text("true")

    def read(text, encoding="utf-8", **options):
        (tmp_path / "s.yaml").write_bytes(text.encode(encoding))
        plan = load("s.yaml", blocks=None, **options)
        return plan, list(plan.points())

    return read


@pytest.mark.parametrize(
    ("rest", "line", "fix"),
    [
        ("repeat: 3", 2, "did you mean `repeats`"),
        ('repeats: 1\nbuild: "\\U99999999"', 3, "use single quotes"),
        ('build: "\\U00110000"', 2, "use single quotes"),
        ('name: "\\udce9"', 2, "broken character"),
        ('env: {"\\ud800": a}', 2, "broken character"),
        ("parameters: {n: [4k]}\nresources:\n  memory: '{{ n * 8 }}'", 4, "text, not a number"),
        ("command: again", 2, "on line 1 already"),
        ("parameters:\n\tn: [1]", 3, "indent with spaces"),
        ("parameters:\n  n: [1, 2\nrepeats: 2", 3, "bracket is not closed"),
        ("parameters:\n  n: []", 3, "at least one"),
        ("parameters:\n  n:", 3, "has no value"),
        ("parameters:\n  n: [1, 1]", 3, "use `repeats`"),
        ("parameters:\n  a-b: [1]", 3, "letters, digits"),
        ("parameters: {size: [1]}\nbuild: make {{ sise }}", 3, "did you mean `size`"),
        ("parameters: {n: [1]}\nbaseline: {nn: 1}", 3, "did you mean `n`"),
        ("parameters: {n: [1, x]}\nresources:\n  cpus: '{{ n }}'", 4, "(with n=x)"),
        ("resources:\n  cpus: {{ n }}", 3, "needs quotes"),
        ("resources:\n  mem: 1GB", 3, "did you mean `memory`"),
        ("resources:\n  time: 90", 3, "90s, 90m or 90h"),
        ("name:\N{NO-BREAK SPACE}s\nrepeats: 2", 2, "no-break space"),
        ("build: echo a: b", 2, "in quotes"),
        ("inputs:\n  - run.sh\n  - rum.sh", 4, "did you mean `run.sh`"),
        ("inputs: [$NOT_SET_ANYWHERE/a]", 2, "is not set"),
        ("outputs: [../a]", 2, "relative path"),
        ("metrics:\n  t: {regex: '('}", 3, "not a regular expression"),
        ("compare: walltime", 2, "did you mean `wall_time`"),
        ("repeats: 0", 2, "greater than or equal to 1"),
        ("retries: {causes: [oom_of_memory]}", 2, "did you mean `out_of_memory`"),
        ("backend: slrum", 2, "did you mean `slurm`"),
        ("backend:\n  partition: a", 3, "add `type: slurm`"),
        ("backend:\n  type: slurm\n  options: {array: 1-3}", 4, "cannot be set"),
        ('backend:\n  type: slurm\n  options: {comment: "a\\nb"}', 4, "line break"),
        ("checkpoint: {before: 1m}", 2, "resources.time"),
        ("resources: {time: 45s}\ncheckpoint: {signal: USR1}", 3, "less than the time limit"),
        ("backend: {slots: 99999999999999999999}", 2, "less than or equal"),
        ("pass_env: [NOT_SET_ANYWHERE]", 2, "export it"),
        ("repeats: 2000000", 1, "PREFECT_SWEEP_MAX_SWEEP_SIZE"),
    ],
)
def test_a_mistake_comes_with_its_file_line_and_fix(read, rest, line, fix):
    with pytest.raises(SpecError, match=f"^s.yaml:{line}: .*{re.escape(fix)}"):
        read(f"command: echo\n{rest}\n")


@pytest.mark.parametrize("text", ["", "- a", "name: s"])
def test_a_spec_needs_a_command(read, text):
    with pytest.raises(SpecError, match="command"):
        read(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_values_keep_their_spelling_however_the_file_was_saved(read, encoding):
    typed = ["1e-3", "3.10", "007", "no", "on", "null", "1:30", "2", "0.5"]
    text = f"command: |\n  echo {{{{ v }}}}\nparameters:\n  v: [{', '.join(typed)}]\n"
    _, points = read(text.replace("\n", "\r\n"), encoding)
    assert [point.recipe.command for point in points] == [f"echo {v}\n" for v in typed]
    assert [plain(point.parameters)["v"] for point in points] == [*typed[:-2], 2, 0.5]


def test_the_last_key_varies_fastest_and_a_clock_time_is_not_base_sixty(read):
    _, points = read("command: x\nparameters: {a: [1, 2], b: [x, y]}\nresources: {time: 1:30:00}")
    assert ["".join(point.parameters.values()) for point in points] == ["1x", "1y", "2x", "2y"]
    assert points[0].request.time == 5400


def test_a_script_beside_the_spec_but_not_in_inputs_gets_a_warning(read):
    [warning] = read("name: s\ncommand: bash ./run.sh")[0].warnings
    assert warning.startswith("s.yaml:2: command: names run.sh")
    assert "add `inputs: [run.sh]`" in warning
    assert read("command: bash run.sh\ninputs: [run.sh]")[0].warnings == []
    assert read("command: echo > run.sh")[0].warnings == []


def test_an_input_that_would_pass_for_an_output_gets_a_warning(read):
    [warning] = read("command: 'true'\ninputs: [.]\noutputs: ['*.sh']")[0].warnings
    assert "run.sh is an input" in warning


def test_a_file_name_that_cannot_be_a_sweeps_is_refused(tmp_path):
    path = tmp_path / f"{'x' * 101}.yaml"
    path.write_text("command: x")
    with pytest.raises(SpecError, match="add `name"):
        load(path, None)


def test_overrides_and_a_backend_from_the_command_line(read):
    text = "command: x\nparameters: {n: [1]}\nbackend: {type: slurm, partition: a}"
    overrides = ["resources.memory=4GB", "parameters.n=[007, 2]", "backend.account=b"]
    _, points = read(text, backend="slurm", overrides=overrides)
    assert [point.parameters["n"] for point in points] == ["007", "2"]
    assert points[0].request.memory == 4096
    assert dict(points[0].request.options) == {"partition": "a", "account": "b"}
    assert read(text, backend="local")[0].backend.type == "local"
    with pytest.raises(SpecError, match=r"^--set resources.time: .*ambiguous"):
        read(text, overrides=["resources.time=5"])


def test_a_file_a_mapping_and_a_sweep_give_the_same_jobs(read):
    keys = {"command": "echo {{ n }}", "parameters": {"n": range(1, 3)}, "validate": "true"}
    _, points = read("command: echo {{ n }}\nparameters: {n: [1, 2]}\nvalidate: true")
    assert list(load(keys, None).points()) == list(load(Sweep(**keys), None).points()) == points


def test_a_jobs_identity_does_not_change_between_releases(read):
    _, [point] = read("command: sh run.sh {{ n }}\nparameters: {n: [a b]}\ninputs: [run.sh]")
    assert point.digest == "2809e2d72798576d4f361ef90607dc1d"
