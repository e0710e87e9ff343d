"""Operators that find, mark or rearrange positions."""

import numpy as np

from checks.case import Settings
from checks.tflite.elements import QUANTIZATION
from checks.tflite.model import Result, options
from checks.tflite.references import litert

INDEX = Result("int32")


def test_top_k(m, check):
    for dtype in ("float32", "int8", "uint8", "int16", "int32", "int64"):
        x = m.open((range(1, 3), range(9, 70)), dtype, QUANTIZATION.get(dtype))
        m.output(*m.op_many("TOPK_V2", [x, m.ints(9)], None, [Result(), INDEX]))
    m.output(*m.op_many("TOPK_V2", [x, m.feed(np.array(4, "int16"))], None, [Result(), Result("int16")]))
    check(m, litert)


def test_top_k_refuses_more_than_there_are(m, refused):
    m.output(*m.op_many("TOPK_V2", [m.input((3,)), m.ints(4)], None, [Result(), INDEX]))
    refused(m, "k is 4")


def test_one_hot(m, check):
    for index, axis, values in [
        ("int32", -1, np.float32([2, -1])),
        ("int64", 0, np.int8([5, 3])),
        ("int32", 1, [True, False]),
    ]:
        indices = m.open((range(1, 9), 3), index, values=lambda shape: m.rng.integers(-2, 6, shape))
        on, off = (m.constant(np.array(value)) for value in values)
        m.output(m.op("ONE_HOT", [indices, m.ints(4), on, off], options("OneHot", axis=axis), Result(on.dtype)))
    check(m, litert)


def test_reverse_sequence(m, check):
    for dtype, index, batch, time in [("float32", "int32", 0, 1), ("uint8", "int64", 2, 1), ("int16", "int32", 2, 0)]:
        x, lengths = m.open((3, range(3, 6), 3), dtype), m.feed(np.array([3, 0, 2], index))
        m.output(m.op("REVERSE_SEQUENCE", [x, lengths], options("ReverseSequence", seqDim=time, batchDim=batch)))
    check(m, litert)


def test_scatter_nd(m, check):
    rows = range(1, 30)
    for dtype, width in [("float32", 1), ("int32", 2), ("int8", 3), ("bool", 2)]:
        places = m.open((rows, 2, width), "int32", values=lambda shape: m.rng.integers(0, 3, shape))
        updates = m.open((rows, 2, *(3, 4, 5)[width:]), dtype)
        m.output(m.op("SCATTER_ND", [places, updates, m.ints([3, 4, 5])], None, Result(dtype)))
    check(m, litert)


def test_a_range_whose_step_is_data(m, check):
    for numbers in (np.int32([11, 2, -4]), np.float32([0.5, 3, 0.75])):
        m.output(m.op("RANGE", [m.feed(np.array(number)) for number in numbers]))
    check(m, litert, Settings(flags=["--bound=8"]))


def test_segments(m, check):
    rows = range(1, 9)
    for dtype, shape, rank in [("float32", (rows, 3), 1), ("int32", (rows, 2, 3), 2)]:
        x = m.open(shape, dtype, values=lambda shape: m.rng.integers(-4, 5, shape))
        numbers = m.open(shape[:rank], "int32", values=lambda shape: m.rng.integers(-1, 4, shape))
        for name in ("UNSORTED_SEGMENT_SUM", "UNSORTED_SEGMENT_PROD", "UNSORTED_SEGMENT_MAX", "UNSORTED_SEGMENT_MIN"):
            m.output(m.op(name, [x, numbers, m.ints(5)]))
    check(m, litert)


def test_a_product_of_segments_merges_open_axes(m, check):
    x = m.open((range(1, 4), range(1, 6), 2, 3))
    shape = m.op("SHAPE", [x], options("Shape", outType=2), INDEX)
    m.output(m.op("RESHAPE", [x, m.op("UNSORTED_SEGMENT_PROD", [shape, m.ints([0, 2, 2, 3]), m.ints(4)])]))
    m.output(m.op("RANK", [x], None, INDEX))
    check(m, litert)


def test_where(m, check):
    for dtype, shape in [("bool", (range(1, 9), 3)), ("float32", (range(1, 30),))]:
        x = m.open(shape, dtype, values=lambda shape: m.random(shape, "bool"))
        m.output(m.op("WHERE", [x], None, Result("int64")))
    check(m, litert)


def test_bucketize(m, check):
    for dtype in ("float32", "float64", "int32", "int64"):
        x = m.open((range(1, 9), 5), dtype, values=lambda shape: m.rng.integers(-8, 8, shape) / 2)
        m.output(m.op("BUCKETIZE", [x], options("Bucketize", boundaries=[-2, 0, 0, 1.5]), INDEX))
    check(m, litert)


def test_diagonals(m, check):
    for dtype, shape in [("float32", (4, 3)), ("int32", (3, 5))]:
        diagonals = m.open((range(1, 4), 3), dtype)
        m.output(m.op("MATRIX_SET_DIAG", [m.open((range(1, 4), *shape), dtype), diagonals]))
        m.output(m.op("MATRIX_DIAG", [m.open((2, range(1, 5)), dtype)]))
    check(m, litert)
