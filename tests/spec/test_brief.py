import opcfg
from opcfg import Op, Registry, each, normal
from opcfg.catalog import witnesses
from opcfg.checks.table import checks_for
from opcfg.spec.brief import brief_cases

ENTRY = Op(
    "pool",
    operator="Pooling",
    args={"data": normal(2, 3, 5, 4), "pool_type": each("max", "avg"), "pad": each(0, 1, 2)},
    reference=lambda data: data,
)


def brief(**witnesses):
    return list(brief_cases(Registry([ENTRY])._entry("pool"), witnesses))


def test_one_declared_case_stands_for_each_enum_value():
    assert [case.args["pool_type"] for case in brief() if not case.changes] == ["max", "avg"]


def test_the_first_case_runs_on_both_kinds_of_kernel():
    first, native, *_ = brief()
    assert (native.twin, native.native) == (first.id, True)


def test_only_the_first_case_is_checked_for_more_than_its_values():
    first, *others = (set(checks_for(case)) for case in brief())
    assert first == {"forward", "gradient", "inference", "schema", "state"}
    assert set().union(*others) <= {"forward", "precision", "gradient", "errors", "int8"}


def test_a_check_that_is_asked_for_by_name_is_not_left_out():
    assert checks_for(brief()[1], ["state"]) == ["state"]


def test_a_witness_is_kept_for_its_own_check_even_if_only_full_has_it():
    registry = Registry([ENTRY])
    rare = {c.id for c in registry.cases(full=True)} - {c.id for c in registry.cases()}
    checks = {case.id: checks_for(case) for case in brief(**{max(rare): ["forward"]})}
    assert checks[max(rare)] == ["forward"]


def test_only_the_catalog_is_thinned_and_only_if_nothing_is_selected():
    registry = opcfg.builtin().extended(ENTRY)
    default = {case.id for case in registry.cases()}
    assert {case.id for case in Registry([ENTRY]).cases()} <= default
    assert {case_id for _, case_id, _ in witnesses()} <= default
    assert {case_id.partition("/")[0] for case_id in default} == set(registry.names())
    selected = {case.id for case in registry.cases("softmax")}
    assert 0 < len(selected & default) < len(selected) / 5
