import numpy as np
import pytest
from support import IS_MXNET1
from tiny_models import conv, dense, opened, statuses, write

import opcfg
from opcfg.model.network import label_inputs, read_network
from opcfg.report.model_check import check_lines

normal = np.random.default_rng(0).standard_normal
ONE_SETTING = {"calibrators": ["minmax"], "granularities": ["tensor-wise"]}
LSTM = {"mode": "lstm", "state_size": 4, "num_layers": 1}


@pytest.mark.parametrize("dtypes", [{"ids": "int64"}, {}])
def test_large_ids_are_not_rounded_and_labels_in_the_data_are_used(export, tmp_path, dtypes):
    layers = [
        ("parity", "broadcast_mod", "ids two", {}),
        ("hot", "one_hot", "parity", {"depth": 2}),
        dense("scores", "hot", 2),
    ]
    model = export(layers, None, {**dtypes, "two": "int64"}, two=[2], scores_w=np.eye(2))
    ids = 2**25 + np.arange(8)
    np.savez(tmp_path / "d.npz", values=ids, labels=ids % 2)
    assert model.sweep(tmp_path / "d.npz", **ONE_SETTING)["float32"]["accuracy"] == 1


def test_values_that_a_declared_dtype_cannot_hold_are_refused(export):
    with pytest.raises(opcfg.OpcfgError, match="x in batch 1 has values that the model's uint8"):
        export([("a", "abs", "x", {})], None, {"x": "uint8"}).check(np.array([1, 300]))


def test_a_float16_model_gets_float16(export):
    layers = [("scaled", "broadcast_mul", "x w", {}), ("last", "tanh", "scaled", {})]
    report = export(layers, None, {"w": "float16"}, w=[[1, 2, 3]]).check(normal((2, 3)))
    assert statuses(report) == {"passed"}
    assert report.results[0].dtype == "float16"


def test_a_recurrent_model_of_mxnet_1_gets_legacy_shapes(export):
    layers = [
        ("zeros", "_zeros", "", {"shape": "(1, 0, 4)", "dtype": "float32"}),
        ("rnn", "RNN", "x w zeros zeros", LSTM),
    ]
    report = export(layers, w=normal(144) / 4).check(normal((2, 5, 3)))
    assert [r.id for r in report.results if r.status != "passed"] == ["zeros"]
    assert ("needs legacy shape semantics" in "".join(check_lines(report))) != IS_MXNET1


def test_time_major_data_with_states(tmp_path, worker):
    layers = [("rnn", "RNN", "x w h c", LSTM), ("end", "SequenceLast", "rnn", {})]
    path = write(tmp_path, [*layers, dense("y", "end", 2)], w=normal(144), y_w=normal((2, 4)))
    data = {"x": normal((5, 12, 3)), "h": normal((1, 12, 4)), "c": normal((1, 12, 4))}
    assert statuses(opened(worker, path).check(data)) == {"passed"}
    with pytest.raises(opcfg.OpcfgError, match="give --batch-axis"):
        opened(worker, path).observe(data)
    data["x"][:, 7] *= 1000
    found = opened(worker, path, batch_axis=1).observe(data, batch_size=5)
    assert [(o["input"], o["sample"]) for o in found["outlier_samples"]] == [("x", 7)]


def test_a_label_input_needs_no_data(export, tmp_path):
    loss = ("loss", "SoftmaxOutput", "a truth", {})
    assert label_inputs(read_network(write(tmp_path, [conv("a", "x", 2), loss]))) == {"truth"}
    # MXNet 2 has no loss layers.
    loss = ("loss", "SoftmaxOutput" if IS_MXNET1 else "elemwise_sub", "a label", {})
    report = export([dense("a", "x", 3), loss], a_w=np.eye(3)).check(normal((2, 3)))
    assert statuses(report) == {"passed"}
