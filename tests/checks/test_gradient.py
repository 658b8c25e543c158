import pytest
from support import symptoms, verdict

import opcfg
from opcfg import Op
from opcfg.spec.op import NO_BACKWARD


def test_a_silent_zero_fails_where_no_backward_is_declared(worker):
    op = Op("silent", based_on="BlockGrad", objective=lambda data, head: data * head)
    result = verdict(worker, Op("tried", based_on=op, differentiable=NO_BACKWARD), "gradient")
    assert symptoms(result) == {"gradient"}
    assert "got 0," in result.message


def test_a_refused_gradient_is_unsupported(worker):
    result = verdict(worker, "sgd_update/base", "gradient")
    assert result.status == "unsupported"
    assert result.message.startswith("MXNet refuses to differentiate it")


@pytest.mark.parametrize(("operator", "is_wrong"), [("sinh", False), ("arcsinh", True)])
def test_second_derivatives_are_compared(worker, operator, is_wrong):
    result = verdict(worker, f"{operator}/matrix", "gradient")
    wrong = {(finding.stage, finding.value.name) for finding in result.findings}
    assert result.observed["second_order"] == "checked"
    assert (("second order", "data") in wrong) == is_wrong


def test_inputs_get_different_requests(worker):
    """MXNet gives `x` the request of the coefficients."""
    findings = verdict(worker, "_npi_polyval/p=2", "gradient").findings
    mixed = {f.stage.split(", ")[-1]: f.symptom for f in findings if "but write" in f.stage}
    assert mixed == {"but write for p": "overwritten", "but write for x": "unwritten"}


def test_one_input_alone_is_added_to(worker):
    """The native RNN refuses to add to the data's gradient, which hides its other faults."""
    findings = verdict(worker, "RNN.lstm/base", "gradient").findings
    assert any(f.stage.endswith("add for parameters alone") for f in findings)


@pytest.mark.parametrize(
    ("case", "wrong", "is_refused"),
    [
        ("SequenceMask/features/floats", {"sequence_length"}, False),
        ("pick/last/mode=clip", set(), False),
        ("Embedding/base", set(), True),
    ],
)
def test_an_index_gets_a_gradient_of_zero_or_a_refusal(worker, case, wrong, is_refused):
    result = verdict(worker, case, "gradient")
    unwritten = (f for f in result.findings if f.symptom == "unwritten" and "indices" in f.stage)
    assert {f.value.name for f in unwritten} == wrong
    assert result.observed.get("refuses_index_gradient", False) == is_refused


def test_a_probed_slope_may_be_ill_conditioned():
    """With this seed the cubes of one window nearly cancel, next to a window that gives NaN."""
    case = opcfg.builtin().case("Pooling.lp/volume/p_value=3/memory=blocked-volume")
    (result,) = opcfg.run([case], checks=["gradient"], seed=33, workers=1).results
    assert result.status == "passed"


def test_a_loop_adds_its_bias_gradient_wrongly_even_under_write(worker):
    findings = verdict(worker, "_foreach/bias", "gradient").findings
    assert any(f.stage.endswith("grad_req=write") for f in findings)
