import json

import numpy as np
import pytest
from support import IS_MXNET1, cli, verdict

from opcfg.trial.int8_conversions import _conversion


@pytest.mark.parametrize(
    ("case_id", "cause"),
    [
        ("elemwise_add/image/int8=int8,ss", {"rounding", "clipping"}),
        ("Pooling/image/int8=int8,mxnet-none,s", {"rounding"}),
        ("Pooling.avg/image/int8=uint8,s", {"clipping"}),
        ("Pooling.avg/head/int8=int8,s", {"rounding"}),
        ("Convolution/no_bias/int8=auto,u", {"rounding", "clipping", "saturation"}),
    ],
)
def test_a_healthy_case_passes_and_names_its_cause_of_error(worker, case_id, cause):
    result = verdict(worker, case_id, "int8")
    assert result.status == "passed"
    assert result.observed["cause"] in cause
    assert result.observed["int8_nodes"]


@pytest.mark.parametrize(
    ("case_id", "defect"),
    [
        ("Convolution/groups/pad=1x1/int8=int8,s", "int8-grouped-convolution"),
        ("FullyConnected/no_bias/int8=int8,mxnet-none,s", "int8-dense-scale-sticks"),
        ("fc+abs/odd/int8=int8,mxnet-none,channel-wise,s", "int8-dense-channel-wise-crashes"),
        ("fc+sum/odd/int8=auto,su", None if IS_MXNET1 else "int8-dense-sum-unsigned-addend"),
        ("conv+sum+act/odd/int8=auto,ss", "int8-conv-sum-addend-type" if IS_MXNET1 else None),
    ],
)
def test_defects_are_told_from_noise(worker, case_id, defect):
    result = verdict(worker, case_id, "int8", known=True)
    assert (result.status, result.defects) == (("known", (defect,)) if defect else ("passed", ()))


def test_a_layer_between_a_cures_barriers_is_still_clipped_to_its_range(worker):
    case_id = "_sg_onednn_selfatt_valatt/base/near=dot.output-last/int8=auto"
    result = verdict(worker, case_id, "int8", known=True)
    expected = ("unsupported", ()) if IS_MXNET1 else ("known", ("attention-fusion-swallows-heads",))
    assert (result.status, result.defects) == expected


def test_a_graph_left_in_float32_never_passes(worker):
    assert verdict(worker, "Pooling/image/int8=auto,smart,s", "int8").status == "unsupported"


def test_saturation_is_named_and_is_no_defect(tmp_path):
    select = [
        "FullyConnected/wide/*/int8=auto,?",
        "Convolution/window/*/int8=auto,u",
        "Convolution/groups/pad=1x1/int8=auto,u",
    ]
    cli(
        "run",
        *select,
        "--full",
        "--no-known",
        "--json",
        tmp_path / "r.json",
        DNNL_MAX_CPU_ISA="AVX2",
    )
    results = json.loads((tmp_path / "r.json").read_text())["results"]
    verdicts = {(r["ops"][0], r["status"], r["observed"]["cause"]) for r in results}
    assert ("Convolution", "passed", "saturation") in verdicts
    assert all(
        r["observed"]["saturated"] for r in results if r["observed"]["cause"] == "saturation"
    )
    assert {v for v in verdicts if v[1] != "passed"} == {("Convolution", "failed", "defect")}


def test_saturation_excuses_no_other_error(tmp_path):
    select = ["Convolution/window/*/int8=auto,u", "--full"]
    faults = ["--fault", "garbage", "--fault", "int8 scale"]
    cli("audit", *select, *faults, "--json", tmp_path / "a.json", DNNL_MAX_CPU_ISA="AVX2")
    counts = json.loads((tmp_path / "a.json").read_text())["faults"]
    assert all(counts[name]["caught"] == counts[name]["injected"] > 0 for name in faults[1::2])


@pytest.mark.parametrize(
    "case_id",
    [
        "fc+leaky+next/leaky.act_type=leaky/near=leaky.slope,slope=-0.5,act_type=elu/int8=auto",
        "fc+act+next/act.act_type=relu/int8=int8,mxnet-none,s",
    ],
)
def test_an_int8_result_without_negative_values_still_saturates_as_signed(case_id):
    assert cli("run", case_id, "--seed", 47, DNNL_MAX_CPU_ISA="AVX2").returncode == 0


def test_a_result_that_is_5_percent_too_large_fails_even_where_noise_is_magnified(tmp_path):
    select = ["fc+exp/*/int8=auto,?", "fc+square/*/int8=uint8,?", "conv+sum/odd/int8=uint8,??"]
    cli("audit", *select, "--full", "--fault", "int8 scale", "--json", tmp_path / "a.json")
    counts = json.loads((tmp_path / "a.json").read_text())["faults"]["int8 scale"]
    assert counts["caught"] == counts["injected"] > 10


def test_the_audit_catches_a_scale_error_a_dropped_operand_and_an_uncalibrated_node(tmp_path):
    cli("audit", "conv+sum/odd/int8=int8,??", "--full", "--json", tmp_path / "a.json")
    faults = json.loads((tmp_path / "a.json").read_text())["faults"]
    names = ("int8 scale", "dropped operand", "uncalibrated node")
    assert [faults[name] for name in names] == [{"injected": 4, "caught": 4}] * 3


def test_a_reversed_requantize_is_told_from_any_other_wrong_conversion():
    total, ends = np.int32([-(2**31), 2**29]), [np.float32([-4]), np.float32([4])]

    def symptom(steps, ends_made):
        return _conversion("sum", [total, *ends], [np.int8(steps), *ends_made], 0).symptom

    assert symptom([-128, 32], ends) is None
    assert symptom([127, -32], ends[::-1]) == "malformed"
    assert symptom([127, -32], ends) == symptom([127, 5], ends[::-1]) == "value"


def test_a_relu_that_calibration_found_dead_may_come_alive_by_a_few_steps_of_its_scale():
    case_id = "fc+act+next/act.act_type=relu/near=fc.one-unit/int8=auto"
    assert cli("run", case_id, "--seed", 66).stdout.startswith("1 passed")
