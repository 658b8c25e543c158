import pytest
from hypothesis import given
from hypothesis import strategies as st

from opcfg.spec.literals import parse_literal


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("(3, 3)", (3, 3)),
        ("[3,3]", (3, 3)),
        ("(1L, 2L)", (1, 2)),
        ("(None, -1)", (None, -1)),
        ("()", ()),
        ("1e-3", 0.001),
        ("-.inf", float("-inf")),
        ("true", True),
        ("None", None),
        ("relu", "relu"),
        ("ij,jk->ik", "ij,jk->ik"),
        ("(3, 3", "(3, 3"),
    ],
)
def test_text_as_mxnet_writes_it(text, value):
    assert repr(parse_literal(text)) == repr(value)


@given(st.text("()[],.-+eELNon0189 ", max_size=12))
def test_any_text_gives_a_plain_value(text):
    assert isinstance(parse_literal(text), str | int | float | tuple | None)
