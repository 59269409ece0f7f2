"""Tells whether the secrets that we can read now are those that a job was given.

A job's text can be masked only with the values that the job had. By the time it ends, a variable
may hold another token, cron may not have it at all, or an edit may have taken it out of the spec.
So each batch's directory gets a note that says where its secrets came from, with a fingerprint of
each value. A mask is sure only if every fingerprint is that of a value that can still be read.

A plain hash would let whoever reads the note try out guesses at a weak password. A fingerprint is
therefore keyed. The key is a file in the home that only its owner can read, and it goes neither
into the store nor to a cluster. Without it a note says nothing about the values.

Batches of release 0.1 have no note. They are taken to have had secrets if their run's spec has
any, or had any before an edit (see `remember_before_edit`).
"""

import hashlib
import os
import secrets
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path

from pydantic import BaseModel

from prefect_sweep.backends.environment import SecretSource
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.masking import Mask, number_of
from prefect_sweep.core.spec.fields import Secret
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.node.layout import batch_directory
from prefect_sweep.node.untrusted import read_end
from prefect_sweep.settings import read_settings

NOTE = "fingerprints.json"  # in a batch's directory
_HAD_SECRETS = "had-secrets"  # in a run's directory
_KEY = "fingerprint.key"  # in the home


class _Given(BaseModel, defer_build=True):
    source: Secret
    text: str  # the fingerprint of its value
    number: str  # and that of its value as a metric; random if it is no number


class _Note(BaseModel, defer_build=True):
    secrets: list[_Given]


def note_of(plan: StoredPlan, source: SecretSource) -> str:
    """Returns the text of the note for a batch that is about to get the plan's secrets."""
    given = []
    for secret in _sources(plan):
        key = _key_of(read_settings().home)
        value = source(secret).strip()
        number = number_of(value)
        as_metric = secrets.token_hex() if number is None else repr(number)
        given.append(
            _Given(
                source=secret, text=_fingerprint(key, value), number=_fingerprint(key, as_metric)
            )
        )
    return _Note(secrets=given).model_dump_json()


def fingerprints_of(values: Mapping[str, str]) -> dict[str, str]:
    """Returns the fingerprint of each value, by its name.

    Equal texts have equal fingerprints within one home. Without its key they reveal nothing.
    """
    key = _key_of(read_settings().home)
    return {name: _fingerprint(key, text) for name, text in values.items()}


def remember_before_edit(plan: StoredPlan, root: str) -> None:
    """Marks the directory of a run whose spec, which is about to be replaced, has secrets."""
    if _sources(plan):
        with suppress(FileNotFoundError):  # then its logs are gone too
            Path(root, _HAD_SECRETS).touch()


def ever_had_secrets(plan: StoredPlan, root: str) -> bool:
    """Whether any job in a run's directory may have been given one."""
    return bool(_sources(plan)) or os.path.exists(Path(root, _HAD_SECRETS))


class Masks:
    """The masks for the jobs of one run. It reads each note and each secret once."""

    def __init__(self, plan: StoredPlan, source: SecretSource) -> None:
        self._plan = plan
        self._sources = _sources(plan)
        self._value = cache(partial(_value_if_known, source))
        self._of_batch = cache(self._read)

    def of(self, root: str, token: str, worker: str | None) -> Mask:
        """Returns the mask for an attempt in the batch `token` of the run's directory `root`.

        A packed attempt got its secrets from its worker, so the worker's batch counts instead.
        """
        return self._of_batch(root, worker.partition(".")[0] if worker else token)

    def _read(self, root: str, token: str) -> Mask:
        """Builds a batch's mask from its note. The mask is sure if all noted values can be read."""
        directory = batch_directory(root, token)
        try:
            note = _Note.model_validate_json(read_end(directory / NOTE, directory, 2**20))
        except FileNotFoundError:
            had_none = not ever_had_secrets(self._plan, root)
            return Mask(self._values(self._sources), knows_all_secrets=had_none)
        except (OSError, ValueError):
            return Mask(self._values(self._sources), knows_all_secrets=False)
        if not note.secrets:
            return Mask()
        values = self._values([*self._sources, *(given.source for given in note.secrets)])
        fingerprint = partial(_fingerprint, _key_of(read_settings().home))
        known = {fingerprint(value.strip()) for value in values}
        unknown = [given for given in note.secrets if given.text not in known]
        if not unknown:
            return _sure_mask(values)
        return Mask(values, knows_all_secrets=False, is_secret=_recogniser(fingerprint, unknown))

    def _values(self, sources: Iterable[Secret]) -> frozenset[str]:
        return frozenset(value for value in map(self._value, sources) if value is not None)


@lru_cache(maxsize=8)
def _sure_mask(values: frozenset[str]) -> Mask:
    """Returns a mask that batches share, since working out a long key's spellings takes a while."""
    return Mask(values)


def _recogniser(fingerprint: Callable[[str], str], unknown: list[_Given]) -> Callable[[str], bool]:
    """Returns a test of whether a text is one of the secrets that we know only by fingerprint."""
    wanted = {given.text for given in unknown} | {given.number for given in unknown}
    return lambda text: fingerprint(text) in wanted


def _sources(plan: StoredPlan) -> list[Secret]:
    return [value for value in plan.env.values() if isinstance(value, Secret)]


def _value_if_known(source: SecretSource, secret: Secret) -> str | None:
    try:
        return source(secret)
    except SweepError:
        return None


def _fingerprint(key: bytes, text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), key=key, digest_size=16).hexdigest()


@cache
def _key_of(home: Path) -> bytes:
    """Returns the home's key for fingerprints, and makes it at its first use.

    If the home cannot keep one, the key serves this process only.
    """
    path, fresh = home / _KEY, secrets.token_bytes(32)
    try:
        if not path.exists():
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            # The draft is private from the start. Of two that link theirs at once, one wins.
            with tempfile.NamedTemporaryFile(dir=home, buffering=0) as draft:
                draft.write(fresh)
                with suppress(FileExistsError):
                    os.link(draft.name, path)
        return path.read_bytes()[:32] or fresh
    except OSError:
        return fresh
