"""docs/reference/python.md is made from the docstrings, and they say enough."""

import dataclasses
import inspect
import re
from importlib import import_module

import pytest

from scripts.python_reference import MODULES, PAGE, render
from tests.manual import blocks

PUBLIC = {
    name: getattr(module, name) for module in map(import_module, MODULES) for name in module.__all__
}


def test_the_page_is_current():
    assert PAGE.read_text() == render(), "run: make reference"


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_is_described_with_all_its_arguments_and_fields(name):
    item = getattr(PUBLIC[name], "fn", PUBLIC[name])
    [section] = re.findall(rf"(?ms)^### {name}\n(.*?)(?=^#|\Z)", PAGE.read_text())
    assert " ".join(item.__doc__.splitlines()[0].split()) in section
    wanted = []
    if dataclasses.is_dataclass(item):
        wanted = [field.name for field in dataclasses.fields(item)]
    elif inspect.isfunction(item) and name != "cancel_jobs":  # only Prefect calls that hook
        wanted = inspect.signature(item).parameters
    assert [each for each in wanted if f"| `{each}` |" not in section] == []


@pytest.mark.full
def test_the_examples_that_need_no_server_run(user):
    examples = [text for text in blocks(PAGE, "python") if text.startswith("from prefect_sweep i")]
    examples.sort(key=lambda text: "load_result" in text)  # it reads what another example has run
    printed = user.call(*user.script("\n".join(examples))).stdout
    assert {"3", "[1, 4, 9]", "[1024, 81]"} <= set(printed.splitlines())
