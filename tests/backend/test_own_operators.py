"""A user's operators: in Python, and compiled."""

from dataclasses import replace

import extension
import pytest
from support import first_case, symptoms, verdict

from opcfg import Op, normal
from opcfg.defects.register import BY_NAME
from opcfg.runner.jobs import Job
from opcfg.runner.verdicts import Judge

SQUARES = """
KERNEL(forward) {
  float *x = in->at(0).data<float>(), *y = out->at(0).data<float>();
  for (int64_t i = 0; i < in->at(0).size(); ++i) y[i] = x[i] * x[i];
  return MX_SUCCESS;
}
template <int slope> KERNEL(backward) {
  float *head = in->at(0).data<float>(), *x = in->at(1).data<float>();
  float* gradient = out->at(0).data<float>();
  for (int64_t i = 0; i < in->at(0).size(); ++i) gradient[i] = slope * x[i] * head[i];
  return MX_SUCCESS;
}
UNARY(own_square).setForward(forward, "cpu").setBackward(backward<2>, "cpu");
UNARY(steep_square).setForward(forward, "cpu").setBackward(backward<3>, "cpu");
"""


def test_an_extension_is_judged_and_excused_only_for_overwriting(worker, tmp_path):
    library = extension.compiled(SQUARES, tmp_path)
    right, steep = (
        first_case(extension.entry(name, library, lambda x: x * x))
        for name in ("own_square", "steep_square")
    )
    # The register's own test runs its script, which would compile a second library here.
    defect = replace(BY_NAME["extension-overwrites-gradient"], script="assert False")
    jobs = [Job(right, "forward"), Job(right, "gradient"), Job(steep, "gradient")]
    forward, gradient, wrong = (next(Judge([defect]).results(worker, [job])) for job in jobs)
    assert (forward.status, gradient.status, wrong.status) == ("passed", "known", "failed")
    assert symptoms(gradient) == {"overwritten"}


def register(mx):
    class Typo(mx.operator.CustomOp):
        def __init__(self, place):
            self.place = place

        def forward(self, is_train, req, in_data, out_data, aux):
            self.assign(
                out_data[0], req[0], self.misspelt if self.place == "forward" else in_data[0]
            )

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            self.assign(in_grad[0], req[0], self.misspelt)

    @mx.operator.register("typo")
    class Properties(mx.operator.CustomOpProp):
        def __init__(self, place):
            super().__init__()
            self.place = self.misspelt if place == "__init__" else place

        def infer_shape(self, shapes):
            return self.misspelt if self.place == "infer_shape" else (shapes, shapes, [])

        def create_operator(self, ctx, shapes, dtypes):
            return Typo(self.place)


@pytest.mark.parametrize("place", ["forward", "backward", "infer_shape", "__init__"])
def test_a_custom_operators_traceback_is_shown(worker, place):
    args = {"data": (normal(3),), "op_type": "typo", "place": place}
    op = Op("typo", operator="Custom", setup=register, args=args, reference=lambda data: data[0])
    result = verdict(worker, op, "gradient")
    assert result.status.is_unexpected
    assert "the CustomOp raised AttributeError: " in result.message
    assert f'File "{__file__}", line ' in result.message
    assert f"in {place}\n" in result.message
    assert "self.misspelt" in result.message
