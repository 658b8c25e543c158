import pytest
from support import IS_MXNET1, verdict

from opcfg import Op, normal
from opcfg.backend.limits import refuses_arguments, why_unsupported
from opcfg.graph.graph import Graph
from opcfg.graph.program import Call, Program


def test_a_dtype_without_a_kernel_is_unsupported(worker):
    result = verdict(worker, "dot/plain/float16", "precision")
    assert result.status == "unsupported"
    assert result.message.startswith("no float16 kernel")


def test_an_operator_that_the_build_lacks_is_unsupported(worker):
    op = Op("not_in_any_build", external=True, args={"x": normal(2)}, reference=lambda x: x)
    assert verdict(worker, op).status == "unsupported"


def test_an_entry_without_a_reference_never_passes(worker):
    result = verdict(worker, Op("bare", operator="sin", args={"data": normal(2)}))
    assert (result.status, result.message) == (
        "unsupported",
        "sin has no reference to compare with",
    )


def test_any_other_exception_is_a_failure_in_any_dtype(worker):
    op = Op("typo", based_on="softmax", args={"temprature": 2}, dtypes=["float64"])
    result = verdict(worker, op)
    assert result.status == "failed"
    assert "Cannot find argument 'temprature'" in result.message


def test_a_dtype_that_the_build_lacks_is_unsupported_even_for_inference(worker):
    result = verdict(worker, "_npi_log1p/matrix/uint16", "inference")
    assert (result.status == "unsupported") == IS_MXNET1


def test_only_an_error_about_the_arguments_excuses_a_random_operator():
    assert refuses_arguments("InstanceNorm only supports input tensors of rank >= 3")
    assert not refuses_arguments(
        "A.size(0) <= work.size(0) (15 vs. 12) : Size of work is too small"
    )


@pytest.mark.parametrize(
    "message",
    [
        "Build with USE_OPENCV=1 for image resize operator.",
        "ImageRec need opencv to process",
        "Opencv is needed for image decoding and augmenting.",
    ],
)
def test_a_build_without_opencv_declines_images(message):
    graph = Graph((), (), {})
    (moment,) = Program(graph, (Call(),)).moments
    assert why_unsupported(moment, message).startswith("this build has no OpenCV")
    assert why_unsupported(moment, "OpenCV(4.2.0) error: (-215:Assertion failed)") is None
