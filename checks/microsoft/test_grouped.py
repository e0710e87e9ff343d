"""GroupQueryAttention, over the steps of a decoder."""

import numpy as np
import pytest

from checks import routes
from checks.failure import Failure
from checks.faults.graph import INT32
from checks.microsoft.model import with_halves

HEADS = {"num_heads": 4, "kv_num_heads": 2}


def step(lengths, new, past, total):
    """The sizes of a run, after which the sequences have these lengths."""
    return {"b": len(lengths), "s": new, "p": past, "t": total, "lengths": lengths}


STEPS = {
    "prompt": step([6, 2, 5], new=6, past=0, total=6),
    "token": step([7, 3], new=1, past=6, total=7),
    "chunk": step([9], new=3, past=6, total=9),
    "prompt_into_a_buffer": step([4, 3], new=4, past=10, total=4),
    "token_into_a_buffer": step([5, 8], new=1, past=10, total=8),
    "last_row_of_a_buffer": step([10], new=2, past=10, total=10),
}


class Decoder:
    """The inputs of a layer. As in real exports, the total length is that of a mask."""

    def __init__(self, g):
        self.new = [g.floats("b", "s", width) for width in (64, 32, 32)]
        self.past = [g.floats("b", 2, "p", 16) for _ in range(2)]
        last = g.drawn(np.int32, ("b",), lambda sizes: np.subtract(sizes["lengths"], 1))
        total = g.op("Gather", g.op("Shape", g.floats("b", "t")), g.const(1, np.int64))
        self.lengths = [last, g.op("Cast", total, to=INT32)]
        self.inputs = [*self.new, *self.past, *self.lengths]


def add_forms(g):
    d = Decoder(g)
    tables, positions = (g.stored(20, 8), g.stored(20, 8)), g.whole(0, 9, "b", "s", dtype=np.int64)
    bias = g.floats("b", 4, "s", "t")
    packed = g.op("Concat", *d.new, axis=2), "", ""
    g.test("GroupQueryAttention", *d.inputs, **HEADS, outputs=3)
    g.test("GroupQueryAttention", *packed, *d.past, *d.lengths, *tables, **HEADS, do_rotary=1, outputs=3)
    for more, attributes in [
        ([*tables, positions], {"do_rotary": 1, "rotary_interleaved": 1, "scale": 0.1}),
        (["", "", "", bias], {"softcap": 1.5, "local_window_size": 3}),
        ([], {"smooth_softmax": 1}),
        (["", "", "", bias, g.stored(4)], {"local_window_size": 2, "softcap": 2.0}),
        ([], {"causal": 0}),
    ]:
        # Layers that shared their queries would share their scores, which then could not be fused.
        inputs = g.floats("b", "s", 64), *d.inputs[1:], *more
        g.output(g.node("GroupQueryAttention", *inputs, **HEADS, **attributes, outputs=3)[0])


@with_halves
def test_one_function_takes_every_step(g, check):
    add_forms(g)
    check.open(g, *STEPS.values())


@pytest.mark.parametrize(
    ("name", "route"), [("prompt", "interpreter"), ("token", "stream"), ("token_into_a_buffer", "object")]
)
def test_a_step_of_fixed_sizes(g, check, name, route):
    add_forms(g)
    routes.check(check.write(g, [STEPS[name]]), routes.ROUTES[route])


def test_scores_and_weights_as_outputs(g, check):
    d = Decoder(g)
    for mode, sink in [(1, ""), (2, ""), (2, g.stored(4))]:
        more = "", "", "", g.floats(1, 1, "s", "t"), sink
        g.output(g.node("GroupQueryAttention", *d.inputs, *more, **HEADS, qk_output=mode, softcap=2.0, outputs=4)[3])
    check.open(g, *STEPS.values())


def test_a_part_of_each_head_turns(g, check):
    new = [g.floats(1, 3, width) for width in (64, 32, 32)]
    lengths = g.const([2], np.int32), g.const(3, np.int32)
    tables = g.stored(9, 8), g.stored(9, 8)
    g.test("GroupQueryAttention", *new, "", "", *lengths, *tables, num_heads=2, kv_num_heads=1, do_rotary=1, outputs=3)
    check.fixed(g)


def test_a_total_that_is_data(g, check):
    d = Decoder(g)
    total = g.drawn(np.int32, (), lambda sizes: sizes["t"])
    g.test("GroupQueryAttention", *d.inputs[:-1], total, **HEADS, outputs=3)
    check.fixed(g, STEPS["token"])
    check.open(g, *STEPS.values())


