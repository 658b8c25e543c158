import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support import IS_MXNET1

import opcfg
from opcfg.backend.exported import load_symbol, params_file
from opcfg.backend.loader import shape_semantics
from opcfg.backend.probes import uses_avx512
from opcfg.defects.register import BY_NAME, REGISTER
from opcfg.model.repair import search
from opcfg.model.repair.writing import interface
from opcfg.report.repair import repair_lines
from opcfg.runner.verdicts import Judge

RNG = np.random.default_rng(0)
IMAGES = RNG.normal(size=(2, 16, 2, 2)).astype("float32")
FILTERS = RNG.normal(size=(16, 16, 1, 1)).astype("float32")
CONV = ("conv", "Convolution", "x w", {"kernel": "(1, 1)", "num_filter": "16", "no_bias": "True"})
RELU = {"act_type": "relu"}


def dense(name, source, units):
    attrs = {"num_hidden": str(units), "no_bias": "True"}
    return name, "FullyConnected", f"{source} {name}_w", attrs


def stored_params(text, params):
    with shape_semantics(False):
        return params_file(load_symbol(text), params)


@pytest.fixture
def export(worker, tmp_path, monkeypatch):
    """`layers` holds each one's name, operator, inputs and attributes. A name ends at any "#"."""
    monkeypatch.chdir(tmp_path)

    def exported(layers, outputs=None, dtype="float32", **params):
        nodes, places = [], {}
        for name, operator, inputs, attrs in layers:
            for variable in (source for source in inputs.split() if source not in places):
                places[variable] = len(nodes)
                nodes.append(
                    {"op": "null", "name": variable, "inputs": [], "attrs": {"__a__": "b"}}
                )
            places[name] = len(nodes)
            edges = [[places[source], 0, 0] for source in inputs.split()]
            node = {"op": operator, "name": name.partition("#")[0], "attrs": attrs, "inputs": edges}
            nodes.append(node)
        content = {
            "nodes": nodes,
            "arg_nodes": [place for place, node in enumerate(nodes) if node["op"] == "null"],
            "heads": [[places[output], 0, 0] for output in outputs or [name]],
            "attrs": {"mxnet_version": ["int", 10901]},
        }
        Path("m-symbol.json").write_text(text := json.dumps(content))
        if params:
            arrays = {name: np.array(values, dtype) for name, values in params.items()}
            Path("m-0000.params").write_bytes(worker.call(partial(stored_params, text, arrays)))
        model = opcfg.ExportedModel(tmp_path / "m-symbol.json")
        model._worker = worker
        return model

    return exported


@pytest.fixture
def command(run, tmp_path):
    np.save(tmp_path / "x.npy", IMAGES)
    return partial(run, "repair", str(tmp_path / "m-symbol.json"), "--data=x.npy", "--out=fixed")


def written(prefix="fixed"):
    return Path(f"{prefix}-symbol.json").read_text()


def changes(found):
    return [(change["layer"], *change["defects"]) for change in found["changes"]]


def fused_by_gluon(prefix, x):
    mx = opcfg.load_mxnet()
    net = mx.gluon.SymbolBlock.imports(f"{prefix}-symbol.json", ["x"], f"{prefix}-0000.params")
    data = (mx.nd.array if IS_MXNET1 else mx.np.array)(x)
    net.optimize_for(data, backend="MKLDNN" if IS_MXNET1 else "ONEDNN")
    return [y.asnumpy() for y in net(data)]


def test_the_command_cures_a_known_defect_and_keeps_all_else(export, command, worker, tmp_path):
    layers = [
        ("same#1", *CONV[1:3], {**CONV[3], "__lr_mult__": "2", "cudnn_off": "True"}),
        ("same#2", "Activation", "same#1", RELU),
    ]
    export(layers, ["same#1", "same#2"], w=FILTERS)
    ran = command("--json=r.json")
    assert ran.exit_code == 0, ran.stdout
    assert "CHANGED same (Convolution)" in ran.stdout
    assert "Defect: fusion-swallows-output" in ran.stdout
    found = json.loads(Path("r.json").read_text())
    assert (found["format"], [*found["faults"]]) == (1, ["fused", "fused and static"])
    assert min(found["latency_ms"]["plain"].values()) > 0

    before, after = (json.loads(written(prefix))["nodes"] for prefix in ("m", "fixed"))
    assert after.pop(3)["op"] == "Reshape"
    assert [node | {"inputs": 0} for node in after] == [node | {"inputs": 0} for node in before]
    assert Path("fixed-0000.params").read_bytes() == Path("m-0000.params").read_bytes()
    right = np.einsum("nchw,fc->nfhw", IMAGES, FILTERS[:, :, 0, 0])
    got = worker.call(partial(fused_by_gluon, tmp_path / "fixed", IMAGES))
    np.testing.assert_allclose(got, [right, np.maximum(right, 0)], atol=1e-4)


def test_a_cure_that_would_reorder_the_inputs_gives_way_to_a_barrier(export, worker):
    layers = [CONV, ("sum", "elemwise_add", "y conv", {})]
    found = export(layers, w=FILTERS, y=IMAGES).repair(IMAGES, out="fixed")
    assert changes(found) == [("sum", "conv-sum-operand-order")]
    assert "barrier" in found["changes"][0]["rewrite"]
    assert worker.call(partial(interface, written())) == (["y", "x", "w"], [], ["sum_output"])


