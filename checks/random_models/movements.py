"""Recipes that move elements and compute none."""

import math

import numpy as np
from onnx import TensorProto

from checks.random_models.elements import exact
from checks.random_models.grower import Grower, Value, require


def with_axes(
    g: Grower, kind: str, x: Value, axes: list[int], since: int, is_exact: bool, keepdims: int | None = None
) -> Value:
    """An operator whose axes became an input in the opset `since`."""
    if g.opset >= since:
        return g.op(kind, x, g.const(axes), keepdims=keepdims, exact=is_exact)
    return g.op(kind, x, axes=axes, keepdims=keepdims, exact=is_exact)


def at_least(g: Grower, x: Value, rank: int) -> Value:
    while x.rank < rank:
        x = with_axes(g, "Unsqueeze", x, [g.below(x.rank + 1)], 13, True)
    return x


def transpose(g: Grower, x: Value) -> Value:
    require(x.rank)
    return g.op("Transpose", x, perm=g.rng.permutation(x.rank).tolist() if g.below(5) else None, exact=True)


def reshape(g: Grower, x: Value) -> Value:
    if g.below(4) == 0:
        return g.op("Flatten", x, axis=g.axis(x), exact=True)
    if g.below(4) == 0:
        return with_axes(g, "Squeeze", x, [g.pick([axis for axis in range(x.rank) if x.shape[axis] == 1])], 13, True)
    kept = g.below(x.rank)
    rest = math.prod(x.shape[kept:])
    factor = g.pick([n for n in range(1, 40) if rest % n == 0])
    head = g.op("Slice", g.op("Shape", x), g.const([0]), g.const([kept])) if kept and g.flip() else None
    shape = g.op("Concat", head, g.const([-1, factor]), axis=0) if head else g.const([0] * kept + [factor, -1])
    return Value((y := g.op("Reshape", x, shape)).name, y.array, x.is_exact)


def slices(g: Grower, x: Value) -> Value:
    axis, step = g.axis(x), g.pick((1, 1, 2, 3, -1, -2))
    ends = sorted(g.pick((g.below(x.shape[axis] + 2), g.below(x.shape[axis]), 10**10)) for _ in range(2))[
        :: np.sign(step)
    ]
    start, end = (end - x.shape[axis] if end < x.shape[axis] and g.flip() else end for end in ends)
    return g.op("Slice", x, *(g.const([n]) for n in (start, end, axis, step)), exact=True)


def split(g: Grower, x: Value) -> Value:
    axis = g.axis(x)
    sizes = [first := 1 + g.below(x.shape[axis] - 1), x.shape[axis] - first]
    if g.opset < 13:
        return g.pick(g.many("Split", [x], 2, True, axis=axis, split=sizes))
    if g.opset >= 18 and g.flip():
        return g.pick(g.many("Split", [x], 3, True, axis=axis, num_outputs=3))
    return g.pick(g.many("Split", [x, g.const(sizes)], 2, True, axis=axis))


def concat(g: Grower, x: Value) -> Value:
    parts = [x, *(g.pick([value for value in (*g.values, x) if value.shape == x.shape]) for _ in range(1 + g.flip()))]
    return g.op("Concat", *parts, axis=g.axis(x), exact=True)


def pad(g: Grower, x: Value) -> Value:
    mode = g.pick(("constant", "reflect", "edge", "wrap" if g.opset >= 19 else "edge"))
    pads = [min(g.pick((0, 0, 1, 2, -(mode == "constant"))), extent - 1) for extent in x.shape * 2]
    fill = g.given(0.5, np.float32) if mode == "constant" and g.flip() else None
    return g.op("Pad", x, g.const(pads), fill, mode=mode, exact=True)


def repeat(g: Grower, x: Value) -> Value:
    if g.flip():
        return g.op("Tile", x, g.const([g.pick((1, 1, 2, 3)) for _ in x.shape]), exact=True)
    return g.op(
        "Expand", x, g.const([2] * g.flip() + [g.size() if extent == 1 else 1 for extent in x.shape]), exact=True
    )


def gather(g: Grower, x: Value) -> Value:
    axis, kind = g.axis(x), g.pick(("Gather", "GatherElements", "GatherND"))
    if kind == "GatherND":
        return g.op(
            kind, x, g.given([[g.below(n) for n in x.shape[: axis % x.rank + 1]] for _ in range(3)]), exact=True
        )
    shape = g.pick(((), (4,), (2, 3))) if kind == "Gather" else tuple(1 + g.below(n) for n in x.shape)
    indices = g.given(g.rng.integers(-x.shape[axis], x.shape[axis], shape), g.pick((np.int32, np.int64)))
    return g.op(kind, x, indices, axis=axis, exact=True)


def scatter(g: Grower, x: Value) -> Value:
    axis = g.axis(x)
    reduction = g.pick((None, "add", "mul", "max")) if g.opset >= 18 else None
    if g.flip():
        rows = g.rng.permutation(x.shape[0])[:3, None]
        return g.op("ScatterND", x, g.given(rows), g.weight(len(rows), *x.shape[1:]), reduction=reduction)
    distinct = g.rng.random(x.shape).argsort(axis).take(range(1 + g.below(x.shape[axis])), axis)
    return g.op("ScatterElements", x, g.given(distinct), g.weight(*distinct.shape), axis=axis, reduction=reduction)


def blocks(g: Grower, x: Value) -> Value:
    x = at_least(g, x, 4)
    if x.shape[1] % 4 == 0:
        return g.op("DepthToSpace", x, blocksize=2, mode=g.pick(("DCR", "CRD")), exact=True)
    return g.op("SpaceToDepth", x, blocksize=2, exact=True)


def triangle(g: Grower, x: Value) -> Value:
    return g.op("Trilu", at_least(g, x, 2), g.given(g.below(7) - 3), upper=g.flip(), exact=True)


def rank(g: Grower, x: Value) -> Value:
    x = exact(g, x)
    axis = g.axis(x)
    if g.flip():
        y = g.op(
            g.pick(("ArgMax", "ArgMin")),
            x,
            axis=axis,
            keepdims=g.flip(),
            select_last_index=g.pick((None, 1)),
            exact=True,
        )
    else:
        y = g.pick(g.many("TopK", [x, g.const([1 + g.below(x.shape[axis])])], 2, True, axis=axis, largest=g.flip()))
    return g.op("Cast", y, to=TensorProto.FLOAT, exact=True)


RECIPES = (
    transpose,
    transpose,
    reshape,
    reshape,
    slices,
    split,
    concat,
    pad,
    repeat,
    gather,
    scatter,
    blocks,
    triangle,
    rank,
)
