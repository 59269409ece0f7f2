"""The manual's examples work as written."""

import re
import shlex
import shutil

import pytest

from prefect_sweep import Sweep
from prefect_sweep.cli import app
from prefect_sweep.core.document import parse
from prefect_sweep.core.lifecycle import Cause
from prefect_sweep.settings import Settings
from prefect_sweep.store.tables import metadata
from tests.harness import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_every_spec_is_valid_and_every_key_is_in_the_reference():
    specs = [text for page in PAGES for text in blocks(page, "yaml")]
    assert specs
    for text in specs:
        keys = parse(text, "docs").data
        Sweep.model_validate(keys if "function" in keys else {"command": "true"} | keys)
    reference = (ROOT / "docs/spec.md").read_text()
    assert [key for key in Sweep(command="x").model_dump() if f"| `{key}` |" not in reference] == []


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                assert anchor in [h.lower().replace(" ", "-") for h in headings], (page, anchor)


@pytest.mark.skipif(not shutil.which("gzip"), reason="needs gzip")
@pytest.mark.xdist_group("prefect")
def test_the_first_sweep_and_the_python_examples(user, server):
    [spec] = blocks("docs/first-sweep.md", "yaml")
    (user.directory / "levels.yaml").write_text(spec)
    alone = {name: value for name, value in user.env.items() if name != "PREFECT_API_URL"}
    user.call("bash", "-ec", "".join(blocks("docs/first-sweep.md", "sh")), env=alone)
    assert (user.status("levels")["run"], len(user.results("levels"))) == (2, 3)
    user.call(*user.script("".join(blocks("docs/prefect.md", "python"))))
    assert len(user.results("levels")) == 5
    assert all(point["speedup"] for point in user.results("levels"))


@pytest.mark.parametrize("page", ["docs/points.md", "docs/moving.md"])
def test_a_page_that_gives_its_files_runs_as_written(user, page):
    for name, text in re.findall(
        r"`([\w.]+)`:\n\n```\w+\n(.*?)```", (ROOT / page).read_text(), re.S
    ):
        (user.directory / name).write_text(text)
    done = user.call("bash", "-ec", "".join(blocks(page, "sh")))
    assert "warning" not in done.stderr
    assert len(user.query(*blocks("docs/store.md", "sql"))) >= 14


def test_every_command_line_in_the_manual_is_one_that_we_take():
    text = "".join(text for page in PAGES for text in blocks(page, "sh")).replace("\\\n", "")
    lines = re.findall(r"(?m)(?:^|&& )prefect-sweep ([^&\n]*)", text)
    assert len(lines) > 20
    for line in lines:
        app.parse_args(shlex.split(line, comments=True), exit_on_error=False)


def test_every_command_setting_cause_and_table_is_in_the_reference():
    names = {
        "commands": [
            *(f"| `{name}" for name in app if not name.startswith("-")),
            *(f"`PREFECT_SWEEP_{name.upper()}`" for name in Settings.model_fields),
        ],
        "troubleshooting": [f"| `{cause}` |" for cause in Cause],
        "store": [f"| `{table}` |" for table in metadata.tables],
    }
    for page, wanted in names.items():
        text = (ROOT / f"docs/{page}.md").read_text()
        assert [name for name in wanted if name not in text] == []
