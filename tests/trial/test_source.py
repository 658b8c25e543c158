from functools import partial

import numpy as np
import pytest
from support import first_case

import opcfg
from opcfg import Op, OpcfgError
from opcfg.trial.source import EntryCode


def test_the_functions_of_every_built_in_entry_stand_alone():
    registry = opcfg.builtin()
    for name in registry.names():
        facts = registry._entry(name).facts
        if facts.canonical or facts.setup:
            code = EntryCode.of(next(registry.cases(name)))
            assert "opcfg." not in "".join(code.canonical + code.setup), name
            exec("\n".join(code.canonical), {})


def test_a_lambda_brings_what_it_closes_over():
    def scaled(factor):
        return lambda x: np.sort(x) * factor

    names = {}
    code = EntryCode.of(first_case(Op("mine", based_on="exp", canonical=scaled(3))))
    exec("\n".join(code.canonical), names)
    assert names["canonical"]([2, 1]).tolist() == [3, 6]


def test_a_function_without_source_is_refused():
    with pytest.raises(OpcfgError, match="no script can hold setup"):
        EntryCode.of(first_case(Op("mine", based_on="exp", setup=partial(print))))
