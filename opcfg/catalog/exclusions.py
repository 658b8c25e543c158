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
    "_NoGradient": "plumbing: it marks an input that has no gradient, and computes nothing",
    "_NDArray": "plumbing: the forerunner of Custom, which takes a pointer to NDArray callbacks",
    "_Native": "plumbing: the forerunner of Custom, which takes a pointer to NumPy callbacks",
}
