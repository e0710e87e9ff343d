"""Small models with open sizes, in ONNX's text form, as exporters write them.

Each reads some of `INPUTS`. Its outputs are the values whose names start with `y`.
"""

import math

INPUTS = {
    "x": "float[b,n,4]",
    "z": "float[b,m,4]",
    "v": "float[n]",
    "w": "float[m]",
    "k": "int64",  # From -3 to 6.
    "table": "float[12,4]",
}

CONSTANTS = """
    int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 back = {-1}, float nil = {0}, float half = {0.5},
    int64[1] c0 = {0}, int64[1] c1 = {1}, int64[1] c2 = {2}, int64[1] c3 = {3}, int64[1] m1 = {-1}, int64[1] m2 = {-2},
    int64[1] last = {9223372036854775807}, int64[1] first = {-9223372036854775807}, bool yes = {1}
"""

# The lengths of `v` and `w`, as vectors and as scalars.
N = "ns = Shape(v) n = Squeeze(ns) "
M = "ms = Shape(w) m = Squeeze(ms) "


def ints(name: str, *values: int) -> str:
    return f"{name} = Constant<value_ints = {list(values)}>() "


def weights(name: str, *shape: int) -> str:
    values = ", ".join(f"{(7 * i % 11 - 5) / 9:.3f}" for i in range(math.prod(shape)))
    return f"{name} = Constant<value = float{list(shape)} {{{values}}}>() "


def recurrent(operator: str, gates: int) -> str:
    parameters = weights("p", 2, gates * 3, 4) + weights("r", 2, gates * 3, 3)
    layer = f'y, y1 = {operator}<hidden_size = 3, direction = "bidirectional">(t, p, r)'
    return f"{parameters} t = Transpose<perm = [1, 0, 2]>(x) {layer}"


def loop(outputs: str, inputs: str, carried: str, results: str, body: str) -> str:
    graph = f"g (int64 i, bool go, {carried}) => (bool more, {results}) {{ {body} }}"
    return f"{outputs} = Loop({inputs}) <body = {graph}> "


GO = "more = Identity(go) "

# Those that ONNX Runtime also runs where a size is 0.
MODELS = {
    "shapes": "y = Shape(x) y1 = Size(x) s = Shape<start = 1, end = 2>(x) y2 = ConstantOfShape(s) y3 = Flatten(x)",
    "expand": N + "s = Concat<axis = 0>(c3, m1, ns) e = Equal(s, m1) t = Where(e, c1, s) y = Expand(v, t)",
    "tile": M + "y = Tile(v, ms) y1 = Tile(v, c2)",
    "ranges": N + M + "y = Range(zero, n, one) y1 = Range(n, m, two) y2 = Range(n, zero, back)"
    " f = Cast<to = 1>(n) y3 = Range(nil, f, half) t = Add(n, m) y4 = Range(m, t, one)",
    "causal_mask": N + "s = Concat<axis = 0>(ns, ns) o = ConstantOfShape<value = float[1] {1}>(s) y = Trilu(o, one)",
    "slices": "y = Slice(v, c1, last) y1 = Slice(v, m2, last) y2 = Slice(v, first, m1) y3 = Slice(v, c1, c3)"
    " y4 = Slice(v, c0, last, c0, c2) y5 = Slice(v, m2, c3)",
    "reverse_slices": "y = Slice(v, m1, first, c0, m1) y1 = Slice(v, c3, c0, c0, m2) y2 = Slice(v, last, m2, c0, m1)",
    "slices_by_sizes": N + M + "y = Slice(table, c0, ns) y1 = Slice(v, ms, last) g = Neg(ms) y2 = Slice(v, g, last)"
    " e = Add(ns, ms) y3 = Slice(table, ms, e) y4 = Slice(v, c0, g)",
    "slices_by_data": "s = Unsqueeze(k, c0) e = Add(s, c2) y = Slice(v, s, e) y1 = Slice(table, s, e)"
    " y2 = Slice(v, c0, s) y3 = Slice(v, s, first, c0, m1) y4 = Slice(table, s, last)",
    "lengths_from_data": "y = Range(zero, k, one) a = Abs(k) s = Unsqueeze(a, c0) o = ConstantOfShape(s)"
    " r = Range(zero, a, one) f = Cast<to = 1>(r) y1 = Add(o, f) e = Add(k, two) y2 = Range(k, e, one)",
    "constant_pad": M + "p = Concat<axis = 0>(c2, ms) y = Pad(v, p, half)",
    "split": N + M + "j = Concat<axis = 0>(v, w) s = Concat<axis = 0>(ms, ns) y, y1 = Split(j, s)",
    "running_totals": "y = CumSum(x, one) y1 = CumSum<exclusive = 1, reverse = 1>(v, zero)",
    "one_hot": N + weights("p", 2) + "d = Add(n, one) i = Range(zero, n, one) y = OneHot(i, d, p)",
    "selections": "c = Greater(x, nil) y = NonZero(c) d = Less(w, nil) y1 = Compress(w, d)",
    "beside_a_selection": "d = Less(w, nil) c = Compress<axis = 1>(z, d) r = Relu(x) y = Concat<axis = 1>(r, c)",
    "frames": N + "f = Cast<to = 1>(n) t = Constant<value_float = 3.0>() q = Div(f, t) a = Add(q, t) c = Ceil(a)"
    " i = Cast<to = 7>(c) y = Range(zero, i, one)",
    "branch": N + "c = Greater(n, two) y = If(c) <then_branch = a () => (float[?] p) { p = Slice(v, c2, last) },"
    " else_branch = b () => (float[?] q) { q = Concat<axis = 0>(v, w) }>",
    "loop": N + loop("y", "n, yes, w", "float[?] s", "float[?] t", GO + "e = Gather(v, i) t = Add(s, e)"),
    "growing_loop": N + loop("y", "n, yes, w", "float[?] s", "float[?] t", GO + "t = Concat<axis = 0>(s, w)"),
    "growing_by_data": loop("y", "k, yes, v", "float[?] s", "float[?] t", GO + "t = Concat<axis = 0>(w, s)"),
}

