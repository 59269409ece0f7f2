"""Inputs that depend on the point, and sweeps that follow another."""

from pathlib import Path
from random import Random

import pytest

ALPHABET = [
    *" \t\n\r'\"`\\$%#&;|<>(){}[]*?!~=,-+@:/.a1é\N{SNOWMAN}",
    "$(id)",
    "{{ v }}",
    "$$(",
    "%a",
]


def files(user, name, sweep="s"):
    return [Path(job["directory"], name).read_bytes().decode() for job in user.jobs(sweep)]


@pytest.mark.backends("local", "slurm", "condor")
def test_any_text_reaches_the_program_unchanged(user, backend):
    random = Random(8)
    values = sorted({"".join(random.choices(ALPHABET, k=random.randrange(30))) for _ in range(12)})
    (user.directory / "t.txt").write_text("<{{ v }}>")
    spec = user.spec(
        parameters={"v": values},
        env={"V": "{{ v }}"},
        inputs=[{"path": "t.txt", "template": True}],
        command="""printf '<%s>' {{ v }} "{{ v }}" '{{ v }}' "$V" | cat - t.txt > out""",
        backend=backend,
    )
    user.sweep("run", spec)
    assert files(user, "out") == [f"<{value}>" * 5 for value in values]


@pytest.mark.backends("local", "condor", full="slurm-ssh|condor-ssh|ray")
def test_each_job_gets_its_own_files_and_no_others(user, backend):
    own_files(user, backend)


@pytest.mark.backends("condor", full="slurm-ssh")
def test_packed_jobs_get_their_own_files_too(user, backend):
    own_files(user, backend | {"workers": 2})


def own_files(user, backend):
    (user.directory / "data").mkdir()
    for name in ("run10", "run2", "a *$HOME"):
        (user.directory / "data" / f"{name}.csv").write_text(f"{name}\n")
    (user.directory / "mesh-fine.txt").write_text("fine\n")
    (user.directory / "job.in").write_text('{{ file }} {{ "%.2f" | format(x) }}\n')
    spec = user.spec(
        parameters={"file": {"files": "data/*.csv"}, "mesh": "fine", "x": 0.5},
        inputs=["mesh-{{ mesh }}.txt", {"path": "job.in", "template": True, "as": "job.txt"}],
        command=f"{user.count}; cat data/* mesh* job.txt > out",
        backend=backend,
    )
    assert "warning" not in user.sweep("run", spec).stderr
    names = ["a *$HOME", "run2", "run10"]
    assert files(user, "out") == [f"{name}\nfine\ndata/{name}.csv 0.50\n" for name in names]
    (user.directory / "data/run2.csv").write_text("changed\n")
    user.sweep("run", spec)
    assert (len(user.executions()), files(user, "out")[1][:7]) == (4, "changed")


def test_a_missing_file_or_a_bad_template_is_found_before_anything_runs(user):
    (user.directory / "1.txt").write_text("{{ m }}")
    for item, said in [
        ("{{ n }}.txt", "2.txt does not exist"),
        ({"path": "1.txt", "template": True}, "in 1.txt: `m` is not a parameter"),
    ]:
        spec = user.spec(parameters={"n": [1, 2]}, inputs=[item], command=user.count)
        assert said in user.sweep("run", spec, expect=2).stderr
    assert not user.executions()


def chain(user):
    first = user.spec(
        "first",
        parameters={"n": [3, 1, 2], "tag": "3.10"},
        command="echo {{ n }} | tee n.txt",
        outputs=["n.txt"],
        metrics={"cost": r"\d+"},
        compare="cost",
    )
    each = user.spec("each", follows="first", command="echo {{ tag }} $(cat earlier/n.txt) > out")
    best = user.spec(
        "best",
        follows={"sweep": "first", "take": "best"},
        parameters={"tag": ["x", "y"]},
        command="echo {{ n }} {{ tag }} $(cat earlier/n.txt) > out",
    )
    total = user.spec(
        "total",
        follows={"sweep": "first", "take": "all"},
        command="cat earlier/jobs.csv earlier/*/*/n.txt > out",
    )
    return first, each, best, total


def test_a_sweep_takes_anothers_points_its_best_or_all_its_outputs(user):
    specs = chain(user)
    assert "Run that one first" in user.sweep("run", specs[1], expect=2).stderr
    user.sweep("run", *specs)
    assert files(user, "out", "each") == ["3.10 3\n", "3.10 1\n", "3.10 2\n"]
    assert files(user, "out", "best") == ["1 x 1\n", "1 y 1\n"]
    listing = "directory,n,tag\nearlier/0/1,3,3.10\nearlier/0/2,1,3.10\nearlier/0/3,2,3.10\n"
    assert files(user, "out", "total") == [listing + "3\n1\n2\n"]


def test_a_suites_best_is_followed_without_the_case_that_failed_everywhere(user):
    first = user.spec(
        "first",
        parameters={"kernel": ["good", "dead"], "level": [-1, -2]},
        command="[ {{ kernel }} = good ] && echo {{ level }}",
        metrics={"t": r"\S+"},
        compare="t",
        across="kernel",
    )
    user.sweep("run", first, expect=1)
    user.sweep("run", user.spec(follows={"sweep": "first", "take": "best"}, command="true"))
    assert [job["parameters"] for job in user.jobs()] == [{"kernel": "good", "level": -2}]


@pytest.mark.xdist_group("prefect")
def test_one_flow_run_takes_a_list_of_specs_and_python_follows_a_result(user, server):
    first, each, *_ = chain(user)
    script = f"""
from prefect_sweep import Sweep
from prefect_sweep.flows import run_sweep
assert run_sweep([{str(first)!r}, {str(each)!r}]).name == "each"
result = run_sweep({str(first)!r})
last = run_sweep(Sweep(follows={{"sweep": result, "take": "best"}}, command="true"))
assert [point.parameters for point in last.points] == [{{"n": 1, "tag": "3.10"}}]
"""
    user.call(*user.script(script))
    [flow_run] = server.flow_runs("first, each")
    assert len(server.ended_tasks(flow_run, 8)) == 8
