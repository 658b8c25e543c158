import json
from pathlib import Path

import numpy as np
import pytest
from support import IS_MXNET1, cli, python

import opcfg
from opcfg.model.recipe import Recipe

RNG = np.random.default_rng(0)


def export(folder, layers, outputs=None, **params):
    """`layers` holds each one's name, operator, inputs and attributes."""
    nodes, places = [], {}
    for name, operator, inputs, attrs in layers:
        for variable in (source for source in inputs.split() if source not in places):
            places[variable] = len(nodes)
            nodes.append({"op": "null", "name": variable, "inputs": []})
        places[name] = len(nodes)
        edges = [[places[source], 0, 0] for source in inputs.split()]
        nodes.append({"op": operator, "name": name, "inputs": edges, "attrs": attrs})
    heads = [[places[output], 0, 0] for output in outputs or [name]]
    (folder / "m-symbol.json").write_text(json.dumps({"nodes": nodes, "heads": heads}))
    with (folder / "m-0000.params").open("wb") as file:
        np.savez(file, **{name: np.float32(values) for name, values in params.items()})
    return opcfg.ExportedModel(folder / "m-symbol.json")


def dense(name, source, units):
    return name, "FullyConnected", f"{source} {name}_w", {"num_hidden": units, "no_bias": True}


def test_check_names_the_first_wrong_layer_and_what_it_cannot_check(tmp_path):
    layers = [
        ("fine", "tanh", "x", {}),
        ("noise", "Dropout", "fine", {"mode": "always"}),
        ("rounded", "_npi_rint", "y", {}),
    ]
    export(tmp_path, layers, ["noise", "rounded"])
    np.savez(tmp_path / "d.npz", x=np.ones((2, 3), "uint8"), y=np.full((2, 3), 1.5))
    ran = cli("model", "check", tmp_path / "m-symbol.json", "--data", tmp_path / "d.npz")
    assert ran.returncode == 1
    assert "The first layer that goes wrong: rounded" in ran.stdout
    assert "touches: rint-ties-down" in ran.stdout
    assert "NOT CHECKED noise" in ran.stdout


def test_check_blames_a_crash_on_its_layer(tmp_path):
    layers = [("a", "exp", "x", {}), ("b", "take", "nothing a", {}), ("c", "exp", "b", {})]
    report = export(tmp_path, layers, nothing=np.ones((0, 3))).check(shapes=[2])
    assert [(r.id, r.status) for r in report.results] == [
        ("a", "passed"),
        ("b", "known"),
        ("c", "unsupported"),
    ]
    assert [finding.symptom for finding in report.results[1].findings] == ["crash"]


def test_check_finds_a_wrong_fusion_without_parameters_or_data(tmp_path):
    layers = [
        ("conv", "Convolution", "x w b", {"kernel": "(1, 1)", "num_filter": 4}),
        ("norm", "BatchNorm", "conv gamma beta mean var", {"axis": 3, "fix_gamma": False}),
    ]
    export(tmp_path, layers)
    (tmp_path / "m-0000.params").unlink()
    report = opcfg.ExportedModel(tmp_path / "m-symbol.json").check(shapes={"x": (2, 3, 5, 4)})
    known = {r.id: r.defects for r in report.results if r.status != "passed"}
    assert known == dict.fromkeys(["conv+norm", "(whole model)"], ("conv-batchnorm-axis",))


def test_check_finds_a_layer_that_goes_wrong_only_inside_the_model(tmp_path):
    layers = [
        ("conv", "Convolution", "x w", {"kernel": "(1, 1)", "num_filter": 16, "no_bias": True}),
        ("shift", "broadcast_add", "conv y", {}),
        ("relu", "Activation", "shift", {"act_type": "relu"}),
        ("last", "exp", "relu", {}),
    ]
    model = export(tmp_path, layers, w=np.eye(16).reshape(16, 16, 1, 1), y=[1])
    results = model.check(shapes=(1, 16, 2, 2)).results
    wrong = [r.id for r in results if r.findings and r.check == "forward"]
    assert wrong == ([] if IS_MXNET1 else ["relu", "(whole model)"])


def test_check_names_a_defect_that_needs_the_layout_of_a_convolution(tmp_path, monkeypatch):
    monkeypatch.setenv("DNNL_MAX_CPU_ISA", "AVX2")
    layers = [
        ("conv", "Convolution", "x w", {"kernel": "(1, 1)", "num_filter": 32, "no_bias": True}),
        ("shares", "softmax", "conv", {}),
    ]
    model = export(tmp_path, layers, w=np.eye(32).reshape(32, 32, 1, 1))
    wrong = [r for r in model.check(shapes=(1, 32, 3, 5)).results if r.findings]
    assert (wrong[0].id, wrong[0].defects) == ("shares", ("softmax-after-convolution",))


