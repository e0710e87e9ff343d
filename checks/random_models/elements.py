"""Recipes that work on each element alone. Every recipe takes and gives `float32`."""

import numpy as np
from onnx import TensorProto

from checks.random_models.grower import Grower, Value, require

SMOOTH = "Atan Asinh Cos Cosh Erf Exp HardSwish Mish Sigmoid Sin Sinh Softplus Softsign Tanh".split()  # noqa: SIM905
INTEGERS = (TensorProto.INT8, TensorProto.INT16, TensorProto.INT32, TensorProto.INT64)


def partner(g: Grower, x: Value) -> Value:
    """A value that broadcasts with `x`."""
    if g.flip() and (alike := [value for value in g.values if value.shape == x.shape]):
        return g.pick(alike)
    return g.weight(*(extent if g.flip() else 1 for extent in x.shape[g.below(x.rank + 1) :]))


def exact(g: Grower, x: Value) -> Value:
    return x if x.is_exact else g.pick([value for value in g.values if value.is_exact])


def smooth(g: Grower, x: Value) -> Value:
    require(abs(x.array).max() < 20)
    return g.op(g.pick(SMOOTH), x)


def activation(g: Grower, x: Value) -> Value:
    kind = g.pick(("Elu", "Celu", "Selu", "LeakyRelu", "HardSigmoid", "Gelu", "PRelu"))
    if kind == "PRelu":
        return g.op(kind, x, g.weight(*x.shape[-1:]))
    if kind == "Gelu":
        return g.op(kind, x, approximate=g.pick(("none", "tanh")))
    return g.op(kind, x, alpha=g.pick((0.1, 1.5))) if g.flip() else g.op(kind, x)


def clip(g: Grower, x: Value) -> Value:
    low, high = (g.given(bound, np.float32) if g.below(3) else None for bound in (-0.5, 1))
    return g.op("Clip", x, low, high, exact=True) if g.flip() else g.op(g.pick(("Relu", "Abs", "Neg")), x, exact=True)


def positive(g: Grower, x: Value) -> Value:
    x = g.op("Add", g.op("Abs", x), g.const(1.25, np.float32))
    kind = g.pick(("Log", "Sqrt", "Reciprocal", "Acosh", "Pow", "Div"))
    if kind == "Pow":
        return g.op(kind, x, g.given(g.pick((-1, 0.5, 1.3, 2, 3)), np.float32))
    return g.op(kind, partner(g, x), x) if kind == "Div" else g.op(kind, x)


def bounded(g: Grower, x: Value) -> Value:
    return g.op(g.pick(("Asin", "Acos", "Atanh", "Tan")), g.op("Mul", g.op("Tanh", x), g.const(0.8, np.float32)))


def arithmetic(g: Grower, x: Value) -> Value:
    kind = g.pick(("Add", "Add", "Sub", "Mul", "Mul", "Min", "Max", "Sum", "Mean"))
    operands = [x, *(partner(g, x) for _ in range(1 if kind in ("Add", "Sub", "Mul") else g.below(3)))]
    return g.op(kind, *operands[:: g.pick((1, -1))], exact=kind in ("Min", "Max"))


def jump(g: Grower, x: Value) -> Value:
    x, kind = exact(g, x), g.pick(("Floor", "Ceil", "Round", "Sign", "ThresholdedRelu", "Shrink", "Hardmax", "Mod"))
    if kind == "Mod":
        return g.op(kind, x, g.given(g.pick((0.75, -0.5)), np.float32), fmod=1, exact=True)
    return g.op(kind, x, axis=g.axis(x), exact=True) if kind == "Hardmax" else g.op(kind, x, exact=True)


def choice(g: Grower, x: Value) -> Value:
    def test() -> Value:
        kind = g.pick(("Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual"))
        return g.op(kind, *(y if y.is_exact else g.weight(*y.shape) for y in (x, partner(g, x))), exact=True)

    condition = (
        g.op(g.pick(("And", "Or", "Xor")), test(), g.op("Not", test(), exact=True), exact=True) if g.flip() else test()
    )
    return g.op("Where", condition, x, partner(g, x), exact=True)


def integers(g: Grower, x: Value) -> Value:
    x = g.op("Mul", exact(g, x), g.const(8, np.float32), exact=True)
    require(abs(x.array).max() < 120)
    x = g.op("Cast", x, to=g.pick(INTEGERS), exact=True)
    y = g.given(g.rng.choice((-3, -2, 2, 5), x.shape[-1:]), x.array.dtype)
    kind = g.pick(("Add", "Sub", "Mul", "Div", "Mod", "Max", "BitwiseAnd", "BitwiseXor"))
    x = g.op(kind, x, y, fmod=g.flip(), exact=True) if kind == "Mod" else g.op(kind, x, y, exact=True)
    return g.op("Cast", x, to=TensorProto.FLOAT, exact=True)


def requantize(g: Grower, x: Value) -> Value:
    x, dtype = exact(g, x), g.pick((np.uint8, np.int8))
    axis = g.axis(x)
    shape, along = (x.shape[axis], {"axis": axis}) if g.flip() else ((), {})
    scale, zero = (
        g.const(g.rng.choice((1 / 16, 1 / 128, 0.25), shape), np.float32),
        g.const(g.rng.integers(0, 99, shape), dtype),
    )
    (codes,) = g.many("QuantizeLinear", (x, scale, zero), 1, True, **along)
    return g.many("DequantizeLinear", (codes, scale, zero), 1, True, **along)[0]


RECIPES = (
    smooth,
    activation,
    clip,
    positive,
    bounded,
    arithmetic,
    arithmetic,
    arithmetic,
    jump,
    choice,
    integers,
    requantize,
)
