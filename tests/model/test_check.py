import json
import re
from functools import partial

import numpy as np
import pytest
from support import IS_MXNET1, cli
from tiny_models import conv, dense, opened, relu, statuses, symbol, write, wrong

import opcfg
from opcfg.defects.script import run_script
from opcfg.model.verdicts import WHOLE
from opcfg.report.model_check import check_lines
from opcfg.runner.worker import Worker

normal = np.random.default_rng(0).standard_normal


def text(report):
    return "\n".join(check_lines(report, ["repair"]))


def test_the_command_names_the_defect_and_the_way_out_and_draws_the_layer(tmp_path):
    layers = [
        ("noise", "Dropout", "x", {"mode": "always"}),
        dense("層", "données", 3),
        ("minus", "negative", "層", {}),
        relu("rectifié", "層"),
    ]
    write(tmp_path, layers, ["minus", "rectifié"], 層_w=-np.eye(3))
    (tmp_path / "m-0000.params").rename(tmp_path / "m-0010.params")
    (tmp_path / "m-0009.params").write_text("an earlier epoch")
    np.savez(tmp_path / "d.npz", x=np.ones((2, 3), "uint8"), données=np.full((2, 3), 1.5))
    files = ["--html", "p.html", "--script", "s.py", "--save", "a.npz"]
    ran = cli("model", "check", "m-symbol.json", "--data", "d.npz", *files, cwd=tmp_path)
    assert ran.returncode == 1, ran.stderr
    repair = "opcfg model repair m-symbol.json --data d.npz --out fixed"
    page = (tmp_path / "p.html").read_text()
    for told in (ran.stdout, page):
        assert "The first layer that goes wrong: rectifié" in told
        assert "Parameters: m-0010.params" in told
        assert told.count("dense-fusion-ignores-branch: If a dense layer") == 1
        assert told.count("Workaround: Put") == told.count(repair) == 1
    assert "NOT CHECKED noise" in ran.stdout
    assert page.count("opcfg model check") == 1
    assert re.search(r'class="node output faulty".*Activation rectifié', page)
    assert "import mxnet" in (tmp_path / "s.py").read_text()
    assert np.load(tmp_path / "a.npz")["format"] == 1


def test_a_layer_that_is_wrong_alone_is_named(export):
    report = export([("fine", "tanh", "x", {}), ("rounded", "_npi_rint", "y", {})], ["rounded"])
    report = report.check({"x": np.ones((2, 3)), "y": np.full((2, 3), 1.5)})
    assert wrong(report) == {("rounded", "forward"): ("rint-ties-down",)}


def test_a_crash_is_blamed_on_its_layer(export):
    layers = [("a", "exp", "x", {}), ("b", "take", "nothing a", {})]
    a, b, *wholes = export(layers, nothing=np.ones((0, 3))).check(shapes=[2]).results
    assert (a.status, b.status, b.findings[0].symptom) == ("passed", "known", "crash")
    assert {whole.defects for whole in wholes} == {b.defects}


def test_layers_go_on_from_the_reference_after_one_that_raises(export):
    layers = [
        ("raises", "FullyConnected", "x w b", {"num_hidden": 3}),
        ("rounded", "_npi_rint", "raises", {}),
        ("last", "exp", "rounded", {}),
    ]
    report = export(layers, w=np.eye(3), b=np.full((3, 1), 0.5)).check(np.ones((2, 3)))
    layers = {r.id: (r.status, *r.defects) for r in report.results if r.check == "forward"}
    assert layers["raises"] == ("known", "dense-column-bias")
    assert (layers["rounded"], layers["last"]) == (("known", "rint-ties-down"), ("passed",))


def test_a_wrong_fusion_is_found_without_parameters_and_the_verdict_says_so(tmp_path, worker):
    layers = [
        conv("conv", "x", 4),
        ("norm", "BatchNorm", "conv gamma beta mean spread", {"axis": 3, "fix_gamma": False}),
    ]
    path = write(tmp_path, layers)
    (tmp_path / "m-0000.params").unlink()
    report = opened(worker, path).check(shapes={"x": (2, 3, 5, 4)})
    defects = ("conv-batchnorm-axis",)
    assert wrong(report) == {("conv+norm", "fusion"): defects, (WHOLE, "fusion"): defects}
    assert "goes wrong: conv+norm, with RANDOM weights" in text(report)


