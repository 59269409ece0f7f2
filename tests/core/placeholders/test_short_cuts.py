"""The short cuts for common templates give what the long ways give, errors included."""

from dataclasses import replace
from itertools import product
from random import Random

from prefect_sweep.core.placeholders import quoting, render
from tests.core.placeholders.shell_corpus import make_case

PIECES = ["", " ", "a", "_", "$", "$a", "\\", "\\a", "~", "{", "}", "(", ")", "<", ">", "\\\n>"]
PIECES += ["'", '"', "`", "\n", "=", "#", ";", "..", "\r\n", "é", "${a:-", "[[ ", "<<E\n", "\nE\n"]
VALUES = [
    "1",
    "007",
    "a",
    "E",
    "do",
    "-f",
    "a=b",
    "1..3",
    "@",
    "+",
    "",
    "a b",
    "é",
    "no",
    ("1", "b"),
]


def outcomes(templates):
    """What each gives with each value, in bash and as plain text."""
    found = []
    for template, value, fill in product(
        templates, VALUES, (render.render_shell, render.render_text)
    ):
        try:
            found.append((template, value, fill(template, {"x": value, "range": "r", "self": "s"})))
        except ValueError as error:
            found.append((template, value, error.args))
    return found


def test_simple_templates_and_ordinary_holes_are_filled_as_any_others(monkeypatch):
    random = Random(1)
    templates = ["{{ range }}", "{{ self }}", "a {{- x -}} b", "{% raw %}{{{% endraw %}{{ x }}"]
    templates += ["{{ x }}\ud800", *(make_case(random).template for _ in range(50))]
    for before, after in product(PIECES, PIECES):
        templates.append(f"say {before}{{{{ x }}}}{after}")
    for _ in range(200):
        templates.append("say " + "{{ x }}".join(random.choices(PIECES, k=3)))
    quick = outcomes(templates)

    compile_template = render._compile
    monkeypatch.setattr(render, "_compile", lambda t: replace(compile_template(t), simple=None))
    monkeypatch.setattr(quoting, "_with_plain_words", lambda *_: None)
    assert quick == outcomes(templates)
