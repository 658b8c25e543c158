import json
from xml.etree import ElementTree

import pytest

ENTRIES = """
from opcfg import Op, constant, normal
args = {"a": normal(0, 3), "indices": constant([0], role="index")}
crash = Op("crash", operator="take", args=args, reference=lambda: 0)
"""


def test_items_need_no_test_file_and_other_files_are_left_alone(pytester):
    pytester.makepyfile(test_other="def test_other(): assert False")
    ran = pytester.runpytest_subprocess("--opcfg", "clip/around", "-rx", "--junitxml", "out.xml")
    ran.assert_outcomes(passed=4, xfailed=1)
    ran.stdout.fnmatch_lines(["XFAIL*gradient?clip/around?*known defect clip-ignores-add*"])
    names = [item.get("name") for item in ElementTree.parse("out.xml").iter("testcase")]
    assert names[0] == "forward:clip/around"


def test_named_files_and_random_graphs_run_as_well(pytester):
    path = pytester.makepyfile(test_other="def test_other(): pass")
    checks = ["--opcfg", "dot/plain", "--opcfg-check", "forward", "--opcfg-explore", "2"]
    ran = pytester.runpytest_subprocess(path, *checks, "-v")
    ran.stdout.fnmatch_lines(["*other PASSED*", "*dot/plain PASSED*", "*graph/0*", "*graph/1*"])
    assert sum(ran.parseoutcomes().values()) == 4


def test_k_and_xdist(pytester):
    ran = pytester.runpytest_subprocess("--opcfg", "dot/p*", "-k", "inference and float64", "-n2")
    assert ran.ret == 0
    ran = pytester.runpytest_subprocess("--opcfg", "Flat*/image", "-k", "not state", "-n2")
    ran.assert_outcomes(passed=4)


def test_a_crash_fails_one_item_and_lf_reruns_it(pytester):
    pytester.makepyfile(entries=ENTRIES)
    args = ["--opcfg", "crash/base", "--opcfg", "dot/plain", "--opcfg-check", "forward"]
    args.append("--opcfg-no-known")
    ran = pytester.runpytest_subprocess(*args, "--opcfg-config", "entries.py")
    ran.assert_outcomes(passed=1, failed=1)
    ran.stdout.fnmatch_lines(["*SIGSEGV*", "*rerun: opcfg run crash/base*"])
    again = pytester.runpytest_subprocess(*args, "--opcfg-config", "entries.py", "--lf")
    again.assert_outcomes(failed=1)


def test_a_bad_selection_is_a_usage_error(pytester):
    ran = pytester.runpytest_subprocess("--opcfg", "Convolutoin")
    assert ran.ret == pytest.ExitCode.USAGE_ERROR
    ran.stderr.fnmatch_lines(["*did you mean 'Convolution'*"])


@pytest.mark.parametrize("workers", [0, 2])
def test_the_marker_hands_over_block_inputs_and_reference(pytester, workers):
    pytester.makepyfile(
        """
        import numpy as np
        import pytest
        from opcfg import Op, Registry, normal

        def sine(data):
            return np.sin(data)

        MINE = Registry([Op("sin", args={"data": normal(3)}, reference=sine)])

        @pytest.mark.opcfg("dot/plain", "dot/plain/float16", "Pooling/same", "np.sin/base")
        def test_builtin(opcfg_case):
            output = opcfg_case.block(*opcfg_case.inputs)
            np.testing.assert_allclose(output.asnumpy(), opcfg_case.reference[0], atol=1e-5)

        @pytest.mark.opcfg("sin/base", registry=MINE)
        def test_own(opcfg_case):
            opcfg_case.assert_close(opcfg_case.block(*opcfg_case.inputs))
        """
    )
    pytester.runpytest_subprocess(f"-n{workers}").assert_outcomes(passed=2, skipped=1, xfailed=1)


def test_unused_the_plugin_imports_nothing_heavy(pytester):
    pytester.makepyfile(
        """
        import sys
        def test_modules():
            assert {n for n in sys.modules if n.startswith(("opcfg", "mxnet", "numpy"))} == {
                "opcfg", "opcfg.pytest_plugin"
            }
        """
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


def test_a_baseline_known_failures_and_a_guarded_fix(pytester):
    findings = [
        {"symptom": "value", "fingerprint": f"value:{action}:output 0"}
        for action in ("call", "call,training")
    ]
    failed = {"check": "forward", "status": "failed", "findings": findings}
    results = [{"id": case, **failed} for case in ("mine/base", "dot/plain")]
    pytester.makefile(".json", b=json.dumps({"format": 1, "results": results}))
    pytester.makepyfile(
        c="""
        import opcfg, planted
        entries = [planted.entry(name, "double") for name in ("mine", "other")]
        gone = opcfg.KnownFailure("gone", select="dot", symptom="crash", reason="r")
        """
    )
    args = [word for name in ("mine/base", "other/base", "dot/plain") for word in ("--opcfg", name)]
    args += ["--opcfg-check", "forward", "--opcfg-config", "c.py", "--opcfg-baseline", "b.json"]
    ran = pytester.runpytest_inprocess(*args, "--opcfg-expect-fixed", "clip-ignores-add")
    ran.assert_outcomes(passed=1, xfailed=1, failed=2)
    ran.stdout.fnmatch_lines(
        ["FIXED dot/plain (forward)*", "Known failure gone no longer happens*"]
    )
    ran.stdout.fnmatch_lines(["FAILED *forward:other/base*", "FAILED *defect/clip-ignores-add*"])
