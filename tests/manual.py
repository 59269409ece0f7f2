"""Reads the examples out of the manual."""

import re

from tests.harness import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def save_files(page, directory):
    """Saves each block that follows a file's name and a colon, as that file."""
    for name, text in re.findall(
        r"`([\w.]+)`:\n\n```\w+\n(.*?)```", (ROOT / page).read_text(), re.S
    ):
        (directory / name).write_text(text)


def adapted(text, changes):
    """An example, with the testbed in place of the site that it imagines."""
    for theirs, ours in changes.items():
        assert theirs in text
        text = text.replace(theirs, ours)
    assert not re.search(r"example\.org|//head|@host", text), "tests stay on loopback"
    return text
