"""Mistakes that give believable results get a warning, and their look-alikes get none."""

from contextlib import suppress

import pytest

from prefect_sweep import SpecError
from prefect_sweep.planning.load import load
from tests.harness import ROOT

FILES = {
    "reads.sh": "gcc $flags a.c\n",
    "plain.sh": "#!/bin/sh\n# Run it with sbatch\necho 'sbatch is not needed'\n",
    "jinja.in": "options = {{ flags }}\n",
    "percent.in": "options = %(flags)s\n",
    "a.in": "",
    "b.in": "{{ flags }}",
    "job.sbatch": "#!/bin/bash\r\n#SBATCH --mem=4G\r\n./solve\r\n",
    "submits": "#!/usr/bin/env bash\nfor n in 1 2; do\n  sbatch job.sbatch $n\ndone\n",
    "rows.csv": "label,flags\nslow,-O0\nfast,-O3\n",
}
FLAGS = "parameters: {flags: [-O0, -O3]}\n"
JOINED = "parameters: {flags: [-O0, -DNDEBUG -O3]}\n"
ROWS = "points: [{flags: -O0, n: 1}, {flags: -O3, n: 1}]\n"


@pytest.fixture
def warnings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)

    def warnings(text):
        (tmp_path / "s.yaml").write_text(text)
        plan = load("s.yaml", blocks=None)
        next(plan.points())
        return plan.warnings

    return warnings


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        (FLAGS + "command: gcc $flags", "s.yaml:2: command: nothing uses the parameter `flags`"),
        (FLAGS + "command: gcc ${flags}", "`${flags}` is a shell variable; for the parameter"),
        (FLAGS + "command: make flags=$flags", "write {{ flags }}"),
        (FLAGS + "command: gcc {flags}", "`{flags}` is not a placeholder; write {{ flags }}"),
        (FLAGS + "command: gcc $(flags)", "`$(flags)` is not a placeholder"),
        (FLAGS + "command: make\nenv: {CFLAGS: $flags}", "s.yaml:3: env.CFLAGS: nothing uses"),
        (FLAGS + "build: gcc $flags\ncommand: echo {{ flags }}", "build: `$flags` is a shell"),
        (FLAGS + "command: make", "s.yaml:1: parameters.flags: nothing uses"),
        (FLAGS + "command: make $SWEEP_JOB_ID", "all of its values run the same job"),
        (FLAGS + "command: sh reads.sh\ninputs: reads.sh", '`env: {flags: "{{ flags }}"}`'),
        (FLAGS + "command: x jinja.in\ninputs: jinja.in", "{path: jinja.in, template: true}"),
        (FLAGS + "command: x percent.in\ninputs: percent.in", "template: percent}"),
        (ROWS + "command: x {{ n }}", "points: nothing uses the parameter `flags`"),
        ("table: rows.csv\ncommand: x {{ label }} $flags", "write {{ flags }}"),
        ("parameters: {f: {files: 'a.i*'}}\ncommand: cat $f", "write {{ f }}"),
        ("repeats: 2\nrepeat_as: seed\ncommand: x $seed", "write {{ seed }}"),
        (
            "search: {parameters: {a: [1, 2], b: [1, 2]}, budget: {jobs: 4}}\ncommand: x {{ a }}",
            "search.parameters.b: nothing uses",
        ),
        (JOINED + "command: gcc {{ flags }}", "`flags: [-O0, [-DNDEBUG, -O3]]`"),
        (JOINED + "command: x\nbuild: gcc -c '{{ flags }}'", "remove the quotes"),
        ("parameters: {f: [[-g, -O3 -Wall]]}\ncommand: x {{ f }}", "`f: [[-g, -O3, -Wall]]`"),
        ("parameters: {f: [--size big]}\ncommand: x {{ f }}", "`f: [[--size, big]]`"),
        ("parameters: {f: {flag: -O3 -g}}\ncommand: x {{ f }}", "`-O3 -g` reaches"),
        ("parameters: {f: [no, yes]}\ncommand: x {{ '-O3 -g' if f }}", "['-O3', '-g']"),
        ("command: |\n  #!/bin/bash\n  #SBATCH --exclusive\n  x", "import job.sbatch"),
        ("command: bash job.sbatch\ninputs: job.sbatch", "in job.sbatch, the `#SBATCH` lines"),
        ("parameters: {s: {files: '*.sbatch'}}\ncommand: bash {{ s }}", "import job.sbatch"),
        ("command: sbatch job.sbatch\ninputs: job.sbatch", "calls `sbatch`"),
        ("command: id=$(/usr/bin/sbatch --parsable my.slurm)", "prefect-sweep import my.slurm"),
        ("command: cd x && A=1 condor_submit my.sub", "prefect-sweep import my.sub"),
        ("command: ls | xargs -n1 sbatch", "calls `sbatch`"),
        ("command: ./submits\ninputs: submits", "submits calls `sbatch`"),
        (
            "sample: {count: 4, parameters: {v: {flag: -g}}}\ncommand: x {{ v }}",
            "only 2 different points",
        ),
    ],
)
def test_a_mistake_gets_one_warning_with_its_fix(warnings, spec, said):
    [warning] = warnings(spec)
    assert said in warning


