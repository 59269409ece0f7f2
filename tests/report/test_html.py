"""The HTML report, as a browser reads it."""

import base64
import os
import random
import re
import shutil
import tempfile
from html.parser import HTMLParser

import pytest
import yaml

from prefect_sweep.backends.environment import secret_from_environment
from prefect_sweep.core.jobs.lifecycle import Cause, State
from prefect_sweep.core.provenance import Commit, Software
from prefect_sweep.core.spec.sweep import Sweep
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.planning.load import load
from prefect_sweep.report.charts import resources
from prefect_sweep.report.charts.comparisons import main_chart
from prefect_sweep.report.html import fitting, page
from prefect_sweep.report.provenance import facts, spec_as_written, spec_yaml
from prefect_sweep.report.table import Table
from prefect_sweep.service.enqueue import enqueue_sweep
from prefect_sweep.store import open_store, queue, results, runs, software

START = 1_700_000_000.0
HOSTILE = ["</td><script>document.title='x'</script>", r"$\nope{$ --> 日本", "<img src=x>"]
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.addresses, self.texts = [], [], []
        self.sections = re.findall("<h2>(.*?)</h2>", source)
        self.feed(source)
        self.text = "".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture
def browse(user):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on PATH")

    def browse(path):
        options = [*QUIET, f"--user-data-dir={tempfile.mkdtemp(dir=user.directory)}"]
        if os.geteuid() == 0:
            options.append("--no-sandbox")
        return Page(user.call(chromium, "--headless", *options, "--dump-dom", path.as_uri()).stdout)

    return browse


@pytest.fixture
def store(user):
    url = user.env["PREFECT_SWEEP_STORE_URL"] = f"sqlite:///{user.directory}/filled.db"
    store = open_store(url)
    yield store
    store.engine.dispose()


def fill(store, user, ending, commit=None, ran_with=None, **keys):
    """A new run in which job `n` ends as `ending(n)` says: in so many seconds, by a cause, or not.

    `ran_with(n)` is the job's software.
    """
    spec = {"name": "s", "command": "true", "backend": {"workdir": str(user.home)}} | keys
    run = enqueue_sweep(store, load(spec, None), secret_from_environment, fresh=True)
    with store.write() as connection:
        jobs = queue.waiting_jobs(connection, run.id, START, 10**6)
        known = run.id, f"t{run.id}", "r", jobs[0].request, len(jobs), START
        batch_id = queue.add_batch(connection, queue.StoredBatch(*known, *[None] * 4), commit)
        rows = [
            queue.NewAttempt(run.id, job.id, batch_id, number=1, member=index, directory="d")
            for index, job in enumerate(jobs)
        ]
        queue.add_attempts(connection, 1, rows)
        for attempt in queue.live_attempts(connection, run.id):
            if (end := ending(attempt.job)) is not None:
                _end(connection, attempt, end)
            if ran_with:
                software_id = software.id_of(connection, run.id, ran_with(attempt.job))
                queue.change_attempt(connection, attempt.id, software_id=software_id)
    results.write(store, run.id, START)
    with store.read() as connection:
        return page.read(connection, runs.get(connection, run.id))


def rendered(contents):
    return page.render(contents, page.draw(contents, START + 60), START + 60)


def _end(connection, attempt, end):
    cause, seconds = (end, 5) if isinstance(end, Cause) else (None, end)
    state = State.FAILED if cause else State.SUCCEEDED
    start = START + 1 + attempt.member
    times = {"started_at": start, "ended_at": start + seconds, "log_tail": "last words"}
    queue.change_attempt(connection, attempt.id, live=False, state=state, cause=cause, **times)
    queue.move_jobs(connection, state, {attempt.job_id: {"cause": cause}})
    if not cause:
        used = {"wall_time": seconds, "peak_memory": 300 + attempt.job % 100}
        queue.add_samples(connection, {attempt.id: used})


