"""The manual is complete, and names only what exists."""

import re
import shlex

from prefect_sweep import Sweep
from prefect_sweep.cli.app import app
from prefect_sweep.core.jobs.lifecycle import Cause
from prefect_sweep.core.spec.document import parse
from prefect_sweep.settings import Settings
from prefect_sweep.store.tables import metadata
from tests.harness import ROOT
from tests.manual import PAGES, blocks


def test_every_spec_is_valid_and_every_key_is_in_the_reference():
    specs = [text for page in PAGES for text in blocks(page, "yaml")]
    assert specs
    for text in specs:
        keys = parse(text, "docs").data
        Sweep.model_validate(keys if "function" in keys else {"command": "true"} | keys)
    reference = (ROOT / "docs/reference/spec.md").read_text()
    assert [key for key in Sweep(command="x").model_dump() if f"| `{key}` |" not in reference] == []


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                assert anchor in [h.lower().replace(" ", "-") for h in headings], (page, anchor)


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {index.parent / target for target in re.findall(r"\]\((.*?)\)", index.read_text())}
    assert set(PAGES) - listed == {ROOT / "README.md", index}


def test_every_picture_is_shown_and_is_made_by_the_script():
    manual = "".join(page.read_text() for page in PAGES)
    made = re.findall(r'"([\w-]+\.png)"', (ROOT / "scripts/pictures.py").read_text())
    assert {path.name for path in (ROOT / "docs/pictures").iterdir()} == set(made)
    assert set(re.findall(r"pictures/([\w.-]+)\)", manual)) == set(made)


def test_the_files_that_the_pages_for_contributors_name_exist():
    for page in ("architecture", "adding-a-backend", "contributing"):
        names = re.findall(r"`(\w+/[\w/.]*)`", (ROOT / f"docs/internals/{page}.md").read_text())
        files = [name for name in names if "." in name]
        assert files
        for name in files:
            assert (ROOT / name).exists() or (ROOT / "prefect_sweep" / name).exists(), (page, name)


def test_every_command_line_in_the_manual_is_one_that_we_take():
    text = "".join(text for page in PAGES for text in blocks(page, "sh")).replace("\\\n", "")
    lines = re.findall(r"(?m)(?:^|&& )prefect-sweep ([^&>\n]*)", text)
    assert len(lines) > 20
    for line in lines:
        app.parse_args(shlex.split(line, comments=True), exit_on_error=False)


def test_every_command_setting_cause_and_table_is_in_the_reference():
    names = {
        "reference/commands": [
            *(f"| `{name}" for name in app if not name.startswith("-")),
            *(f"`PREFECT_SWEEP_{name.upper()}`" for name in Settings.model_fields),
        ],
        "guides/troubleshooting": [f"| `{cause}` |" for cause in Cause],
        "reference/store": [f"| `{table}` |" for table in metadata.tables],
    }
    for page, wanted in names.items():
        text = (ROOT / f"docs/{page}.md").read_text()
        assert [name for name in wanted if name not in text] == []