# Those for which it needs every size to be at least 1.
FILLED_MODELS = {
    "reshape": ints("s", 0, 0, -1, 2) + ints("t", -1, 4) + "y = Reshape(x, s) y1 = Reshape(y, t) u = Shape(x)"
    " y2 = Reshape(y1, u) q = Concat<axis = 0>(c0, m1, c2) y3 = Reshape(x, q)",
    "gather": N + ints("e", -1, 0) + "y = Gather<axis = 1>(x, back) y1 = Gather(v, e) l = Sub(n, one)"
    " y2 = Gather(v, l) r = Range(zero, n, one) y3 = Gather(table, r)",
    "edge_and_wrap": M + 'p = Concat<axis = 0>(c1, ms) y = Pad<mode = "edge">(v, p)'
    ' q = Concat<axis = 0>(c1, c1) y1 = Pad<mode = "wrap">(v, q)',
    "reflect": N + 'j = Concat<axis = 0>(v, w) p = Concat<axis = 0>(c1, ns) y = Pad<mode = "reflect">(j, p)',
    "halves": "j = Concat<axis = 0>(v, v, w) y, y1 = Split<num_outputs = 2>(j)",
    "choices": N + "y = ArgMax<axis = 1>(x) h = Min(ns, c3) y1, y2 = TopK(v, h) y3 = Hardmax<axis = 1>(x)",
    "unique": "r = Round(v) y, y1, y2, y3 = Unique<sorted = 0>(r) s = Sign(x) y4 = Unique<axis = 1>(s)",
    "suppression": "a = Abs(x) t = Transpose<perm = [0, 2, 1]>(x) y = NonMaxSuppression(a, t, c2, half, nil)",
    "products": 'y = Einsum<equation = "bik,bjk->bij">(x, z) f = Flatten<axis = 2>(x) y1 = Gemm<transB = 1>(f, table)',
    "normalizations": weights("p", 4) + "y = LayerNormalization(x, p, p) t = Transpose<perm = [0, 2, 1]>(x)"
    " y1 = InstanceNormalization(t, p, p) y2 = GroupNormalization<num_groups = 2>(t, p, p)"
    " y3 = ReduceMean(x, c1) y4 = LogSoftmax<axis = 1>(x)",
    "attention": ints("s", 0, 0, 2, 2) + "r = Reshape(z, s) p = Transpose<perm = [0, 2, 1, 3]>(r)"
    ' y, y1, y2 = Attention<q_num_heads = 2, kv_num_heads = 2, is_causal = 1>(x, x, x, "", p, p)',
    "rotary": N + weights("p", 12, 1) + "r = Range(zero, n, one) s = Shape<end = 2>(x) i = Expand(r, s)"
    " y = RotaryEmbedding<num_heads = 2>(x, p, p, i)",
    "lstm": recurrent("LSTM", 4),
    "gru": recurrent("GRU", 3),
    "scan": "y, y1 = Scan<num_scan_inputs = 1, scan_input_directions = [1],"
    " body = g (float[?] s, float e) => (float[?] t, float[?] u) { t = Add(s, e) u = Neg(t) }>(w, v)",
    "scan_outputs": "a = Abs(k) p = Add(a, one) "
    + loop("y, y1", "p, yes, v", "float[?] s", "float[?] t, float[?] u", GO + "t = Add(s, v) u = Neg(t)"),
    "cut_short": N
    + loop("y, y1", "n, yes, w", "float[?] s", "float[?] t, float[?] u", "more = Less(i, k) t = Add(s, w) u = Neg(t)"),
    "appending_loop": N + "q = SequenceConstruct(w) "
    + loop("r", "n, yes, q", "seq(float) s", "seq(float) t",
           GO + "e = Gather(v, i) u = Mul(w, e) t = SequenceInsert(s, u)")
    + "y = ConcatFromSequence<axis = 1, new_axis = 1>(r) y1 = ConcatFromSequence<axis = 0>(r)"
    " y2 = SequenceLength(r) y3 = SequenceAt(r, back)",
    "joining_loop": N + "q = SequenceEmpty() o = ConstantOfShape<value = int64[1] {1}>(ns) p = SplitToSequence(v, o) "
    + loop("r", "n, yes, q", "seq(float) s", "seq(float) t",
           GO + "e = SequenceAt(p, i) a = Abs(e) h = Cast<to = 7>(a) u = Expand(e, h) t = SequenceInsert(s, u)")
    + "y = ConcatFromSequence<axis = 0>(r)",
    "unbind": "q = SplitToSequence<axis = 1, keepdims = 0>(x, one) y = SequenceAt(q, zero)"
    " y1 = ConcatFromSequence<axis = -1>(q)",
}  # fmt: skip
