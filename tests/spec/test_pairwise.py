import itertools

from hypothesis import given
from hypothesis import strategies as st

from opcfg import Op, Registry, each
from opcfg.spec.pairwise import cover_pairs


@given(st.lists(st.integers(1, 4), min_size=2, max_size=6))
def test_every_pair_of_choices_appears(sizes):
    picks = list(cover_pairs(sizes, lambda row: True))
    assert len(set(picks)) == len(picks)
    for a, b in itertools.combinations(range(len(sizes)), 2):
        assert len({(row[a], row[b]) for row in picks}) == sizes[a] * sizes[b]


def test_an_entry_gets_few_cases_and_keeps_its_condition():
    args = {name: each(0, 1, 2) for name in "abcdefghijkl"}
    op = Op("sum", args=args, pairwise=True, only_if=lambda a, b: a != b, dtypes=["float32"])
    cases = [case.args for case in Registry([op]).cases() if not case.native]
    assert len(cases) < 40
    assert {(args["a"], args["b"]) for args in cases} == set(itertools.permutations(range(3), 2))
