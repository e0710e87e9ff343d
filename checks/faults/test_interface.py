"""A model's inputs and outputs: their number, names and sizes."""

from onnx import numpy_helper

from checks.faults.graph import FLOAT, INT64, Check, Graph


def test_output_is_input(g: Graph, check: Check) -> None:
    """Catches an output left unwritten because it is an input or only a view of one."""
    x, state = g.input("x", g.normal(2, 5)), g.input("state", g.normal(7))
    g.output(g.op("Neg", x), state, g.op("Identity", x), g.op("Flatten", x, axis=0))
    check(g)


def test_output_is_constant(g: Graph, check: Check) -> None:
    """Catches an output left unwritten because it is known at compile time."""
    x = g.input("x", g.normal(3, 4))
    literal = g.op("Constant", value=numpy_helper.from_array(g.normal(2, 2)))
    g.output(g.weight(5, name="anchors"), g.op("Abs", x), literal, g.op("Shape", x))
    g.output(g.op("Exp", g.weight(3)))
    check(g)


def test_unused_inputs(g: Graph, check: Check) -> None:
    """Catches unused inputs dropped from the interface, which shifts the ones after them."""
    g.input("never_read", g.normal(2, 3))
    a = g.input("a", g.normal(2, 3))
    g.op("Exp", g.input("read_by_dead_node", g.normal(2, 3)))
    template = g.input("read_for_shape", g.normal(3, 2))
    b = g.input("b", g.normal(2, 3))
    g.output(g.op("Reshape", g.op("Sub", a, b), g.op("Shape", template)))
    check(g)


def test_initializers_as_inputs(g: Graph, check: Check) -> None:
    """Catches weights mistaken for run-time inputs because IR version 3 lists them as inputs."""
    g.opset, g.ir_version = 8, 3
    w = g.declare(g.weight(4, 2, 3, 3), FLOAT, [4, 2, 3, 3])
    x = g.input("x", g.normal(1, 2, 5, 5))
    g.declare(g.weight(3, name="leftover"), FLOAT, [3])
    shape = g.declare(g.ints(0, -1), INT64, [2])
    g.output(g.op("Reshape", g.op("Conv", x, w), shape))
    check(g)


def test_names_not_identifiers(g: Graph, check: Check) -> None:
    """Catches names pasted unescaped into generated identifiers, strings or comments."""
    names = ["serving/input:0", "0", "float", "end */ here", 'say "%s"\\', "größe"]
    for index, name in enumerate(names):
        x = g.input(name, g.normal(3))
        g.output(g.op("Mul", x, g.weight(3, name=f"/w.{index}"), out=f"{name} -> /*out", name=f"*/ {name}"))
    check(g)


def test_names_collide(g: Graph, check: Check) -> None:
    """Catches distinct tensors merged because their names match once sanitised."""
    a, b, c, d = (g.input(name, g.normal(4)) for name in ("in.1", "in_1", "in/1", "IN_1"))
    g.output(g.op("Sub", a, b, out="y:0"), g.op("Sub", c, d, out="y_0"))
    g.output(g.op("Sub", g.op("Mul", a, g.weight(4, name="w.a")), g.weight(4, name="w_a"), out="in:1"))
    check(g)


def test_symbolic_dimensions(g: Graph, check: Check) -> None:
    """Catches sizes not carried through shape arithmetic, or an output symbol no input binds."""
    x = g.input("x", g.normal(2, 5, 12), ["batch", "sequence", 12])
    mask = g.input("mask", g.integers(0, 1, 2, 5, 1), [None, None, 1])
    shape = g.op("Concat", g.slice(g.op("Shape", x), 0, 0, 2), g.ints(3, -1), axis=0)
    heads = g.op("Reshape", g.op("Mul", x, mask), shape)
    g.typed_output(heads, FLOAT, ["batch", "sequence", 3, "Reshape_dim_3"])
    check(g)
