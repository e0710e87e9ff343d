"""Recipes that combine many elements."""

import math
from typing import Any

import numpy as np

from checks.random_models.grower import Grower, Value, require
from checks.random_models.movements import at_least, with_axes


def reduce(g: Grower, x: Value) -> Value:
    kind = g.pick(("Sum", "Mean", "Max", "Min", "L1", "L2", "LogSumExp", "SumSquare"))
    axes = list({axis % x.rank: axis for axis in (g.axis(x), g.axis(x))}.values())
    return with_axes(g, f"Reduce{kind}", x, axes, 13 if kind == "Sum" else 18, kind in ("Max", "Min"), g.flip())


def cumulate(g: Grower, x: Value) -> Value:
    return g.op("CumSum", x, g.const(g.axis(x)), exclusive=g.flip(), reverse=g.flip())


def softmax(g: Grower, x: Value) -> Value:
    return g.op(g.pick(("Softmax", "LogSoftmax")), x, axis=g.axis(x))


def normalize(g: Grower, x: Value) -> Value:
    x = at_least(g, x, 3)
    axis, channels = g.axis(x), x.shape[1]
    kind = g.pick(("Layer" if g.opset >= 17 else "Batch", "Instance", "Batch", "Group" if g.opset >= 21 else "Batch"))
    scale, bias = (g.weight(*(x.shape[axis:] if kind == "Layer" else (channels,))) for _ in range(2))
    statistics = [g.weight(channels), g.given(g.rng.uniform(0.2, 2, channels), np.float32)] if kind == "Batch" else []
    groups = g.pick([n for n in range(1, channels + 1) if channels % n == 0]) if kind == "Group" else None
    along = axis if kind == "Layer" else None
    return g.op(f"{kind}Normalization", x, scale, bias, *statistics, epsilon=0.1, axis=along, num_groups=groups)


def product(g: Grower, x: Value) -> Value:
    require(x.rank)
    depth, columns = x.shape[-1], g.size()
    if x.rank == 2 and g.flip():
        flips = [g.flip(), g.flip()]
        weights = g.weight(*(x.shape[1 - flips[0]], columns)[:: 1 - 2 * flips[1]], terms=x.shape[1 - flips[0]])
        bias = g.weight(*g.pick(((), (columns,), (x.shape[flips[0]], 1)))) if g.flip() else None
        return g.op(
            "Gemm",
            x,
            weights,
            bias,
            transA=flips[0],
            transB=flips[1],
            alpha=g.pick((1.0, 0.5)),
            beta=g.pick((1.0, -2.0)),
        )
    if x.rank >= 2 and g.below(4) == 0:
        equation = g.pick(("...ij,jk->...ki", "...ij,jk->...k", "...j,jk", "...ij,jk->...ijk"))
        return g.op("Einsum", x, g.weight(depth, columns, terms=depth), equation=equation)
    batch = [extent if g.flip() else 1 for extent in x.shape[g.below(x.rank) : -2]]
    return g.op("MatMul", x, g.weight(*([*batch, depth, columns] if g.below(6) else [depth]), terms=depth))


def window(g: Grower, x: Value, dilates: bool = True) -> dict[str, Any]:
    taps = [min(g.pick((1, 2, 3, 3, 5)), extent) for extent in x.shape[2:]]
    attributes: dict[str, Any] = {"kernel_shape": taps, "strides": [g.pick((1, 1, 2, 3)) for _ in taps]}
    if g.below(4) == 0:
        attributes["strides"] = np.minimum(attributes["strides"], taps).tolist()
        return {**attributes, "auto_pad": g.pick(("SAME_UPPER", "SAME_LOWER", "VALID"))}
    dilations = [g.pick((1, 1, 2)) if 2 * n <= extent else 1 for n, extent in zip(taps, x.shape[2:], strict=True)]
    return {**attributes, "pads": [g.below(n) for n in taps * 2], "dilations": dilations if dilates else None}


def convolve(g: Grower, x: Value) -> Value:
    x = at_least(g, x, g.pick((3, 4, 4)))
    attributes, channels = window(g, x), x.shape[1]
    group = g.pick([1, *(n for n in range(1, channels + 1) if channels % n == 0)])
    each, taps = g.size() if group == 1 else 1 + g.flip(), attributes["kernel_shape"]
    bias, terms = g.weight(group * each) if g.flip() else None, channels // group * math.prod(taps)
    if g.below(4):
        return g.op(
            "Conv", x, g.weight(group * each, channels // group, *taps, terms=terms), bias, group=group, **attributes
        )
    extra = None if "auto_pad" in attributes else [g.below(stride) for stride in attributes["strides"]]
    weights = g.weight(channels, each, *taps, terms=terms)
    return g.op("ConvTranspose", x, weights, bias, group=group, output_padding=extra, **attributes)


def pool(g: Grower, x: Value) -> Value:
    x = at_least(g, x, g.pick((3, 4, 4)))
    kind = g.pick(("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"))
    if kind.startswith("Global"):
        return g.op(kind, x)
    attributes = window(g, x, kind == "MaxPool" or g.opset >= 19)
    attributes["ceil_mode"] = g.flip() if "pads" in attributes else None
    attributes["count_include_pad"] = g.flip() if kind == "AveragePool" else None
    return g.op(kind, x, exact=kind == "MaxPool", **attributes)


def resize(g: Grower, x: Value) -> Value:
    x = at_least(g, x, 4)
    require(x.rank == 4)
    # With these factors no coordinate comes within a rounding error of a tie.
    scales = g.const(
        [1, 1, *(g.pick((0.5, 1, 2, 4)) if extent % 2 == 0 else g.pick((1, 2)) for extent in x.shape[2:])], np.float32
    )
    mode = g.pick(("nearest", "linear", "cubic"))
    grids = ("half_pixel", "asymmetric", "pytorch_half_pixel", "asymmetric" if mode == "nearest" else "align_corners")
    rounding = g.pick(("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"))
    region = g.const([], np.float32) if g.opset < 13 else None
    return g.op(
        "Resize", x, region, scales, mode=mode, coordinate_transformation_mode=g.pick(grids), nearest_mode=rounding
    )


def recur(g: Grower, x: Value) -> Value:
    x = at_least(g, x, 3)
    require(x.rank == 3)
    kind, gates = g.pick((("RNN", 1), ("GRU", 3), ("LSTM", 4)))
    direction, hidden = g.pick(("forward", "reverse", "bidirectional")), g.size()
    ways = 1 + (direction == "bidirectional")
    weights = [g.weight(ways, gates * hidden, depth, terms=4 * depth) for depth in (x.shape[2], hidden)]
    bias = g.weight(ways, 2 * gates * hidden, terms=4) if g.flip() else None
    lengths = g.given(g.rng.integers(1, x.shape[0] + 1, x.shape[1]), np.int32) if g.flip() else None
    start = g.weight(ways, x.shape[1], hidden) if g.flip() else None
    reset = g.flip() if kind == "GRU" else None
    inputs = [x, *weights, bias, lengths, start]
    return g.pick(g.many(kind, inputs, 2, False, hidden_size=hidden, direction=direction, linear_before_reset=reset))


RECIPES = (
    reduce,
    reduce,
    cumulate,
    softmax,
    normalize,
    product,
    product,
    convolve,
    convolve,
    convolve,
    pool,
    pool,
    resize,
    recur,
)
