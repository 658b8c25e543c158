import json

from support import IS_MXNET1, cli

import opcfg
from opcfg.backend.signatures import Signature
from opcfg.report.coverage import coverage, front_end, is_complete


def test_every_operator_is_covered_or_excluded(tmp_path):
    ran = cli("coverage", "--json", tmp_path / "c.json")
    found = json.loads((tmp_path / "c.json").read_text())
    assert found["missing"] == []
    assert ran.returncode == (not is_complete(found))
    assert len(found["covered"]) >= (540 if IS_MXNET1 else 600)
    assert all(found["operators"][name]["reason"] for name in found["excluded"])
    assert "gradient" in found["operators"]["Convolution"]["checks"]
    functions = found["depth"]["front-end functions"]
    assert functions["missing"] == []
    checked, excluded = (
        sum(name.startswith("np.") for name in functions[part]) for part in ("checked", "excluded")
    )
    assert checked >= 0.9 * (checked + excluded) > 250


def test_unused_values_and_a_start_for_what_is_missing():
    registry = opcfg.Registry(
        [
            opcfg.Op(
                "Activation",
                args={"data": opcfg.normal(2), "act_type": "relu"},
                reference=lambda data: data,
            )
        ]
    )
    arguments = {"data": "NDArray-or-Symbol", "act_type": "{'relu', 'tanh'}, required"}
    found = coverage(
        [Signature(name, 0, arguments, "") for name in ("Activation", "novel")], registry, {}, {}
    )
    assert found["operators"]["Activation"]["unused_values"] == {"act_type": ["tanh"]}
    start = found["operators"]["novel"]["starting_entry"].replace("...", "lambda data: data")
    entry = eval(start, {name: getattr(opcfg, name) for name in ("Op", "each", "normal")})
    assert next(opcfg.Registry([entry]).cases()).id == "novel/act_type=relu"


def test_depth_tells_checked_from_excluded_and_missing():
    entry = opcfg.Op(
        "LeakyReLU",
        args={"data": opcfg.normal(2, 3), "slope": 0.25, "upper_bound": 0.5},
        variations={"elu": {"act_type": "elu"}},
        illegal={"gelu": {"act_type": "gelu", "lower_bound": 9}},
        reference=lambda data: data,
        differentiable=False,
    )
    arguments = {
        "data": "NDArray-or-Symbol",
        "act_type": "{'elu', 'gelu', 'leaky'},optional, default='leaky'",
        "slope": "float, optional, default=0.25",
        "lower_bound": "float, optional, default=0.125",
        "upper_bound": "float, optional, default=0.333999991",
    }
    operator = Signature("LeakyReLU", 0, arguments, "", "LeakyReLU(csr) = csr")
    reasons = {"attributes": {"*.lower_* *.upper_*": "it is random"}}
    found = coverage([operator], opcfg.Registry([entry]), {}, {}, reasons)
    assert found["depth"]["attributes"] == {
        "checked": ["LeakyReLU.act_type", "LeakyReLU.upper_bound"],
        "excluded": {"LeakyReLU.lower_bound": "it is random"},
        "missing": ["LeakyReLU.slope"],
    }
    assert found["depth"]["enum values"]["missing"] == ["LeakyReLU.act_type=gelu"]
    assert found["depth"]["gradients"]["missing"] == ["LeakyReLU"]
    assert found["depth"]["storage types"]["missing"] == ["LeakyReLU.csr"]
    assert found["missing"] == []
    assert not is_complete(found)


def test_a_function_is_checked_excluded_or_missing():
    found = front_end(["np.sin", "np.seed", "np.novel"], opcfg.builtin(), {"*.seed": "a setting"})
    assert found == {
        "checked": ["np.sin"],
        "excluded": {"np.seed": "a setting"},
        "missing": ["np.novel"],
    }
