"""The functions of `mx.npx`. Each gets the cases and the reference of the operator behind it."""

from opcfg.spec import Op
from opcfg.spec.front import Front
from opcfg.spec.operators import canonical

# The inputs that go by position, since the releases have different names for them.
_POSITIONAL = {
    "batch_dot": "lhs rhs",
    "batch_norm": "data gamma beta moving_mean moving_var",
    "fully_connected": "data",
    "nonzero": "x",
    "one_hot": "indices",
}
_WRITTEN_OUT = """
activation arange_like batch_dot batch_norm broadcast_like convolution deconvolution embedding
fully_connected group_norm index_add index_update layer_norm leaky_relu log_softmax
masked_log_softmax masked_softmax nonzero one_hot pick pooling reshape rnn softmax topk
"""
"""MXNet 2 has argument code of their own for these."""
_GENERATED = """
batch_flatten bipartite_matching box_decode box_encode box_iou box_nms broadcast_greater
ctc_loss digamma erf erfinv gamma gammaln gather_nd instance_norm interleaved_matmul_encdec_qk
interleaved_matmul_encdec_valatt interleaved_matmul_selfatt_qk interleaved_matmul_selfatt_valatt
multibox_prior norm pad relu reshape_like roi_pooling round_ste sequence_last sequence_mask
sequence_reverse shape_array sigmoid sign_ste slice slice_channel slice_like smooth_l1 softsign
stop_gradient
"""


def _extension(name: str) -> Op:
    inputs = [*_POSITIONAL.get(name, "").split(), "**keywords"]
    source = f"def front(mx, {', '.join(inputs)}):\n    return mx.npx.{name}({', '.join(inputs)})\n"
    operator = canonical(f"_npx_{name}")
    is_written_out = name in _WRITTEN_OUT.split()
    front = Front(source, target=f"npx.{name}", hybridizes=is_written_out, records=True)
    return Op(f"npx.{name}", based_on=operator, operator=operator, front=front, dtypes=["float32"])


ENTRIES = [_extension(name) for name in (_WRITTEN_OUT + _GENERATED).split()]
