"""Empty tensors, scalars and the ends of ranges."""

import numpy as np

from checks.faults.graph import INT64_MAX, INT64_MIN, Check, Graph


def test_zero_size_tensors(g: Graph, check: Check) -> None:
    """Catches empty tensors refused or miscounted in shape arithmetic and concatenation."""
    past, x = g.input("past", g.normal(1, 0, 4)), g.input("x", g.normal(1, 3, 4))
    no_sizes = g.slice(g.op("Shape", x), 0, 3, INT64_MAX)
    joined = g.op("Concat", g.op("Relu", past), x, g.slice(x, 1, 2, 2), axis=1)
    g.output(g.op("Reshape", joined, g.op("Concat", g.ints(2, 6), no_sizes, axis=0)))
    g.output(g.op("Neg", past))
    check(g)


def test_rank0_tensors(g: Graph, check: Check) -> None:
    """Catches scalars refused or confused with one-element vectors."""
    x, gain = g.input("x", g.normal(3, 4)), g.input("gain", np.array(1.5, np.float32))
    row = g.op("Gather", x, g.input("row", np.array(2, np.int64)))
    total = g.op("Div", g.op("ReduceSum", x, keepdims=0), gain)
    g.output(total, g.op("Sub", gain, row), g.op("MatMul", row, row), g.op("Unsqueeze", total, g.ints(0)))
    check(g)


def test_slice_negative_steps(g: Graph, check: Check) -> None:
    """Catches off-by-one reverse slices and 64-bit "to the end" bounds that get narrowed."""
    x = g.input("x", g.normal(3, 11))
    for bounds in ((-1, INT64_MIN, -1), (10, 0, -3), (INT64_MAX, 2, -2), (1, INT64_MAX, 4), (-99, -1, 1)):
        g.output(g.slice(x, -1, *bounds))
    check(g)
