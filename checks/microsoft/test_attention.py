"""Attention with a key head for each query head, and rotary embeddings."""

import numpy as np
import pytest

from checks.faults.graph import FLOAT
from checks.microsoft.model import with_halves

# The batch, the queries, the past, those two together, and the keys of another sequence.
SIZES = [{"b": b, "s": s, "p": p, "t": s + p, "k": k} for b, s, p, k in [(2, 5, 3, 7), (1, 1, 0, 2), (3, 9, 10, 9)]]


def flags(g, *shape):
    """A mask that keeps the first key, since ONNX Runtime's rounding of scores near -10000 is not worth following."""

    def draw(sizes):
        mask = g.integers(0, 1, *(sizes[name] for name in shape))
        mask[..., 0] = 1
        return mask

    return g.drawn(np.int32, shape, draw)


def ends(g, keys):
    return g.drawn(np.int32, ("b",), lambda sizes: g.integers(1, sizes[keys], sizes["b"]))


@with_halves
def test_self_attention(g, check):
    layer = g.floats("b", "s", 6), g.stored(6, 24), g.stored(24)
    past = g.floats(2, "b", 2, "p", 4)
    g.test("Attention", *layer, num_heads=2, outputs=2)
    g.test("Attention", *layer[:2], num_heads=4, scale=0.3, unidirectional=1)
    g.test("Attention", *layer, "", "", g.floats(1, 2, "s", "s"), num_heads=2, qkv_hidden_sizes=[6, 6, 12])
    g.test("Attention", *layer, flags(g, "b", "t"), past, num_heads=2, outputs=2)
    g.test("Attention", *layer, flags(g, "b", "s"), "", g.floats("b", 1, "s", "s"), num_heads=2)
    g.test("Attention", *layer, "", past, num_heads=2, unidirectional=1, outputs=2)
    check(g, *SIZES)


def test_forms_of_masks(g, check):
    layer = g.floats("b", "s", 6), g.stored(6, 24), g.stored(24)
    last = ends(g, "s")
    halves = g.op("Div", last, g.const(2, np.int32))
    offsets = g.op("Concat", last, last, last, g.const([0, 0], np.int32), axis=0)
    for mask in (last, g.op("Concat", last, halves, axis=0), offsets, flags(g, "b", "s"), flags(g, "b", "s", "s")):
        g.test("Attention", *layer, mask, num_heads=2)
        g.test("Attention", *layer, mask, num_heads=2, unidirectional=1, mask_filter_value=-2.0)
    g.test("Attention", *layer, flags(g, "b", "s"), num_heads=2, mask_filter_value=float(np.finfo(np.float32).min))
    check(g, *SIZES)


def test_a_mask_as_large_as_the_longest_sequence(g, check):
    layer, past = (g.floats(2, 3, 6), g.stored(6, 24), g.stored(24)), g.floats(2, 2, 2, 4, 4)
    mask = g.integers(0, 1, 2, 1, 9, 9, dtype=np.int32) | np.eye(9, dtype=np.int32)
    expected = g.node("Attention", *layer, g.const(mask[:, 0, 4:7, :7], np.int32), past, num_heads=2, outputs=2)
    g.test_against(expected, "Attention", *layer, g.const(mask, np.int32), past, num_heads=2)
    check.fixed(g)


def test_quantized_attention(g, check):
    x, scale, zero = g.codes(np.uint8, "b", "s", 6), g.scales(0.02), g.zeros(np.uint8)
    for dtype, each, past in [(np.int8, (), ""), (np.uint8, (24,), g.floats(2, "b", 2, "p", 4))]:
        layer = x, g.stored_codes(dtype, 6, 24), g.stored(24), scale, g.scales(0.01, *each)
        mask = flags(g, "b", "t" if past else "s")
        g.test("QAttention", *layer, mask, zero, g.zeros(dtype, *each), past, num_heads=2, outputs=2)
    g.test("QAttention", x, g.stored_codes(np.int8, 6, 24), *layer[2:4], g.scales(0.002), num_heads=1, unidirectional=1)
    check(g, *SIZES)


@with_halves
def test_multi_head_attention(g, check):
    query, key, value = (g.floats("b", "s", 8) for _ in range(3))
    past = g.floats("b", 2, "p", 4), g.floats("b", 2, "p", 4)
    other = g.floats("b", "k", 8), g.floats("b", "k", 12)
    cached = g.floats("b", 2, "k", 4), g.floats("b", 2, "k", 4)
    masks = flags(g, "b", "t"), g.floats(1, 2, "s", "t")
    g.test("MultiHeadAttention", query, key, value, num_heads=2, scale=1.0)
    g.test("MultiHeadAttention", query, key, value, g.stored(24), *masks, *past, num_heads=2, outputs=3)
    g.test("MultiHeadAttention", query, key, value, "", "", "", *past, num_heads=2, unidirectional=1, outputs=3)
    g.test("MultiHeadAttention", query, *other, g.stored(28), ends(g, "k"), num_heads=4)
    g.test("MultiHeadAttention", query, *other, "", flags(g, "b", "s", "k"), num_heads=2, unidirectional=1)
    g.test("MultiHeadAttention", query, *cached, g.stored(24), num_heads=2)
    check(g, *SIZES)


def test_scores_as_an_output(g, check):
    query, key = g.floats("b", "s", 8), g.floats("b", "s", 8)
    for causal in (0, 1):
        inputs = query, key, key, "", flags(g, "b", "s")
        scores = g.node("MultiHeadAttention", *inputs, num_heads=2, unidirectional=causal, outputs=4)[3]
        g.typed_output(scores, FLOAT, [None] * 4)
    check(g, *SIZES)


