"""Branches and loops."""

import numpy as np

from checks.faults.graph import BOOL, FLOAT, INT64, Check, Graph


def test_if_captures_outer_values(g: Graph, check: Check) -> None:
    """Catches values removed or overwritten because only a branch reads them."""
    x = g.input("x", g.normal(3, 4))
    alias = g.op("Cast", g.op("Tanh", x), to=FLOAT)
    scale, later = g.weight(4), g.op("MatMul", x, g.weight(4, 4))
    for name, flag in (("yes", True), ("no", False)):
        then, other = g.scope(), g.scope()
        then.typed_output(then.op("Mul", alias, scale), FLOAT, [3, 4])
        other.typed_output(other.op("Sub", later, alias), FLOAT, [3, 4])
        g.output(g.op("If", g.input(name, np.array(flag)), then_branch=then.proto(), else_branch=other.proto()))
    check(g)


def test_loop_scan_output(g: Graph, check: Check) -> None:
    """Catches a fixed-length Loop that updates its state before saving the step's scan output."""
    x, w, body = g.normal(2, 4), g.normal(4, 4), g.scope()
    body.declare("step", INT64, [])
    body.typed_output(body.op("Identity", body.declare("go", BOOL, [])), BOOL, [])
    state = body.declare("state", FLOAT, [2, 4])
    body.typed_output(body.op("Tanh", body.op("MatMul", state, g.const(w))), FLOAT, [2, 4])
    body.typed_output(body.op("Identity", state), FLOAT, [2, 4])
    operands = [g.const(3, np.int64), g.const(True, bool), g.input("x", x)]
    g.output(*g.multi("Loop", operands, ["last", "history"], body=body.proto()))
    g.by_spec["history"] = np.stack([x, np.tanh(x @ w), np.tanh(np.tanh(x @ w) @ w)])
    check(g)
