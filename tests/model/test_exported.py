import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support import IS_MXNET1
from tiny_models import dense, opened

import opcfg
from opcfg.model.recipe import Recipe

RNG = np.random.default_rng(0)


@pytest.fixture
def fragile(export):
    """The middle layer's one huge weight leaves no step for the others."""
    middle = np.eye(8)
    middle[0, 7] = 1e4
    first = RNG.normal(size=(8, 6)) * (np.arange(8) < 7)[:, None] * (np.arange(6) % 2)
    layers = [dense("first", "x", 8), dense("middle", "first", 8), dense("last", "middle", 4)]
    last = np.eye(4, 8) * 2
    return export(layers, first_w=first, middle_w=middle, last_w=last)


def test_tune_leaves_out_just_the_layer_that_cannot_survive(fragile, tmp_path):
    data = RNG.normal(size=(301, 6))
    found = fragile.tune(data, out=tmp_path / "q", max_drop=0.05, calibrators=["minmax"])
    assert found["rows"][0]["in_float"] == ["middle"]
    assert found["rows"][0]["int8_layers"] == ["first", "last"]
    assert Recipe.load(tmp_path / "q-recipe.json").in_float == ("middle",)


def test_tune_leaves_out_a_product_that_raises_in_int8(export, tmp_path):
    """On MXNet 1, a dense layer with int8 and float32 users meets a defect of its own too."""
    layers = [
        dense("first", "x", 8),
        ("gate", "sigmoid", "first", {}),
        ("swish", "elemwise_mul", "first gate", {}),
        dense("last", "swish", 4),
    ]
    model = export(layers, first_w=np.eye(8, 6), last_w=np.eye(4, 8))
    data = RNG.normal(size=(300, 6)) + 2
    found = model.tune(data, out=tmp_path / "q", max_drop=0.1, calibrators=["minmax"])
    (row,) = found["rows"]
    if IS_MXNET1:
        assert (row["in_float"], row["int8_layers"]) == (["swish", "first"], ["last"])
        assert found["workarounds"][1]["defects"] == ["int8-float-output-shared"]
    else:
        assert (row["in_float"], row["int8_layers"]) == (["swish"], ["first", "last"])


def test_tune_writes_nothing_if_the_target_is_out_of_reach(fragile, run, tmp_path):
    np.save("d.npy", RNG.normal(size=(64, 6)))
    limits = [
        "--exclude=first",
        "--exclude=last",
        "--calibrator=minmax",
        "--granularity=tensor-wise",
    ]
    ran = run("tune", "m-symbol.json", "--data", "d.npy", "--out", "q", *limits)
    assert ran.exit_code == 1
    assert "no model was written" in ran.stdout
    assert not list(tmp_path.glob("q-*"))


def test_sweep_with_a_generator_two_inputs_two_outputs_and_a_metric(export):
    layers = [dense("a", "left/in", 3), dense("b", "right", 2)]
    model = export(layers, ["a", "b"], a_w=np.eye(3, 4), b_w=np.eye(2, 5))
    batches = ((RNG.normal(size=(n, 4)), RNG.normal(size=(n, 5)), np.full(n, n)) for n in (8, 8, 4))
    found = model.sweep(
        batches,
        metric=lambda outputs, labels: len(outputs) * labels[0],
        calibrators=["minmax"],
        granularities=["tensor-wise"],
        mantissa_bits=[23, 2],
    )
    assert [row["score"] for row in found["rows"]] == pytest.approx([2 * 7.2] * 4)
    exact, int8, coarse, _ = (row["sqnr_db"] for row in found["rows"])
    assert exact > 100 > int8 > 35 > coarse


def test_the_stored_recipe_rebuilds(fragile, tmp_path):
    fragile.rebuild(Path(__file__).with_name("recipe_format_1.json"), tmp_path / "q")
    nodes = json.loads((tmp_path / "q-symbol.json").read_text())["nodes"]
    assert sum(node.get("attrs", {}).get("quantized") == "True" for node in nodes) == 2