def test_packed_projections(g, check):
    query, key, value = parts = [g.floats("b", "s", 8) for _ in range(3)]
    bias = g.stored(24)
    heads = [g.op("Reshape", part, g.ints(0, 0, 2, 1, 4)) for part in parts]
    expected = g.node("MultiHeadAttention", query, key, value, bias, num_heads=2)
    g.test_against(expected, "MultiHeadAttention", g.op("Concat", *heads, axis=3), "", "", bias, num_heads=2)
    g.test_against(expected, "MultiHeadAttention", query, g.op("Concat", *heads[1:], axis=3), "", bias, num_heads=2)
    check(g, *SIZES)


def test_each_reaches_the_attention_kernel(g, check):
    x, mask = g.floats("b", "s", 8), flags(g, "b", "s")
    g.test("Attention", x, g.stored(8, 24), g.stored(24), mask, num_heads=2, unidirectional=1)
    g.test("MultiHeadAttention", x, x, x, g.stored(24), mask, g.floats(1, 2, "s", "s"), num_heads=2)
    layer = g.stored_codes(np.int8, 8, 24), g.stored(24), g.scales(0.1), g.scales(0.1)
    g.test("QAttention", g.codes(np.uint8, "b", "s", 8), *layer, ends(g, "s"), num_heads=2)
    assert check.kernels(g).count("attention") == 3


@with_halves
def test_rotary_embedding(g, check):
    tokens, heads = g.floats("b", "s", 16), g.floats("b", 2, "s", 8)
    each, first = g.whole(0, 29, "b", "s", dtype=np.int64), g.whole(0, 9, 1, dtype=np.int64)
    whole, half = ((g.stored(30, pairs), g.stored(30, pairs)) for pairs in (4, 2))
    g.test("RotaryEmbedding", tokens, each, *whole)
    g.test("RotaryEmbedding", tokens, first, *whole, interleaved=1, scale=2.0)
    g.test("RotaryEmbedding", heads, first, *whole)
    g.test("RotaryEmbedding", tokens, each, *half, num_heads=2, rotary_embedding_dim=4)
    g.test("RotaryEmbedding", heads, each, *half, num_heads=2, rotary_embedding_dim=4, interleaved=1)
    check(g)


def test_multimodal_rotary_embedding(g, check):
    positions, tables = g.whole(0, 29, 3, "b", "s", dtype=np.int64), (g.stored(30, 8), g.stored(30, 8))
    tokens, heads = g.floats("b", "s", 32), g.floats("b", 2, "s", 20)
    g.test("MRotaryEmbedding", tokens, positions, *tables, mrope_section=[2, 3, 3], num_heads=2, interleaved=1)
    attributes = {"mrope_section": [5, 2, 1], "mrope_layout": 1, "num_heads": 2, "rotary_embedding_dim": 16}
    g.test("MRotaryEmbedding", heads, positions, *tables, **attributes, scale=1.5)
    check(g)


@pytest.mark.parametrize(
    ("bidirectional", "starts"),
    [
        (1, [*range(9), 12, 16, 23, 32, 46, 64, 91]),
        (0, [*range(17), 19, 21, 24, 27, 31, 35, 40, 46, 52, 59, 67, 77, 87, 99, 113]),
    ],
)
def test_relative_position_bias(g, check, bidirectional, starts):
    """`starts` are the least distances of T5's buckets."""
    table = g.normal(3, 32)
    offsets = np.arange(140) - np.arange(140)[:, None]
    distances = np.abs(offsets) if bidirectional else np.maximum(-offsets, 0)
    buckets = np.searchsorted(starts, distances, "right") - 1 + 16 * bidirectional * (offsets > 0)
    length = g.op("Shape", g.floats("s"))
    expected = g.op(
        "Slice", g.const(table[None, :, buckets]), g.ints(0, 0), g.op("Concat", length, length, axis=0), g.ints(2, 3)
    )
    inputs = g.const(table.reshape(32, 3)), length, length
    g.test_against([expected], "RelativePositionBias", *inputs, max_distance=128, is_bidirectional=bidirectional)
    check(g, {"s": 20}, {"s": 1}, {"s": 140})


@with_halves
def test_layers_with_a_state_of_fixed_size(g, check):
    attributes = {"activation": "silu", "ndim": 1, "state_window": 0}
    inputs = g.floats("b", 4, "s"), g.stored(4, 1, 3), g.stored(4), g.floats("b", 4, 2)
    g.test("CausalConvWithState", *inputs, **attributes, outputs=2)
    projections, decay_scale = (g.floats("b", "s", 2), g.floats("b", "s", 2)), g.const([-0.5, -1.0], g.real)
    gates = g.node("LinearAttentionGate", projections[0], g.stored(2), decay_scale, projections[1], outputs=2)
    query, key, value = g.floats("b", "s", 16), g.op("Mul", g.floats("b", "s", 8), g.scales(0.3)), g.floats("b", "s", 6)
    state = g.floats("b", 2, 4, 3)
    g.test("LinearAttention", query, key, value, state, *gates, q_num_heads=4, kv_num_heads=2, outputs=2)
    g.test("GatedRMSNorm", value, g.stored(3), g.floats("b", "s", 6))
    g.test("GatedRMSNorm", value, g.stored(6), value, activation="sigmoid", epsilon=0.1)
    g.test("GatedAdd", value, g.floats("b", "s", 6), g.floats("b", "s", 1))
    check(g)
