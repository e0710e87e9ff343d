"""Malformed nodes, forms that castnet lacks, and files that ONNX Runtime has saved for one machine."""

import numpy as np
import onnxruntime as ort
import pytest

from checks import routes
from checks.case import Case
from checks.failure import Failure, Kind

HUGE = 2**62

X, WEIGHTS, BIAS = (1, 3, 8), (8, 24), (24,)
LENGTHS = [np.array([2], np.int32), np.array(3, np.int32)]
GROUPED = [X, X, X, "", "", *LENGTHS]
HEADS = {"num_heads": 2, "kv_num_heads": 2}
N_BITS = [(3, 16), np.zeros((2, 1, 8), np.uint8), (2,)]
BLOCKS = {"K": 16, "N": 2, "block_size": 16}
TABLE = [np.zeros((4, 8), np.uint8), np.zeros(2, np.int64), (4, 1)]
BYTES = [np.zeros(X, np.uint8), (), np.uint8(0)]

# A tuple is the shape of an input of floats, and an array is an initializer.
NODES = [
    ("Attention", [X, WEIGHTS, BIAS], {"num_heads": 0}, "cannot be split into 0 heads"),
    ("Attention", [X, WEIGHTS, BIAS], {"num_heads": HUGE}, "cannot be split into"),
    ("Attention", [X, WEIGHTS, (23,)], {"num_heads": 2}, "must be a vector of 24 entries"),
    ("Attention", [(3, 8), WEIGHTS], {"num_heads": 2}, "rank 3"),
    ("Attention", [X, WEIGHTS], {"num_heads": 2, "qkv_hidden_sizes": [HUGE] * 3}, "cannot split 24"),
    ("Attention", [X, WEIGHTS, BIAS, np.ones(4, np.int32)], {"num_heads": 2}, "does not fit a batch of 1"),
    ("Attention", [X, WEIGHTS, BIAS, (1, 3)], {"num_heads": 2}, "the mask must hold integers"),
    ("Attention", [X, WEIGHTS, BIAS, "", (3, 1, 2, 1, 4)], {"num_heads": 2}, "must have 2 entries along axis 0"),
    ("Attention", [X, WEIGHTS], {"num_heads": 2, "do_rotary": 1}, "do_rotary is 1, but only 0"),
    ("MultiHeadAttention", [X], {"num_heads": 2}, "rank 5"),
    ("MultiHeadAttention", [X, X, X, "", "", "", (1, 2, 1, 4)], {"num_heads": 2}, "must be given together"),
    ("GroupQueryAttention", GROUPED, {"num_heads": 2, "kv_num_heads": 0}, "cannot be split into 0 heads"),
    ("GroupQueryAttention", [X, "", "", *GROUPED[3:]], {"num_heads": HUGE, "kv_num_heads": HUGE}, "cannot be split"),
    ("GroupQueryAttention", [*GROUPED[:6], np.array(9, np.int32)], HEADS, "total_sequence_length is 9"),
    ("GroupQueryAttention", GROUPED, {**HEADS, "local_window_size": -2}, "local_window_size is -2"),
    ("GroupQueryAttention", GROUPED, {**HEADS, "do_rotary": 1}, "its input 7 is missing"),
    ("GroupQueryAttention", GROUPED, {**HEADS, "k_quant_type": "PER_TENSOR"}, "must be one of NONE"),
    (
        "GroupQueryAttention",
        GROUPED,
        {**HEADS, "sliding_window_cache": 1, "local_window_size": 4},
        "cannot hold a window of 4",
    ),
    ("RotaryEmbedding", [X, np.zeros(1, np.int64), (9, 0), (9, 0)], {}, "cannot be split into 0 heads"),
    ("RotaryEmbedding", [X, np.zeros(1, np.int64), (9, 4), (9, 4)], {"num_heads": 2}, "must have 2 angles"),
    ("RelativePositionBias", [(1, 2), np.int64(3), np.int64(3)], {"max_distance": 9}, "1 buckets do not fit"),
    ("RelativePositionBias", [(8, 2), np.int64(2**30), np.int64(1)], {"max_distance": HUGE}, "passes the limit"),
    ("SkipLayerNormalization", [(), (), (1,)], {}, "has no axis -1"),
    ("GroupNorm", [(1, 2, 2, 4), (4,), (4,)], {"groups": 0, "activation": 0}, "do not make 0 equal groups"),
    ("BiasSplitGelu", [(1, 2, 3), (3,)], {}, "cannot split 3"),
    ("FusedGemm", [WEIGHTS, (24, 2)], {"activation": "Mish"}, 'the activation "Mish" is not supported'),
    ("MatMulNBits", N_BITS, {**BLOCKS, "bits": 3}, "must be 2, 4 or 8"),
    ("MatMulNBits", N_BITS, {**BLOCKS, "block_size": 0}, "block_size is 0"),
    ("MatMulNBits", N_BITS, {**BLOCKS, "K": HUGE}, "must be from 1 to"),
    ("MatMulNBits", N_BITS, {**BLOCKS, "N": 2**31 - 1}, "its attributes call for"),
    ("MatMulNBits", N_BITS, {**BLOCKS, "weight_prepacked": 1}, "weight_prepacked is 1, but only 0"),
    ("MatMulBnb4", N_BITS, {**BLOCKS, "quant_type": 2}, "quant_type is 2"),
    ("GatherBlockQuantized", TABLE, {"gather_axis": 1}, "by their first axis"),
    ("GatherBlockQuantized", [*TABLE[:2], (4, 3)], {"block_size": 16}, "cannot broadcast"),
    ("QLinearAdd", [*BYTES, BYTES[0], (8,), BYTES[2], ()], {}, "must be one scale or zero point"),
    ("QLinearConcat", [(), BYTES[2], BYTES[0]], {"axis": 0}, "its input 3 is missing"),
]


def refusal(case):
    with pytest.raises(Failure) as caught:
        routes.check(case, routes.via_stream)
    assert caught.value.kind == Kind.REFUSED
    return str(caught.value)


def operand(g, given):
    if isinstance(given, tuple):
        return g.floats(*given)
    return given if isinstance(given, str) else g.const(given, given.dtype)


@pytest.mark.parametrize(("name", "inputs", "attributes", "message"), NODES)
def test_a_node_is_refused_with_its_reason(g, check, name, inputs, attributes, message):
    g.test(name, *(operand(g, given) for given in inputs), **attributes)
    assert message in refusal(check.case(g))


def saved_by_onnx_runtime(g, folder, kind):
    g.output(g.op("Relu", g.op("Conv", g.floats(1, 16, 8, 8), g.stored(16, 16, 3, 3))))
    options = ort.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(folder / "model.onnx"), 4
    options.add_session_config_entry("session.save_model_format", kind)
    ort.InferenceSession(g.model().SerializeToString(), options, providers=["CPUExecutionProvider"])
    return Case(folder)


def test_the_format_of_onnx_runtime(g, tmp_path):
    assert "use the original" in refusal(saved_by_onnx_runtime(g, tmp_path, "ORT"))


def test_a_model_with_blocked_channels(g, tmp_path):
    case = saved_by_onnx_runtime(g, tmp_path, "ONNX")
    if b"ReorderOutput" not in case.model.read_bytes():
        pytest.skip("ONNX Runtime has no layout of its own for this processor")
    assert "use the original" in refusal(case)


def test_a_model_laid_out_for_an_accelerator(g, check):
    g.test("Conv", g.floats(1, 8, 8, 4), g.stored(4, 4, 3, 3), domain="com.ms.internal.nhwc")
    assert "use the original" in refusal(check.case(g))
