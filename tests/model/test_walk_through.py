import json
import re
import shlex
from pathlib import Path

from support import cli, python

PAGE = Path(__file__).parents[2] / "docs" / "models.md"
STOCK_MXNET = """
import numpy as np
from opcfg import load_mxnet

mx = load_mxnet()
net = mx.gluon.SymbolBlock.imports("int8-symbol.json", ["data"], "int8-0000.params")
array = mx.nd.array if mx.__version__ < "2" else mx.np.array
print(np.mean(net(array(np.load("test.npy"))).asnumpy().argmax(1) == np.load("labels.npy")))
"""


def test_the_commands_of_the_docs(digits):
    printed = {}
    for line in re.findall(
        r"^opcfg (model .*)$", PAGE.read_text().replace("\\\n", ""), re.MULTILINE
    ):
        args = shlex.split(line)
        name = "rebuild" if "--recipe" in args else args[1]
        ran = cli(*args, "--json", f"{name}.json")
        assert ran.returncode == 0, ran.stdout + ran.stderr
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
    assert abs(float(python("-c", STOCK_MXNET).stdout) - row["score"]) < 0.005
    for end in ("symbol.json", "0000.params"):
        assert (digits / f"again-{end}").read_bytes() == (digits / f"int8-{end}").read_bytes()
