from pathlib import Path

import numpy as np
import pytest

import opcfg
from opcfg import CalibrationTable, OpcfgError, pair_statistics, quantize
from opcfg.backend.model import Model
from opcfg.graph.passes import input_ranges, int8_nodes
from opcfg.graph.symbol_json import graph_of

RNG = np.random.default_rng(0)
BATCHES = [{"pixels": RNG.uniform(0, 1, (8, 3, 6, 6))} for _ in range(4)]
PARAMS = {
    "conv_weight": RNG.normal(size=(4, 3, 3, 3)),
    "conv_bias": RNG.normal(size=4),
    "fc_weight": RNG.normal(size=(5, 64)),
    "fc_bias": RNG.normal(size=5),
}
# Then no int16 sum overflows on a CPU without VNNI.
PARAMS["conv_weight"][:, 1::2] = PARAMS["fc_weight"][:, 1::2] = 0


@pytest.fixture(scope="module")
def net():
    sym = opcfg.load_mxnet().sym
    conv = sym.Convolution(sym.var("pixels"), kernel=(3, 3), num_filter=4, name="conv")
    return sym.FullyConnected(
        sym.Activation(conv, act_type="relu", name="relu"), num_hidden=5, name="fc"
    )


def output(symbol, params):
    arrays = {
        k: v.asnumpy() if hasattr(v, "asnumpy") else np.float32(v)
        for k, v in (params | BATCHES[0]).items()
    }
    return Model(symbol, numpy_shapes=False).run(arrays)[0]


@pytest.mark.parametrize(
    "calibrator", ["minmax", "entropy", "percentile", "mse", "mxnet-naive", "mxnet-entropy"]
)
def test_thresholds_go_into_a_real_int8_graph(net, calibrator):
    symbol, params, table = quantize(net, PARAMS, iter(BATCHES), calibrator=calibrator)
    assert set(table.ranges) == {"pixels", "relu_output", "fc_output"}
    assert input_ranges(graph_of(symbol))["pixels"] == pytest.approx(
        table.ranges["pixels"], abs=1e-6
    )
    assert len(int8_nodes(graph_of(symbol))) == 2
    assert 25 < pair_statistics(output(net, PARAMS), output(symbol, params)).sqnr_db < 60


def test_a_saved_table_rebuilds_the_same_model(net, tmp_path):
    symbol, _, table = quantize(net, PARAMS, BATCHES, calibrator="mse")
    table.save(tmp_path / "table.json")
    assert CalibrationTable.load(tmp_path / "table.json") == table
    again, _, _ = quantize(net, PARAMS, CalibrationTable.load(tmp_path / "table.json"))
    assert again.tojson() == symbol.tojson()


def test_a_table_of_format_1_still_loads():
    table = CalibrationTable.load(Path(__file__).with_name("table_format_1.json"))
    assert table == CalibrationTable({"pixels": (0, 1), "relu_output": (0, 7.5)}, "entropy")


@pytest.mark.parametrize(
    ("calibration", "message"),
    [
        (CalibrationTable({"pixels": (0, 1)}), "no range for relu_output, fc_output"),
        ([], "has seen no data"),
        ([{"data": 1}], "batch 1 must be a dict with an array for pixels"),
        ([{"pixels": np.full((1, 3, 6, 6), np.nan)}], "pixels in batch 1 holds 108 NaN"),
        ([{"pixels": np.zeros((1, 3, 6, 6))}], "pixels: every value observed is zero"),
        ([{"pixels": np.ones((1, 2, 6, 6))}], "Shape inconsistent"),
    ],
)
def test_what_mxnet_would_pass_in_silence_is_refused(net, calibration, message):
    with pytest.raises(OpcfgError, match=message):
        quantize(net, PARAMS, calibration)


def test_a_graph_left_in_float32_is_refused():
    sym = opcfg.load_mxnet().sym
    with pytest.raises(OpcfgError, match="leaves every operator in float32"):
        quantize(sym.Pooling(sym.var("pixels"), kernel=(2, 2)), {}, BATCHES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "line 1"),
        ("[]", "not a calibration table"),
        ('{"format": 2, "ranges": {}}', "format 2 is unknown"),
        ('{"format": 1, "ranges": {"a": [0, NaN]}}', "range of 'a' must be two finite numbers"),
        ('{"format": 1, "ranges": {"a": [0, 1], "a": [0, 2]}}', "'a' appears twice"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=range(6),
)
def test_a_bad_table_is_named(tmp_path, text, message):
    (tmp_path / "t.json").write_text(text)
    with pytest.raises(OpcfgError, match=f"t.json: .*{message}"):
        CalibrationTable.load(tmp_path / "t.json")
