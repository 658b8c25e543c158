import pytest

from opcfg import ANYTHING, builtin, link


def near(label):
    return builtin().case(f"conv+sum+clip/base/near={label}")


def test_operands_are_swapped_and_repeated():
    assert near("sum.swapped").args["sum.rhs"] == link("conv")
    repeated = near("sum.repeated").args
    assert repeated["sum.lhs"] == repeated["sum.rhs"] == link("conv")


def test_an_operator_is_inserted_on_an_edge():
    assert near("clip.data.via-negative").ops == ["Convolution", "elemwise_add", "negative", "clip"]


def test_an_intermediate_becomes_an_output_or_gets_a_second_consumer():
    assert near("conv.output-first").outputs == (link("conv"), link("clip"))
    assert near("conv.consumer-last").args["consumer.data"] == link("conv")


def test_attributes_come_from_the_entry_of_the_node():
    assert near("clip.around").args["clip.a_min"] == -0.5


@pytest.mark.parametrize("label", ["sum.broadcast-channel", "dedup_subgraph", "sum.rhs.shared"])
def test_a_neighbour_is_free_to_fuse(label):
    assert near(label).subgraph.into == ANYTHING
