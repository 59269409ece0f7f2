"""Settings that belong to the user, not to one sweep. They come from the environment."""

from pathlib import Path

from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.spec.document import MOST_VALUES
from prefect_sweep.core.spec.fields import Size


# Each field is read from PREFECT_SWEEP_ and its name in capitals.
class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="PREFECT_SWEEP_", env_ignore_empty=True)

    home: Path = Field(default=Path("~/.prefect-sweep"), validate_default=True)
    store_url: SecretStr | None = None
    store_timeout: float = Field(default=60, gt=0, le=86400)
    command_timeout: float = Field(default=60, gt=0, le=86400)
    max_sweep_size: int = Field(default=1_000_000, ge=1)
    max_spec_size: Size = "16MB"
    max_spec_values: int = Field(default=MOST_VALUES, ge=1)
    max_result_size: Size = "1GB"
    max_tasks: int = Field(default=2000, ge=1)
    events_per_second: float = Field(default=40, gt=0)

    @field_validator("home")
    @classmethod
    def _absolute(cls, home: Path) -> Path:
        return home.expanduser().absolute()


def read_settings() -> Settings:
    """Reads the settings anew. A bad value raises a UsageError that names its variable."""
    try:
        return Settings()
    except ValidationError as error:
        detail = error.errors()[0]
        raise UsageError(
            f"PREFECT_SWEEP_{str(detail['loc'][0]).upper()}: {detail['msg']}"
        ) from None
