import numpy as np
import pytest
from tiny_models import conv, dense, relu

from opcfg.model.rewrites import UNCHANGED, rewritten
from opcfg.model.tuning.equalize import equalized, smoothed

RNG = np.random.default_rng(0)
SPREAD = np.geomspace(0.01, 1, 8)


def float_outputs(study, rewrites):
    study = rewritten(study, rewrites)
    batch = next(study.batches("calibration"))
    return study.model(study.network.outputs).run({**study.load("params"), **batch})


def test_equalizing_leaves_the_float_results_unchanged(export):
    """Through a ReLU6, a residual sum, groups, pooling and a flattening; and not past an output."""
    layers = [
        conv("a", "x", 8),
        ("norm", "BatchNorm", "a gamma beta mean var", {"fix_gamma": False}),
        ("six", "clip", "norm", {"a_min": 0, "a_max": 6}),
        conv("depthwise", "six", 8, num_group=8),
        conv("grouped", "depthwise", 8, num_group=2),
        ("sum", "elemwise_add", "grouped depthwise", {}),
        ("pool", "Pooling", "sum", {"kernel": "(2, 2)"}),
        ("flat", "Flatten", "pool", {}),
        dense("shown", "flat", 8),
        relu("r", "shown"),
        dense("last", "r", 3),
    ]
    shapes = {"a": (8, 8, 1, 1), "depthwise": (8, 1, 1, 1), "grouped": (8, 4, 1, 1)}
    shapes |= {"shown": (8, 32), "last": (3, 8)}
    params = {f"{name}_w": RNG.normal(size=shape) for name, shape in shapes.items()}
    params["shown_w"] *= SPREAD[:, None]
    params |= {"gamma": 9 * SPREAD, "beta": SPREAD, "mean": SPREAD, "var": 1 + SPREAD}
    with export(layers, ["shown", "last"], **params)._with_params() as session:
        session.take("calibration", RNG.normal(size=(9, 8, 3, 3)) * SPREAD[:, None, None], None, 9)
        made = session.ask(smoothed, session.ask(equalized, UNCHANGED, ()), ())
        before, after = (session.ask(float_outputs, rewrites) for rewrites in (UNCHANGED, made))
    changed = {(a.step, a.layer) for a in made.adjustments}
    folded = {("equalize", name) for name in ("norm", "depthwise", "grouped", "shown")}
    assert changed == folded | {("smooth", "a"), ("smooth", "last")}
    for got, right in zip(after, before, strict=True):
        np.testing.assert_allclose(got, right, atol=1e-5 * np.abs(right).max())


def test_each_step_removes_the_noise_that_it_is_for(export, tmp_path):
    """Inputs and hidden channels differ 100 times in range, and the hidden ones have a mean."""
    odd = np.arange(16) % 2  # so that no CPU's int8 sums overflow
    spread = np.repeat(SPREAD, 2)
    first = RNG.normal(size=(16, 16)) * odd * spread[:, None] / spread
    last = RNG.normal(size=(4, 16)) * odd / spread
    layers = [dense("first", "x", 16), relu("r", "first"), dense("last", "r", 4)]
    found = export(layers, first_w=first, last_w=last).tune(
        RNG.normal(size=(256, 16)) * spread,
        out=tmp_path / "q",
        metric="relative-error",
        max_drop=0.04,
        calibrators=["minmax"],
        granularities=["channel-wise"],
        batch_size=128,
    )
    errors = {" ".join(row["steps"]): row["score"] for row in found["trials"][1:]}
    assert errors[""] > errors["equalize"] > 3 * errors["equalize smooth"]
    assert found["rows"][0]["int8_share"] == 1


def test_correcting_the_biases_removes_the_mean_error(export, tmp_path):
    """Each small weight is rounded to 0, and its input is nearly constant."""
    weight = np.tile([[0, 0.003]], (2, 64))
    weight[:, 1] = 1
    x = 1 + RNG.normal(size=(64, 128)) / 100
    x[:, 1] = RNG.uniform(0, 1, 64)
    found = export([dense("y", "x", 2)], y_w=weight).tune(
        x, out=tmp_path / "q", max_drop=0.02, calibrators=["minmax"], granularities=["channel-wise"]
    )
    assert found["trials"][1]["score"] == pytest.approx(0.26, abs=0.05)
    scores = [row["score"] for row in found["trials"] if "correct-bias" in row["steps"]]
    assert max(scores) < 0.01
