"""What an answer of Ray's dashboard means, when it is no success.

A gateway often stands in front of the dashboard, and answers in its place. So only Ray's own
words show that a job is unknown, or that a request can never be met:

| Answer | Error |
|---|---|
| Ray: no such job or package | `NoSuchJob` |
| Ray: the submission id is taken | `Exists` |
| Ray: the request is invalid. Anyone: it is too large | `Rejected` |
| 401 or 403 | `Denied`; see dashboard.py |
| Any other refusal (4xx) | `Refused`, which is a pause |
| 500 | `Failed`: the head is there, and could not do this one thing |
| Anything else, such as a gateway's 502, 503 or 504 | `Unreachable` |
"""

import re
from http import HTTPStatus

from prefect_sweep.backends.base import Paused, Rejected, Unreachable, Unsent
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.wording import printable

_UNKNOWN = re.compile(r"(Job|Package) .* does not exist\s*")
_TAKEN = re.compile(r"Job with submission_id .* already exists")
_TRACEBACK = "Traceback (most recent call last)"
# The head passes on what its agent refuses as an error of its own.
_AGENTS_REFUSAL = re.compile("EntityTooLarge|exceeds the maximum size|failed with status code 400")
# A gateway that has given up waiting cannot know whether the request got through. 499 is nginx's.
_GAVE_UP = (HTTPStatus.REQUEST_TIMEOUT, 499)


class Denied(Unsent):
    """The cluster does not accept our credentials."""


class Expired(Denied, Paused):
    """The cluster no longer accepts credentials that it did. Someone may be renewing them."""


class Refused(Paused):
    """The request was turned away, for a reason that we do not know and that may pass."""


class NoSuchJob(SweepError):
    """The cluster knows no job, or no package, of that name."""


class Exists(SweepError):
    """A job has this submission id already."""


class Failed(Unreachable):
    """The head answers, but could not do this one thing."""


def last_words(text: str) -> str:
    """Returns the last line of a text that has a word in it. Ray answers with whole tracebacks."""
    lines = [line.strip() for line in printable(text).splitlines()]
    return next((line for line in reversed(lines) if re.search(r"\w", line)), "")[:500]


def error_of(address: str, status: int, text: str) -> SweepError:
    """Returns the error for an answer with this HTTP status and body."""
    words = _words(text)
    if status == HTTPStatus.NOT_FOUND and _UNKNOWN.fullmatch(text):
        return NoSuchJob(f"{words} on {address}")
    if _TAKEN.search(text):
        return Exists(f"Ray at {address} has a job with that submission id already")
    if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
        return Rejected(words or "the request is too large")
    if _TRACEBACK in text and (status == HTTPStatus.BAD_REQUEST or _AGENTS_REFUSAL.search(text)):
        return Rejected(words)
    message = f"Ray at {address} answered {status}: {words or 'no reason given'}"
    if status == HTTPStatus.INTERNAL_SERVER_ERROR:
        return Failed(message)
    if 400 <= status < 500 and status not in _GAVE_UP:
        return Refused(message)
    return Unreachable(message)


def _words(text: str) -> str:
    """Returns what an answer says, in one line. A gateway's is often a page of HTML."""
    if not text.lstrip().startswith("<"):
        return last_words(text)
    visible = re.sub(r"(?is)<(head|script|style)\b.*?</\1>|<[^<>]*>", " ", text[:20_000])
    return last_words(" ".join(visible.split()))
