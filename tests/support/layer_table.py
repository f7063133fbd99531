"""A call of each layer, with the parameters that it makes."""

ROWS, IMAGE = (2, 3, 5), (2, 6, 5, 4)
FILTERS = {"outmaps": 10, "kernel": (3, 2), "group": 2}
BN = "beta[1,3,1] gamma[1,3,1] mean[1,3,1]! var[1,3,1]!"
QUANTIZED_AFFINE = "W[15,7] W_q[15,7]! b[7] b_q[7]!"
QUANTIZED_CONV = "W[10,3,3,2] W_q[10,3,3,2]! b[10] b_q[10]!"
STACK = {"num_layers": 3, "bidirectional": True}
STATE = (3, 2, 2, 4)

# layer: input shapes, arguments, scope, parameters, shape of the first output
LAYERS = {
    "affine": ([ROWS], {"n_outmaps": (7, 2)}, "affine", "W[15,7,2] b[7,2]", (2, 7, 2)),
    "convolution": ([IMAGE], FILTERS, "conv", "W[10,3,3,2] b[10]", (2, 10, 3, 3)),
    "deconvolution": ([IMAGE], FILTERS, "deconv", "W[6,5,3,2] b[10]", (2, 10, 7, 5)),
    "depthwise_convolution": (
        [IMAGE],
        {"kernel": (3, 2), "multiplier": 2},
        "depthwise_conv",
        "W[12,3,2] b[12]",
        (2, 12, 3, 3),
    ),
    "depthwise_deconvolution": (
        [IMAGE],
        {"kernel": (3, 2), "divisor": 2},
        "depthwise_deconv",
        "W[6,3,2] b[3]",
        (2, 3, 7, 5),
    ),
    "prelu": ([ROWS], {"shared": False}, "prelu", "slope[3]", ROWS),
    "batch_normalization": ([ROWS], {}, "bn", BN, ROWS),
    "fused_batch_normalization": ([ROWS, ROWS], {}, "bn", BN, ROWS),
    "sync_batch_normalization": ([ROWS], {"comm": None}, "bn", BN, ROWS),
    "layer_normalization": (
        [ROWS],
        {"batch_axis": (0, 1)},
        "layer_normalization",
        "beta[1,1,5] gamma[1,1,5]",
        ROWS,
    ),
    "instance_normalization": ([ROWS], {"no_bias": True}, "instance_normalization", "gamma[1,3,1]", ROWS),
    "group_normalization": (
        [IMAGE],
        {"num_groups": 2, "no_scale": True},
        "group_normalization",
        "beta[1,6,1,1]",
        IMAGE,
    ),
    "mean_subtraction": ([ROWS], {}, "mean_subtraction", "mean[3,5]! t[1]!", ROWS),
    "spectral_norm": ([ROWS], {"dim": 1}, "spectral-norm", "u[3]!", ROWS),
    "weight_normalization": ([ROWS], {"dim": -1}, "wn", "g[5]", ROWS),
    "rnn": ([(5, 2, 3), STATE], STACK, "rnn", "weight_l0[2,4,7] weight[2,2,4,12] bias[3,2,4]", (5, 2, 8)),
    "gru": (
        [(5, 2, 3), STATE],
        STACK,
        "gru",
        "weight_l0[2,3,4,7] weight[2,2,3,4,12] bias[3,2,4,4]",
        (5, 2, 8),
    ),
    "lstm": (
        [(5, 2, 3), STATE, STATE],
        STACK,
        "lstm",
        "weight_l0[2,4,4,7] weight[2,2,4,4,12] bias[3,2,4,4]",
        (5, 2, 8),
    ),
    "lstm_cell": ([(2, 3), (2, 4), (2, 4)], {"state_size": 4}, "lstm/affine", "W[7,4,4] b[4,4]", (2, 4)),
    "multi_head_attention": (
        [(5, 2, 6), (4, 2, 7), (4, 2, 8)],
        {"num_heads": 2, "out_dim": 3, "with_bias": False, "add_attn_bias": True},
        "multi_head_attention",
        "q_weight[6,6] k_weight[7,6] v_weight[8,8] out_weight[8,3] attn_bias_k[1,1,6] attn_bias_v[1,1,8]",
        (5, 2, 3),
    ),
    "svd_affine": ([ROWS], {"n_outmaps": 7, "r": 2}, "svd_affine", "U[15,2] V[2,7] b[7]", (2, 7)),
    "svd_convolution": (
        [IMAGE],
        {"outmaps": 7, "kernel": (3, 2), "r": 2},
        "svd_conv",
        "U[12,3,2] V[7,12,1,1] b[7]",
        (2, 7, 3, 3),
    ),
    "cpd3_convolution": (
        [IMAGE],
        {"outmaps": 7, "kernel": (3, 2), "r": 2},
        "cpd3_conv",
        "I[2,6,1,1] O[7,2,1,1] K[2,3,2] b[7]",
        (2, 7, 3, 3),
    ),
    "binary_connect_affine": ([ROWS], {"n_outmaps": 7}, "bicon_affine", "W[15,7] Wb[15,7]! b[7]", (2, 7)),
    "binary_weight_affine": (
        [ROWS],
        {"n_outmaps": 7},
        "bwn_affine",
        "W[15,7] Wb[15,7]! alpha[7]! b[7]",
        (2, 7),
    ),
    "inq_affine": ([ROWS], {"n_outmaps": 7}, "inq_affine", "W[15,7] I[15,7]! b[7]", (2, 7)),
    "binary_connect_convolution": (
        [IMAGE],
        FILTERS,
        "bicon_conv",
        "W[10,3,3,2] Wb[10,3,3,2]! b[10]",
        (2, 10, 3, 3),
    ),
    "binary_weight_convolution": (
        [IMAGE],
        FILTERS,
        "bwn_conv",
        "W[10,3,3,2] Wb[10,3,3,2]! alpha[10]! b[10]",
        (2, 10, 3, 3),
    ),
    "inq_convolution": ([IMAGE], FILTERS, "inq_conv", "W[10,3,3,2] I[10,3,3,2]! b[10]", (2, 10, 3, 3)),
    "fixed_point_quantized_affine": (
        [ROWS],
        {"n_outmaps": 7},
        "fp_quantized_affine",
        QUANTIZED_AFFINE,
        (2, 7),
    ),
    "pow2_quantized_affine": ([ROWS], {"n_outmaps": 7}, "pow2_quantized_affine", QUANTIZED_AFFINE, (2, 7)),
    "pruned_affine": ([ROWS], {"n_outmaps": 7}, "pruned_affine", QUANTIZED_AFFINE, (2, 7)),
    "fixed_point_quantized_convolution": (
        [IMAGE],
        FILTERS,
        "fp_quantized_conv",
        QUANTIZED_CONV,
        (2, 10, 3, 3),
    ),
    "pow2_quantized_convolution": ([IMAGE], FILTERS, "pow2_quantized_conv", QUANTIZED_CONV, (2, 10, 3, 3)),
    "pruned_convolution": ([IMAGE], FILTERS, "pruned_conv", QUANTIZED_CONV, (2, 10, 3, 3)),
    "min_max_quantize": (
        [(2, 3)],
        {},
        "min_max_quantize",
        "ql_min[1,1]! ql_max[1,1]! qr_min[1,1] qr_max[1,1]",
        (2, 3),
    ),
}
