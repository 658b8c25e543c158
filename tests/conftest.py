import pytest
from hypothesis import settings

from opcfg.runner.worker import Worker

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def worker():
    with Worker() as shared:
        yield shared
