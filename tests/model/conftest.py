import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest
from support import python
from tiny_models import opened, write
from typer.testing import CliRunner

from opcfg.cli import app
from opcfg.model.calibration import calibrate_all
from opcfg.model.recipe import Recipe, build
from opcfg.spec.int8 import Int8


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


@pytest.fixture
def in_int8(tmp_path, worker):
    """Opens a model as MXNet quantizes it, without the workarounds of `tune`."""

    def quantized(model, data):
        setting = Int8("minmax", "auto", "tensor-wise", "smart")
        with model._with_params() as session:
            session.take("calibration", data, None, len(data))
            session.ask(build, Recipe(setting, *session.ask(calibrate_all, [setting])))
            model._copy_model(session, model._output_paths(tmp_path / "q"))
        return opened(worker, tmp_path / "q-symbol.json")

    return quantized


@pytest.fixture
def run(worker, tmp_path, monkeypatch):
    """A model command in this process and the test's folder, which spares the start of a worker."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("opcfg.model.study.Worker", lambda timeout, pooled: nullcontext(worker))
    return lambda *words: CliRunner().invoke(app, ["model", *words], catch_exceptions=False)
