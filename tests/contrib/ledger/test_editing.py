"""A ledger changes only where it should."""

import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from prefect_sweep.contrib.ledger.entries import JobUpdate, Ledger
from prefect_sweep.contrib.ledger.ids import Section, Unrecordable
from prefect_sweep.core.errors import UsageError

SECTION = Section("g", "E-v1")
NEW = JobUpdate("new", "RUNNING", SECTION, "b2")
ENTRY = "      b2:\n        status: RUNNING\n        submission_id: new\n"
WHOLE = f"g:\n  run_ids:\n    E-v1:\n{ENTRY}"
OLD = "g:\n  run_ids:\n    E-v1:\n      a1:\n        status: RUNNING\n        submission_id: old\n"


def edit(text, *updates):
    ledger = Ledger(text, "runs.yaml")
    for update in updates:
        ledger.record(update)
    return ledger.render()


def test_comments_quotes_indentation_and_other_keys_survive():
    before = """\
# Ours
---
g:    # group
    owner: 'Zoë 🙂'
    run_ids:
        E-v1:
            a1:
                status: 'RUNNING'      # aligned
                submission_id: "old"   # aligned
                notes: |
                    # not a comment
                # about a1

        # about F
        F-v1: {}
other: [1,   2]
...
"""
    added = """\
            b2:
                status: 'RUNNING'
                submission_id: "new"
"""
    after = before.replace("'RUNNING'  ", "'SUCCEEDED'").replace("about a1\n", f"about a1\n{added}")
    assert edit(before, JobUpdate("old", "SUCCEEDED"), NEW) == after


@pytest.mark.parametrize(
    ("before", "status", "after"),
    [
        ("status: RUNNING   # c", "FAILED", "status: FAILED    # c"),
        ("status: RUNNING # c", "SUCCEEDED", "status: SUCCEEDED # c"),
        ("status:\tRUNNING\t# c", "FAILED", "status:\tFAILED\t# c"),
        ("status: !!str RUNNING", "FAILED", "status: !!str FAILED"),
        ("status:", "FAILED", "status: FAILED"),
        ("status:          # c", "FAILED", "status: FAILED   # c"),
        ("status: >-\n          RUNNING", "FAILED", "status: FAILED"),
        ("status: succeeded", "FAILED", "status: succeeded"),
    ],
)
def test_a_status_is_replaced_where_it_stands(before, status, after):
    text = OLD.replace("status: RUNNING", before)
    assert edit(text, JobUpdate("old", status)) == OLD.replace("status: RUNNING", after)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", WHOLE),
        ("# c\n", f"# c\n{WHOLE}"),
        ("---\n", f"---\n{WHOLE}"),
        ("---\n...\n", f"---\n{WHOLE}...\n"),
        ("{}\n", WHOLE),
        ("null\n...\n", f"{WHOLE}...\n"),
        ("g:\n", WHOLE),
        ("g:\n  run_ids: ~\n", WHOLE),
        ("g:\n  run_ids: []\n", WHOLE),
        ("g:\n  run_ids:\n    {}\n", WHOLE.replace("ids:\n", "ids:\n\n")),
        ("g:\n  run_ids: {}  # c\n", WHOLE.replace("ids:", "ids:     # c")),
        ("g:\n  run_ids:\n    E-v1:\n      b2:\n", WHOLE),
        ("g:\n  run_ids:\n    E-v1:\n      b2:\n        status: PENDING\n", WHOLE),
        ("g:\n  tags:\n  - a\n", WHOLE.replace("g:\n", "g:\n  tags:\n  - a\n")),
        ("note: |\n  a", f"note: |\n  a\n{WHOLE[:-1]}"),
        (OLD + "---\n", OLD + ENTRY + "---\n"),
        (
            "g: {run_ids: {E-v1: {a1: {x: 1}, }}} # c\n",
            "g: {run_ids: {E-v1: {a1: {x: 1}, b2: {status: RUNNING, submission_id: new}, }}} # c\n",
        ),
    ],
)
def test_an_entry_is_added_whatever_the_section_looks_like(before, after):
    assert edit(before, NEW) == after


def test_json_stays_json():
    assert json.loads(edit('{"g": {"run_ids": {}}}', NEW)) == yaml.safe_load(WHOLE)


def test_additions_at_one_position_nest_properly():
    updates = [JobUpdate(n, "FAILED", Section(*at), n) for n, at in {"c": "hE", "d": "gF"}.items()]
    data = yaml.safe_load(edit(OLD, *updates, NEW))
    shape = {g: {e: list(runs) for e, runs in data[g]["run_ids"].items()} for g in data}
    assert shape == {"g": {"E-v1": ["a1", "b2"], "F": ["d"]}, "h": {"E": ["c"]}}


@pytest.mark.parametrize("run_id", ["123456", "1e5432", "007", "0x1f", "no", "1_0", "2025-01-02"])
def test_a_run_id_that_looks_like_something_else_stays_text(run_id):
    update = JobUpdate("new", "RUNNING", SECTION, run_id)
    assert edit("", update) == WHOLE.replace("b2", f'"{run_id}"')
    assert edit(f"g:\n  run_ids:\n    E-v1:\n      {run_id}:\n", update) == WHOLE.replace(
        "b2", run_id
    )


