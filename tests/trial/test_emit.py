"""Every check's programs can be printed, and the script does what the program does."""

from dataclasses import replace
from functools import partial

import pytest

import opcfg
from opcfg.backend.kernels import Trace
from opcfg.checks.perform import perform, plan_check
from opcfg.checks.subject import Subject
from opcfg.defects.script import run_script
from opcfg.numerics.arrays import widen
from opcfg.numerics.compare import Evidence
from opcfg.numerics.symptoms import Symptom
from opcfg.runner.jobs import Job
from opcfg.trial.emit import write_script
from opcfg.trial.finding import Finding, Part, Value
from opcfg.trial.source import EntryCode


def scripts(case, check, code):
    """For each action, a script that holds MXNet to an element that the action really gave."""
    with Trace() as trace:
        plan = plan_check(Subject(case, 0), check)
        steps = perform(plan, plan.runner(trace)).steps
    printed = []
    for step in (step for step in steps if not step.scope.seen.failure):
        seen, finding = step.scope.seen, Finding(Symptom.EXCEPTION, "")
        arrays = {Value(Part.GRADIENT, name): array for name, array in seen.gradients.items()}
        arrays |= {
            Value(Part.CONVERSION, name): made[0] for name, (_, made) in seen.conversions.items()
        }
        arrays |= {Value(Part.OUTPUT, 0): array for array in (seen.outputs or [])[:1]}
        for value, array in list(arrays.items())[:1] * (not case.is_random):
            last = tuple(size - 1 for size in array.shape)
            evidence = Evidence(last, widen(array)[last].item(), 1e-4)
            finding = replace(finding, symptom=Symptom.VALUE, value=value, evidence=evidence)
        printed.append(write_script(case.id, step, finding, code))
    return printed


@pytest.mark.parametrize(
    ("case_id", "check"),
    [
        ("BatchNorm/momentum", "forward"),
        ("exp/matrix/bfloat16", "precision"),
        ("Convolution/image/num_filter=17/memory=view", "forward"),
        ("dot/plain", "gradient"),
        ("_foreach/base", "gradient"),
        ("dot/plain", "inference"),
        ("_split_v2/sections/native", "schema"),
        ("exp/matrix", "schema"),
        ("Pooling/image", "state"),
        ("conv+bn+sum+act/odd", "fusion"),
        ("FullyConnected/no_bias/int8=int8,mxnet-none,s", "int8"),
        ("conv+sum/odd/int8=int8,ss", "int8"),
        ("Custom/base", "forward"),
        ("_random_normal", "state"),
        ("_zeros", "forward"),
    ],
)
def test_a_script_gives_what_its_program_gave(worker, case_id, check):
    case = next(opcfg.builtin().cases(case_id))
    environment = Job(case, check).environment
    printed = worker.value_of(partial(scripts, case, check, EntryCode.of(case)), environment)
    assert printed
    for script in printed:
        assert "opcfg." not in script
        assert worker.call(partial(run_script, script), environment) is None, script
