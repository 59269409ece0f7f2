"""Values in bash, judged by bash itself."""

from random import Random

import pytest

from prefect_sweep.core.placeholders.render import render_shell
from tests.core.placeholders.shell_corpus import BLOCKS, COMMANDS, WORDS, Case, make_case


@pytest.fixture
def run(tmp_path):
    (tmp_path / "abc").touch()  # for a glob to match

    def run(template, value):
        return Case("", value).run(render_shell(template, {"x": value}), tmp_path).decode()

    return run


def check(cases, directory):
    """Returns the cases that could not be run, each with the reason."""
    (directory / "abc").touch()
    unchecked = []
    for case in cases:
        expected = case.expected(directory)
        if expected.endswith(b"and an error"):  # such as a comment within `$((a) )`
            unchecked.append((case, "bash rejects it"))
            continue
        try:
            script = render_shell(case.template, {"x": case.value})
        except ValueError as error:
            unchecked.append((case, str(error)))
            continue
        assert case.run(script, directory) == expected, (case, script)
    return unchecked


@pytest.mark.parametrize(
    ("seed", "count"), [(1, 500), pytest.param(2, 3000, marks=pytest.mark.full)]
)
def test_a_value_arrives_as_typed_in_made_up_bash_or_is_refused(seed, count, tmp_path):
    random = Random(seed)
    unchecked = check([make_case(random) for _ in range(count)], tmp_path)
    assert len(unchecked) < count / 100
    for case, reason in unchecked:
        if reason != "bash rejects it":
            assert "of the shell text" in reason
            assert "«literal»" in case.marked or set(case.text) & set("[$`")


@pytest.mark.parametrize("value", ["it's  *", "-n", ("a b", "&")])
def test_no_construct_refuses_an_ordinary_value(value, tmp_path):
    scripts = [f"say {word}" for word in WORDS]
    scripts += [command.replace("…", "«words»") for command in COMMANDS]
    scripts += [block.replace("…", "say «words» '«single»'\n") for block in BLOCKS]
    assert check([Case(script, value) for script in scripts], tmp_path) == []


@pytest.mark.parametrize(
    ("template", "value", "expected"),
    [
        ('label="${LABEL:-"Bob\'s run"}"\nsay {{ x }}', "a  b", "<a  b>"),
        ("s=abcde; say ${s:{{ x }}} ${s:1:{{ x }}}", "-2", "<de><bc>"),
        ("n=5; say $(( n-{{ x }} )) $(( 5-{{ x }} ))", "-1", "<6><6>"),
        ("n=5; say $(( $n{{ x }} ))", "1", "<51>"),
        ("for ((i = 0; i < {{ x }}; i++)); do say $i; done", "2", "<0><1>"),
        ("declare -i n={{ x }}; let m={{ x }}+1; say $n $m", "0x10", "<16><17>"),
        ("[[ {{ x }} != auto && {{ x }} -gt 1 ]]; say $?", "auto", "<1>"),
        ("[[ 1 {{ x }} 2 ]]; say $?", "-lt", "<0>"),
        ("[[ {{ x }} abc ]]; say $?", "-f", "<0>"),
        ("[[ {{ x }} == -g && {{ x }} ]]; say $?", "-g", "<0>"),
        ("[[ 1x5 =~ {{ x }} ]]; say $?", "1.5", "<1>"),
        ("s=a%b; say ${s%{{ x }}}", "%b", "<a>"),
        ("opt_a=1; cat <<E\n${opt_{{ x }}}\nE", "a", "1\n"),
        ("cat <<E{{ x }}\n$U{{ x }}\nE{{ x }}\nsay '{{ x }}'", "1", "1\n<1>"),
        ('say "$(cat <<E\n{{ x }}\nE)" {{ x }}', "a b", "<a b><a b>\nand an error"),
        ('[[ $${{ x }} == "$$a b" ]]; say $?', "a b", "<0>"),
        ("{{ x }}=1; say $name", "name", "<1>"),
        ("export {{ x }}; printenv A", "A=[$1]", "[$1]\n"),
        ("a{{ x }} 2>&-; say $? $a", "=1", "<127>"),
        ("{{ x }}ne 2>&-; say $?", "do", "<127>"),
        ("say {1..{{ x }}}", "3", "<1><2><3>"),
        ("say {{ '{' | raw }}{{ x }}}", "1..3", "<{1..3}>"),
        ("coproc P { case a in a) :;; esac; }; say {{ x }}", "a b", "<a b>"),
        ("say $\\\n(say '{{ x }}'); cat <\\\n<E\n'{{ x }}\nE", "a,b", "<<a,b>>'a,b\n"),
        ("false && : ${=1}; say {{ x }}", "a b", "<a b>"),
        ('declare -A m=([{{ x }}]=1); say "${!m[@]}"', "$(id)", "<$(id)>"),
        ("say a >& {{ x }}; cat {{ x }}", "k=é.log", "<a>"),
        ("say {{ x }}; exit\nit's (not bash", "a b", "<a b>"),
    ],
)
def test_a_value_is_data_wherever_it_stands(run, template, value, expected):
    assert run(template, value) == expected


