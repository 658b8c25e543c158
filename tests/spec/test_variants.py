from opcfg import EXACT, Axis, Op, Registry, builtin, derived, normal


def cases(op):
    return {case.id: case for case in Registry([op]).cases(full=True)}


def test_an_axis_is_resized_in_every_input_and_derived_ones_follow():
    n = Axis("N", 2)
    args = {"a": normal(n, 3), "b": normal(4, n), "c": derived(lambda a: normal(a.shape[0]))}
    found = cases(Op("dot", args=args))
    for size in (0, 1, 4099):
        shapes = [tensor.shape for tensor in found[f"dot/base/N={size}"].tensors()]
        assert shapes == [(size, 3), (4, size), (size,)]


def test_an_axis_keeps_its_least_size():
    found = cases(Op("max", args={"data": normal(Axis("K", 5, least=1))}))
    assert "max/base/K=1" in found
    assert "max/base/K=0" not in found


def test_extremes_go_only_where_nothing_is_summed():
    assert "abs/base/values=extremes" in cases(Op("abs", args={"data": normal(3)}, accuracy=EXACT))
    assert "abs/base/values=extremes" not in cases(Op("abs", args={"data": normal(3)}))


def test_only_operators_with_two_kernels_get_a_native_twin():
    assert cases(Op("softmax", args={"data": normal(3)}))["softmax/base/native"].native
    assert not any(case.native for case in cases(Op("abs", args={"data": normal(3)})).values())


def test_mixed_pairs():
    case = builtin().case("_npi_add/same/int32+float32")
    assert (case.dtype, case.args["rhs"].dtype) == ("int32", "float32")


def test_the_sample_gives_each_enum_value_each_special_value():
    with_nan = builtin().cases("Activation/*/values=nan", dtypes=["float32"])
    declared = builtin().cases("Activation")
    assert {c.args["act_type"] for c in with_nan} == {c.args["act_type"] for c in declared}
