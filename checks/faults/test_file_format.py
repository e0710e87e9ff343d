"""The less common ways to write a model down."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from checks.case import Array
from checks.faults.graph import LOCAL, Check, Graph, detach


def reorder_nodes(model: onnx.ModelProto, order: Sequence[int]) -> None:
    """List the model's nodes in the given order."""
    nodes = [model.graph.node[i].SerializeToString() for i in order]
    del model.graph.node[:]
    model.graph.node.extend(map(onnx.NodeProto.FromString, nodes))


def softmax(x: Array, axes: int | tuple[int, ...]) -> Array:
    """Compute a softmax in double precision."""
    e = np.exp(x.astype(np.float64) - x.max(axes, keepdims=True))
    return (e / e.sum(axes, keepdims=True)).astype(np.float32)


def test_unsorted_nodes(g: Graph, check: Check) -> None:
    """Catches reliance on node order, which the format demands but real exporters break."""
    h = g.op("Add", g.op("MatMul", g.input("x", g.normal(2, 6)), g.weight(6, 6)), g.weight(6))
    g.output(g.op("Sub", g.op("Relu", h), g.op("Tanh", h)))
    g.before_saving = lambda model, _: reorder_nodes(model, range(len(g.nodes))[::-1])
    check(g)


def test_external_data(g: Graph, check: Check) -> None:
    """Catches external tensors read from the wrong offset, or not read in time for shapes."""
    y = g.op("Gemm", g.input("x", g.normal(2, 7)), g.weight(7, 6), g.weight(6))
    g.output(g.op("Reshape", y, g.ints(3, 4)))

    def pack(model: onnx.ModelProto, folder: Path) -> None:
        packed = b""
        for tensor in model.graph.initializer:
            packed += detach(tensor, "weights.bin", offset=len(packed), length=len(tensor.raw_data))
            packed += b"\xff" * 12
        (folder / "weights.bin").write_bytes(packed)

    g.before_saving = pack
    check(g)


def test_nested_local_functions(g: Graph, check: Check) -> None:
    """Catches inlining that loses forwarded attributes or mixes up two calls' local names."""
    inner, outer = g.scope(), g.scope()
    inner.op("LeakyRelu", "x", out="t")
    inner.attribute_from_caller("alpha", "slope", onnx.AttributeProto.FLOAT)
    inner.op("Add", "t", "x", out="y")
    g.function("Leak", inner, ["x"], ["y"], ["slope"])
    outer.op("Leak", "x", out="t", domain=LOCAL)
    outer.attribute_from_caller("slope", "strength", onnx.AttributeProto.FLOAT)
    outer.op("Sub", "t", "z", out="y")
    g.function("Block", outer, ["x", "z"], ["y"], ["strength"])
    x = g.input("x", g.normal(3, 5))
    t = g.op("Block", x, g.weight(5), out="t", domain=LOCAL, strength=0.25)
    g.output(g.op("Block", t, x, domain=LOCAL, strength=3.0), t)
    check(g)


def test_opset11_softmax(g: Graph, check: Check) -> None:
    """Catches the current Softmax rule applied before opset 13, which flattens from the axis on."""
    g.opset, g.ir_version = 11, 6
    value = g.normal(2, 3, 4, 5)
    x = g.input("x", value)
    g.output(g.op("Softmax", x, out="default"), g.op("Softmax", x, axis=2, out="axis2"))
    g.output(g.op("Unsqueeze", g.op("ReduceSum", x, axes=[1, -1], keepdims=0), axes=[0, 3]))
    g.by_spec = {"default": softmax(value, (1, 2, 3)), "axis2": softmax(value, (2, 3))}
    check(g)


def test_empty_optional_inputs(g: Graph, check: Check) -> None:
    """Catches an empty name looked up as a tensor, or skipped so that later operands shift."""
    x = g.input("x", g.normal(1, 2, 4, 4))
    g.output(g.op("Clip", x, "", g.const(0.25)), g.op("Clip", x, g.const(-0.25), ""))
    g.output(g.op("Conv", x, g.weight(3, 2, 1, 1), ""), g.op("ReduceSum", x, ""))
    g.output(g.op("Resize", x, "", "", g.ints(1, 2, 8, 8)))
    check(g)
