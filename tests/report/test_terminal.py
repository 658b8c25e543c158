from dataclasses import replace

from opcfg import Report, Result, Status
from opcfg.defects.record import SERIOUS
from opcfg.defects.register import BY_NAME, REGISTER
from opcfg.report.terminal import summary_lines
from opcfg.trial.finding import Finding

PASSED = Result("exp/matrix", "forward", Status.PASSED, ("exp",), "float32", {})


def lines(*results, **environment):
    return list(summary_lines(Report(environment, results)))


def meeting(defect, symptom):
    return PASSED.with_findings((Finding(symptom, "wrong", defects=(defect.name,)),))


def test_a_run_ends_with_ten_serious_defects_and_the_next_command():
    quiet = [d for d in REGISTER if d.severity is SERIOUS and not d.debatable][-1]
    loud = [meeting(defect, "exception") for defect in REGISTER if defect is not quiet]
    *_, counts, title = (told := lines(*loud, *loud, meeting(quiet, "value")))[:-11]
    names = [line.split(":")[0].strip() for line in told[-11:-1]]
    assert " known (" in counts
    assert title.startswith(f"Known defects met: {len(REGISTER)} (")
    assert names[0] == quiet.name
    assert {BY_NAME[name].severity for name in names} == {SERIOUS}
    assert told[-1].startswith(f"Next: `opcfg defects {quiet.name}`")


def test_an_entry_that_checked_nothing_is_named_with_the_reason():
    idle = replace(PASSED, id="erf/base", status=Status.UNSUPPORTED, message="no such operator")
    partly = replace(idle, id="exp/half")
    assert lines(PASSED, idle, partly)[:-2] == ["Nothing was checked for erf: no such operator"]


def test_a_known_failure_that_no_longer_happens_is_pointed_out():
    one = replace(PASSED, observed={"known_failures": {"gone": False, "here": True}})
    other = replace(PASSED, observed={"known_failures": {"gone": False, "here": False}})
    gone, here, *_ = lines(one, other)
    assert gone.startswith("Known failure gone no longer happens in the 2 checks")
    assert here.startswith("Known failure here happened in 1 of the 2 checks")