@pytest.mark.parametrize(
    ("template", "value", "said"),
    [
        ("for ((i = 0; i < {{ x }}; i++)); do :; done", "a", "not a number"),
        ("echo $[ {{ x }} ] ", "1+1", "not a number"),
        ('echo "$(( ${U:-{{ x }}} ))"', "a", "not a number"),
        ("let n={{ x }}*2", "1+1", "not a number"),
        ("typeset -ri n={{ x }}", "a[$(id)]", "not a number"),
        ("declare -i n; n={{ x }}", "a[$(id)]", "not a number"),
        ("[[ 1 -lt ${U:-{{ x }}} ]]", "PATH=0", "not a number"),
        ("a=([{{ x }}]=1)", "a[$(id)]", "not a number"),
        ("a[1 + {{ x }}]=1", "a[$(id)]", "not a number"),
        ("echo ${s:$n:{{ x }}}", "a[$(id)]", "not a number"),
        ("a=([{{ x }}]=1)", "$(id)", "not a number"),
        ("declare -i a=({{ x }})", "a[$(id)]", "not a number"),
        ("RANDOM={{ x }}", "a[$(id)]", "not a number"),
        ("declare -i n; for n in {{ x }}; do :; done", "a[$(id)]", "not a number"),
        ("echo $(( ${s/a/{{ x }}} ))", "a[$(id)]", "not a number"),
        ("\\let a=({{ x }})", "a[$(id)]", "not a number"),
        ("echo >&{{ x }}", "$(id)", "write `&>`"),
        ('declare -a "a=({{ x }})"', "$(id)", "as code"),
        ("a=(); declare a={{ x }}", "($(id))", "as code"),
        ("declare {{ x }}", "a[$(id)]=1", "as code"),
        ("unset 'a[{{ x }}]'", "$(id)", "as code"),
        ("[[ -v {{ x }} ]]", "a[$(id)]", "as code"),
        ("[[ {{ x }} {{ '-eq' }} 1 ]]", "a[$(id)]", "as code"),
        ("printf -v {{ x }} 1", "a[$(id)]", "as code"),
        ("declare -a a={{ x }}", "($(id))", "as code"),
        ("echo ${opt_{{ x }}}", "a:-b", "part of a name"),
        ("echo `echo ${{ x }}`", "a", "`env`"),
        ("echo `cat <<'E'\n{{ x }}\nE\n`", "`id`", "`env`"),
        ("echo $(cat <<'E'\n{{ x }}\nE\n)", "E); id", "would end the here-document `E`"),
        ("cat <<'EE'\n{{ x }}{{ x }}\nEE", "E", "would end the here-document `EE`"),
        ("cat <<-'E'\n\t{{ x }}\nE", "\ta", "tabs"),
        ("echo it's {{ x }}", "a b", "`env`"),
        ("echo " + "$(" * 1000 + "{{ x }}", "a b", "`env`"),
        ("echo " + "$((" * 60 + "{{ x }}" + ") " * 119, "a b", "`env`"),
    ],
    ids=lambda text: text[:40],
)
def test_a_value_that_cannot_arrive_as_typed_is_refused(template, value, said):
    with pytest.raises(ValueError, match="of the shell text") as error:
        render_shell(template, {"x": value})
    assert said in str(error.value)


def test_a_refusal_names_and_shows_its_line():
    with pytest.raises(ValueError, match=r"line 3 of the shell text, `echo \$\(\( {{ }} \)\)`"):
        render_shell("echo {{ x }}\n\n  echo $(( {{ x }} ))\n", {"x": "a\nb"})


def test_a_plain_value_needs_no_bash_that_can_be_read():
    assert render_shell("echo it's {{ x }}", {"x": "-O3"}) == "echo it's -O3"