def test_a_fault_of_the_whole_shrinks_to_a_script_and_cut_out_chains_do_not_count(export, worker):
    """As in MobileNetV3: a residual on the left of its convolution, and a gate by channel."""
    layers = [
        conv("first", "x", 16),
        conv("second", "first", 16),
        ("sum", "elemwise_add", "first second", {}),
        conv("third", "sum", 16),
        ("gate", "broadcast_mul", "third y", {}),
        relu("relu", "gate"),
        ("last", "exp", "relu", {}),
    ]
    weights = {f"{name}_w": normal((16, 16, 1, 1)) / 8 for name in ("first", "second", "third")}
    report = export(layers, y=[0.5], **weights).check(shapes=(1, 16, 2, 2))
    assert [r.status for r in report.results if r.id == "second+sum"] == ["passed"]
    if IS_MXNET1:
        assert statuses(report) == {"passed"}
        return
    assert set(wrong(report).values()) == {("broadcast-after-convolution",)}
    assert {name for name, _ in wrong(report)} == {"gate", WHOLE}
    shrunk = next(r.observed["shrunk"] for r in report.results if "shrunk" in r.observed)
    assert len(shrunk["nodes"]) == 3
    assert "is_view" in worker.call(partial(run_script, shrunk["script"])).error


def test_defects_that_need_the_layout_of_a_convolution_are_named(tmp_path, monkeypatch):
    monkeypatch.setenv("DNNL_MAX_CPU_ISA", "AVX2")
    lasts = {
        "softmax": {},
        "slice": {"begin": "(0, 1)", "end": "(1, 4)"},
    }
    with Worker() as worker:
        for operator, attrs in lasts.items():
            layers = [conv("conv", "x", 16), ("last", operator, "conv", attrs)]
            path = write(tmp_path, layers, conv_w=np.eye(16).reshape(16, 16, 1, 1))
            found = wrong(opened(worker, path).check(shapes=(1, 16, 3, 5)))
            assert found["last", "forward"] == (f"{operator}-after-convolution",)


def test_a_parameter_that_makes_nan_is_named_and_nothing_after_it_is_blamed(export):
    layers = [
        conv("conv", "x", 2),
        ("norm", "BatchNorm", "conv gamma beta mean var", {"fix_gamma": False}),
        relu("relu", "norm"),
        ("last", "exp", "relu", {}),
        relu("again", "last"),
    ]
    params = {**dict.fromkeys(["gamma", "beta", "mean"], (-1, 2)), "var": [1, -1]}
    report = export(layers, conv_w=normal((2, 2, 1, 1)), **params).check(shapes=(2, 2, 3, 3))
    assert wrong(report) == {("norm", "forward"): ()}
    assert "the parameter 'var' makes NaN" in text(report)
    assert "To repair" not in text(report)


def test_no_alarm_on_a_letterboxed_image(export):
    whole = {"global_pool": True, "pool_type": "avg", "kernel": "(1, 1)"}
    layers = [
        ("batch", "BatchNorm", "x gamma beta mean var", {}),
        ("instance", "InstanceNorm", "x gamma beta", {}),
        ("length", "L2Normalization", "x", {}),
        ("pool", "Pooling", "x", whole),
    ]
    params = dict.fromkeys(["gamma", "beta", "mean", "var"], np.ones(3))
    model = export(layers, [name for name, *_ in layers], **params)
    images = np.full((2, 3, 112, 112), 0.7)
    images[:, :, 40:70] = normal((2, 3, 30, 112))
    assert statuses(model.check(images, workers=1)) == {"passed"}


def test_no_alarm_where_a_threshold_magnifies_the_rounding_of_a_fusion(export):
    layers = [
        conv("conv", "x", 16),
        ("norm", "BatchNorm", "conv gamma beta mean var", {"fix_gamma": False}),
        ("large", "_mul_scalar", "norm", {"scalar": 1e7}),
        ("digit", "_mod_scalar", "large", {"scalar": 4}),
    ]
    params = {name: 1 + normal(16) ** 2 for name in ("gamma", "beta", "mean", "var")}
    report = export(layers, conv_w=normal((16, 16, 1, 1)), **params).check(shapes=(2, 16, 3, 3))
    assert statuses(report) == {"passed"}


def test_control_flow_is_held_to_the_references_of_its_body(export):
    def looping(operator):
        step = [("first", operator, "item", {}), dense("fc", "first", 3)]
        body = symbol([*step, ("sum", "elemwise_add", "fc state", {})], ["fc", "sum"])
        places = {"in_data_locs": "[0]", "in_state_locs": "[2]", "remain_locs": "[1]"}
        loop = {"num_args": 4, "num_outputs": 2, "num_out_data": 1, **places}
        branches = [symbol([("b", name, "v", {})]) for name in ("max", "sin", "cos")]
        choice = {f"{part}_input_locs": "[0]" for part in ("cond", "then", "else")}
        layers = [
            ("loop", "_foreach", "x first w", loop, body),
            ("choice", "_cond", "loop:1", {"num_args": 4, "num_outputs": 1, **choice}, *branches),
        ]
        model = export(layers, ["loop", "choice"], first=np.zeros((2, 3)), w=np.eye(3))
        return model.check(np.full((2, 2, 3), 1.5))

    assert statuses(looping("tanh")) == {"passed"}
    assert list(wrong(looping("_npi_rint"))) == [("loop", "forward")]


