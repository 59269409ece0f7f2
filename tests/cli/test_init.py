import json

import pytest
import yaml
from jsonschema import Draft202012Validator

from prefect_sweep.core.spec.schema import spec_schema
from tests.harness import ROOT
from tests.manual import PAGES, blocks


def test_init_writes_a_spec_that_runs_and_overwrites_nothing(user):
    (user.directory / "prefect.yaml").write_text("mine")
    user.sweep("init")
    assert "exists already" in user.sweep("init", expect=2).stderr
    assert (user.directory / "prefect.yaml").read_text() == "mine"
    assert "warning" not in user.sweep("run", "sweep.yaml").stderr
    assert all(point["speedup"] for point in user.results("sweep"))
    user.sweep("init", "other/first")
    assert (user.directory / "other/prefect.yaml").read_text() == (
        ROOT / "prefect.yaml"
    ).read_text()


def test_the_published_schema_is_current_and_takes_every_spec_in_the_manual():
    published = json.loads((ROOT / "docs/sweep.schema.json").read_text())
    assert published == spec_schema(), "run: prefect-sweep schema > docs/sweep.schema.json"
    Draft202012Validator.check_schema(published)
    files = [*ROOT.glob("examples/*/*.yaml"), ROOT / "prefect_sweep/cli/starter/sweep.yaml"]
    texts = [text for page in PAGES for text in blocks(page, "yaml")]
    for text in texts + [file.read_text() for file in files]:
        Draft202012Validator(published).validate(yaml.safe_load(text))


@pytest.mark.parametrize(
    "spec", [{"comand": "x"}, {"resources": {"ram": "1GB"}}, {"backend": {"type": "pbs"}}]
)
def test_the_schema_refuses_a_slip(spec):
    assert not Draft202012Validator(spec_schema()).is_valid(spec)


def test_bash_completes_commands_and_options(user):
    script = user.sweep("completion", "bash").stdout
    ask = """
complete_line() {
    COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)) COMP_LINE="$*"
    $(complete -p prefect-sweep | grep -o '_[_a-z0-9]*' | head -1) 2>/dev/null
    echo "${COMPREPLY[@]}"
}
complete_line prefect-sweep sta; complete_line prefect-sweep run --det
"""
    assert user.call("bash", "-c", script + ask).stdout.split() == ["status", "--detach"]