def test_a_layer_that_reads_the_cache_of_another(g, check):
    d = Decoder(g)
    nothing, tables = g.floats("b", 0, 32), (g.stored(20, 8), g.stored(20, 8))
    inputs = d.new[0], nothing, nothing, *d.past, *d.lengths, *tables
    g.test("GroupQueryAttention", *inputs, **HEADS, do_rotary=1, outputs=3)
    check(g, step([6], new=2, past=6, total=6), step([4, 4], new=1, past=4, total=4))


def test_a_sliding_cache(g, check):
    """A window of 3 tokens in 5 rows. After each of these steps, the first 3 are in use and others may not be."""
    d = Decoder(g)
    attributes = {**HEADS, "local_window_size": 3, "sliding_window_cache": 1, "do_rotary": 1}
    for bias in ("", g.floats(1, 4, "s", "t")):
        y, *present = g.node(
            "GroupQueryAttention", *d.inputs, g.stored(20, 8), g.stored(20, 8), "", bias, **attributes, outputs=3
        )
        g.output(y, *(g.slice(x, 2, 0, 3) for x in present))
    tokens = [step(lengths, new=1, past=5, total=max(lengths)) for lengths in ([6, 4], [5, 7, 12])]
    chunks = [step([total], new=new, past=5, total=total) for new, total in [(3, 3), (8, 8), (3, 7), (7, 11)]]
    check(g, *tokens, *chunks, step([9], new=1, past=3, total=9))


def test_padded_chunks(g, check):
    """The rows of the padding, and those of the cache after each sequence, are not specified."""
    d = Decoder(g)
    counts = g.const([3, 2], np.int32)
    y, keys, _ = g.node("GroupQueryAttention", *d.inputs, *[""] * 9, counts, **HEADS, outputs=3)
    g.output(g.slice(y, 1, 0, 2), g.slice(keys, 2, 0, 5))
    check.fixed(g, step([7, 5], new=3, past=10, total=10))


def test_heads_are_normalized_before_they_turn(g, check):
    d = Decoder(g)
    weights, tables = (g.stored(16), g.stored(16)), (g.stored(20, 8), g.stored(20, 8))

    def normalized(x, weight, epsilon):
        heads = g.op("Reshape", x, g.ints(0, 0, -1, 16))
        return g.op("Reshape", g.op("SimplifiedLayerNormalization", heads, weight, epsilon=epsilon), g.ints(0, 0, -1))

    new = normalized(d.new[0], weights[0], 0.1), normalized(d.new[1], weights[1], 0.5)
    expected = g.node("GroupQueryAttention", *new, *d.inputs[2:], *tables, **HEADS, do_rotary=1, outputs=3)
    attributes = {**HEADS, "do_rotary": 1, "qk_norm_epsilon": 0.1, "k_norm_epsilon": 0.5}
    g.test_against(expected, "GroupQueryAttention", *d.inputs, *tables, *[""] * 5, *weights, **attributes)
    check.fixed(g, STEPS["chunk"])


def test_the_unused_rows_of_a_buffer_may_hold_anything(g, check):
    d = Decoder(g)
    for name in d.past:
        g.draws[name] = lambda _: np.where(np.arange(10)[:, None] < 4, g.normal(1, 2, 10, 16), np.nan)
    g.test("GroupQueryAttention", *d.inputs, **HEADS, outputs=3)
    check.fixed(g, step([5], new=1, past=10, total=10))


@pytest.mark.parametrize("length", [0, 8, 2**31 - 1])
def test_a_length_outside_the_cache_stops_the_run(g, check, length):
    d = Decoder(g)
    g.test("GroupQueryAttention", *d.inputs, **HEADS, outputs=3)
    case = check.write(g, [STEPS["token"]])
    case.save(case.settings, g.draw(step([7, length], new=1, past=6, total=7)).items(), [])
    with pytest.raises(Failure, match="value"):
        routes.check(case, routes.via_stream)


def test_every_form_reaches_the_attention_kernel(g, check):
    add_forms(g)
    assert check.kernels(g, STEPS["chunk"]).count("attention") == 7


def test_a_cache_that_is_known_to_be_full_only_grows(g, check):
    d = Decoder(g)
    g.test("GroupQueryAttention", *d.inputs[:5], g.const([8], np.int32), d.lengths[1], **HEADS, outputs=3)

    check.fixed(g, STEPS["chunk"])
    graph = check.dump(g, "import", STEPS["chunk"])
    assert graph.count("concat") == 2
    assert "scatter" not in graph
