import numpy as np
import pytest

import opcfg


def test_a_dense_layer_amplifies_by_its_largest_singular_value():
    case = opcfg.build(opcfg.builtin().case("FullyConnected/matrix/num_hidden=16"))
    weight = case.inputs[1].asnumpy()
    whole = opcfg.amplification(case.block, case.inputs)
    assert whole.gain == pytest.approx(np.linalg.norm(weight, 2), rel=1e-4)
    np.testing.assert_allclose(whole.gram[:16, :16], weight @ weight.T, atol=1e-5)
    part = opcfg.amplification(case.block, case.inputs, sample=5)
    assert part.gram.shape == (5, 5)
    assert 0 < part.gain < whole.gain
