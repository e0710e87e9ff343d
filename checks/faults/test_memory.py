"""Buffers that are reused too early."""

from checks.faults.graph import Check, Graph


def test_view_outlives_overwrite(g: Graph, check: Check) -> None:
    """Catches an in-place update of a buffer that a Reshape or Slice of it still needs."""
    a = g.op("MatMul", g.input("x", g.normal(4, 6)), g.weight(6, 6))
    view, rows = g.op("Reshape", a, g.ints(6, 4)), g.slice(a, 0, 1, 3)
    b = g.op("MatMul", g.op("Relu", a), g.weight(6, 6))
    c = g.op("MatMul", g.op("Tanh", b), view)
    g.output(c, g.op("MatMul", rows, g.op("Transpose", g.op("MatMul", c, b))))
    check(g)


def test_same_tensor_twice(g: Graph, check: Check) -> None:
    """Catches use counts and fusions that assume a node's operands are distinct."""
    a = g.op("Tanh", g.input("x", g.normal(5, 5)))
    t = g.op("Transpose", g.op("Mul", a, a))
    s = g.op("Sum", a, a, a)
    g.output(g.op("Concat", t, a, t, axis=1), g.op("MatMul", s, s))
    check(g)
