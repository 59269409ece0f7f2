import base64
import html
import json
import shlex
import subprocess
import textwrap
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefect_sweep.core.masking import Mask, MaskedStream
from prefect_sweep.core.wording import printable

KEY = "-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQ\nEFAASCBKcwggSjAgEAAoIB\nx9Zq=="
SECRETS = ["hunter2", "tok-AAAA-BBBB-CCCC", "pa'ss \"w0rd\\Q$R/&<S", "pässwörd\t密码-42", KEY]


def traced(secret):
    script = 'set -x; : "$1"'
    done = subprocess.run(["bash", "-c", script, "-", secret], env={}, capture_output=True)
    return done.stderr.decode().removeprefix("+ : ")


def wrapped(text, width, between="\n"):
    return between.join(text[start : start + width] for start in range(0, len(text), width))


RESPELLINGS = {
    "plain": str,
    "upper": lambda secret: secret.encode().upper().decode(),
    "coloured": lambda secret: wrapped(secret, 2, "\x1b[01;31m\x1b[K"),
    "tput": lambda secret: wrapped(secret, 3, "\x1b(B\x1b[m"),
    "coloured in a repr": lambda secret: repr(wrapped(secret, 3, "\x1b[0m")),
    "wrapped": lambda secret: wrapped(secret, 5, "\r\n    "),
    "framed": lambda secret: wrapped(secret, 6, " │\n│ "),
    "set -x": traced,
    "shlex": shlex.quote,
    "json": json.dumps,
    "json twice": lambda secret: json.dumps(json.dumps(secret)),
    "repr": repr,
    "bytes": lambda secret: repr(secret.encode())[1:],
    "url": quote,
    "form": quote_plus,
    "html": html.escape,
    "hex": lambda secret: secret.encode().hex(" ").upper(),
    "utf-16": lambda secret: "".join(f"{letter}\0" for letter in secret),
}


@pytest.mark.parametrize("respell", RESPELLINGS.values(), ids=RESPELLINGS)
def test_a_secret_is_masked_however_it_is_spelt(respell):
    for secret in SECRETS:
        hidden = printable(Mask([secret]).hide(f"before {respell(secret)} after"))
        assert "".join(filter(str.isalnum, hidden)) == "beforeafter", hidden


@pytest.mark.parametrize("user", ["", "a:", "ab:", "abc:"])
def test_base64_is_masked_whatever_stands_before_the_secret(user):
    encoded = base64.b64encode(f"{user}{SECRETS[1]}\n".encode()).decode()
    before, after = Mask([SECRETS[1]]).hide(textwrap.fill(encoded, 10)).split("***")
    assert len(before) <= len(user) * 4 / 3 + 1
    assert len(after.replace("\n", "")) <= 5


@pytest.mark.parametrize("kept", range(3, len(SECRETS[1])))
def test_what_a_cut_leaves_of_a_secret_is_masked(kept):
    mask, secret = Mask([SECRETS[1]]), SECRETS[1]
    assert mask.hide(f"key {secret[:kept]}") == "key ***"
    assert mask.hide(f"{secret[-kept:]} refused") == "*** refused"


@pytest.mark.parametrize("cut", range(3, 10))
def test_a_secret_is_masked_on_both_sides_of_a_loggers_columns(cut):
    secret = "s3cr3t-Xy9Qz"
    text = f"INFO {secret[:cut]}   main.py:12\n[rank0] {secret[cut:]} refused"
    assert Mask([secret]).hide(text) == "INFO ***   main.py:12\n[rank0] *** refused"


def test_a_line_of_a_key_and_a_value_of_a_json_file_are_secrets_too():
    mask = Mask([KEY, json.dumps({"user": "bo", "password": "hunter2"})])
    assert mask.hide("saw x9Zq== and hunter2 for bo.") == "saw *** and *** for bo."


def test_other_text_stays_as_it_is():
    text = "Traceback:\n  \x1b[31mKeyError\x1b[0m: 'tok' at a b c\n"
    assert Mask([*SECRETS, "abc", "", " "]).hide(text) == text


@given(st.sampled_from(SECRETS), st.sampled_from(list(RESPELLINGS)), st.integers(1, 40))
def test_a_stream_is_masked_wherever_its_chunks_end(secret, spelling, size):
    text = f"before {RESPELLINGS[spelling](secret)} after"
    stream = MaskedStream(Mask([secret]))
    shown = [stream.add(text[start : start + size]) for start in range(0, len(text), size)]
    letters = "".join(filter(str.isalnum, printable("".join(shown) + stream.add("", last=True))))
    assert letters.startswith("before")
    assert letters.endswith("after")
    assert len(letters) <= len("beforeafter") + 2


def test_a_stream_holds_back_no_finished_line():
    stream = MaskedStream(Mask(SECRETS))
    assert stream.add("epoch 1\nkey hun") == "epoch 1\nkey "
    assert stream.add("ter2\n") == "***\n"


def test_a_name_may_share_a_word_with_a_secret_but_not_hold_it():
    mask = Mask(["postgresql://bo:s3cr3tpw@db/training", "hunter2"])
    assert mask.allows_name("training_loss")
    assert not mask.allows_name("loss_hunter2")
    assert not mask.allows_name("bo:s3cr3tpw@db")


def test_a_mask_that_is_not_sure_allows_only_ordinary_names_and_no_free_text():
    mask = Mask(knows_all_secrets=False, is_secret={"hunter2", "4711.0"}.__contains__)
    assert all(map(mask.allows_name, ["val_loss", "top-5", "src/solve.c", "12"]))
    assert not any(map(mask.allows_name, ["loophunter2", "aHVudGVyMg==", "tok-4f9c2a"]))
    assert [mask.allows_number(number) for number in (4711.0, 4712.0)] == [False, True]
    assert "anything" not in mask.quote("anything")
