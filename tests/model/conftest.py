import shutil
from pathlib import Path

import pytest
from support import python
from tiny_models import opened, write


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    script = Path(__file__).parents[2] / "docs" / "examples" / "train_digits.py"
    ran = python(script, cwd=folder, OMP_NUM_THREADS="1")
    assert ran.returncode == 0, ran.stderr
    return folder


@pytest.fixture
def digits(trained, tmp_path, monkeypatch):
    """The walk-through's files, in the current folder."""
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def export(tmp_path, worker):
    """Writes a model as `tiny_models.write` does, and opens it."""
    return lambda *args, **params: opened(worker, write(tmp_path, *args, **params))
