"""Backward passes that mistreat the gradient buffer."""

from opcfg.defects.defect import V1, V2, Defect
from opcfg.defects.selectors import is_empty

ADD = "grad_req=add"
USE_WRITE = "Use `grad_req='write'`, and add the gradients up yourself."


def _adding(call: str, right: str) -> str:
    return f'close(gradients({call}, request="add", before=5)[0], {right})'


DEFECTS = [
    Defect(
        "convolution-1x1-ignores-add",
        "A 1x1 convolution overwrites the data's gradient under `grad_req='add'`.",
        operators="Convolution",
        symptoms="overwritten",
        kernel="native",
        when=lambda kernel: max(kernel) == 1,
        workaround=USE_WRITE,
        script=_adding(
            '"Convolution", [[[[1]]]], [[[[2]]]], [0], kernel=(1, 1), num_filter=1', "[[[[7]]]]"
        ),
    ),
    Defect(
        "lrn-ignores-add",
        "The gradient overwrites the buffer under `grad_req='add'`.",
        operators="LRN",
        symptoms="overwritten",
        kernel="native",
        workaround=USE_WRITE,
        script=_adding('"LRN", [[[[1]]]], nsize=1, alpha=0, knorm=1', "[[[[6]]]]"),
    ),
    Defect(
        "clip-ignores-add",
        "The gradient overwrites the buffer under `grad_req='add'`.",
        operators="clip",
        symptoms="overwritten",
        workaround=USE_WRITE,
        script=_adding('"clip", [1], a_min=0, a_max=2', "[6]"),
    ),
    Defect(
        "split-ignores-add",
        "The gradient overwrites the buffer under `grad_req='add'`.",
        operators="_split_v2",
        symptoms="overwritten",
        workaround=USE_WRITE,
        script=_adding('"_split_v2", [1, 2], axis=0, sections=1, indices=()', "[6, 6]"),
    ),
    Defect(
        "batchnorm-clears-gamma-gradient",
        "With `fix_gamma`, gamma's gradient buffer is zeroed under `grad_req='add'`.",
        operators="BatchNorm _contrib_BatchNormWithReLU",
        symptoms="overwritten",
        message="gradient of gamma",
        kernel="onednn",
        when=lambda fix_gamma=True: fix_gamma,
        script="""
            x = np.arange(4, dtype="f").reshape(2, 1, 1, 2)
            close(gradients("BatchNorm", x, [1], [0], [0], [1], request="add", before=5)[1], [5])
        """,
    ),
    Defect(
        "mean-divides-buffer",
        "Under `grad_req='add'`, what the buffer held is divided by the count along with the "
        "new gradient.",
        operators="mean _npi_mean",
        symptoms="gradient overwritten",
        stage=ADD,
        workaround="Use `sum`, then divide.",
        script=_adding('"mean", [1, 2]', "[5.5, 5.5]"),
    ),
    Defect(
        "masked-softmax-clears-buffer",
        "Under `grad_req='add'`, the buffer is zeroed at masked positions.",
        operators="masked_softmax",
        symptoms="gradient overwritten",
        stage=ADD,
        builds=(V2,),
        workaround=USE_WRITE,
        script=_adding('"masked_softmax", [[1, 2]], np.array([[True, False]])', "[[5, 5]]"),
    ),
    Defect(
        "where-adds-garbage",
        "Under `grad_req='add'`, the gradient of a broadcast operand includes leftover scratch "
        "memory.",
        operators="_npi_where",
        symptoms="gradient overwritten",
        stage=ADD,
        when=lambda x, y: x.shape != y.shape,
        workaround=USE_WRITE,
        script="""
            for _ in range(2):  # the first call leaves its own numbers in the scratch memory
                _, dx, _ = gradients("_npi_where", [1, 1], [1], [2, 2], request="add", before=5)
            close(dx, [7])
        """,
    ),
    Defect(
        "dot-adds-garbage",
        "Under `grad_req='add'`, the gradient for operands of three or more axes includes leftover "
        "scratch memory.",
        operators="_npi_dot",
        symptoms="gradient overwritten",
        stage=ADD,
        builds=(V1,),
        when=lambda b: len(b.shape) > 2,
        workaround=USE_WRITE,
        script="""
            a, b = np.ones((2, 3, 5), "f"), np.ones((4, 5, 2), "f")
            for _ in range(2):
                da, db = gradients("_npi_dot", a, b, request="add", before=5)
            close(da, a * 13)
            close(db, b * 11)
        """,
    ),
    Defect(
        "empty-batch-keeps-gradient",
        "With an empty operand, the gradients of the others are not written. The buffers keep the "
        "previous step's values, where they should be zero.",
        operators="Convolution Deconvolution LeakyReLU _npi_dot broadcast_mul broadcast_div "
        "broadcast_add broadcast_sub _npi_add _npi_subtract _npi_multiply _npi_true_divide",
        symptoms="unwritten",
        stage="grad_req=write",
        when=is_empty,
        workaround="Skip empty batches.",
        script="""
            _, dy = gradients("broadcast_mul", np.ones((0, 2), "f"), [[1, 1]], before=5)
            close(dy, [[0, 0]])
        """,
    ),
    Defect(
        "take-nothing-keeps-gradient",
        "With no indices, the gradient is not written, where it should be zero.",
        operators="take",
        symptoms="unwritten",
        stage="grad_req=write",
        builds=(V1,),
        when=is_empty,
        script='close(gradients("take", [[1, 2]], np.ones(0, "f"), before=5)[0], [[0, 0]])',
    ),
    Defect(
        "empty-broadcast-backward-crashes",
        "Backward of a sum that broadcasts onto an empty operand is a segmentation fault.",
        operators="broadcast_add broadcast_sub",
        symptoms="crash",
        when=is_empty,
        workaround="Skip empty batches.",
        script='gradients("broadcast_add", np.ones((2, 0, 5), "f"), np.ones((2, 1, 5), "f"))',
    ),
]