def truncate(path):
    Path(path).write_bytes(Path(path).read_bytes()[:-100])


def unknown_operator():
    symbol = Path("digits-symbol.json")
    symbol.write_text(symbol.read_text().replace('"Pooling"', '"Puddling"'))


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda: np.save("calib.npy", np.ones((4, 3, 8, 8))), {}, "does not fit the model"),
        (lambda: np.save("calib.npy", np.zeros((4, 1, 8, 8))), {}, "calib.npy is all zero"),
        (lambda: np.save("calib.npy", np.full((4, 1, 8, 8), np.nan)), {}, "NaN"),
        (lambda: np.save("labels.npy", np.ones(5)), {}, "fewer labels"),
        (lambda: truncate("digits-0000.params"), {}, "cut short"),
        (unknown_operator, {}, "needs Puddling"),
        (lambda: None, {"exclude": ["nowhere"]}, "no layer 'nowhere'"),
        (lambda: None, {"metric": "cosin"}, "unknown metric 'cosin'.*cosine"),
        (lambda: None, {"metric": "nowhere:f1"}, "cannot load the metric nowhere:f1"),
        (lambda: None, {"output": 1}, "no output '1'; it has 0"),
        (lambda: None, {"holdout": "test.npy"}, "both have labels, or neither"),
        (lambda: None, {"out": "digits"}, "it is an input"),
    ],
)
def test_bad_input_gets_its_cause(digits, worker, spoil, options, message):
    spoil()
    options = {"calibration": "calib.npy", "out": "q", **options}
    with pytest.raises(opcfg.OpcfgError, match=message):
        opened(worker, digits / "digits-symbol.json").tune("test.npy", "labels.npy", **options)


def test_the_command_refuses_to_write_over_an_input(digits, run):
    with pytest.raises(
        opcfg.OpcfgError, match=r"cannot write test\.npy: it is an input, or another"
    ):
        run("tune", "digits-symbol.json", "--data", "test.npy", "--out", "q", "--json", "test.npy")


def test_parameters_in_place_of_the_symbol_are_named():
    with pytest.raises(opcfg.OpcfgError, match="holds parameters; give the model's -symbol"):
        opcfg.ExportedModel("net-0000.params")


def export_gluon(prefix, shape):
    mx = opcfg.load_mxnet()
    mx.random.seed(0)
    if prefix.name == "lstm":
        net = mx.gluon.nn.HybridSequential()
        net.add(mx.gluon.rnn.LSTM(8, 2, layout="NTC", input_size=6), mx.gluon.nn.Dense(3))
    else:  # ResNet-18 with fewer channels
        resnet = mx.gluon.model_zoo.vision.resnet
        net = resnet.ResNetV1(resnet.BasicBlockV1, [2] * 4, [16, 16, 24, 32, 48], classes=10)
    net.initialize(mx.init.Uniform(0.3) if prefix.name == "lstm" else mx.init.Xavier())
    net.hybridize()
    net((mx.nd.array if IS_MXNET1 else mx.np.array)(np.ones(shape, "float32")))
    net.export(str(prefix))


@pytest.mark.parametrize(("name", "shape"), [("lstm", (2, 5, 6)), ("resnet", (1, 3, 32, 32))])
def test_gluon_networks_pass_through_extract_and_check(tmp_path, worker, name, shape):
    worker.value_of(partial(export_gluon, tmp_path / name, shape))
    model = opened(worker, tmp_path / f"{name}-symbol.json")
    left_out = model.extract(tmp_path / "suite.yaml", shapes=shape)
    assert len(left_out) <= 2
    assert (
        len(opcfg.load_config(tmp_path / "suite.yaml").names()) > len(opcfg.builtin().names()) + 5
    )
    assert {r.id for r in model.check(shapes=shape).results if r.status != "passed"} == set(
        left_out
    )
