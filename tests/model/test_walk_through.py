import json
import re
import shlex
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support import cli
from tiny_models import in_stock_mxnet

PAGE = Path(__file__).parents[2] / "docs" / "models.md"


def test_the_commands_of_the_docs(digits, run, worker):
    printed = {}
    for line in re.findall(
        r"^opcfg (model .*)$", PAGE.read_text().replace("\\\n", ""), re.MULTILINE
    ):
        args = shlex.split(line)
        name = "rebuild" if "--recipe" in args else args[1]
        ran = run(*args[1:], "--json", f"{name}.json")
        assert ran.exit_code == 0, ran.stdout
        printed[name] = ran.stdout
    assert list(printed) == ["extract", "check", "observe", "sweep", "tune", "rebuild"]
    assert (
        cli("run", "--config", "digits.yaml", "--check", "forward", "--check", "fusion").returncode
        == 0
    )

    def found(name):
        return json.loads((digits / f"{name}.json").read_text())

    assert {result["status"] for result in found("check")["results"]} == {"passed"}
    assert "sample 17 of data" in printed["observe"]
    assert all(layer["amplification"] > 0 for layer in found("observe")["layers"])

    scores = {row["calibrator"]: row["score"] for row in found("sweep")["rows"]}
    assert scores[None] > 0.95
    assert scores["minmax"] < scores[None] - 0.05 < scores["entropy"]

    (row,) = found("tune")["rows"]
    assert row["score"] >= scores[None] - 0.01
    assert [layer["name"] for layer in row["layers"]] == [
        layer["name"] for layer in found("observe")["layers"]
    ]
    (logits,) = worker.call(partial(in_stock_mxnet, digits, found("tune"), np.load("test.npy")))
    assert np.mean(logits.argmax(1) == np.load("labels.npy")) == pytest.approx(row["score"])
    for end in ("symbol.json", "0000.params"):
        assert (digits / f"again-{end}").read_bytes() == (digits / f"int8-{end}").read_bytes()
