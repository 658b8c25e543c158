import json
import os
import re
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from tiny_models import conv, dense, in_stock_mxnet, relu

import opcfg
from opcfg.model.tuning import verdict
from opcfg.report.html import page
from opcfg.report.search import search_lines

ONE = {"calibrators": ["minmax"], "granularities": ["tensor-wise"]}
FLAGS = ["--calibrator=minmax", "--granularity=tensor-wise"]


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def weights(*shape):
    """Every second input has none, so that no CPU's int8 sums overflow."""
    return normal(*shape) * (np.arange(shape[1]) % 2)


def error(got, right):
    return np.linalg.norm(got - right) / np.linalg.norm(right)


def text(found):
    return "\n".join(search_lines(found))


@pytest.fixture
def stock(worker, tmp_path):
    return lambda found, x: worker.call(partial(in_stock_mxnet, tmp_path, found, x))


@pytest.fixture
def linear(export, tmp_path):
    """Gives `tune` for one dense layer with so many outputs."""

    def tune(units, *args, **options):
        model = export([dense("y", "x", units)], y_w=weights(units, 8))
        return model.tune(*args, out=tmp_path / "q", **ONE, **options)

    return tune


def test_an_embedding_beside_the_logits_survives_and_the_recipe_rebuilds(export, stock, tmp_path):
    layers = [dense("embedding", "x", 8), relu("r", "embedding"), dense("logits", "r", 3)]
    first, last, x = weights(8, 6), weights(3, 8), normal(64, 6)
    model = export(layers, ["logits", "embedding"], embedding_w=first, logits_w=last)
    labels = ((x @ first.T).clip(0) @ last.T).argmax(1)
    found = model.tune(x, labels, out=tmp_path / "q", max_drop=0.1, **ONE)
    assert found["float32"]["scored_by"] == "accuracy"
    assert "Worked around fusion-swallows-output at embedding" in text(found)
    assert error(stock(found, x)[1], x @ first.T) < 0.05

    model.rebuild(tmp_path / "q-recipe.json", tmp_path / "again")
    for end in ("symbol.json", "0000.params"):
        assert (tmp_path / f"again-{end}").read_bytes() == (tmp_path / f"q-{end}").read_bytes()
    with pytest.raises(opcfg.OpcfgError, match="made for another graph"):
        export(layers, embedding_w=first, logits_w=last).rebuild(
            tmp_path / "q-recipe.json", "other"
        )


def test_an_output_that_is_not_scored_is_guarded_all_the_same(export, tmp_path):
    layers = [dense("logits", "x", 3), dense("side", "y", 2)]
    model = export(layers, ["logits", "side"], logits_w=weights(3, 6), side_w=weights(2, 4))
    data = {"x": normal(32, 6), "y": normal(32, 4)}
    wide = {**data, "y": 200 * data["y"]}
    found = model.tune(data, out=tmp_path / "q", calibration=wide, output=0, max_drop=0.2, **ONE)
    assert (found["float32"]["scored_by"], found["rows"][0]["in_float"]) == ("agreement", ["side"])
    first = found["trials"][1]
    assert first["score"] >= 0.8
    assert (first["meets"], first["output_sqnr_db"][1] < 5) == (False, True)


def test_a_regression_that_is_calibrated_on_wide_data_is_refused(linear, tmp_path):
    found = linear(1, normal(64, 8) + 5, calibration=normal(64, 8) * 500, max_drop=0.05)
    assert (found["met"], found["float32"]["scored_by"]) == (False, "relative-error")
    assert "Its output y has" in text(found)
    assert not list(tmp_path.glob("q-*"))


