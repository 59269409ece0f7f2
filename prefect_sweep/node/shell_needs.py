"""What a job's shell must be given, going by the job's text.

Each of these makes the shell differ a little from a plain one, or costs time, so a job gets it
only if its text may have a use for it. Giving one to a job that does not need it is harmless.

The text also tells how new that bash must be. Our own scripts work from bash 3.2 on.
"""

import re
import shlex
from typing import NamedTuple

from prefect_sweep.core.points.expansion import Recipe

_SOURCES = r"\bsource\s|(^|[\s;&|(])\.\s"
_LOGIN_FUNCTIONS = {
    name: re.compile(rf"\b{name}[ \t]+[-\w\"'$\\]|{_SOURCES}") for name in ("module", "conda")
}
_REDIRECTS = re.compile(r"\bexec\s+[^\n;]*>")
_IN_BACKGROUND = re.compile(r"(?<![&>|<])&(?![&>])")
_WAITS = re.compile(r"\bwait\b")
_AS_IN_FUNCTION = re.compile(r"(?m)(^|[;&|{]|\b(then|else|do))[ \t]*(local[ \t]+[-\w]|return\b)")
_DEFINES_FUNCTION = re.compile(r"\(\s*\)|\bfunction\s")

# What bash has gained since 3.2, by its NEWS file: the version, a name, and how to recognise it.
_FEATURES = [
    ((4, 0), "`mapfile`", r"\b(mapfile|readarray)\b"),
    ((4, 0), "`declare -A`", r"\b(declare|local|typeset) +-\w*A"),
    ((4, 0), "`${name^^}` or `${name,,}`", r"\$\{\w+(\^\^?|,,?)\}"),
    ((4, 0), "`|&` or `&>>`", r" \|& |&>>"),
    ((4, 0), "`globstar`", r"\bshopt\b.*\bglobstar\b"),
    ((4, 0), "`$BASHPID`", r"\$\{?BASHPID\b"),
    ((4, 0), "`coproc`", r"\bcoproc\s"),
    ((4, 2), "`[[ -v name ]]`", r"\[\[ +(! +)?-v "),
    ((4, 3), "`wait -n`", r"\bwait +-n\b"),
    ((4, 3), "`declare -n`", r"\b(declare|local|typeset) +-\w*n"),
    ((4, 4), "`${name@Q}`", r"\$\{\w+(\[[@*]\])?@[QEPAa]\}"),
    ((4, 4), "`inherit_errexit`", r"\binherit_errexit\b"),
    ((5, 0), "`$EPOCHREALTIME` or `$EPOCHSECONDS`", r"\bEPOCH(REALTIME|SECONDS)\b"),
    ((5, 1), "`$SRANDOM`", r"\bSRANDOM\b"),
    ((5, 1), "`wait -p`", r"\bwait +(-n +-|-n?)p\b"),
]


class ShellNeeds(NamedTuple):
    """The extras that one job's shell gets."""

    login_functions: list[str]  # those that it may call, and that only a login shell defines
    redirects_in_setup: bool  # whether setup redirects the shell's own output, as `exec 2>&1` does
    awaits_setup: bool  # whether the command may `wait` for what setup started in the background


def shell_needs(recipe: Recipe) -> ShellNeeds:
    """Guesses from a recipe's text which extras its shell needs."""
    setup = "\n".join(recipe.setup)
    text = _whole_text(recipe)
    return ShellNeeds(
        [name for name, use in _LOGIN_FUNCTIONS.items() if use.search(text)],
        bool(_REDIRECTS.search(setup)),
        bool(_IN_BACKGROUND.search(setup) and _WAITS.search(text)),
    )


def missing_features(recipe: Recipe, version: tuple[int, int]) -> list[str]:
    """Names what a recipe's text seems to use and this version of bash lacks."""
    text = _whole_text(recipe)
    return [
        f"{name} (from {since[0]}.{since[1]})"
        for since, name, use in _FEATURES
        if version < since and re.search(use, text)
    ]


def _whole_text(recipe: Recipe) -> str:
    stages = [recipe.build or "", *recipe.record.values(), recipe.command, recipe.validate or ""]
    return "\n".join([*recipe.setup, *stages])


def runnable(text: str | None) -> str | None:
    """Returns the text of a build, command or validation in a form that the job's shell can run.

    A text that uses `local` or `return` and defines no function is wrapped in one, since bash
    allows those words only there. Any other is returned as it is.
    """
    if not text or not _AS_IN_FUNCTION.search(text) or _DEFINES_FUNCTION.search(text):
        return text
    return f'function _sweep_stage {{ builtin eval {shlex.quote(text)}; }}; _sweep_stage "$@"'
