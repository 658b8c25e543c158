import re

import pytest

import opcfg
from opcfg import (
    DROP,
    Op,
    OpcfgError,
    Registry,
    SpecError,
    derived,
    each,
    from_values,
    link,
    normal,
    rows,
)
from opcfg.spec.expand import declared_cases

BASE = Op(
    "base",
    operator="Convolution",
    args={
        "data,kernel": rows(line=(normal(2, 3, 9), (3,)), image=(normal(2, 3, 9, 7), (3, 2))),
        "num_filter": each(16, 17),
        "bias": derived(lambda num_filter: normal(num_filter)),
    },
    reference=lambda data: data,
)


def declared(*ops):
    return {case.id: case.args for case in declared_cases(Registry(ops)._entry(ops[-1].name))}


def test_only_alternatives_multiply_and_show_in_ids():
    cases = declared(BASE)
    assert list(cases) == [
        "base/line/num_filter=16",
        "base/line/num_filter=17",
        "base/image/num_filter=16",
        "base/image/num_filter=17",
    ]
    args = cases["base/image/num_filter=17"]
    assert (args["kernel"], args["bias"].shape) == ((3, 2), (17,))


def test_a_child_overrides_one_member_of_a_bound_group():
    cases = declared(Op("child", based_on=BASE, args={"kernel": (1,), "num_filter": 4}))
    assert {i: (a["data"].shape, a["kernel"], a["bias"].shape) for i, a in cases.items()} == {
        "child/line": ((2, 3, 9), (1,), (4,)),
        "child/image": ((2, 3, 9, 7), (1,), (4,)),
    }


def test_a_child_drops_arguments():
    cases = declared(Op("child", based_on=BASE, args={"kernel": DROP, "bias": DROP}))
    assert [set(args) for args in cases.values()] == [{"data", "num_filter"}] * 4


def test_rows_that_an_override_makes_equal_become_one():
    parent = Op("sum", args={"axis,keepdims": rows((0, True), (1, True))})
    assert list(declared(Op("child", based_on=parent, args={"axis": 2}))) == ["child/base"]


def test_inheritance_by_name_has_no_depth_limit_and_needs_no_order():
    chain = [Op(f"level{n}", based_on=f"level{n + 1}") for n in range(1500)]
    registry = Registry([*chain, Op("level1500", based_on=BASE)])
    assert next(registry.cases("level0")).ops == ["Convolution"]


def test_derived_arguments_resolve_in_dependency_order():
    op = Op("sum", args={"c": derived(lambda b: b + 1), "b": derived(lambda a: a * 2), "a": 3})
    assert declared(op)["sum/base"] == {"c": 7, "b": 6, "a": 3}


def test_variations_change_the_first_case_and_do_not_multiply():
    op = Op("child", based_on=BASE, variations={"pad": {"pad": each((1,), (2,))}})
    assert list(declared(op))[4:] == ["child/pad/pad=1", "child/pad/pad=2"]


def test_extending_leaves_the_original_alone():
    registry = Registry([BASE])
    assert registry.extended(Op("more", based_on="base")).names() == ["base", "more"]
    assert registry.names() == ["base"]


@pytest.mark.parametrize(
    ("ops", "message"),
    [
        ([BASE, Op("x", based_on="bsae")], "entry 'x', argument 'based_on'.*did you mean 'base'"),
        ([Op("Convolutoin")], "entry 'Convolutoin': unknown operator.*did you mean 'Convolution'"),
        ([Op("a", based_on="b"), Op("b", based_on="a")], "cycle: a -> b -> a"),
        ([BASE, Op("base", operator="sum")], "entry 'base': declared twice"),
        ([Op("sum", args={"axis": each()})], "entry 'sum', argument 'axis'.*empty"),
        ([Op("sum", args={"a,b": rows((1, 2, 3))})], "argument 'a,b'.*needs 2 values"),
        ([Op("sum", args={"a,b": (1, 2), "a": 1})], "argument 'a': declared twice"),
        ([Op("sum", args={"axis": each(1, 1)})], "argument 'axis'.*both 'axis=1'"),
        ([Op("sum", args={"axis": 1, "b": derived(lambda axes: 1)})], "'b'.*'axes'.*mean 'axis'"),
        ([Op("sum", args={"b": from_values(lambda data: 1)})], "argument 'b'.*depends on 'data'"),
        ([Op("sum", args={"a": derived(lambda b: 1), "b": derived(lambda a: 1)})], "form a cycle"),
        ([Op("sum", args={"a": derived(lambda: 1 / 0)})], "argument 'a'.*ZeroDivisionError"),
        ([Op("sum", args={"a": lambda: 1})], r"argument 'a'.*derived\(f\)"),
        ([Op("sum", args={"data": 1}, reference=lambda x: x)], "the reference depends on 'x'"),
        ([Op("Deconvolution", based_on=BASE)], "has the reference for Convolution"),
        ([Op("sum", dtypes=["float23"])], "unknown dtype 'float23'.*did you mean"),
        ([Op("a b", operator="sum")], "a name holds only"),
        ([Op("g", nodes={"n": BASE}, args={"data": 1})], "expected node.argument"),
        ([Op("g", nodes={"n": BASE}, args={"n.data": link("m")})], "no earlier node is called 'm'"),
    ],
)
def test_a_mistake_is_named_with_its_place(ops, message):
    with pytest.raises(SpecError, match=message):
        list(Registry(ops).cases())


def test_a_huge_product_is_refused_before_it_is_built():
    op = Op("sum", args={f"a{n}": each(*range(10)) for n in range(30)})
    with pytest.raises(SpecError, match="past the limit of 10,000"):
        next(Registry([op]).cases())


def test_expansion_is_lazy():
    broken = Op("sum", args={"a": derived(lambda: 1 / 0)})
    assert list(Registry([broken, BASE]).cases("base/line/*"))


class TestSelection:
    registry = Registry([BASE, Op("Concat", args={"data": (normal(2), normal(2)), "dim": 0})])

    def ids(self, *select, **options):
        return [case.id for case in self.registry.cases(*select, **options)]

    def test_by_entry_operator_alias_or_glob(self):
        assert self.ids("base") == self.ids("Convolution") == self.ids("ba*")
        assert self.ids("concat") == self.ids("Concat")
        assert self.ids("*/num_filter=17") == [
            "base/line/num_filter=17",
            "base/image/num_filter=17",
        ]

    def test_overlapping_selectors_give_each_case_once(self):
        assert self.ids("base", "b*", "base/line/num_filter=16") == self.ids("base")

    def test_an_id_outside_the_sample_is_found(self):
        outside = sorted(set(self.ids(full=True)) - set(self.ids()))[0]
        assert self.ids(outside) == [outside]

    def test_by_dtype(self):
        assert {case.dtype for case in self.registry.cases(dtypes=["float16"])} == {"float16"}

    def test_a_selector_that_matches_nothing_is_an_error(self):
        with pytest.raises(OpcfgError, match=re.escape("'Concta' matches no case; did you mean")):
            self.ids("base", "Concta")


def test_a_prefix_selects_what_is_under_it_and_an_id_only_its_case():
    def ids(*select):
        return [case.id for case in opcfg.builtin().cases(*select)]

    assert ids("Convolution/image") == ids("Convolution/image/*")
    assert ids("dot/plain") == ["dot/plain"]
    assert ids("dot/plain/") == ["dot/plain", *ids("dot/plain/*")]
    assert sorted(ids("dot/plain", "dot/plain/", "dot")) == sorted(ids("dot"))
    with pytest.raises(opcfg.OpcfgError, match="matches no case"):
        ids("Convolution/imag")
