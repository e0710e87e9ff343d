"""Convolutions, fully connected layers and pools."""

from typing import Any

import numpy as np
import pytest

from checks.tflite.model import Check, Model, Quantization, Result, Shape, Tensor, options
from checks.tflite.references import litert, micro

SAME, VALID = 0, 1
NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)
INT4 = 17
KINDS = ["float32", "float16", "int8", "channels", "int4", "uint8", "int16", "int16-wide"]
WINDOWS = [
    {"padding": SAME, "strideH": 1, "strideW": 1},
    {"padding": SAME, "strideH": 2, "strideW": 3, "fusedActivationFunction": RELU6},
    {"padding": VALID, "strideH": 2, "strideW": 1, "fusedActivationFunction": RELU_N1_TO_1},
]
DILATED = {"strideH": 1, "strideW": 2, "dilationHFactor": 3, "dilationWFactor": 2, "fusedActivationFunction": RELU}


def layer(m: Model, name: str, table: Any, kind: str, shapes: tuple[Shape, Shape], axis: int = 0) -> Tensor:
    """`shapes` are those of the input and the weights, whose `axis` runs over the result's channels."""
    shape, channels = shapes[1], shapes[1][axis]
    if kind.startswith("float"):
        weights = m.constant(m.random(shape, kind))
        if kind == "float16":
            weights = m.op("DEQUANTIZE", [weights], result=Result("float32", shape=shape))
        return m.op(name, [m.input(shapes[0]), weights, m.constant(m.random((channels,)))], table)

    dtype, scale, zero = {"uint8": ("uint8", 0.03, 120)}.get(kind, ("int8", 0.03, -7))
    if kind.startswith("int16"):
        dtype, scale, zero = "int16", 1e-4, 0
    scales = np.array([0.2 if kind == "int4" else 0.011]) / np.sqrt(np.prod(shape) / channels)
    if kind in ("channels", "int16-wide"):
        scales = scales * m.rng.uniform(0.1, 2, channels)
    codes = m.random(shape, "uint8" if kind == "uint8" else "int8")
    weights = m.constant(codes, Quantization(scales, 131 if kind == "uint8" else 0, axis))
    if kind == "int4":
        weights.table.type = INT4
        m.file.buffers[-1].data = m.file.buffers[-1].data[: (codes.size + 1) // 2]
    bias = m.random((channels,), "int64" if kind == "int16-wide" else "int32") // 16
    inputs = [m.input(shapes[0], dtype, Quantization(scale, zero)), weights]
    inputs.append(m.constant(bias, Quantization(scales * scale)))
    return m.op(name, inputs, table, Result(dtype, Quantization(scale * 1.3, zero // 2)))


@pytest.mark.parametrize("window", [*WINDOWS, DILATED])
@pytest.mark.parametrize("kind", KINDS)
def test_conv_2d(m: Model, check: Check, kind: str, window: dict[str, int]) -> None:
    m.output(layer(m, "CONV_2D", options("Conv2D", **window), kind, ((2, 9, 10, 5), (19, 3, 2, 5))))
    check(m)


@pytest.mark.parametrize("kind", ["float32", "channels"])
def test_conv_2d_in_groups(m: Model, check: Check, kind: str) -> None:
    m.output(layer(m, "CONV_2D", options("Conv2D", **WINDOWS[0]), kind, ((1, 5, 6, 6), (8, 3, 3, 3))))
    check(m)


@pytest.mark.parametrize(("window", "multiplier"), [*zip(WINDOWS, (1, 1, 3), strict=True), (DILATED, 2)])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "int16"])
def test_depthwise_conv_2d(m: Model, check: Check, kind: str, window: dict[str, int], multiplier: int) -> None:
    table = options("DepthwiseConv2D", depthMultiplier=multiplier, **window)
    m.output(layer(m, "DEPTHWISE_CONV_2D", table, kind, ((2, 9, 10, 18), (1, 3, 2, 18 * multiplier)), axis=3))
    check(m)


@pytest.mark.parametrize(
    ("shape", "fields"),
    [((1, 30), {}), ((4, 5, 6), {"fusedActivationFunction": RELU}), ((2, 7, 30), {"keepNumDims": True})],
)
@pytest.mark.parametrize("kind", KINDS)
def test_fully_connected(m: Model, check: Check, kind: str, shape: Shape, fields: dict[str, int]) -> None:
    m.output(layer(m, "FULLY_CONNECTED", options("FullyConnected", **fields), kind, (shape, (37, 30))))
    check(m)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("name", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"])
def test_layers_without_a_bias(m: Model, check: Check, name: str, dtype: str) -> None:
    table, weights, result = {
        "CONV_2D": (options("Conv2D", **WINDOWS[0]), (8, 1, 1, 8), (1, 20, 20, 8)),
        "DEPTHWISE_CONV_2D": (
            options("DepthwiseConv2D", depthMultiplier=1, **WINDOWS[0]),
            (1, 1, 1, 8),
            (1, 20, 20, 8),
        ),
        "FULLY_CONNECTED": (options("FullyConnected"), (8, 8), (400, 8)),
    }[name]
    x = m.input((1, 20, 20, 8), dtype, Quantization(0.1))
    filters = m.constant(m.random(weights, "int8"), Quantization(0.003))
    m.output(m.op(name, [x, filters], table, Result(shape=result)))
    check(m, micro)


@pytest.mark.parametrize("activation", [NONE, RELU])
def test_ties_at_every_shift(m: Model, check: Check, activation: int) -> None:
    """The channels shift left, not at all, and right by up to more bits than there are."""
    scales = np.array([4, 1.5, 0.75, 0.5, 0.25, 0.375, 0.125, 2**-5, 2**-24, 2**-31, 2**-32, 2**-40])
    bias = np.where(scales < 2**-20, np.resize([2**31 - 200, 200 - 2**31], 12), 0).astype(np.int32)
    x = m.feed(np.arange(-128, 128, dtype=np.int8).reshape(1, 16, 16, 1), Quantization(1))
    inputs = [
        x,
        m.constant(np.ones((12, 1, 1, 1), np.int8), Quantization(scales)),
        m.constant(bias, Quantization(scales)),
    ]
    table = options("Conv2D", fusedActivationFunction=activation, **WINDOWS[0])
    m.output(m.op("CONV_2D", inputs, table, Result("int8", Quantization(1, -9))))
    check(m, micro)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_hybrid_weights(m: Model, check: Check, dtype: str) -> None:
    """LiteRT quantizes the input as it runs, which changes nothing in whole numbers that reach 127."""
    x = m.random((3, 16), "int8").clip(-127).astype(np.float32)
    x[:, 0] = 127
    weights = m.constant(m.random((5, 16), dtype), Quantization(0.01))
    m.output(m.op("FULLY_CONNECTED", [m.feed(x), weights, m.constant(m.random((5,)))], options("FullyConnected")))
    check(m, litert)


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int16"])
@pytest.mark.parametrize("name", ["AVERAGE_POOL_2D", "MAX_POOL_2D"])
def test_pools(m: Model, check: Check, name: str, dtype: str, window: dict[str, int]) -> None:
    scales = {"int8": Quantization(0.07, -5), "uint8": Quantization(0.07, 120), "int16": Quantization(3e-4)}
    x = m.input((2, 19, 20, 18), dtype, scales.get(dtype))
    for height, width in (2, 3), (17, 18):
        m.output(m.op(name, [x], options("Pool2D", filterHeight=height, filterWidth=width, **window)))
    check(m)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"strideH": 0}, "stride must be positive"),
        ({"fusedActivationFunction": TANH}, "TANH is not supported"),
        ({"padding": VALID, "dilationHFactor": 5}, "too small for a window"),
    ],
)
def test_bad_options_are_refused(m: Model, refused: Check, fields: dict[str, int], cause: str) -> None:
    table = options("Conv2D", **(WINDOWS[0] | fields))
    m.output(layer(m, "CONV_2D", table, "int8", ((1, 4, 4, 2), (3, 2, 2, 2))))
    refused(m, cause)
