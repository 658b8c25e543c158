import planted
import pytest
from support import IS_MXNET1

import opcfg
from opcfg import KnownFailure, OpcfgError, Registry, Status
from opcfg.report.baseline import Baseline
from opcfg.report.report import Report
from opcfg.runner.environment import environment_of
from opcfg.runner.gate import Gate
from opcfg.runner.jobs import plan


def results(worker, cases, checks, **options):
    gate = Gate(plan(cases, checks), **options)
    found = {(r.id, r.check): r for _, task in gate.tasks() for r in task(worker)}
    return [found[key] for key in gate.keys]


def gradient(worker, does, *declared, **options):
    registry = Registry([planted.entry("square", does), *declared])
    return results(worker, registry.cases("square/base"), ["gradient"], **options)[0]


OURS = KnownFailure("ours", select="square", checks="gradient", symptom="overwritten", reason="r")


@pytest.mark.parametrize(
    ("does", "options", "status", "happened"),
    [
        ("overwrite", {}, Status.KNOWN, True),
        ("overwrite", {"known": False}, Status.FAILED, True),
        ("overwrite", {"expect_fixed": ["ours"]}, Status.FAILED, True),
        ("steep", {}, Status.FAILED, False),
        ("nothing", {}, Status.PASSED, False),
    ],
)
def test_a_known_failure_excuses_only_its_symptom(worker, does, options, status, happened):
    result = gradient(worker, does, OURS, **options)
    assert (result.status, result.observed["known_failures"]) == (status, {"ours": happened})


def test_a_fault_that_grows_under_one_fingerprint_breaks_the_baseline(worker):
    def forward(does):
        case = Registry([planted.entry("square", does)]).case("square/base")
        return results(worker, [case], ["forward"])[0]

    slight, gross = forward("offset"), forward("garbage")
    assert {f.fingerprint for f in slight.findings} == {f.fingerprint for f in gross.findings}
    baseline = Baseline(Report({}, (slight,)), {})
    assert baseline.regression(slight) == ""
    assert baseline.regression(gross).startswith("worse")


def test_a_defect_that_is_expected_to_be_fixed_fails_and_no_other_does(worker):
    cases = opcfg.builtin().cases("clip/around", "mean/last")
    found = results(worker, cases, ["gradient"], expect_fixed=["clip-ignores-add"])
    assert {r.id: r.status for r in found} == {
        "clip/around": Status.FAILED,
        "mean/last": Status.KNOWN,
        "defect/clip-ignores-add": Status.FAILED,
    }


def test_its_script_guards_a_defect_that_no_case_meets(worker):
    names = ["clip-ignores-add", "old-pooling-in-float32"]
    cases = opcfg.builtin().cases("dot/plain")
    case, script, old = results(worker, cases, ["forward"], expect_fixed=names, known=False)
    assert (case.status, script.status) == (Status.PASSED, Status.FAILED)
    # MXNet 2 has no such operator, which is neither a fix nor a failure.
    assert old.status is (Status.FAILED if IS_MXNET1 else Status.UNSUPPORTED)


def test_each_script_is_in_one_shard():
    jobs = plan(opcfg.builtin().cases("dot/plain"))
    gates = [Gate(jobs, True, ["clip-ignores-add"], (n, 3)) for n in (1, 2, 3)]
    assert sum(len(gate.scripts) for gate in gates) == 1


def test_an_unknown_or_unselected_name_cannot_be_expected_fixed():
    cases = list(Registry([planted.entry("square", "nothing"), OURS]).cases("square/base"))
    with pytest.raises(OpcfgError, match="did you mean 'clip-ignores-add'"):
        Gate(plan(cases), expect_fixed=["clip-ignores-ad"])
    with pytest.raises(OpcfgError, match="nor a known failure of the selected checks"):
        Gate(plan(cases, ["forward"]), expect_fixed=["ours"])


def configured(worker, tmp_path, base, text):
    (tmp_path / "c.yaml").write_text(f"entries:\n  a:\n    based_on: {base}\n    {text}\n")
    cases = [case for case in opcfg.load_config(tmp_path / "c.yaml").cases("a") if not case.changes]
    case = next((case for case in cases if case.variation == "mine"), cases[0])
    return results(worker, [case], ["forward", "errors"])[0]


@pytest.mark.parametrize(
    ("base", "text", "line", "message"),
    [
        ("Pooling", "args: {pool_type: average}", 4, "no pool_type=average; use avg"),
        ("Pooling", "args: {padd: [1, 1]}", 4, "did you mean 'pad'"),
        ("Pooling", "illegal:\n      mine: {padd: 1}", 5, "did you mean 'pad'"),
        ("Pooling", "args: {pool_type: max}\n    variations:\n      mine: {pool_type: m}", 6, "=m"),
        ("Convolution", "args: {num_filter: many}", 4, "expect int"),
        ("Convolution", "args: {wieght: {normal: [3]}}", 4, "did you mean 'weight'"),
        ("Convolution", "args: {kernel: [30, 30]}", 2, "kernel size exceed"),
        ("softmax", "args: {axis: 7}", 2, "axis 7 is out of bounds"),
    ],
)
def test_a_mistake_in_a_config_is_the_users(worker, tmp_path, base, text, line, message):
    result = configured(worker, tmp_path, base, text)
    assert result.observed["mistake"] == f"{tmp_path}/c.yaml:{line}"
    assert message in result.message


@pytest.mark.parametrize(
    ("base", "text"),
    [
        ("Convolution", "args: {no_bias: yes, bias: DROP, cudnn_tune: off}"),
        ("Activation", "args: {act_type: mish}"),  # which MXNet 1 lacks
    ],
)
def test_what_is_no_mistake(worker, tmp_path, base, text):
    assert not configured(worker, tmp_path, base, text).status.is_unexpected


def test_the_environment_names_the_build_and_what_was_overridden(worker, monkeypatch):
    usual = environment_of(worker)
    monkeypatch.setenv("MXNET_SUBGRAPH_BACKEND", "ONEDNN")
    found = environment_of(worker)
    assert found["overridden"] == usual["overridden"] | {"MXNET_SUBGRAPH_BACKEND": "ONEDNN"}
    assert found["settings"]["MXNET_SUBGRAPH_BACKEND"] == "NONE"
    assert "OPENMP" in found["features"]
    assert found["library"].endswith("libmxnet.so")