def test_a_fault_deep_in_a_model_is_found_and_mended_without_the_register(export, monkeypatch):
    """The bound that is carried through these layers is far larger than their results."""
    monkeypatch.setattr(search.Search, "defects", lambda *args, **options: [])
    layers = [dense(f"d{n}", f"d{n - 1}" if n else "x", 64) for n in range(14)]
    weights = {f"d{n}_w": np.linalg.qr(RNG.normal(size=(64, 64)))[0] for n in range(14)}
    layers += [("minus", "negative", "d13", {}), ("relu", "Activation", "d13", RELU)]
    layers += [("sum", "broadcast_add", "minus relu", {}), ("last", "tanh", "sum", {})]
    found = export(layers, **weights).repair(RNG.normal(size=(2, 64)), out="fixed")
    assert (found["status"], changes(found)) == ("repaired", [("relu",)])
    assert "barrier" in found["changes"][0]["rewrite"]


def test_a_wrong_layer_counts_though_the_output_hides_it_and_needless_cures_go(export):
    layers = [
        ("ties", "_npi_rint", "x", {}),
        ("odd", "_npi_rint", "halves", {}),  # It matches the defect, but down is also even here.
        ("both", "elemwise_add", "ties odd", {}),
        ("hidden", "_plus_scalar", "both", {"scalar": "1e9"}),
    ]
    found = export(layers, halves=[[0.5, 2.5]]).repair(np.array([[1.5, 3.5]]), out="fixed")
    assert ([*found["faults"]], changes(found)) == (["alone"], [("ties", "rint-ties-down")])


@pytest.mark.parametrize(("depth", "count"), [(0, 0), (14, 1)])
def test_lost_digits_count_unless_the_outputs_bounds_cover_them(export, worker, depth, count):
    layers = [("soft", "Activation", "x", {"act_type": "softrelu"})]
    layers += [("d0", "_plus_scalar", "soft", {"scalar": "1e3"})]
    layers += [dense(f"d{n + 1}", f"d{n}", 64) for n in range(depth)]
    found = export(layers).repair(np.linspace(-30, 1, 128).reshape(2, 64), out="fixed")
    is_present = Judge(REGISTER).is_present(worker, BY_NAME["softplus-cancellation"])
    assert changes(found) == [("soft", "softplus-cancellation")] * count * is_present


def test_a_right_model_is_written_unchanged_though_it_magnifies_rounding(export):
    layers = [
        dense("fc", "x", 8),
        ("large", "_mul_scalar", "fc", {"scalar": "1e5"}),
        ("wave", "sin", "large", {}),
        ("zeros", "_zeros", "", {"shape": "(0, 8)" if IS_MXNET1 else "(-1, 8)"}),
        ("sum", "elemwise_add", "wave zeros", {}),
    ]
    found = export(layers).repair(shapes={"x": (2, 32)}, out="fixed")
    assert (found["status"], found["files"]) == ("right", ["fixed-symbol.json"])
    assert written() == written("m")
    text = "\n".join(repair_lines(found))
    assert "NOT CHECKED zeros" in text
    assert "random weights" in text


def test_a_setting_is_named_where_no_rewrite_helps(export, worker):
    images = np.ones((1, 16, 3, 5))
    images[:, 0] = 1e5
    found = export([("lrn", "LRN", "x", {"nsize": "5", "alpha": "0.5"})]).repair(
        images, out="fixed"
    )
    if Judge(REGISTER).is_present(worker, BY_NAME["lrn-sliding-sum"]):
        assert (found["status"], found["defects"]) == ("unrepaired", ["lrn-sliding-sum"])
        assert "MXNET_ONEDNN_ENABLED=0" in [*repair_lines(found)][-1]
        assert not list(Path().glob("fixed*"))
    else:
        assert found["status"] == "right"


def test_nothing_is_written_without_a_proof_or_over_an_input(export, command):
    model = export([("noise", "Dropout", "x", {"mode": "always"})])
    with pytest.raises(opcfg.OpcfgError, match="it is an input"):
        model.repair(IMAGES, out="m")
    ran = command()
    assert (ran.exit_code, list(Path().glob("fixed*"))) == (1, [])
    assert "layer 'noise' is random" in ran.stdout


def test_a_float16_model_is_repaired_in_float16(export):
    layers = [("scaled", "broadcast_mul", "x w", {}), ("ties", "_npi_rint", "scaled", {})]
    found = export(layers, dtype="float16", w=[[1.5]]).repair(np.array([[1, 2, 3]]), out="fixed")
    assert (found["status"], changes(found)) == ("repaired", [("ties", "rint-ties-down")])


def test_an_int8_model_is_refused(export):
    model = export([("q", "_contrib_quantize_v2", "x", {"out_type": "int8"})])
    with pytest.raises(opcfg.OpcfgError, match=r"layer 'q' is in int8.*opcfg model tune"):
        model.repair(IMAGES, out="fixed")


def test_a_fault_of_the_second_fused_call_is_named_and_cured(export, worker):
    weights = RNG.normal(size=(8, 16))
    model = export([CONV, dense("fc", "conv", 8)], w=FILTERS, fc_w=weights)
    found = model.repair(IMAGES[:, :, :1, :1], out="fixed")
    name = "fused-dense-keeps-first-layout"
    # Without AVX-512 its script shows it only in int8, and this model is in float32.
    is_present = worker.value_of(uses_avx512) and Judge(REGISTER).is_present(worker, BY_NAME[name])
    assert changes(found) == [("fc", name)] * is_present
    assert found["status"] == ("repaired" if is_present else "right")
