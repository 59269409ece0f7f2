"""Recognises credentials that nobody declared as secrets, by their names and by their form."""

import re

HIDDEN = "***"
_NAME = re.compile(
    r"(?i)(^|[_.-])((auth|access|api)?(token|key)|secret|[a-z]*passw(or)?d|pass(phrase)?"
    r"|credentials?|authorization)($|[_.-])"
)
# Over HTTP a login without a password is a token, as in https://TOKEN@github.com.
_LOGIN = re.compile(r"(?<=://)[^/\s@:]*:[^/\s@]*@|(?:(?<=http://)|(?<=https://))[^/\s@]+@")
# The parameters by which a URL is signed.
_SIGNATURE = re.compile(r"(?i)([?&][\w-]{0,40}(?:sig|signature|token|key|credential)=)[^&\s]+")


def is_credential_name(name: str) -> bool:
    """Whether the name of a variable or a header suggests a credential, as API_TOKEN does."""
    return bool(_NAME.search(name))


def hide_in_urls(text: str) -> str:
    """The text with the login and the signature of each URL hidden."""
    if "://" not in text:
        return text
    return _SIGNATURE.sub(rf"\1{HIDDEN}", _LOGIN.sub(f"{HIDDEN}@", text))
