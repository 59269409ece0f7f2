"""Settings that belong to the user, not to one sweep. They come from the environment."""

import os
from functools import lru_cache
from pathlib import Path

from pydantic import Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.spec.document import MOST_VALUES
from prefect_sweep.core.spec.fields import Size

_PREFIX = "PREFECT_SWEEP_"


# Each field is read from PREFECT_SWEEP_ and its name in capitals.
class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_ignore_empty=True)

    home: Path = Path("~/.prefect-sweep")
    store_url: SecretStr | None = None
    store_timeout: float = Field(default=60, gt=0, le=86400)
    command_timeout: float = Field(default=60, gt=0, le=86400)
    max_sweep_size: int = Field(default=1_000_000, ge=1)
    max_spec_size: Size = "16MB"
    max_spec_values: int = Field(default=MOST_VALUES, ge=1)
    max_result_size: Size = "1GB"
    max_tasks: int = Field(default=2000, ge=1)
    events_per_second: float = Field(default=40, gt=0)


def read_settings() -> Settings:
    """The settings as they are now. A bad value raises a UsageError that names its variable."""
    variables = [
        (name, os.environ[name]) for name in os.environ if name.upper().startswith(_PREFIX)
    ]
    settings = _parsed(tuple(variables))
    return settings.model_copy(update={"home": settings.home.expanduser().absolute()})


@lru_cache(maxsize=1)
def _parsed(variables: tuple[tuple[str, str], ...]) -> Settings:
    """Parsing takes milliseconds. `variables` is only there to keep the cache current."""
    try:
        return Settings()
    except ValidationError as error:
        detail = error.errors()[0]
        raise UsageError(f"{_PREFIX}{str(detail['loc'][0]).upper()}: {detail['msg']}") from None