def test_a_real_sweeps_report_loads_nothing_and_keeps_users_text_as_text(user, browse):
    spec = user.spec(
        parameters={"v": HOSTILE, "threads": [1, 2]},
        env={"V": "{{ v }}"},
        command='case "$V{{ threads }}" in "<img"*2) echo "<b>boom</b>" >&2; exit 3;; esac\n'
        "t=$((4 / {{ threads }})); echo $t > total_runtime.txt\n"
        'echo "<i>loop:$t" > k_run_time_result.txt',
        regions=True,
        compare="total_runtime",
        baseline={"v": HOSTILE[0], "threads": 1},
        resources={"time": "10m"},
    )
    user.sweep("run", spec, expect=1)
    assert "Warning" not in user.sweep("report", "s", "--output", "r.html").stderr
    seen = browse(user.directory / "r.html")
    assert [title for title in seen.sections if not title.startswith("Memory")] == [
        "Speedups",
        "Scaling",
        "Heat map",
        "Which parameters matter",
        "Regions",
        "Timeline",
        "Time requested and used",
        "Failures",
        "Results",
        "Provenance",
    ]
    assert seen.tags.count("svg") == len(seen.sections) - 4
    assert not {"script", "img", "i"} & set(seen.tags)
    assert all(address.startswith(("#", "data:")) for address in seen.addresses)
    for text in (*HOSTILE, "<b>boom</b>", "<i>loop", "a speedup of 2.00", "This is an estimate"):
        assert text in seen.text


def test_a_bad_output_path_is_one_line(store, user):
    fill(store, user, lambda _: None)
    [line] = user.sweep("report", "s", "--output", "no/r.html", expect=2).stderr.splitlines()
    assert "cannot write no/r.html: No such file" in line


GRID = {"parameters": {"n": [1, 2, 3]}}
BASED = GRID | {"baseline": {"n": 1}}
USAGE = ["Timeline", "Memory requested and used", "Time requested and used"]


@pytest.mark.parametrize(
    ("keys", "ending", "sections", "words"),
    [
        pytest.param({}, float, USAGE, "1 of 1 job succeeded", id="one point"),
        pytest.param(GRID, float, ["Measurements", *USAGE], "3 of 3 jobs", id="no baseline"),
        pytest.param(
            BASED,
            lambda job: Cause.EXIT_CODE if job == 1 else job,
            ["Measurements", *USAGE, "Failures"],
            "the baseline failed",
            id="failed baseline",
        ),
        pytest.param(
            BASED, lambda _: Cause.SIGNAL, ["Timeline", "Failures"], "last words", id="all failed"
        ),
        pytest.param(BASED, lambda _: None, ["Timeline"], "is not finished", id="under way"),
    ],
)
def test_sections_that_do_not_apply_are_left_out(store, user, keys, ending, sections, words):
    seen = Page(rendered(fill(store, user, ending, **keys)))
    assert seen.sections == [*sections, "Results", "Provenance"]
    assert words in seen.text


def test_suggestions_leave_a_margin_and_double_what_ran_out(store, user):
    asked = {"memory": "1GB", "time": "1h"}
    contents = fill(
        store, user, [0, 100, 50, Cause.OUT_OF_MEMORY].__getitem__, **GRID, resources=asked
    )
    [(_, memory), (_, time)] = resources.usage(contents.run.plan, contents.spans)
    assert memory.rows == [["1GB", "2", "1", "302 MB", "2GB"]]
    assert time.rows == [["1h", "2", "0", "100 s", "3m"]]


def test_figures_have_stable_names_and_embedded_fonts_whatever_the_matplotlibrc(store, user):
    fill(store, user, float, parameters={"a": [1, 2], "b": [1, 2]}, baseline={"a": 1, "b": 1})
    (user.directory / "matplotlibrc").write_text("text.usetex: True\npdf.use14corefonts: True\n")
    user.sweep("report", "s", "--figures", "new/figures", "--figure-format", "pdf", "--axes", "b,a")
    files = {path.name: path.read_bytes() for path in (user.directory / "new/figures").iterdir()}
    charts = ["ranking", "heat-map", "timeline", "memory", "time"]
    assert files.keys() == {"captions.txt", *(f"{name}.pdf" for name in charts)}
    assert b"/FontFile2" in files["ranking.pdf"]


def test_a_report_needs_somewhere_to_go(user):
    assert "--output FILE, --figures DIR" in user.sweep("report", "s", expect=2).stderr


def nights(store, user, *slowdowns):
    """Runs a sweep once for each factor, by which its second point is slower. Returns the runs."""
    return [
        fill(
            store,
            user,
            lambda job, factor=factor: (10 + job / 100) * (factor if job > 3 else 1),
            commit=Commit(f"c0ffee{night}" + "0" * 33, dirty=False),
            parameters={"n": [1, 2]},
            repeats=3,
        )
        for night, factor in enumerate(slowdowns, 1)
    ]


def test_a_regression_comes_first_and_the_history_marks_its_run_and_commit(store, user):
    latest = nights(store, user, 1, 1, 2, 2)[-1]
    drawings = page.draw(latest, START)
    source = page.render(latest, drawings, START)
    assert re.search(r"<section.*>\s*<p>(.*)", source)[1].startswith("Regression in s, run 4")
    chart, changes = drawings.history
    assert [(t.get_position()[0], t.get_text()) for t in chart.figure.axes[0].texts] == [
        (2, "c0ffee3")
    ]
    assert [row[:4] for row in changes.rows] == [["n=2", "3", "c0ffee3000", "worse"]]