def test_check_raises_no_alarm_on_a_letterboxed_image(tmp_path):
    whole = {"global_pool": True, "pool_type": "avg", "kernel": "(1, 1)"}
    layers = [
        ("batch", "BatchNorm", "x gamma beta mean var", {}),
        ("instance", "InstanceNorm", "x gamma beta", {}),
        ("length", "L2Normalization", "x", {}),
        ("pool", "Pooling", "x", whole),
    ]
    names = [name for name, *_ in layers]
    params = dict.fromkeys(["gamma", "beta", "mean", "var"], np.ones(3))
    model = export(tmp_path, layers, names, **params)
    images = np.full((2, 3, 112, 112), 0.7)
    images[:, :, 40:70] = RNG.normal(size=(2, 3, 30, 112))
    assert {r.status for r in model.check(images).results} == {"passed"}


@pytest.fixture
def fragile(tmp_path):
    """The middle layer's one huge weight leaves no step for the others."""
    middle = np.eye(8)
    middle[0, 7] = 1e4
    first = RNG.normal(size=(8, 6)) * (np.arange(8) < 7)[:, None] * (np.arange(6) % 2)
    layers = [dense("first", "x", 8), dense("middle", "first", 8), dense("last", "middle", 4)]
    last = np.eye(4, 8) * 2
    return export(tmp_path, layers, first_w=first, middle_w=middle, last_w=last)


def test_tune_leaves_out_just_the_layer_that_cannot_survive(fragile, tmp_path):
    data = RNG.normal(size=(301, 6))
    found = fragile.tune(data, out=tmp_path / "q", max_drop=0.05, calibrators=["minmax"])
    assert found["rows"][0]["in_float"] == ["middle"]
    assert found["rows"][0]["int8_layers"] == ["first", "last"]
    assert Recipe.load(tmp_path / "q-recipe.json").in_float == ("middle",)


def test_tune_leaves_out_a_product_that_raises_in_int8_and_keeps_every_dense_layer(tmp_path):
    layers = [
        dense("first", "x", 8),
        ("gate", "sigmoid", "first", {}),
        ("swish", "elemwise_mul", "first gate", {}),
        dense("last", "swish", 4),
    ]
    model = export(tmp_path, layers, first_w=np.eye(8, 6), last_w=np.eye(4, 8))
    data = RNG.normal(size=(300, 6)) + 2
    (row,) = model.tune(data, out=tmp_path / "q", max_drop=0.1, calibrators=["minmax"])["rows"]
    assert (row["in_float"], row["int8_layers"]) == (["swish"], ["first", "last"])


def test_tune_writes_nothing_if_the_target_is_out_of_reach(fragile, tmp_path):
    np.save(tmp_path / "d.npy", RNG.normal(size=(300, 6)))
    limits = ["--exclude", "first", "--exclude", "last", "--calibrator", "minmax"]
    ran = cli(
        "model", "tune", "m-symbol.json", "--data", "d.npy", "--out", "q", *limits, cwd=tmp_path
    )
    assert ran.returncode == 1
    assert "no model was written" in ran.stdout
    assert not list(tmp_path.glob("q-*"))


def test_sweep_with_a_generator_two_inputs_two_outputs_and_a_metric(tmp_path):
    layers = [dense("a", "left/in", 3), dense("b", "right", 2)]
    model = export(tmp_path, layers, ["a", "b"], a_w=np.eye(3, 4), b_w=np.eye(2, 5))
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
    ("spoil", "args", "message"),
    [
        (lambda: np.save("calib.npy", np.ones((4, 3, 8, 8))), [], "does not fit the model"),
        (lambda: np.save("calib.npy", np.zeros((4, 1, 8, 8))), [], "calib.npy is all zero"),
        (lambda: np.save("calib.npy", np.full((4, 1, 8, 8), np.nan)), [], "NaN"),
        (lambda: np.save("labels.npy", np.ones(5)), [], "fewer labels"),
        (lambda: truncate("digits-0000.params"), [], "cut short"),
        (unknown_operator, [], "needs Puddling"),
        (lambda: None, ["--exclude", "nowhere"], "no layer 'nowhere'"),
        (lambda: None, ["--out", "digits"], "it is an input"),
        (lambda: None, ["--json", "test.npy"], "it is an input"),
    ],
)
def test_bad_input_gets_its_cause(digits, spoil, args, message):
    spoil()
    files = ["--data", "test.npy", "--labels", "labels.npy", "--calib", "calib.npy", "--out", "q"]
    ran = cli("model", "tune", "digits-symbol.json", *files, *args)
    assert (ran.returncode, message in ran.stderr, "Traceback" in ran.stderr) == (2, True, False)


@pytest.mark.parametrize(("name", "shape"), [("lstm", (2, 5, 6)), ("resnet18_v1", (1, 3, 32, 32))])
def test_gluon_networks_pass_through_extract_and_check(tmp_path, name, shape):
    python(Path(__file__).with_name("networks.py"), name, cwd=tmp_path, OMP_NUM_THREADS="1")
    model = opcfg.ExportedModel(tmp_path / f"{name}-symbol.json")
    left_out = model.extract(tmp_path / "suite.yaml", shapes=shape)
    assert len(left_out) <= 2
    assert (
        len(opcfg.load_config(tmp_path / "suite.yaml").names()) > len(opcfg.builtin().names()) + 5
    )
    assert {r.id for r in model.check(shapes=shape).results if r.status != "passed"} == set(
        left_out
    )