def test_a_detector_is_scored_by_its_boxes_in_any_order(export, tmp_path):
    corners = np.arange(12)[:, None] * 2.0 + [0, 0, 1, 1]
    anchors = np.column_stack([np.arange(12) % 5, np.full(12, 0.5), corners])
    layers = [
        dense("head", "x", 72),
        ("rows", "Reshape", "head", {"shape": "(0, 12, 6)"}),
        ("moves", "broadcast_mul", "rows gain", {}),
        ("all", "broadcast_add", "moves anchors", {}),
        ("kept", "_contrib_box_nms", "all", {"id_index": 0}),
    ]
    for name, begin, end in [("ids", 0, 1), ("scores", 1, 2), ("boxes", 2, 6)]:
        layers += [(name, "slice_axis", "kept", {"axis": 2, "begin": begin, "end": end})]
    params = {"head_w": weights(72, 8), "gain": [[[0, *[0.02] * 5]]], "anchors": [anchors]}
    model = export(layers, ["ids", "scores", "boxes"], **params)
    by_default = model.sweep(normal(32, 8), **ONE)
    assert by_default["float32"]["scored_by"] == "relative-error"
    assert by_default["rows"][1]["score"] > 0.05
    assert "give --metric detections" in text(by_default)
    found = model.tune(normal(32, 8), out=tmp_path / "q", metric="detections", **ONE)
    assert found["holdout"]["score"] == pytest.approx(1)


def test_one_logit_is_read_in_one_way_at_any_batch_size(export):
    model, x = export([dense("y", "x", 1)], y_w=[[0, 1]]), np.linspace(-1, 2, 24).reshape(12, 2)
    found = model.sweep(x, x[:, 1] > 0, batch_size=1, **ONE)
    assert [row["accuracy"] for row in found["rows"]] == [1, 1]


def test_the_verdict_rests_on_data_that_the_search_has_not_seen(linear, tmp_path):
    """The held-out samples are wider than any that calibrate."""
    x, other = normal(64, 8), normal(200, 8) * 20
    found = linear(4, x, holdout=other, max_drop=0.05, min_sqnr=0)
    assert any(row["meets"] for row in found["trials"])
    held = found["holdout"]
    assert (found["met"], held["samples"], list(tmp_path.glob("q-*"))) == (False, 200, [])
    assert 0.05 < held["interval"][0] < held["drop"] < held["interval"][1]


def test_the_command_tells_the_speed_the_fast_way_and_too_few_samples(export, run, stock):
    export([dense("y", "x", 4)], y_w=weights(4, 8))
    np.save("x.npy", x := normal(20, 8))
    Path("own_metric.py").write_text("def rows(y, right): return len(y) - abs(y - right).mean()")
    reports = ["--json=r.json", "--html=r.html", "--metric=own_metric:rows", "--max-drop=0.05"]
    ran = run("tune", "m-symbol.json", "--data=x.npy", "--out=q", *FLAGS, *reports)
    found, html = json.loads(Path("r.json").read_text()), Path("r.html").read_text()
    assert ran.exit_code == 0, ran.stdout
    assert (found["float32"]["score"], found["holdout"]["float32"]) == (20, 10)
    assert "10 samples are too few to support --max-drop 0.05; it takes 72" in ran.stdout
    assert f"in {found['rows'][0]['latency_ratio']:.2f}x the time" in ran.stdout
    assert "    net.hybridize(static_alloc=True, static_shape=True)\n" in ran.stdout
    assert error(stock(found, x)[0], x @ weights(4, 8).T) < 0.05

    assert len(re.search("<h1>(.*)</h1>", html)[1]) < 90
    assert html.count("<circle") == len(found["trials"])
    for ratio in (0.5, 1.2):
        found["rows"][0]["latency_ratio"] = ratio
        assert ("no gain in speed" in page("search", found)) == (ratio > 1)


def test_each_command_takes_an_engine(run):
    for words in (["observe"], ["sweep"], ["tune", "--out=q"]):
        with pytest.raises(opcfg.OpcfgError, match="the engine is naive or threaded"):
            run(*words, "m-symbol.json", "--data=x.npy", "--engine=steam")


