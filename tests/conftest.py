from subprocess import CompletedProcess

import pytest
from hypothesis import settings

from opcfg.cli import status_of
from opcfg.runner.worker import Worker

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def worker():
    with Worker() as shared:
        yield shared


@pytest.fixture
def command(capsys):
    """Like `support.cli`, but in this process, which saves its imports."""

    def run(*args):
        status = status_of(list(map(str, args)))
        return CompletedProcess(args, status, *capsys.readouterr())

    return run
