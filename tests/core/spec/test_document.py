"""The readers of YAML find the same faults at the same lines."""

import pytest

from prefect_sweep.contrib.ledger import tree
from prefect_sweep.core import yaml_parser
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.spec import document

LONG_COMMENT = "\n#" + "x" * 60_000  # makes a spec long enough for LibYAML
FAULTS = [
    pytest.param("a: 1\nb: [1, 2\nc: 3\nd: 4", 2, "expected ','", id="bracket"),
    pytest.param("a: 1\nb: 'x\nc: 3", 2, "end of stream", id="quote"),
    pytest.param('a: 1\nb: "x\n  \\q"', 3, "unknown escape", id="escape"),
    pytest.param('a: 1\nb: "\\U99999999"', 2, "unknown escape", id="huge escape"),
    pytest.param("a: 1\rb: \x07", 2, "control character", id="control character"),
    pytest.param("a:\n" + "- " * 2000 + "x", None, "nested too deeply", id="depth"),
]


@pytest.mark.parametrize("ending", ["", LONG_COMMENT], ids=["short", "long"])
@pytest.mark.parametrize("parse", [document.parse, tree.parse], ids=["spec", "ledger"])
@pytest.mark.parametrize(("text", "line", "cause"), FAULTS)
def test_a_fault_is_named_with_its_line(parse, ending, text, line, cause):
    with pytest.raises(UsageError, match=f"^f:{line or 1}: .*{cause}"):
        parse(text + ending, "f")


@pytest.mark.parametrize(("text", "line", "cause"), [*FAULTS, ("a: 2025-13-45\nb: 1", None, "")])
def test_typed_values_raise_the_same_faults(text, line, cause):
    with pytest.raises(yaml_parser.BadYaml) as error:
        yaml_parser.typed_values(text)
    assert error.value.line == line
    assert cause in str(error.value)


def test_an_alias_that_contains_itself_is_refused():
    with pytest.raises(UsageError, match="an alias contains itself"):
        document.parse("a: &a [*a]", "f")


def test_a_long_spec_reads_as_a_short_one():
    text = "a: &a {b: 3.10, c: ~}\nd: {<<: *a, e: [no]}"
    assert document.parse(text + LONG_COMMENT, "f") == document.parse(text, "f")
