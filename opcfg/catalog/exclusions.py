"""The operators that have no entry, each with the reason."""

EXCLUDED = {
    "_contrib_fft": "no CPU kernel",
    "_contrib_ifft": "no CPU kernel",
    "_contrib_count_sketch": "no CPU kernel",
    "_CachedOp": "plumbing: it runs a block's graph, so every case goes through it",
    "_CachedOpThreadSafe": "plumbing: it runs a graph for the C++ inference interface",
    "_CrossDeviceCopy": "plumbing: an executor puts it between two devices",
    "_CustomFunction": "plumbing: it stands for an autograd.Function on the tape",
    **dict.fromkeys(
        ["_npx_foreach", "_npx_while_loop", "_npx_cond"],
        "plumbing: Gluon records it for its classic twin, and no symbol can be composed of it",
    ),
    "_set_value": "plumbing: a bare function that fills `out=`; it has no input and no shape",
    "_onehot_encode": "plumbing: a bare function, older than one_hot, that only fills `out=`",
    "fill_element_0index": "plumbing: a bare function with no inference, which no graph can run",
    "reset_arrays": "plumbing: it zeroes a trainer's buffers, and has no output",
    "_imdecode": "plumbing: a bare function that takes a pointer to an encoded image",
    "_cvimdecode": "plumbing: it hands bytes to OpenCV outside any graph",
    "_cvimread": "plumbing: it hands a file name to OpenCV outside any graph",
    "_NoGradient": "plumbing: it marks an input that has no gradient, and computes nothing",
    "_NDArray": "plumbing: the forerunner of Custom, which takes a pointer to NDArray callbacks",
    "_Native": "plumbing: the forerunner of Custom, which takes a pointer to NumPy callbacks",
}
