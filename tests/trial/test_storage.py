import numpy as np
import pytest
from support import symptoms, verdict

from opcfg import Op
from opcfg.backend.arrays import Stored
from opcfg.catalog.shared import storages
from opcfg.trial.storage import fault_of


@pytest.mark.parametrize(
    ("count", "indices", "indptr", "fault"),
    [
        (3, [0, 2, 1], [0, 2, 3], ""),
        (3, [2, 0, 1], [0, 2, 3], "not sorted"),
        (3, [0, 0, 1], [0, 2, 3], "not sorted and unique"),
        (3, [0, 3, 1], [0, 2, 3], "outside [0, 3)"),
        (3, [0, 2, 1], [0, 1, 2], "does not rise from 0 to 3"),
        (3, [0, 2, 1], [0, 3], "2 elements for 2 rows"),
        (2, [0, 2, 1], [0, 2, 3], "3 indices for 2"),
    ],
)
def test_each_rule_of_csr_is_held(count, indices, indptr, fault):
    found = fault_of(Stored("csr", (2, 3), count, np.array(indices), np.array(indptr)))
    assert fault in found
    assert bool(found) == bool(fault)


def test_a_result_with_right_values_in_an_invalid_array_fails(worker):
    assert symptoms(verdict(worker, "elemwise_mul/matrix/storage=csr")) == {"malformed"}


def test_a_result_must_have_its_documented_storage(worker):
    assert verdict(worker, "slice.sparse/box").status == "passed"
    op = Op("made_dense", based_on="slice.sparse", sparse=storages.dense)
    assert symptoms(verdict(worker, op)) == {"storage"}
