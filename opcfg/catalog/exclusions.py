"""What the catalog leaves out, each with the reason."""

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
"""The operators that have no entry."""

_SETTINGS = {
    "*.ctx": "it chooses the device",
    "*.cudnn_off *.cudnn_tune*": "it acts only on a GPU",
    "*.ndev": "it counts devices, and an operator waits until that many have called it",
    "*.workspace": "it limits scratch memory",
    "*.infer_range": "it takes the length from a later node of a graph",
    "*reshape.order": "only its default is documented as supported",
    "SequenceReverse.axis": "only its default is documented as supported",
    "_sparse_adagrad_update.wd": "only its default is documented as supported",
    "RNN.use_sequence_length": "only a GPU has it",
    "*eformable*.layout=NCW *eformable*.layout=NCDHW Convolution_v1.layout=NCDHW": (
        "its kernel has only two spatial axes"
    ),
    "_npi_blackman.dtype=*int* _npi_hamming.dtype=*int* _npi_hanning.dtype=*int*": (
        "a window lies between 0 and 1, so rounding alone would decide its whole numbers"
    ),
    "_npi_mean.dtype=bool": "no documentation says what a mean is as a truth value",
    "_npx_constraint_check.msg": "it words an error",
    "_npi_nan_to_num.copy": "the Python function acts on it, by passing `out=`",
    "*all_finite.init_output": "it keeps what `out=` held, and a graph has no such thing",
    "_npi_*bitwise_*.is_int _npi_gcd_*.is_int _npi_lcm_*.is_int": "the number must be whole",
    "_sg_*": "the fusion pass and the quantizer set it, under the `fusion` and `int8` checks",
    "_random_*.dtype=float32 _sample_*.dtype=float32 _npi_normal*=float32 _npi_uniform*=float32": (
        "it is what a sampler gives by default"
    ),
    "*_quantized_act.act_type=*": "only `relu` is documented as supported",
    "*_quantized_pooling.pool_type=*": "only `max` and `avg` are documented as supported",
    "*_quantized_pooling.layout=* *_quantized_pooling.pooling_convention=same": (
        "it says that it takes only NCHW and NCDHW, and `same` needs one spatial axis"
    ),
    "*_quantized_conv.num_group": "it says that it takes only one group",
    "amp_cast.dtype=*int*": "it is documented to cast only between floats",
    "*_quantized_rnn.*": "its kernel raises for any setting: see `int8-lstm-weights`",
    "*onvolution*.layout=N*C *_quantized_conv.layout*": "only a GPU has channels last",
    # These come with a parameter struct that is another operator's too.
    (
        "BatchNorm.m??_calib_range *BatchNormWithReLU.m??_calib_range Pooling.output_size "
        "*AdaptiveAvgPooling2D.* _linspace.step _linspace.repeat _npi_arange.repeat "
        "_npi_?stack.dim _npi_?split.squeeze_axis _npi_hsplit.axis _npi_insert_*.st* "
        "_npi_insert_*.int_ind _npi_mean.initial log_softmax.use_length softmin.use_length "
        "batch_dot.forward_stype* mp_sgd*.lazy_update *_quantized_batch_norm.momentum "
        "*_quantized_batch_norm.use_global_stats *_quantized_batch_norm.output_mean_var "
        "*_quantized_embedding.dtype* *_quantized_embedding.sparse_grad "
        "*_quantized_pooling.p_value *_quantized_pooling.output_size *SparseEmbedding.sparse_grad "
        "_image_random_resized_crop.?range"
    ): "it belongs to another operator, whose parameters this one shares",
}
SHALLOW = {
    "attributes": _SETTINGS,
    "enum values": _SETTINGS,
    "gradients": {"_sg_*": "fusion is for inference only"},
    "storage types": {
        "FullyConnected.csr": "its documentation names CSR only to advise `dot` for it",
        "batch_dot.* mp_sgd*.* *_quantized_embedding.*": (
            "only an attribute that it shares with another operator names it"
        ),
    },
}
"""For each kind of depth, globs for what no case checks of an operator that has an entry."""
