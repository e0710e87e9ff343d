"""Rounding, saturation and zero points."""

import numpy as np

from checks.faults.graph import Check, Graph


def test_quantize_ties_and_limits(g: Graph, check: Check) -> None:
    """Catches ties not rounded to even before the zero point is added, and wrong saturation."""
    value = np.concatenate([np.arange(-7, 8) / 8, [-1e6, -32.25, -32, 31.75, 32, 63.75, 64, 1e6]])
    x, scale = g.input("x", value.astype(np.float32)), g.const(0.25)
    g.output(g.op("QuantizeLinear", x, scale))
    for zero, dtype in ((0, np.int8), (-3, np.int8), (129, np.uint8)):
        g.output(g.op("QuantizeLinear", x, scale, g.const(zero, dtype)))
    check(g)


def test_qdq_conv_relu(g: Graph, check: Check) -> None:
    """Catches a Relu dropped before a signed quantizer, or padding that ignores the zero point."""
    g.opset, g.ir_version = 19, 9
    # Power-of-two scales make float and integer evaluation agree exactly.
    x = g.requantize(g.input("x", g.normal(1, 3, 5, 5)), 2**-4, 100, np.uint8)
    codes = g.const(g.integers(-60, 60, 4, 3, 3, 3), np.int8)
    scales = g.const([2**-8, 2**-7, 2**-9, 2**-6])
    w = g.op("DequantizeLinear", codes, scales, g.const([0] * 4, np.int8), axis=0)
    g.output(g.requantize(g.op("Relu", g.op("Conv", x, w, pads=[1, 1, 1, 1])), 2**-4, 0, np.int8))
    check(g)
