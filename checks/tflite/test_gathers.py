"""Operators whose indices are data."""

import numpy as np

from checks.tflite.elements import NUMBERS, data, each
from checks.tflite.model import Quantization, Result, options


def indices(m, values):
    return m.feed(np.array(values, np.int32))


@each(*NUMBERS, "bool")
def test_gather(m, check, dtype):
    x, listed = data(m, (2, 3, 4, 2), dtype), indices(m, [[1, 0, 1], [0, 0, 1]])
    for axis, batch in [(0, 0), (-1, 0), (1, 1), (2, 1), (2, -1)]:
        m.output(m.op("GATHER", [x, listed], options("Gather", axis=axis, batchDims=batch)))
    m.output(m.op("GATHER", [x, m.ints(2)], options("Gather", axis=1)))
    check(m)


@each(*NUMBERS, "bool")
def test_gather_nd(m, check, dtype):
    x = data(m, (2, 3, 4), dtype)
    m.output(*(m.op("GATHER_ND", [x, indices(m, rows)]) for rows in ([[1], [0]], [[[1, 2]], [[0, 1]]], [[1, 2, 3]])))
    check(m)


@each("float32", "int8")
def test_embedding_lookup(m, check, dtype):
    table = data(m, (5, 2, 3), dtype)
    m.output(m.op("EMBEDDING_LOOKUP", [indices(m, [4, 0, 4]), table], None, Result(dtype, table.quantization)))
    check(m)


@each("int8", "uint8")
def test_embedding_lookup_dequantizes(m, check, dtype):
    table = m.constant(m.random((5, 4), dtype), Quantization(0.3))
    m.output(m.op("EMBEDDING_LOOKUP", [indices(m, [4, 0, 2]), table], None, Result("float32")))
    check(m)


@each("float32", "int8", "int16", "int32", "int64", "bool")
def test_dynamic_update_slice(m, check, dtype):
    x, update = data(m, (4, 5), dtype), data(m, (2, 3), dtype)
    m.output(*(m.op("DYNAMIC_UPDATE_SLICE", [x, update, indices(m, start)]) for start in ([1, 1], [-3, 9])))
    check(m)
