"""Each check passes what is right, and fails on a real fault or on a wrong declaration."""

import numpy as np
import planted
import pytest
from support import symptoms, verdict

from opcfg import Op, Registry, normal, tolerance

CONVOLUTION = "Convolution/image/num_filter=17"


@pytest.mark.parametrize("check", ["forward", "gradient", "inference", "schema", "state"])
def test_a_sound_operator_passes(worker, check):
    result = verdict(worker, CONVOLUTION, check)
    assert (result.status, result.kernel) == ("passed", "onednn")


def test_forward_sees_a_reference_that_is_off_by_a_hundred_thousandth(worker):
    off = Op("off", based_on="exp", reference=lambda data: np.exp(data) * 1.00001)
    assert symptoms(verdict(worker, off)) == {"value"}
    lenient = Op("lenient", based_on=off, accuracy=tolerance(rtol=1e-4, reason="a test"))
    assert verdict(worker, lenient).status == "passed"


def test_a_reference_that_raises_is_blamed_and_not_mxnet(worker):
    result = verdict(worker, Op("broken", based_on="exp", reference=lambda data: data[99]))
    assert symptoms(result) == {"declaration"}
    assert "IndexError" in result.message


@pytest.mark.parametrize(
    ("case_id", "check", "symptom", "stage"),
    [
        ("LeakyReLU/act_type=selu", "gradient", "gradient", "training mode, grad_req=write"),
        ("Pooling/image", "gradient", "gradient", "predict mode, grad_req=write"),
        ("clip/around", "gradient", "overwritten", "training mode, grad_req=add"),
        ("broadcast_mul/right/M=0", "gradient", "unwritten", "training mode, grad_req=write"),
        ("BatchNorm/image/fix_gamma=True/float64", "schema", "mutation", "training forward"),
        ("BatchNorm/momentum", "schema", "update", "training forward"),
        ("add_n/many", "schema", "overlap", "out=args1"),
        ("_sg_onednn_conv/no_bias", "state", "value", "static_shape, new data"),
        ("Reshape/illegal=size/shape=2x2", "errors", "accepted", ""),
        ("_contrib_AdaptiveAvgPooling2D/whole/W=4099/float16", "precision", "value", ""),
    ],
)
def test_real_faults_are_found(worker, case_id, check, symptom, stage):
    findings = verdict(worker, case_id, check).findings
    assert (symptom, stage) in [(finding.symptom, finding.stage) for finding in findings]


def test_inference_holds_the_stated_dtype(worker):
    op = Op("wide", based_on="exp", returns=lambda: "float64")
    assert verdict(worker, op, "inference").message.startswith("inferred output 0: expected dtype")


def test_schema_lists_mutations_and_wants_them_declared(worker):
    undeclared = verdict(worker, Op("plain", based_on="BatchNorm", updates={}), "schema")
    assert "mutation" in symptoms(undeclared)
    declared = verdict(worker, "BatchNorm/momentum", "schema")
    assert declared.observed["mutated"] == ["moving_mean", "moving_var"]
    assert "training backward" not in [finding.stage for finding in declared.findings]


def test_schema_reports_two_outputs_in_one_array(worker):
    result = verdict(worker, "_split_v2/sections/native", "schema")
    assert result.status == "passed"
    assert result.observed["shared_out"] == {"outputs": [0, 1], "outcome": "holds output 1"}


def test_schema_sees_an_output_that_is_never_written(worker):
    # In predict mode rrelu leaves its slopes alone, and fresh memory is never all zeros in
    # a worker.
    args = {"data": normal(3), "act_type": "rrelu", "lower_bound": 0.5, "upper_bound": 0.5}
    op = Op(
        "r",
        operator="LeakyReLU",
        args=args,
        reference=lambda data: (np.maximum(data, data / 2), 0 * data),
    )
    assert verdict(worker, op, "schema").findings[0].fingerprint == "value:call:output 1"


def test_errors_passes_when_mxnet_raises(worker):
    result = verdict(worker, "Convolution/illegal=wrong-bias", "errors")
    assert result.status == "passed"
    assert "Shape inconsistent" in result.observed["raised"]


def test_errors_takes_no_error_that_legal_input_raises_too(worker):
    result = verdict(worker, next(c for c in broken_cases("raise") if c.illegal), "errors")
    assert result.status == "failed"
    assert "legal input raises that too" in result.message


def broken_cases(does):
    op = Op(
        "with_illegal",
        based_on=planted.entry("broken", does),
        illegal={"rank": {"data": (normal(2),)}},
    )
    return Registry([op]).cases()


def test_errors_takes_no_missing_kernel_for_a_refusal(worker):
    case_id = "_contrib_BatchNormWithReLU/illegal=wrong-gamma/native"
    assert verdict(worker, case_id, "errors").status == "unsupported"


def test_precision_names_the_amp_list(worker):
    result = verdict(worker, "exp/matrix/float16", "precision")
    assert (result.status, result.observed["amp"]) == ("passed", {"exp": "FP32_FUNCS"})
