"""Words an error of Prefect's client, without the URL or the body that its own message holds."""

from httpx import HTTPStatusError

_CREDENTIALS = (
    "Check PREFECT_API_KEY for Prefect Cloud, or PREFECT_API_AUTH_STRING for a server of your own"
)


def _status(error: BaseException | None) -> int | None:
    """The status of the reply behind an error. Prefect wraps some in errors of other types."""
    if isinstance(error, HTTPStatusError):
        return error.response.status_code
    return _status(error.__cause__) if error else None


def credentials_advice(error: BaseException) -> str | None:
    """What to do, if the API has refused the credentials."""
    return _CREDENTIALS if _status(error) in (401, 403) else None


def name_of_error(error: BaseException) -> str:
    status = _status(error)
    return f"HTTP {status}" if status else type(error).__name__


def describe_error(error: BaseException) -> str:
    """The error's name, with advice if there is any."""
    advice = credentials_advice(error)
    return f"{name_of_error(error)}. {advice}" if advice else name_of_error(error)