@pytest.mark.parametrize(
    "spec",
    [
        FLAGS + "command: gcc $flags\nenv: {flags: '{{ flags }}'}",
        FLAGS + "command: flags={{ flags }}; gcc $flags",
        FLAGS + "command: for flags in {{ flags }}; do gcc $flags; done",
        FLAGS + "command: x\nsetup: export CFLAGS={{ flags }}",
        FLAGS + "command: x {% if flags == '-O3' %}fast{% endif %}",
        FLAGS + "command: x jinja.in\ninputs: [{path: jinja.in, template: true}]",
        FLAGS + "command: x percent.in\ninputs: [{path: percent.in, template: percent}]",
        FLAGS + "command: x\nbackend: {type: slurm, options: {comment: '{{ flags }}'}}",
        FLAGS + "command: perl -e '$flags = {{ flags }}; print $flags'",
        FLAGS + "function: json:dumps",
        "parameters: {c: [a, b], flags: [1, 2]}\ncommand: x\n"
        "inputs: [{path: '{{ c }}.in', template: true}]",
        "parameters: {n: [1, 2]}\ncommand: x\nresources: {cpus: '{{ n }}'}",
        "parameters: {n: [1, 2]}\ncommand: x --seed $SWEEP_JOB_ID",
        "parameters: {range: [1, 2]}\ncommand: x {{ range }}",
        "parameters: {f: {files: '?.in'}}\ncommand: cat *.in",
        "table: rows.csv\ncommand: gcc {{ flags }}",
        "sample: {count: 2, parameters: {u: [yes, no], d: {values: [1, 2], when: u}}}\n"
        "command: x {{ d }}",
        JOINED + "command: make CFLAGS={{ flags }}",
        JOINED + "command: ./build '{{ flags }}'",
        JOINED + "command: gcc {{ flags | raw }}",
        JOINED + "command: gcc {{ flags.split() }}",
        JOINED + "command: gcc $F\nenv: {F: '{{ flags }}'}",
        "parameters: {f: [-O0, [-DNDEBUG, -O3], --title=My plot, -1 -2, a b]}\ncommand: x {{ f }}",
        "command: echo 'use sbatch job.sbatch'; cp job.sbatch kept\ninputs: job.sbatch",
        "command: sh plain.sh\ninputs: plain.sh",
        "command: which sbatch; sbatch --version; echo sbatch x; grep '#SBATCH -' y # sbatch",
    ],
)
def test_what_only_looks_like_a_mistake_gets_no_warning(warnings, spec):
    assert warnings(spec) == []


def test_the_examples_get_no_warning():
    loaded = []
    for path in ROOT.glob("examples/**/*.yaml"):
        if "follows:" in path.read_text():
            continue
        with suppress(SpecError):  # it needs what another example makes
            loaded.append(load(path, None, "local"))
    assert len(loaded) >= 3
    assert [warning for plan in loaded for warning in plan.warnings] == []


@pytest.mark.parametrize("options", [[], ["--dry-run"]])
def test_the_command_line_shows_a_warning(user, options):
    spec = user.spec(command="echo $n", parameters={"n": [1]})
    assert "write {{ n }}" in user.sweep("run", spec, *options).stderr
