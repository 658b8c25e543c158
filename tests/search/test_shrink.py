import math
from dataclasses import replace
from functools import partial

import pytest

import opcfg
from opcfg.defects.script import run_script
from opcfg.graph.program import Call
from opcfg.runner.jobs import plan
from opcfg.search.shrink import find_failure, script_of, shows_fault, shrink, with_plainer_data


def shrunk(worker, case_id, *checks):
    jobs = plan([opcfg.builtin().case(case_id)], checks)
    failing = shrink(worker, *find_failure(worker, jobs), seconds=30)
    return failing, script_of(worker, failing)


@pytest.mark.parametrize(
    ("case_id", "check"),
    [
        ("square/matrix/int32/values=large", "forward"),
        ("Activation/act_type=relu/values=nan", "forward"),
        ("LeakyReLU/act_type=selu", "gradient"),
        ("mean/last", "gradient"),
        ("BatchNorm/momentum", "schema"),
        ("add_n/many", "schema"),
        ("_sg_onednn_conv/no_bias", "state"),
        ("Reshape/illegal=size/shape=2x2", "errors"),
        ("Convolution/groups/pad=1x1/int8=int8,s", "int8"),
    ],
)
def test_a_short_script_ends_in_its_assertion(worker, case_id, check):
    failing, script = shrunk(worker, case_id, check)
    assert len(script) < (8000 if check == "int8" else 4500)
    assert "opcfg" not in script
    ending = worker.call(partial(run_script, script), failing.program.environment)
    assert ending.symptom == "value"
    assert ("was accepted" in ending.message) == (check == "errors")


def test_a_graph_shrinks_to_the_nodes_that_matter(worker):
    failing, script = shrunk(worker, "conv+bn+sum+act/odd/near=sum.output-last")
    assert "'Convolution'" in script
    assert "'BatchNorm'" not in script
    assert shows_fault(worker, script, failing)


def test_data_is_made_plainer_though_an_earlier_call_then_ends_the_program(worker):
    failing, _ = shrunk(worker, "Activation/act_type=relu/values=nan", "forward")
    program = failing.program
    later = [Call(dict(program.graph.data))] * 2
    longer = replace(failing, program=replace(program, actions=(*program.actions, *later)))
    plainer = with_plainer_data(worker, longer, math.inf)
    # The first call has lost its NaN, so the second ends the program and the third is gone.
    assert len(plainer.program.actions) == len(longer.program.actions) - 1
