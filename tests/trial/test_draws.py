"""Real dropout, held to a share or a gradient that is not its own, must fail."""

import numpy as np
import pytest
from support import symptoms, verdict

from opcfg import Op
from opcfg.catalog.probability.samplers import dropout, kept_by_dropout
from opcfg.catalog.shared import laws
from opcfg.spec.op import Draws


def test_dropout_has_its_share(worker):
    assert verdict(worker, "Dropout.drawn/p=0.25").status == "passed"


def test_a_share_that_is_off_by_two_hundredths_fails(worker):
    draws = Draws(kept_by_dropout, lambda draws, p: laws.coins(draws, 1.02 - p), calls=2**7)
    op = Op("off", based_on="Dropout.drawn", draws=draws)
    assert symptoms(verdict(worker, op)) == {"distribution"}


def test_backward_is_held_to_the_mask_that_its_call_drew(worker):
    def other_mask(data, p, training, head, draw=1):
        return head * dropout(data, p, training, draw=np.flip(draw))

    stage = "training mode, grad_req=write"
    own = verdict(worker, "Dropout.drawn/p=0.25", "gradient")
    other = verdict(worker, Op("other", based_on="Dropout.drawn", objective=other_mask), "gradient")
    assert stage not in {finding.stage for finding in own.findings}
    assert stage in {finding.stage for finding in other.findings}


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_mask_that_rows_share_is_not_independent(is_shared):
    draws = np.random.default_rng(0).random((64, 16, 16)) < 0.75
    draws = np.repeat(draws[:, :8], 2, axis=1) if is_shared else draws
    sample, low, high = laws.coins(draws, 0.75)["neighbours along axis 0"]
    ordered = np.sort(sample, axis=None)
    assert ((low <= ordered) & (ordered <= high)).all() != is_shared
