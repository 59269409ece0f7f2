import os
import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from prefect_sweep.core.placeholders.render import FaultInTemplate, render_shell, render_text
from prefect_sweep.core.values import label, to_value

SAY = "printf '%s\\0' "
TEMPLATES = {
    SAY + "{{ x }}": "{}",
    SAY + "'a {{ x }} b'": "a {} b",
    SAY + '"a {{ x }} b"': "a {} b",
    SAY + "$'a\\'{{ x }}'": "a'{}",
    SAY + '"it\'s {{ x }}"': "it's {}",
    SAY + "--flag={{ x }}.txt": "--flag={}.txt",
    SAY + '"$(printf %s. {{ x }})"': "{}.",
    SAY + '"`printf %s. {{ x }}`"': "{}.",
    SAY + '"$UNSET{{ x }}"': "{}",
    SAY + '"${{ x }}"': "${}",
    SAY + '"\\{{ x }}"': "\\{}",
    SAY + "{{ x }}</dev/null": "{}",
    SAY + '"${UNSET:-{{ x }}}"': "{}",
    "# don't {{ x }}\n" + SAY + "{{ x }}": "{}",
    "cat <<END\nit's {{ x }}\nEND\nprintf '\\0'": "it's {}\n",
    "cat <<E\n{{ x }}\nE\nprintf '\\0'": "{}\n",
    "cat <<'END'\n$a {{ x }}\nEND\nprintf '\\0'": "$a {}\n",
    "{% set y %}<{{ x }}>{% endset %}" + SAY + "'{{ y }}'": "<{}>",
}
NASTY = st.sampled_from(
    [*"'\"\\$`!*?~#&;|<>(){}[] \t\n\r%=,", "$(false)", "{{ x }}", "é", "0", "a"]
)


def words(script):
    output = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout
    return output.decode().split("\0")[:-1]


@settings(max_examples=60)
@given(
    st.lists(NASTY, max_size=8).map("".join)
    | st.text(st.characters(codec="utf-8", min_codepoint=1))
)
@example("")
@example("0")
@example("done")
@example("E")
@example("a=b")
def test_a_value_arrives_as_typed_in_every_kind_of_quoting(value):
    script = "\n".join(render_shell(template, {"x": value}) for template in TEMPLATES)
    assert words(script) == [expected.format(value) for expected in TEMPLATES.values()]


@pytest.mark.parametrize(
    ("template", "value", "expected"),
    [
        ("{{ x }}", ("-O3", "a b"), ["-O3", "a b"]),
        ("first {{ x }}", (), ["first"]),
        ('"{{ x }}"', ("a", "b"), ["a b"]),
        ("{{ x | raw }}", "a b", ["a", "b"]),
        ("{{ x }} {{ x * 2 }}", "3.10", ["3.10", "6.2"]),
        ("{{ x }} {{ x + 1 }}", "007", ["007", "8"]),
        ("$(( {{ x }} * 2 )) {1..{{ x }}}", "2", ["4", "1", "2"]),
        ("{{ x }} {{ '--fast' if x }}", "off", ["off"]),
        ("{{ x }} {{ '--fast' if x }}", "yes", ["yes", "--fast"]),
        ("{{ x == '3.10' }} {{ x == 3.1 }}", "3.10", ["True", "True"]),
        ("${#BASH_VERSINFO[@]}{{ x }}", "a", ["6a"]),
    ],
)
def test_lists_expressions_and_raw(template, value, expected):
    assert words(render_shell(SAY + template, {"x": value})) == expected


def test_plain_values_stay_readable():
    assert render_shell("gcc {{ opt }} a.c", {"opt": "-O3"}) == "gcc -O3 a.c"


@pytest.mark.parametrize(
    ("template", "value", "message"),
    [
        ("{{ size }}", "1", "`size` is not a parameter"),
        ("{{ x", "1", "bad placeholder"),
        ("{{ x | nonsense }}", "1", "bad placeholder"),
        ("{{ x.__class__.__mro__ }}", "1", "cannot be computed"),
        ("{{ 1 / x }}", "0", "division by zero"),
        ("echo $(( {{ x }} ))", "a[$(id)]", "not a number"),
        ("[[ {{ x }} -gt 1 ]]", "a[$(id)]", "not a number"),
        ('[[ 1 -eq "{{ x }}" ]]', "a[$(id)]", "not a number"),
        ("echo ${list[{{ x }}]}", "a[$(id)]", "not a number"),
        ("echo ${text:{{ x }}}", "a[$(id)]", "not a number"),
        ("cat <<'END'\n{{ x }}\nEND", "a\nEND\nid", "would end the here-document"),
    ],
)
def test_what_cannot_be_rendered_safely_is_refused(template, value, message):
    with pytest.raises(ValueError, match=message):
        render_shell(template, {"x": value})


@pytest.mark.parametrize("render", [render_text, render_shell])
@pytest.mark.parametrize(
    ("template", "is_in_template"),
    [("{{ size }}", True), ("{{ x", True), ("{{ x | nonsense }}", True), ("{{ 1 / x }}", False)],
)
def test_a_fault_of_the_template_is_told_from_one_of_a_value(render, template, is_in_template):
    with pytest.raises(ValueError, match=r"parameter|placeholder") as error:
        render(template, {"x": "0"})
    assert isinstance(error.value, FaultInTemplate) == is_in_template


def test_text_is_not_quoted():
    assert render_text("a {{ x }}", {"x": "it's"}) == "a it's"


def test_a_name_that_is_not_utf8_arrives_as_its_bytes():
    name = to_value(os.fsdecode(b"caf\xe9.csv"))
    script = render_shell('printf %s {{ x }} "{{ x | upper }}"', {"x": name})
    done = subprocess.run(["bash"], input=os.fsencode(script), capture_output=True, check=True)
    assert done.stdout == b"caf\xe9.csvCAF\xe9.CSV"


def test_a_label_is_one_printable_line():
    assert label({"f": os.fsdecode(b"caf\xe9"), "g": "é\n\x1b[2J"}) == r"f=caf\xe9 g=é\n\x1b[2J"
