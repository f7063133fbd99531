"""One layer of a Llama-style decoder with a KV cache, in the ops and names that exporters give it."""

import numpy as np
import onnx
import onnx.parser

WORDS, WIDTH, HEADS, KEY_HEADS, DEPTH = 30, 16, 4, 2, 32

_TEXT = f"""<ir_version: 10, opset_import: ["": 20]>
decoder (
    int64[batch, new] input_ids,
    int64[batch, new] position_ids,
    float[batch, {KEY_HEADS}, past, {DEPTH}] past_key,
    float[batch, {KEY_HEADS}, past, {DEPTH}] past_value
) => (
    float[batch, new, {WORDS}] logits,
    float[batch, {KEY_HEADS}, total, {DEPTH}] present_key,
    float[batch, {KEY_HEADS}, total, {DEPTH}] present_value
) <
    int64 zero = {{0}}, int64 one = {{1}}, int64 two = {{2}},
    int64[1] first = {{0}}, int64[1] second = {{1}}, int64[1] third = {{2}}, int64[1] last = {{-1}},
    int64[1] half = {{{DEPTH // 2}}}, int64[1] whole = {{{DEPTH}}},
    int64[4] split = {{0, 0, -1, {DEPTH}}}, int64[3] joined = {{0, 0, -1}},
    int64[5] copies = {{1, 1, {HEADS // KEY_HEADS}, 1, 1}}, int64[4] merged = {{0, {HEADS}, -1, {DEPTH}}},
    float square = {{2}}, float eps = {{1e-5}}, float scale = {{0.2}},
    float kept = {{0}}, float excluded = {{-1e9}}
> {{
    x = Gather(table, input_ids)
    squares = Pow(x, square)
    mean = ReduceMean(squares, last)
    shifted = Add(mean, eps)
    root = Sqrt(shifted)
    inverse = Reciprocal(root)
    normalized = Mul(x, inverse)
    h = Mul(gamma, normalized)

    row_positions = Unsqueeze(position_ids, second)
    positions = Unsqueeze(row_positions, last)
    real_positions = Cast<to = 1>(positions)
    angles = Mul(real_positions, frequencies)
    cos = Cos(angles)
    sin = Sin(angles)
    <projections>
    present_key = Concat<axis = -2>(past_key, k_rotated)
    present_value = Concat<axis = -2>(past_value, v)
    k_single = Unsqueeze(present_key, third)
    k_copies = Expand(k_single, copies)
    k_all = Reshape(k_copies, merged)
    v_single = Unsqueeze(present_value, third)
    v_copies = Expand(v_single, copies)
    v_all = Reshape(v_copies, merged)

    shape = Shape(present_key)
    total = Gather(shape, two)
    seen = Range(zero, total, one)
    is_seen = LessOrEqual(seen, positions)
    mask = Where(is_seen, kept, excluded)
    keys = Transpose<perm = [0, 1, 3, 2]>(k_all)
    products = MatMul(q_rotated, keys)
    scaled = Mul(products, scale)
    scores = Add(scaled, mask)
    weights = Softmax(scores)
    attended = MatMul(weights, v_all)
    by_token = Transpose<perm = [0, 2, 1, 3]>(attended)
    features = Reshape(by_token, joined)
    logits = MatMul(features, out_weight)
}}"""
_PROJECTION = """
    @_flat = MatMul(h, @_weight)
    @_split = Reshape(@_flat, split)
    @ = Transpose<perm = [0, 2, 1, 3]>(@_split)"""
_ROTATION = """
    @_a = Slice(@, first, half, last)
    @_b = Slice(@, half, whole, last)
    @_minus_b = Neg(@_b)
    @_turned = Concat<axis = -1>(@_minus_b, @_a)
    @_straight = Mul(@, cos)
    @_across = Mul(@_turned, sin)
    @_rotated = Add(@_straight, @_across)"""


def tiny_decoder():
    parts = [_PROJECTION.replace("@", name) for name in "qkv"] + [
        _ROTATION.replace("@", name) for name in "qk"
    ]
    model = onnx.parser.parse_model(_TEXT.replace("<projections>", "".join(parts)))
    shapes = {"table": (WORDS, WIDTH), "gamma": (WIDTH,), "out_weight": (HEADS * DEPTH, WORDS)}
    shapes |= {f"{name}_weight": (WIDTH, (HEADS if name == "q" else KEY_HEADS) * DEPTH) for name in "qkv"}
    rng = np.random.RandomState(0)
    arrays = {name: rng.randn(*shape) / 2 for name, shape in shapes.items()}
    arrays["frequencies"] = np.tile(0.7 ** np.arange(DEPTH // 2), 2) / 8
    for name, values in arrays.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))
    return model


def decoder_inputs(tokens, cache=None):
    """``cache`` is the keys and values so far."""
    tokens = np.asarray(tokens, np.int64)
    key, value = cache or [np.zeros((len(tokens), KEY_HEADS, 0, DEPTH), np.float32)] * 2
    positions = np.tile(key.shape[2] + np.arange(tokens.shape[1]), (len(tokens), 1))
    return {"input_ids": tokens, "position_ids": positions, "past_key": key, "past_value": value}
