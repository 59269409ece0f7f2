"""What a placeholder may compute, and what it may not."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from prefect_sweep.core.placeholders import budget
from prefect_sweep.core.placeholders.render import holds, render_percent, render_shell, render_text

VALUES = {"n": "9", "x": "abc", "flags": ("a", "b"), "small": "4k", "large": "16k", "odd": "a; b"}
LOOPS = "{% for i in range(99999) %}{% for j in range(99999) %}BODY{% endfor %}{% endfor %}"


def doubling(first, twice, use):
    return f"{{% set a = {first} %}}" + f"{{% set a = {twice} %}}" * 60 + use


def shortly(text):
    return text[:70]


@pytest.mark.parametrize(
    "expression",
    [
        "n ** (n ** n)",
        "9 ** (9 ** 9)",
        "'a' * 10**12",
        "flags * 10**12",
        "x | center(10**12)",
        "x | indent(width=10**12, first=true)",
        "x | batch(10**12, 0) | list",
        "x | slice(10**12) | list",
        "flags | tojson(10**12)",
        "flags | map('center', 10**12) | list",
        "range(99999) | join('a' * 10**7)",
        "('a' * 10**7).join('b' * 10**5)",
        "('a' * 10**6) | replace('a', 'b' * 10**6)",
        "('a' * 10**6).translate({97: 'b' * 10**6})",
        "('a' * 10**7) | wordwrap(1)",
        "('<a>' * 10**6) | striptags",
        "([[1]] * 20000) | sum(start=[])",
        "'%999999999999s' % x",
        "'%*s' % (10**12, x)",
        "'%.999999999f' | format(n)",
        "'{:>999999999999}'.format(x)",
        "'{:{}{}}'.format(x, 999999, 999999)",
        "'%999999999999s' is even",
        "x.zfill(10**12)",
        "(x | attr('ljust'))(10**12)",
        "n.to_bytes(10**12, 'big')",
        "n | round(-(10**9))",
        "lipsum(10**9)",
    ],
)
def test_a_huge_expression_is_refused_with_the_limit(expression):
    said = "more than (5,000,000 steps or 100,000,000 characters|4,300 digits)"
    with pytest.raises(ValueError, match=said):
        render_shell(f"{{{{ {expression} }}}}", VALUES)
    with pytest.raises(ValueError, match=said):
        holds(expression, VALUES)
    with pytest.raises(ValueError, match=said):
        render_text(f"{{% autoescape {expression} %}}{{% endautoescape %}}", VALUES)


@pytest.mark.parametrize(
    "template",
    [
        LOOPS.replace("BODY", ""),
        LOOPS.replace("BODY", "{{ j }}"),
        "{% set a = 7 ** 5000 %}{% for i in range(9999) %}{{ a }}{% endfor %}",
        LOOPS.replace("%}BODY", "if false %}"),
        "{% macro m(k) %}{% if k %}{{ m(k - 1) }}{{ m(k - 1) }}{% endif %}{% endmacro %}"
        "{{ m(60) }}",
        "{% for i in [1] recursive %}{{ loop([1, 2]) if loop.depth < 60 }}{% endfor %}",
        doubling("'ab'", "a ~ a", ""),
        doubling("'ab'", "a + a", ""),
        doubling("3", "a * a", ""),
        doubling("[1]", "[a, a]", "{{ a }}"),
        doubling("(1,)", "(a, a)", "{{ {a: 1} | length }}"),
        doubling("(1,)", "(a, a)", "{{ a in {} }}"),
        doubling("1", "namespace(a=a, b=a)", "{{ a }}"),
        "{% set a %}{{ x }}{% endset %}" + "{% set a %}{{ a }}{{ a }}{% endset %}" * 60,
    ],
    ids=shortly,
)
def test_endless_work_is_refused_in_any_thread(template, monkeypatch):
    monkeypatch.setattr(budget, "MOST_STEPS", 100_000)
    with ThreadPoolExecutor() as pool, pytest.raises(ValueError, match="more than"):
        pool.submit(render_text, template, VALUES).result()


@pytest.mark.parametrize(
    ("template", "said"),
    [
        ("{{ " + "(" * 500 + "1" + ")" * 500 + " }}", "nested too deeply"),
        ("{{ n" + " + n" * 3000 + " }}", "nested too deeply"),
        ("{% for i in [1] %}" * 30 + "{% endfor %}" * 30, "nested"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "calls itself without end"),
        ("{{ n }}" * 40_000, "at most 100,000 words"),
        ("{% for i in range(99999) %}{{ i }}{{ i }}{% endfor %}", "100,000 values"),
        ("{{ range(10**9) }}", "100000"),
        ('{{ "\\x00" }}', "NUL"),
        ('{{ "%c" % 55296 }}', "broken character"),
    ],
    ids=shortly,
)
def test_a_template_that_is_too_deep_or_too_long_is_refused(template, said):
    with pytest.raises(ValueError, match=said):
        render_shell(template, VALUES)


def test_a_percent_template_has_the_same_limit():
    with pytest.raises(ValueError, match="100,000,000 characters"):
        render_percent("%(x)s" * 200, {"x": "a" * 10**6})


def test_a_long_loop_is_rendered():
    script = render_shell("echo{% for i in range(20000) %} {{ i }}{% endfor %}", {})
    assert script.split()[1:] == [str(i) for i in range(20000)]
    row = "{% for i in range(50000) %}{{ i }} {{ '%.1f' % (i / 2) }} {{ flags[1] }}\n{% endfor %}"
    assert render_text(row, VALUES).endswith("\n49999 24999.5 b\n")


@pytest.mark.parametrize(
    "expression",
    [
        "small * 8",
        "n * small",
        "small[:-1] * 8",
        "(small | upper) * 8",
        "small + 1",
        "small / 2",
        "small + large",
        "small + '1k'",
        "small < large",
        "small > '1M'",
        "[small, large] | max",
        "small | int",
        "small | float * 2",
        "(-n) ** 0.5",
        "1e308 * n",
        "x.upper",
    ],
)
def test_what_would_silently_be_nonsense_is_refused(expression):
    with pytest.raises(ValueError, match=r"not (a real |a )?number|are text|too large|function"):
        render_text(f"{{{{ {expression} }}}}", VALUES)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ '-' * 3 }} {{ n * '0' }}", "--- 000000000"),
        (
            "{% set dash = '-' %}{{ dash * 2 }}{% for c in ['a', 'b'] %}{{ c * 2 }}{% endfor %}",
            "--aabb",
        ),
        ("{{ (x ~ ',') * 2 }} {{ ([x] * 2) | join }}", "abc,abc, abcabc"),
        ("{{ x + small }} {{ small + '_' + large }} {{ small ~ large }}", "abc4k 4k_16k 4k16k"),
        ("{{ n | string + n | string }}", "99"),
        ("{{ small[:-1] | int * 8 }}k {{ small | int(0) }} {{ '2.5' | int }}", "32k 0 2"),
        ("{{ small < '8k' }} {{ x < 'b' }} {{ small == '4k' }}", "True True True"),
        ("{{ '2024-01-31' < '2024-02-01' }} {{ '09:30' < '10:00' }}", "True True"),
        (
            "{{ '%03d' % n }} {{ '{:>3}{a}'.format(n, a=x) }} {{ '{a}'.format_map({'a': 1}) }}",
            "009   9abc 1",
        ),
        ("{{ flags | reverse }} {{ flags | map('upper') }}", "b a A B"),
        ("{% for f in flags %}{{ loop.index }}{{ loop.cycle(f, 0) }}{% endfor %}", "1a20"),
        (
            "{% macro m(a) %}<{{ a }}>{% endmacro %}{{ m(n) ~ m(x) | replace('<', '[') }}",
            "<9>[abc>",
        ),
        ("{% set y %}{{ n }},{% endset %}{{ y[:-1] }} {{ y == '9,' }}", "9 True"),
    ],
)
def test_what_is_meant_is_computed(template, expected):
    assert render_text(template, VALUES) == expected


@pytest.mark.parametrize(
    "use", ["y | upper", "y | length * 2", "y[:2]", "y.index('b')", "y.replace('a', 'b')"]
)
def test_captured_text_is_not_taken_for_the_values_in_it(use):
    with pytest.raises(ValueError, match="captured text"):
        render_text(f"{{% set y %}}{{{{ odd }}}}{{% endset %}}{{{{ {use} }}}}", VALUES)


@pytest.mark.parametrize("use", ["y ~ odd", "y + odd", "[y, odd] | join", "'%s%s' % (y, odd)"])
def test_a_value_that_is_joined_to_captured_text_stays_data(use):
    captured = "{% set y %}echo {{ n }}{% endset %}"
    script = render_shell(f"{captured}{{{{ {use} }}}}", VALUES)
    assert script == render_shell("echo {{ n }}{{ odd }}", VALUES)


def test_a_switch_counts_as_one_or_zero():
    assert render_text("{{ a | int }} {{ b | int }}", {"a": "yes", "b": "off"}) == "1 0"


def test_a_parameter_can_have_the_name_of_one_of_jinjas_functions():
    assert render_text("{{ range }} {{ namespace }}", {"range": "5", "namespace": "a"}) == "5 a"
    assert render_text("{{ range(2) }}", {"range": "5"}) == "0 1"
