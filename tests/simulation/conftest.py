import pytest
from loguru import logger


@pytest.fixture(autouse=True)
def quiet():
    logger.disable("prefect_sweep")
    yield
    logger.enable("prefect_sweep")
