"""Exported files run where opcfg is not installed, and tell right from wrong."""

import ast
import re
import sysconfig
from pathlib import Path

import pytest
from support import cli, python

pytestmark = pytest.mark.xdist_group("export")

CONFIG = """
import os

import opcfg


def register(mx):
    fault = os.environ.get("PLANTED")

    class Cube(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            if fault == "crash":
                os.abort()
            self.assign(out_data[0], req[0], in_data[0] ** 3 * (1 + 1e-4 * (fault == "forward")))

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            request = "write" if fault == "overwrite" else req[0]
            self.assign(in_grad[0], request, 3 * in_data[0] ** 2 * out_grad[0])

    @mx.operator.register("exported_cube")
    class Properties(mx.operator.CustomOpProp):
        def create_operator(self, ctx, shapes, dtypes):
            return Cube()


cube = opcfg.Op(
    "cube",
    operator="Custom",
    setup=register,
    args={"data": (opcfg.normal(3, 5),), "op_type": "exported_cube"},
    reference=lambda data: data[0] ** 3,
    accuracy=opcfg.POINTWISE,
)
"""
CASES = [
    *("cube/base", "LeakyReLU/act_type=selu", "conv+bn+act/odd", "exp/matrix/bfloat16"),
    *("_split_v2/sections/native", "_linalg_syevd/batch"),
    "negative/matrix",  # Its backward declines to add to a sparse buffer.
]
# Runs each test again for each fault.
PLANTER = """
import sys
import pytest

@pytest.fixture(autouse=True, params="none forward_ overwrite crash unfused double".split())
def fault(request, monkeypatch):
    monkeypatch.setenv("PLANTED", request.param.rstrip("_"))
    if request.param == "unfused":
        monkeypatch.setattr(request.module, "optimized", lambda net, *rest: net)
    if request.param == "double":
        autograd = sys.modules["mxnet"].autograd
        backward = autograd.backward
        doubled = lambda ys, heads, **mode: backward(ys, [2 * h for h in heads], **mode)
        monkeypatch.setattr(autograd, "backward", doubled)
"""
CHOSEN = (
    "none or (cube and not unfused and not double) or (selu and double) or (conv_bn and unfused)"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("export")
    (root / "own.py").write_text(CONFIG)
    ran = cli("export", *CASES, "--config", root / "own.py", "--out", root / "out", "--workers", 1)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "as xfail" in ran.stdout
    (root / "own.py").unlink()
    return root / "out"


@pytest.fixture(scope="module")
def outcomes(folder):
    """Each test's entry, name, fault and outcome, and all that pytest said."""
    packages = folder.parent / "packages"
    packages.mkdir()
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if not re.search(r"opcfg|ml_dtypes|scipy|scikit|sklearn|hypothesis", package.name):
            (packages / package.name).symlink_to(package)
    (folder / "conftest.py").write_text(PLANTER)
    alone = {"cwd": folder, "PYTHONPATH": str(packages), "COLUMNS": "400"}
    assert "ModuleNotFoundError" in python("-S", "-c", "import opcfg", **alone).stderr
    ran = python("-S", "-m", "pytest", "-v", "-rx", "-k", CHOSEN, **alone)
    found = re.findall(r"^test_(\w+)\.py::test_(\w+)\[(\w+)\] (\w+)", ran.stdout, re.MULTILINE)
    assert found, ran.stdout + ran.stderr
    return found, ran.stdout


def said(outcomes, entry, check, fault):
    rows = (row for row in outcomes[0] if row[0] == entry and row[1].startswith(check))
    return {outcome for _, _, own, outcome in rows if own == fault}


def test_all_pass_but_for_known_defects(outcomes):
    assert said(outcomes, "cube", "", "none") == {"PASSED"}
    assert said(outcomes, "LeakyReLU", "gradient", "none") == {"XFAIL"}
    others = {(test[:8], end) for _, test, fault, end in outcomes[0] if fault == "none"}
    assert {row for row in others if row[1] != "PASSED"} == {("gradient", "XFAIL")}, outcomes[1]
    assert len({row[0] for row in outcomes[0]}) == len(CASES)
    assert "selu-gradient: " in outcomes[1]


def test_a_small_forward_fault_fails(outcomes):
    assert said(outcomes, "cube", "forward", "forward_") == {"FAILED"}


def test_a_gradient_that_does_not_add_fails_alone(outcomes):
    # Those that never ask for `add`, such as the second backward pass, are right.
    assert said(outcomes, "cube", "gradient", "overwrite") == {"FAILED", "PASSED"}
    assert "grad_req=add" in outcomes[1]
    assert said(outcomes, "cube", "forward", "overwrite") == {"PASSED"}


def test_a_crash_fails_its_own_test(outcomes):
    assert said(outcomes, "cube", "", "crash") == {"FAILED"}
    assert "it died of SIGABRT" in outcomes[1]


def test_a_graph_that_stays_unfused_fails(outcomes):
    assert "FAILED" in said(outcomes, "conv_bn_act", "fusion", "unfused")
    assert "fused graph: expected ['_sg_onednn_conv with_act with_bn']" in outcomes[1]


def test_a_known_defect_excuses_only_its_own_wrong_values(outcomes):
    assert said(outcomes, "LeakyReLU", "gradient", "double") == {"FAILED"}
    assert "Nor is it selu-gradient" in outcomes[1]


def test_the_files_are_python_3_7(folder):
    for path in folder.glob("*.py"):
        ast.parse(path.read_text(), feature_version=(3, 7))


def test_a_file_of_the_users_is_never_replaced(tmp_path):
    (tmp_path / "test_exp.py").write_text("mine")
    ran = cli("export", "exp/matrix", "--out", tmp_path)
    assert (ran.returncode, (tmp_path / "test_exp.py").read_text()) == (2, "mine")
    assert "no export made it" in ran.stderr


def test_a_check_that_cannot_be_exported_is_refused(tmp_path):
    ran = cli("export", "exp/matrix", "--check", "schema", "--out", tmp_path)
    assert (ran.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "schema cannot be exported" in ran.stderr
