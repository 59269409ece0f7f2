"""Ids, logs and the config."""

import re

import pytest

from prefect_sweep.backends.ray.api import RayJob
from prefect_sweep.contrib.ledger.config import IdRules, load_config
from prefect_sweep.contrib.ledger.entries import Ledger
from prefect_sweep.contrib.ledger.ids import Unrecordable, read_ids, section_of
from prefect_sweep.contrib.ledger.run_ids import find_run_id
from prefect_sweep.contrib.ledger.sync import dashboard_address
from prefect_sweep.core.errors import UsageError
from tests.harness import ROOT

WHEN = "2025-12-06_23:32:43"


def config_of(directory, text):
    (directory / "c.yaml").write_text(text)
    return load_config(directory / "c.yaml")


@pytest.mark.parametrize(
    ("name", "known", "section"),
    [
        ("pbt_lr_Swimmer-v5", {}, ("pbt_lr", "Swimmer-v5")),
        ("pbt_lr_Swimmer-v5", {"pbt": []}, ("pbt_lr", "Swimmer-v5")),
        ("a/b-v2_c_ALE/Pong-Ram-v15", {}, ("a/b-v2_c", "ALE/Pong-Ram-v15")),
        ("pbt_My_Env-v0", {"other": ["My_Env-v0"]}, ("pbt", "My_Env-v0")),
        ("pbt_dm_control/run-v0", {"pbt": []}, ("pbt", "dm_control/run-v0")),
    ],
)
@pytest.mark.parametrize("ending", ["", f"_restore_{WHEN}"])
def test_an_id_gives_its_group_and_environment(name, known, section, ending):
    assert section_of(f"{name}_{WHEN}{ending}", IdRules(), known) == section


def test_an_id_that_cannot_be_read_says_how_one_should():
    with pytest.raises(Unrecordable, match="GROUP_ENVIRONMENT-vN_"):
        section_of("raysubmit_abc", IdRules(), {})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_ids_come_from_files_and_arguments_once_each(tmp_path, encoding):
    path = tmp_path / "ids.LIST"
    path.write_text('Submission ID\r\n-----\r\n\r\n a \r\n# c\r\n"b",\r\na  # again', encoding)
    assert read_ids([str(path), "c", "b"]) == ["a", "b", "c"]


@pytest.mark.parametrize("arguments", [[], ["all", "x"], ["missing.txt"], [__file__], [""]])
def test_a_wrong_list_of_ids_is_refused(arguments):
    with pytest.raises(UsageError):
        read_ids(arguments)


@pytest.mark.parametrize(
    ("status", "log", "run_id"),
    [
        ("FAILED", "\x1b[32mINFO Run ID: \x1b[1ma1b2\x1b[0m.\r\n", "a1b2"),
        ("FAILED", "x\n" * 49 + "Run ID: 007", "007"),
        ("RUNNING", "Run ID: a1\n", "a1"),
        ("RUNNING", "Run ID: a", None),
        ("RUNNING", "starting\n", None),
        ("PENDING", "", None),
    ],
)
def test_the_run_id_comes_from_what_the_job_printed(status, log, run_id):
    job = RayJob("j", status, "true\necho Run ID: wrong")
    log = f"Running entrypoint for job j: {job.entrypoint}\n{log}"
    assert find_run_id(job, log, IdRules()) == run_id


@pytest.mark.parametrize(
    ("status", "log", "message"),
    [
        ("FAILED", "", "its log is empty"),
        ("SUCCEEDED", "done\n", "no run id in the first 50"),
        ("RUNNING", "x\n" * 50 + "Run ID: late\n", "no run id in the first 50"),
    ],
)
def test_a_run_id_that_will_never_come_is_a_problem(status, log, message):
    with pytest.raises(Unrecordable, match=message):
        find_run_id(RayJob("j", status), log, IdRules())


def test_the_manuals_examples_do_what_it_says(tmp_path):
    ledger, *parts = re.findall(
        r"```yml\n(.*?)```", (ROOT / "docs/guides/ledger.md").read_text(), re.S
    )
    assert Ledger(ledger, "").unfinished() == [f"pbt_lr_Swimmer-v5_{WHEN}"]
    config = config_of(tmp_path, "".join(parts))
    routes = {
        ("pbt_lr", "train.py"): "pbt.yaml",
        ("pbt_debug", "train.py"): "other.yaml",
        ("x", "tune.py"): "tuning.yaml",
        ("pbt_sweep", "tune.py"): "pbt.yaml",
    }
    assert {job: config.route(*job) for job in routes} == {
        job: tmp_path / name for job, name in routes.items()
    }
    groups = [
        section_of(f"pbt_lr-test_cheetah_run-v0_{WHEN}", config.id_rules_for(tmp_path / name), {})
        for name in ("pbt.yaml", "other.yaml")
    ]
    assert groups == [("lr", "cheetah_run-v0"), ("pbt_lr", "cheetah_run-v0")]


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_config_may_have_any_line_ending(tmp_path, newline):
    assert config_of(tmp_path, f"# c{newline}log_lines: 7{newline}").log_lines == 7


def test_both_patterns_can_be_set_for_one_ledger(tmp_path):
    config = config_of(
        tmp_path,
        "ledgers:\n  a.yaml:\n    id_pattern: '(?P<environment>.+):(?P<group>.+)'\n"
        "    run_id_pattern: 'run=(.+)'\n",
    )
    rules = config.id_rules_for(tmp_path / "a.yaml")
    assert section_of("e:g", rules, {}) == ("g", "e")
    assert find_run_id(RayJob("j", "FAILED"), "run=7\n", rules) == "7"
    assert config.id_rules_for(tmp_path / "b.yaml") == IdRules()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("default: a.yaml\nrule: []", "2: rule: unknown key; did you mean `rules`"),
        ("id_pattern: (.+)", "1: id_pattern: must capture both"),
        ("run_id_pattern: (", "1: run_id_pattern: .* is not a regular expression"),
        ("rewrites:\n  a: b\n  c: '\\2'", "3: rewrites.c: invalid group reference"),
        ("rules:\n- {ledger: a.yaml, id_lacks: x}\n- ledger: b.yaml", "3: rules: needs at least"),
        ("rules:\n- id_contains: x", "2: rules.ledger: is required"),
        ("- a", "1: must hold keys"),
        ("default: a.yaml\n---\nlog_lines: 1", "2: .*a config is one document; remove"),
    ],
)
def test_a_bad_config_is_named_with_its_line(tmp_path, text, message):
    with pytest.raises(UsageError, match=f"c.yaml:{message}"):
        config_of(tmp_path, text)


def test_the_option_wins_over_the_variable_and_that_over_rays(monkeypatch):
    monkeypatch.setenv("RAY_API_SERVER_ADDRESS", "http://ray:1")
    monkeypatch.setenv("DASHBOARD_ADDRESS", "")
    assert dashboard_address(None) == "http://ray:1"
    monkeypatch.setenv("DASHBOARD_ADDRESS", "dashboard:2")
    assert dashboard_address(None) == "http://dashboard:2"
    assert dashboard_address("https://given:3") == "https://given:3"
