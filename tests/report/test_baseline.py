from dataclasses import replace

import pytest

from opcfg import OpcfgError, Report, Result, Status
from opcfg.numerics.compare import Extent
from opcfg.report.baseline import Baseline, load_baseline
from opcfg.report.comparison import changes
from opcfg.report.terminal import summary_lines
from opcfg.trial.finding import Finding

HERE = {"mxnet": "2.0.0", "isa": "AVX2", "seed": 0, "features": ["ONEDNN"], "settings": {}}
PASSED = Result("clip/around", "gradient", Status.PASSED, ("clip",), "float32", {"a_min": 0})
UNSUPPORTED = replace(PASSED, status=Status.UNSUPPORTED, message="built without oneDNN")


def found(fingerprint, *defects, elements=10, error=0.01):
    symptom = fingerprint.partition(":")[0]
    return Finding(symptom, "wrong", "", fingerprint, defects, extent=Extent(elements, error))


def having(*findings):
    return PASSED.with_findings(findings)


ADD, WRITE = "gradient:backward,add:gradient data", "gradient:backward,write:gradient data"
FAILED, KNOWN = having(found(ADD)), having(found(ADD, "clip-ignores-add"))


def gated(old, new, known=True, **environment):
    before = Report(HERE, (old,) if old else ())
    return Baseline(before, HERE | environment, known).applied(Report(HERE | environment, (new,)))


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        (None, FAILED, "not checked before"),
        (UNSUPPORTED, FAILED, "not checked before"),
        (PASSED, FAILED, "new: "),
        (PASSED, KNOWN, "clip-ignores-add did not show here before"),
        (PASSED, UNSUPPORTED, "no longer is: built without oneDNN"),
        (FAILED, UNSUPPORTED, "no longer is"),
        (FAILED, having(found(ADD), found(WRITE)), "new: "),
        (FAILED, having(found(ADD, elements=20)), "from 10 to 20 wrong elements"),
        (FAILED, having(found(ADD, error=0.5)), "from an error of 0.01 to 0.5"),
        (KNOWN, FAILED, "no longer explains it"),
        (KNOWN, having(found("crash:call:action", "selu-gradient")), "did not show"),
    ],
)
def test_what_breaks_a_baseline_and_a_diff(old, new, why):
    (result,) = gated(old, new).unexpected
    assert why in result.observed["why"]
    assert result.status is new.status
    (change,) = changes(Report(HERE, (old,) if old else ()), Report(HERE, (new,)))["broke"]
    assert why in change["message"]


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        (PASSED, PASSED, None),
        (None, KNOWN, None),
        (UNSUPPORTED, KNOWN, None),
        (FAILED, KNOWN, None),
        (PASSED, having(found(ADD, "declared-in-a-config")), None),
        (FAILED, having(found(ADD, elements=12, error=0.015)), "same"),
        (having(replace(found(ADD), fingerprint="", extent=None)), FAILED, "same"),
        (FAILED, PASSED, "fixed"),
        (KNOWN, PASSED, "fixed"),
        (having(found(ADD), found(WRITE)), FAILED, "fixed"),
        (having(found("exception:call:action")), KNOWN, "fixed"),
    ],
)
def test_what_does_not(old, new, change):
    report = gated(old, new)
    assert not report.unexpected
    assert report.results[0].observed.get("since_baseline") == change


def test_other_data_and_other_cpus_raise_no_false_alarm():
    assert not gated(FAILED, having(found(ADD, elements=30, error=0.1)), seed=1).unexpected
    assert gated(FAILED, having(found(ADD, elements=100)), seed=1).unexpected
    assert not gated(KNOWN, FAILED, known=False).unexpected
    half = replace(UNSUPPORTED, dtype="bfloat16")
    assert not gated(PASSED, half, isa="SSE").unexpected
    assert gated(PASSED, half).unexpected
    assert gated(PASSED, UNSUPPORTED, isa="SSE").unexpected


@pytest.mark.parametrize("mark", [{"not_fixed": ["clip-ignores-add"]}, {"mistake": "c.yaml:3"}])
def test_no_baseline_excuses_a_lost_fix_or_a_mistake(mark):
    marked = replace(FAILED, observed=mark)
    assert gated(marked, marked).unexpected


def test_a_gated_report_is_the_next_baseline(tmp_path):
    gated(PASSED, FAILED).save(tmp_path / "r.json")
    (stored,) = load_baseline(tmp_path / "r.json").results
    assert not gated(stored, FAILED).unexpected
    assert gated(stored, having(found(ADD, error=1))).unexpected


def test_it_says_what_differs_and_what_was_not_compared():
    other = {"seed": 3, "features": [], "settings": {"OMP_NUM_THREADS": "2"}}
    assert list(summary_lines(gated(replace(PASSED, id="other"), PASSED, **other)))[:5] == [
        "Before, the seed was 0; now it is 3.",
        "The build has lost ONEDNN.",
        "Before, OMP_NUM_THREADS was unset; now it is 2.",
        "1 of the baseline's results were not run again.",
        "The baseline has none of these checks, so nothing was compared with it.",
    ]


@pytest.mark.parametrize(
    ("report", "why"),
    [
        (Report(HERE, (PASSED,), interrupted=True), "was interrupted"),
        (Report(HERE, (PASSED,), selection={"planned": 3}), "lacks 2 of its 3 results"),
        (Report(HERE, ()), "has no results"),
    ],
)
def test_a_baseline_is_a_finished_run(tmp_path, report, why):
    report.save(tmp_path / "b.json")
    with pytest.raises(OpcfgError, match=rf"b\.json: .*{why}"):
        load_baseline(tmp_path / "b.json")