def test_a_layer_that_a_known_defect_spoils_stays_in_float(export, tmp_path):
    layers = [conv("plain", "x", 8), conv("grouped", "plain", 8, num_group=2)]
    model = export(layers, plain_w=normal(8, 4, 1, 1), grouped_w=normal(8, 4, 1, 1))
    found = model.tune(normal(16, 4, 3, 3), out=tmp_path / "q", max_drop=0.1, **ONE)
    assert "Worked around int8-grouped-convolution at grouped" in text(found)
    assert {tuple(row["int8_layers"]) for row in found["trials"][1:]} == {("plain",)}


def test_a_recurrent_layer_in_float_counts(export):
    lstm = {"mode": "lstm", "state_size": 4, "num_layers": 1}
    layers = [("rnn", "RNN", "x w h h", lstm), dense("y", "rnn", 2)]
    model = export(layers, w=normal(144), h=np.zeros((1, 2, 4)), y_w=weights(2, 8))
    assert model.sweep(normal(6, 2, 3), exclude=["rnn"], **ONE)["rows"][1]["int8_share"] == 0.5


@pytest.mark.parametrize("stopped", ["interrupted", "time"])
def test_the_best_so_far_is_written_when_the_search_is_stopped(
    export, tmp_path, monkeypatch, stopped
):
    model, clock, rows = export([dense("y", "x", 4)], y_w=weights(4, 8)), time.monotonic, []

    def after_a_row(total):
        rows.append(total)
        if len(rows) == 3 and stopped == "interrupted":
            raise KeyboardInterrupt
        if len(rows) == 2 and stopped == "time":
            monkeypatch.setattr(time, "monotonic", lambda: clock() + 3600)

    model._progress = after_a_row
    found = model.tune(normal(64, 8), out=tmp_path / "q", max_drop=0.2, minutes=30)
    assert (found["stopped"], found["met"], len(found["trials"])) == (stopped, True, 2)
    assert (tmp_path / "q-0000.params").exists()


def test_ctrl_c_during_the_verdict_loses_nothing(linear, monkeypatch):
    monkeypatch.setattr(verdict, "samples_needed", Mock(side_effect=[KeyboardInterrupt, 30]))
    found = linear(4, normal(256, 8), metric="cosine", batch_size=128)
    assert (found["stopped"], found["met"], found["holdout"]["looks"]) == ("interrupted", True, 1)


def test_a_budget_that_ends_before_any_trial_is_reported(linear):
    found = linear(4, normal(8, 8), minutes=1e-9)
    assert not found["met"]
    assert all("The time ran out" in told for told in (text(found), page("search", found)))


def test_a_hangup_leaves_the_finished_rows_and_no_temporary_data(export, tmp_path):
    export([dense("y", "x", 4)], y_w=weights(4, 8))
    np.save(tmp_path / "x.npy", normal(8, 8))
    (tmp_path / "temporary").mkdir()
    (tmp_path / "waits.py").write_text(
        "import os, pathlib, time\n"
        "def score(y, right):\n"
        "    assert os.environ['MXNET_ENGINE_TYPE'].startswith('Threaded')\n"
        "    if abs(y - right).max() > 1e-3:\n"
        "        pathlib.Path('waiting').touch(), time.sleep(600)\n"
        "    return 1\n"
    )
    words = ["model", "sweep", "m-symbol.json", "--data=x.npy", "--metric=waits:score", *FLAGS]
    with subprocess.Popen(
        [sys.executable, "-m", "opcfg", *words, "--engine=threaded", "--json=r.json"],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path / "temporary")},
        preexec_fn=partial(signal.signal, signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not (tmp_path / "waiting").exists():
            time.sleep(0.05)
        process.send_signal(signal.SIGHUP)
    assert (process.returncode, list((tmp_path / "temporary").iterdir())) == (130, [])
    assert [r["dtype"] for r in json.loads((tmp_path / "r.json").read_text())["rows"]] == [
        "float32"
    ]
