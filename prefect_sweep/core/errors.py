"""The errors that reach users. Each message says what went wrong and what to do next."""

from collections.abc import Iterable
from difflib import get_close_matches

# The keys and list positions that lead to one value in a spec, such as ("inputs", 2).
Location = tuple[str | int, ...]


class SweepError(Exception):
    """The base class of our errors. Its message says what went wrong and what to do next."""


class UsageError(SweepError):
    """The call itself is wrong, so nothing was changed."""


class SpecError(UsageError):
    """The spec has a mistake. It is raised before anything is submitted."""


class NothingToAppend(SpecError):
    """The glob of an appending call matches no file, as on a day without new ones."""

    def __init__(self, message: str, sweep: str = "", run: int = 0) -> None:
        super().__init__(message)
        self.sweep = sweep
        self.run = run


class SpecIssue(ValueError):
    """One fault in a spec, before its file and line are known."""

    def __init__(self, message: str, location: Location = ()) -> None:
        super().__init__(message)
        self.location = location


def did_you_mean(word: str, known: Iterable[str]) -> str | None:
    """Asks whether the nearest known word was meant. It is None if no word is near."""
    close = get_close_matches(word, known, n=1)
    return f"did you mean `{close[0]}`?" if close else None


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest known one, or all of them."""
    names = list(known)
    if hint := did_you_mean(word, names):
        return hint
    if not names:
        return "there are none"
    return "choose from " + ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