# What release 0.1.0 rendered. Stores hold digests of such texts.
RELEASED = [
    (
        "a {{ x }} '{{ x }}' \"{{ x }}\" $'{{ x }}'",
        "it's",
        "_sweep_24ceef1cb6='it'\"'\"'s'\n"
        'a "${_sweep_24ceef1cb6}" \'\'"${_sweep_24ceef1cb6}"\'\' "${_sweep_24ceef1c'
        "b6}\" $''\"${_sweep_24ceef1cb6}\"$''",
    ),
    ("a {{ x }} '{{ x }}' \"{{ x }}\"", "-O3", "a -O3 '-O3' \"-O3\""),
    ("a {{ x }}", "done", '_sweep_a4c3ed04a9=done\na "${_sweep_a4c3ed04a9}"'),
    ("a {{ x }}", "k=v", '_sweep_9246d2c0e0=k=v\na "${_sweep_9246d2c0e0}"'),
    ("a {{ x }}", "", "_sweep_e3b0c44298=''\na \"${_sweep_e3b0c44298}\""),
    ("a {{ x }}", "é", "_sweep_4a99557e40='é'\na \"${_sweep_4a99557e40}\""),
    ("a {{ x }}>f {{ x }}", "1", '_sweep_6b86b273ff=1\na "${_sweep_6b86b273ff}">f 1'),
    (
        "a $b{{ x }} ~{{ x }} $1{{ x }}",
        "a",
        "_sweep_ca978112ca=a\n"
        'a $b"${_sweep_ca978112ca}" ~"${_sweep_ca978112ca}" $1"${_sweep_ca97811'
        '2ca}"',
    ),
    ('a ${{ x }} "\\{{ x }}"', "a", 'a \\$a "\\\\a"'),
    ("a ${{ x }}{{ x }}", "a", '_sweep_ca978112ca=a\na \\$a"${_sweep_ca978112ca}"'),
    ("a # ${{ x }}", "a b", "_sweep_c8687a08aa='a b'\na # \\$\"${_sweep_c8687a08aa}\""),
    (
        'a {{ x }} "{{ x }}"',
        ("-g", "a b"),
        "_sweep_c8687a08aa='a b'\n"
        "_sweep_fcd023acbb='-g a b'\n"
        'a -g "${_sweep_c8687a08aa}" "${_sweep_fcd023acbb}"',
    ),
    ("a {{ x }}.", (), "a ."),
    ("A={{ x }} make", ("-g",), "A=-g make"),
    ("A={{ x }} make", (), "A= make"),
    ("make A={{ x }}", ("-g", "-c"), "make A=-g -c"),
    ("cat <<E\n{{ x }}\nE", "1", "_sweep_6b86b273ff=1\ncat <<E\n${_sweep_6b86b273ff}\nE"),
    ("cat <<'E'\n{{ x }}\nE", "a $b", "cat <<'E'\na $b\nE"),
    ('cat <<<a "{{ x }}" {{ x }}', "1", '_sweep_6b86b273ff=1\ncat <<<a "${_sweep_6b86b273ff}" 1'),
    ('a $((1 << 2)) "{{ x }}"', "1", '_sweep_6b86b273ff=1\na $((1 << 2)) "${_sweep_6b86b273ff}"'),
    ("a $(( {{ x }}<3 ))", "-1", "a $(( -1<3 ))"),
    ('a "${U:-"{{ x }}"}"', "a b", '_sweep_c8687a08aa=\'a b\'\na "${U:-""${_sweep_c8687a08aa}""}"'),
    ('a "${U:-"{{ x }}"}"', ("a", "b"), 'a "${U:-"a b"}"'),
    ('a "${s#{{ x }}}"', "a b", "_sweep_c8687a08aa='a b'\na \"${s#${_sweep_c8687a08aa}}\""),
    ('a "${s/a/{{ x }}}"', "a *", "_sweep_541eea7199='a *'\na \"${s/a/${_sweep_541eea7199}}\""),
    (
        'a "$(case a in a) b {{ x }};; esac)"',
        "a,b",
        '_sweep_1eb7c54d52=a,b\na "$(case a in a) b ${_sweep_1eb7c54d52};; esac)"',
    ),
    (
        'a "$(case a in a) b {{ x }};; esac)"',
        ("a", "b"),
        "_sweep_c8687a08aa='a b'\na \"$(case a in a) b ${_sweep_c8687a08aa};; esac)\"",
    ),
    ('a "${U:-"it\'s"}" {{ x }}', "1", 'a "${U:-"it\'s"}" 1'),
    (
        'a "${m[{{ x }}]}" ${m[{{ x }}]}',
        "a b",
        '_sweep_c8687a08aa=\'a b\'\na "${m[${_sweep_c8687a08aa}]}" ${m["${_sweep_c8687a08aa}"]}',
    ),
    ("[[ a =~ {{ x }} ]]", "a-b", "[[ a =~ a-b ]]"),
    ("[[ {{ x }} -gt 1 ]]", "", "_sweep_e3b0c44298=''\n[[ \"${_sweep_e3b0c44298}\" -gt 1 ]]"),
    ('a "`b {{ x }}`"', "a b", '_sweep_c8687a08aa=\'a b\'\na "`b "${_sweep_c8687a08aa}"`"'),
    ("a {{ x * 2 }} {{ '%.1f' % x }} {{ '-' * 3 }}", "3.10", "a 6.2 3.1 ---"),
    (
        "{% set y %}'{{ x }}'{% endset %}a {{ y | trim }}",
        "a b",
        "_sweep_c8687a08aa='a b'\na ''\"${_sweep_c8687a08aa}\"''",
    ),
]


@pytest.mark.parametrize(("template", "value", "script"), RELEASED)
def test_what_the_release_rendered_rightly_keeps_its_text(template, value, script):
    assert render_shell(template, {"x": value}) == script