def test_an_earlier_runs_history_ends_with_that_run(store, user):
    second = nights(store, user, 1, 1, 2)[1].run
    with store.read() as connection:
        assert [each.version.run for each in page.read(connection, second).history.entries] == [
            1,
            2,
        ]


def test_provenance_gives_the_commit_the_dates_and_each_software_with_its_jobs(store, user):
    def ran_with(job):
        return Software("Linux 6.1", "gcc/13:mpi/4", "/bin", {"cc": f"gcc {12 + job // 3}\n"})

    contents = fill(store, user, lambda _: 60, Commit("abc", dirty=True), ran_with, **GRID)
    assert facts(contents.origin, None) == [
        ("commit", "abc, dirty: with uncommitted changes"),
        ("started", "2023-11-14 22:13 UTC"),
        ("ended", "2023-11-14 22:14 UTC"),
        ("kernel", "Linux 6.1"),
        ("modules", "gcc/13 mpi/4"),
        ("record.cc (2 jobs)", "gcc 12"),
        ("record.cc (1 job)", "gcc 13"),
    ]


def test_the_spec_is_shown_as_it_was_written():
    spec = {
        "parameters": {"n": [1, 2], "v": ["3.10", ["-a", "-b"]]},
        "inputs": ["a.c"],
        "command": "make\n./a {{ n }}\n",
        "env": {"TOKEN": {"env": "MINE"}},
        "metrics": {"t": r"\S+", "u": {"json": "u", "unit": "s"}},
        "baseline": {"n": 1},
        "backend": {"type": "slurm", "partition": "short"},
    }
    plan = StoredPlan.of(Sweep.model_validate(spec))
    assert spec_as_written(plan) == yaml.safe_load(spec_yaml(plan)) == spec


def test_the_spec_shows_no_credential():
    env = {"HF_TOKEN": "hunter2", "DB": "postgresql://me:hunter2@db/x"}
    backend = {"type": "ray", "token": "hunter2", "runtime_env": {"env_vars": env}}
    plan = StoredPlan.of(Sweep(command="true", env=env, backend=backend))
    assert "hunter2" not in spec_yaml(plan)


def test_a_suites_page_has_its_two_tables(store, user):
    keys = {"parameters": {"k": [1, 2], "o": ["a", "b"]}, "across": "k", "baseline": {"o": "a"}}
    source = rendered(fill(store, user, [0, 8, 4, 8, 1].__getitem__, **keys))
    assert re.findall("<h3>(.*?)</h3>", source)[:2] == ["Overall", "By k"]
    assert "geometric mean1.004.00" in Page(source).text


def test_a_table_too_wide_for_the_page_is_split_and_loses_no_column():
    numbers = [f"metric_{n}" for n in range(12)]
    table = Table(["kernel", *numbers], [["gemm", *["1,234 ± 0.012"] * 12]], 1, "Means.")
    first, second = fitting.fitted(table)
    assert first.headings + second.headings == ["kernel", *numbers[:6], "kernel", *numbers[6:]]


@pytest.mark.full
def test_ten_thousand_jobs_make_a_small_report_that_says_what_it_leaves_out(store, user, browse):
    noise = random.Random(1)

    def ending(job):
        block, threads = divmod((job - 1) // 2, 50)
        seconds = (30 + 600 / (threads + 1)) * (1 + abs(block - 60) / 80)
        return Cause.TIME_LIMIT if job % 997 == 0 else seconds * noise.lognormvariate(0, 0.02)

    contents = fill(
        store,
        user,
        ending,
        parameters={"block": list(range(100)), "threads": list(range(1, 51))},
        repeats=2,
        baseline={"block": 0, "threads": 1},
        resources={"memory": "1GB", "time": "30m"},
    )
    path = user.directory / "r.html"
    user.sweep("report", "s", "--output", path)
    assert path.stat().st_size < 1_500_000
    seen = browse(path)
    assert len(seen.tags) < 15_000
    for text in ("Of 5,000 points, only 500", "30 of 5,000", "8 of 100 curves", "10,000 attempts"):
        assert text in seen.text
    url = main_chart(contents.run.plan, contents.result).png_url()
    assert base64.b64decode(url.removeprefix("data:image/png;base64,")).startswith(b"\x89PNG")
    assert len(url) < 200_000