@settings(max_examples=60)
@given(st.text(min_size=1, max_size=8).filter(lambda name: name != "<<"))
def test_any_name_reads_back_as_it_was(name):
    for text in (OLD, "{g: {x: 1}}"):
        data = yaml.safe_load(edit(text, JobUpdate(name, "FAILED", Section(name, name), name)))
        assert data[name]["run_ids"][name][name]["submission_id"] == name


@pytest.mark.parametrize("placeholder", ["TBD", "null", "~"])
def test_an_entry_without_a_run_id_gets_it(placeholder):
    text = OLD.replace("a1", placeholder)
    assert Ledger(text, "").lacks_run_id("old")
    assert edit(text, JobUpdate("old", "RUNNING", run_id="a1")) == OLD


def test_a_restored_run_keeps_one_entry_and_forgets_no_job():
    first = JobUpdate("g_E-v1_2025-01-01_00:00:00", "FAILED", SECTION, "a1")
    restored = JobUpdate(f"{first.job_id}_restore_2025-01-02_00:00:00", "RUNNING", SECTION, "a1")
    for text in (edit(edit("", first), restored), edit("", restored, first)):
        assert yaml.safe_load(text)["g"]["run_ids"]["E-v1"]["a1"] == {
            "status": "RUNNING",
            "submission_id": restored.job_id,
            "earlier_submissions": {first.job_id: "FAILED"},
        }
        assert Ledger(text, "").unfinished() == [restored.job_id]
        assert edit(text, first, restored) == text


def test_a_merged_status_is_overridden_and_its_anchor_left_alone():
    text = "base: &base {status: RUNNING}\n" + OLD.replace("status: RUNNING", "<<: *base")
    assert edit(text, JobUpdate("old", "FAILED")) == text + "        status: FAILED\n"


def test_an_edit_that_would_change_an_alias_elsewhere_is_refused():
    text = OLD.replace("RUNNING", "&now RUNNING") + "copy: *now\n"
    with pytest.raises(UsageError, match=r"runs.yaml:5: cannot be updated"):
        edit(text, JobUpdate("old", "FAILED"))


def test_a_note_where_an_entry_belongs_is_not_overwritten():
    with pytest.raises(Unrecordable, match=r"runs.yaml:7: `b2` must hold"):
        edit(OLD + "      b2: ask Kim\n", NEW)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("- a\n", "1: a ledger maps groups"),
        ("g:\n  run_ids: [a]\n", "2: `run_ids` must map"),
        ("g:\n\trun_ids:\n", "2: .*indent with spaces"),
        ("g:\n  a: 'x\n  b: y\n", "2: .*check the quotes"),
        ("g:\nh:\ng:\n", "3: `g` is on line 1 too"),
        ("g:\n<<<<<<< HEAD\n", "2: has a merge conflict"),
        ("g:\n\xa0\xa0run_ids:\n", "2: has a no-break space"),
        ("g: 1\n---\nh: 2\n", "3: a ledger is one document"),
        ("g: &a [*a]\n", r"1: `\*a` names no anchor"),
    ],
)
def test_a_bad_ledger_is_named_with_its_line(text, message):
    with pytest.raises(UsageError, match=f"runs.yaml:{message}"):
        Ledger(text, "runs.yaml")


@pytest.mark.parametrize("note", ["FAILED near the end", "RESTORE", "running? check", "[a, b]"])
def test_a_note_in_a_status_stays(note):
    text = OLD.replace("RUNNING", note)
    assert edit(text, JobUpdate("old", "FAILED")) == text
    without_id = WHOLE.replace("RUNNING", note).replace("        submission_id: new\n", "")
    assert edit(without_id, NEW) == WHOLE.replace("RUNNING", note)


def test_a_note_stays_with_its_job_when_the_run_is_restored():
    text = edit(OLD.replace("RUNNING", "RESTORE soon"), JobUpdate("new", "RUNNING", SECTION, "a1"))
    entry = yaml.safe_load(edit(text, JobUpdate("old", "FAILED")))["g"]["run_ids"]["E-v1"]["a1"]
    assert (entry["status"], entry["earlier_submissions"]) == ("RUNNING", {"old": "RESTORE soon"})


@pytest.mark.parametrize(
    ("section", "added"),
    [
        (SECTION, ""),
        (Section("g", "F-v1"), "    (F-v1):\n"),
        (Section("h", "E-v1"), "h:\n  run_ids:\n    (E-v1):\n"),
    ],
)
def test_environments_in_parentheses_are_matched_and_written_alike(section, added):
    text = OLD.replace("E-v1", "(E-v1)")
    assert edit(text, JobUpdate("new", "RUNNING", section, "b2")) == text + added + ENTRY
    assert Ledger(text, "").environments == {"g": ["E-v1"]}


def test_a_group_with_both_forms_gets_no_second_entry_for_a_run():
    text = OLD + "    (E-v1):\n      b2:\n"
    assert edit(text, NEW) == OLD + "    (E-v1):\n" + ENTRY