def test_each_layer_of_an_int8_model_is_checked(export, in_int8, tmp_path):
    layers = [
        conv("first", "x", 16),
        relu("relu", "first"),
        ("pool", "Pooling", "relu", {"kernel": "(2, 2)", "pool_type": "avg"}),
        conv("grouped", "pool", 16, num_group=2),
        ("flat", "Flatten", "grouped", {}),
        dense("last", "flat", 4),
    ]
    uneven = normal((16, 8, 1, 1)) * np.arange(1, 17).reshape(16, 1, 1, 1)
    model = export(layers, first_w=normal((16, 4, 1, 1)), grouped_w=uneven, last_w=normal((4, 64)))
    report = in_int8(model, data := normal((8, 4, 3, 3))).check(data)
    nodes = json.loads((tmp_path / "q-symbol.json").read_text())["nodes"]
    names = [node["name"] for node in nodes if node["op"] != "null"]
    assert [r.id for r in report.results] == [*names, WHOLE]
    assert {"quantized_pool", "quantized_flat"} < {*names}
    assert statuses(report) == {"passed", "known"}
    assert list(wrong(report).values()) == [("int8-grouped-convolution",)]
    assert "`opcfg model tune`" in text(report) and "To repair" not in text(report)


def test_int8_layers_go_on_after_one_that_raises(export):
    layers = [
        ("signed", "_contrib_quantize_v2", "x", {"out_type": "int8"}),
        ("norm", "_contrib_quantized_batch_norm", "signed g b m v signed:1 signed:2", {}),
        ("later", "_contrib_dequantize", "norm norm:1 norm:2", {}),
    ]
    model = export(layers, **dict.fromkeys("gbmv", np.ones(4)))
    signed, raises, later, _ = model.check(normal((1, 4, 2, 2))).results
    assert (signed.status, raises.status, later.status) == ("passed", "failed", "passed")
    assert "min_calib_range or max_calib_range is not available" in raises.message


def test_ctrl_c_is_no_verdict(export):
    def press(total):
        raise KeyboardInterrupt

    model = export([("a", "exp", "x", {}), ("b", "exp", "a", {})])
    model._progress = press
    report = model.check(shapes=[2])
    assert report.interrupted
    assert "Interrupted" in text(report)
    assert "No checked layer" not in text(report)


@pytest.fixture
def saved(export, tmp_path):
    layers = [dense("a", "x", 3), dense("b", "a", 3), ("c", "tanh", "b", {})]
    data = normal((5, 3))
    export(layers, a_w=np.eye(3), b_w=np.eye(3)).check(data, save=tmp_path / "a.npz")
    return partial(export, layers, a_w=np.eye(3)), data, tmp_path / "a.npz"


def test_against_names_only_the_layer_that_differs(saved):
    model_with, data, path = saved
    same = model_with(b_w=np.eye(3) * (1 + 1e-7)).check(against=path)
    assert [r.id for r in same.results if r.check == "against"] == ["a", "b", "c", WHOLE]
    assert statuses(same) == {"passed"}
    other = model_with(b_w=np.eye(3) * 1.01)
    report = other.check(data, against=path)
    assert list(wrong(report)) == [("b", "against"), (WHOLE, "against")]
    assert f"The first layer that differs from {path}: b" in text(report)
    with pytest.raises(opcfg.OpcfgError, match="saved with other values of 'x'"):
        other.check(data + 1, against=path)


def test_against_takes_plain_outputs(export, tmp_path):
    model, data = export([("a", "exp", "x", {}), ("b", "sin", "x", {})], ["a", "b"]), normal((5, 3))
    np.savez(path := tmp_path / "y.npz", b_output=np.sin(data), a_output=np.exp(data))
    assert statuses(model.check(data, against=path)) == {"passed"}
    np.savez(path, np.exp(data), np.cos(data))
    assert list(wrong(model.check(data, against=path))) == [(WHOLE, "against")]
    np.savez(path, y=data)
    with pytest.raises(opcfg.OpcfgError, match=r"holds 1 outputs \(y\), and the model has 2"):
        model.check(data, against=path)
