"""Operators that change a shape, report one, or fill one."""

import numpy as np
import pytest

from checks.tflite.elements import NUMBERS, data, each
from checks.tflite.model import Quantization, Result, options
from checks.tflite.references import litert


@each(*NUMBERS, "bool")
def test_squeeze_and_expand_dims(m, check, dtype):
    x = data(m, (1, 3, 1, 2, 1), dtype)
    m.output(*(m.op("SQUEEZE", [x], options("Squeeze", squeezeDims=axes)) for axes in ([], [2], [-1, 0, 0])))
    y = data(m, (3, 2), dtype)
    m.output(*(m.op("EXPAND_DIMS", [y, m.ints(axis)]) for axis in (0, [1], -1)))
    check(m)


@each(*NUMBERS, "bool")
def test_transpose(m, check, dtype):
    x = data(m, (2, 3, 4, 5), dtype)
    m.output(*(m.op("TRANSPOSE", [x, m.ints(order)]) for order in ([0, 3, 1, 2], [3, 2, 1, 0])))
    check(m)


@each("int32", "int64")
def test_shape(m, check, dtype):
    table = options("Shape", outType={"int32": 2, "int64": 4}[dtype])
    m.output(m.op("SHAPE", [data(m, (2, 3, 4))], table, Result(dtype)))
    check(m, litert if dtype == "int64" else None)


def test_shape_arithmetic_decides_a_reshape(m, check):
    x = data(m, (2, 3, 4))
    shape = m.op("SHAPE", [x], options("Shape", outType=2), Result("int32"))
    batch = m.op("STRIDED_SLICE", [shape, *map(m.ints, ([0], [1], [1]))], options("StridedSlice", shrinkAxisMask=1))
    m.output(m.op("RESHAPE", [x, m.op("PACK", [batch, m.ints(-1)], options("Pack", valuesCount=2))]))
    check(m)


@each("float32", "int8", "int16", "int32", "int64", "bool")
def test_fill(m, check, dtype):
    value = data(m, (), dtype)
    m.output(m.op("FILL", [m.ints([2, 3]), value], None, Result(dtype, value.quantization)))
    check(m)


@each("float32", "int8", "int32", "int64")
def test_zeros_like(m, check, dtype):
    m.output(m.op("ZEROS_LIKE", [data(m, (2, 3), dtype)], None, Result(shape=(2, 3))))
    check(m)


@each(*NUMBERS, "bool")
def test_broadcast_to_and_tile(m, check, dtype):
    x = data(m, (3, 1, 2), dtype)
    m.output(m.op("BROADCAST_TO", [x, m.ints([2, 3, 4, 2])]))
    if dtype != "int16":
        m.output(m.op("TILE", [x, m.ints([2, 3, 1])]))
    check(m)


@each("int32", "int64")
def test_broadcast_args(m, check, dtype):
    known = m.constant(np.array([1, 4, 0], dtype))
    m.output(m.op("BROADCAST_ARGS", [m.feed(np.array([2, 3, 1, 1], dtype)), known]))
    check(m)


@each(*NUMBERS, "bool")
def test_concatenation(m, check, dtype):
    parts = [data(m, (2, 3, depth), dtype) for depth in (1, 4, 2)]
    m.output(m.op("CONCATENATION", parts, options("Concatenation", axis=-1)))
    m.output(m.op("CONCATENATION", [parts[1], parts[1]], options("Concatenation", axis=0)))
    check(m)


def test_concatenation_rescales_uint8(m, check):
    codes = np.arange(256, dtype=np.uint8)
    parts = [m.feed(codes, Quantization(*q)) for q in ((0.1, 3), (0.05, 128), (0.2, 100), (0.37, 90))]
    m.output(m.op("CONCATENATION", parts, options("Concatenation"), Result("uint8", Quantization(0.2, 100))))
    check(m)


def test_concatenation_of_unlike_int8_is_refused(m, refused):
    parts = [m.input((9,), "int8", Quantization(*q)) for q in ((0.1, 3), (0.05, -8))]
    m.output(m.op("CONCATENATION", parts, options("Concatenation"), Result(shape=(18,))))
    refused(m, "differ in scale")


@each(*NUMBERS)
def test_pack(m, check, dtype):
    parts = [data(m, (2, 4), dtype) for _ in range(3)]
    m.output(*(m.op("PACK", parts, options("Pack", valuesCount=3, axis=axis)) for axis in (0, 1, -1)))
    check(m)


@each("float32", "int8", "uint8", "int16", "int32", "bool")
def test_unpack(m, check, dtype):
    m.output(*m.op_many("UNPACK", [data(m, (2, 3, 4), dtype)], options("Unpack", num=3, axis=-2), [Result()] * 3))
    check(m)


@each(*NUMBERS)
def test_split(m, check, dtype):
    x = data(m, (2, 6, 4), dtype)
    like = Result(dtype, x.quantization)
    m.output(*m.op_many("SPLIT", [m.ints(-2), x], options("Split", numSplits=3), [like] * 3))
    m.output(*m.op_many("SPLIT_V", [x, m.ints([1, -1, 2]), m.ints(1)], options("SplitV", numSplits=3), [like] * 3))
    check(m)


@pytest.mark.parametrize("sizes", [[1, 2], [-1, -1], [7, -1], [2**31 - 1, 2**31 - 1]])
def test_a_split_must_add_up(m, refused, sizes):
    inputs = [data(m, (6,)), m.ints(sizes), m.ints(0)]
    m.output(*m.op_many("SPLIT_V", inputs, options("SplitV", numSplits=2), [Result(shape=(3,))] * 2))
    refused(m, "do not add up")


@pytest.mark.parametrize(
    ("dtype", "numbers"),
    [("int32", (2, 9, 3)), ("int64", (4, -3, -2)), ("int32", (1, 1, 1)), ("float32", (0.5, 2, 0.4))],
)
def test_range(m, check, dtype, numbers):
    counted = m.op("RANGE", [m.constant(np.array(number, dtype)) for number in numbers])
    m.output(m.op("ADD", [counted, m.input((1,), dtype)], options("Add")))
    check(m, litert)
