"""Rewrites of the graph that hold only under conditions."""

import numpy as np

from checks.faults.graph import Check, Graph


def test_batchnorm_shared_weight(g: Graph, check: Check) -> None:
    """Catches BatchNorm folding that edits a filter or bias other convolutions also use."""
    w, b = g.weight(5, 3, 3, 3), g.weight(5)
    left, right, plain = (g.op("Conv", g.input(name, g.normal(1, 3, 6, 7)), w, b) for name in "abc")
    g.output(g.batchnorm(left, 5), g.batchnorm(right, 5, epsilon=0.1), plain)
    check(g)


def test_batchnorm_not_foldable(g: Graph, check: Check) -> None:
    """Catches BatchNorm folded across a Relu, or into a convolution with a second consumer."""
    x = g.input("x", g.normal(1, 4, 6, 6))
    activated = g.op("Relu", g.op("Conv", x, g.weight(6, 4, 3, 3)))
    forked = g.op("Conv", x, g.weight(6, 4, 1, 1))
    g.output(g.batchnorm(activated, 6), g.op("Sub", g.batchnorm(forked, 6), forked))
    check(g)


def test_pad_before_maxpool(g: Graph, check: Check) -> None:
    """Catches a zero Pad folded into MaxPool, whose own padding never wins the maximum."""
    x = g.input("x", -0.5 - np.abs(g.normal(1, 3, 7, 7)))
    padded = g.op("Pad", x, g.ints(0, 0, 1, 1, 0, 0, 1, 1))
    window = {"kernel_shape": [3, 3], "strides": [2, 2]}
    g.output(g.op("MaxPool", padded, **window), g.op("MaxPool", x, pads=[1, 1, 1, 1], **window))
    check(g)


def test_transpose_into_matmul(g: Graph, check: Check) -> None:
    """Catches a Transpose absorbed into a matrix product whatever its permutation is."""
    x, stack = g.input("x", g.normal(5, 5)), g.input("stack", g.normal(5, 5, 5))
    w, b = g.weight(5, 5), g.weight(5)
    for perm in ([0, 1], [1, 0]):
        g.output(g.op("Add", g.op("MatMul", g.op("Transpose", x, perm=perm), w), b))
    g.output(g.op("MatMul", g.op("Transpose", stack, perm=[1, 0, 2]), w))
    check(g)


def test_transpose_sinking(g: Graph, check: Check) -> None:
    """Catches a Transpose moved past operators without remapping their axes and broadcasts."""
    t = g.op("Transpose", g.input("x", g.normal(1, 4, 4, 4)), perm=[0, 2, 3, 1])
    t = g.op("Mul", g.op("Add", t, g.weight(4)), g.weight(4, 1))
    t = g.op("Pad", g.op("Softmax", t, axis=2), g.ints(0, 1, 0, 0, 0, 0, 0, 2))
    g.output(g.op("Transpose", t, perm=[0, 3, 1, 2]))
    g.output(g.op("ReduceMax", g.op("Squeeze", t, g.ints(0)), axes=[1], keepdims=0))
    check(g)


def test_intermediate_is_output(g: Graph, check: Check) -> None:
    """Catches a fusion that swallows a value the caller also asked for."""
    product = g.op("MatMul", g.input("x", g.normal(3, 9)), g.weight(9, 11))
    biased = g.op("Add", product, g.weight(11))
    gate = g.op("Sigmoid", biased)
    g.output(g.op("Mul", biased, gate), product, gate, biased)
    check(g)


def test_slice_through_broadcast(g: Graph, check: Check) -> None:
    """Catches a Slice moved above an elementwise operator onto an operand that was broadcast."""
    tokens = g.op("Concat", g.weight(1, 1, 6), g.input("x", g.normal(1, 8, 6)), axis=1)
    shifted = g.op("Mul", g.op("Add", tokens, g.weight(1, 1, 6)), g.weight(9, 1))
    g.output(g.slice(shifted, 1, 0, 1), g.slice(shifted, 1, 1, 9))
    check(g)


def test_gemm_bias_shapes(g: Graph, check: Check) -> None:
    """Catches a Gemm bias indexed along the wrong axis, or alpha and beta lost in a fusion."""
    x, w = g.input("x", g.normal(6, 7)), g.weight(6, 7)
    for shape in ((6,), (6, 1), (1,), (6, 6)):
        y = g.op("Gemm", x, w, g.weight(*shape), transB=1, alpha=0.5, beta=-2.0)
        g.output(g.op("Sub", g.weight(6), y))
    check(g)
