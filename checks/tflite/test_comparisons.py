"""Operators that compare, choose or convert."""

import numpy as np
import pytest

from checks.tflite.elements import NUMBERS, data, each
from checks.tflite.model import Quantization, Result, options

ORDERS = ("LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
EQUALITIES = ("EQUAL", "NOT_EQUAL")
SPECIAL = np.array([np.nan, -np.inf, -1, 0, 1, np.inf], np.float32)


@each("float32", "int32", "int64", "bool")
def test_comparisons(m, check, dtype):
    values = SPECIAL if dtype == "float32" else np.array([-3, 0, 2], np.int8).astype(dtype)
    x, y = m.feed(values), m.feed(values[:, None])
    m.output(*(m.op(name, [x, y], None, Result("bool")) for name in EQUALITIES + ORDERS * (dtype != "bool")))
    check(m)


@pytest.mark.parametrize("scales", [(0.5, 0.5), (0.02, 0.05), (0.001, 0.0007)])
@each("int8", "uint8")
def test_quantized_comparisons(m, check, dtype, scales):
    codes = np.arange(256).astype(dtype)
    x, y = m.feed(codes, Quantization(scales[0], 3)), m.feed(codes[::5, None].copy(), Quantization(scales[1], 20))
    m.output(*(m.op(name, [x, y], None, Result("bool")) for name in EQUALITIES + ORDERS))
    check(m)


def test_logic(m, check):
    x, y = m.feed(np.array([False, True])), m.feed(np.array([[False], [True]]))
    m.output(m.op("LOGICAL_AND", [x, y]), m.op("LOGICAL_OR", [x, y]), m.op("LOGICAL_NOT", [x]))
    check(m)


@each(*NUMBERS)
def test_maximum_and_minimum(m, check, dtype):
    x, y = data(m, (2, 1, 9), dtype), data(m, (3, 1), dtype)
    m.output(m.op("MAXIMUM", [x, y]), m.op("MINIMUM", [x, y]))
    check(m)


@each(*NUMBERS, "bool")
def test_select(m, check, dtype):
    x, y, row = (data(m, shape, dtype) for shape in ((4, 4), (4, 4), (1, 4)))
    like = Result(dtype, x.quantization)
    m.output(*(m.op("SELECT", [m.input(shape, "bool"), x, y], None, like) for shape in ((4, 4), (4,), ())))
    m.output(m.op("SELECT_V2", [m.input((2, 1, 4), "bool"), x, row], None, like))
    check(m)


@pytest.mark.parametrize(("index", "code"), [("int32", 2), ("int64", 4)])
@each("float32", "int8", "uint8", "int32", "bool")
def test_arg_max_and_arg_min(m, check, dtype, index, code):
    x = m.feed((m.random((3, 4, 20), "uint8") % 5).astype(dtype))
    for name, table in [("ARG_MAX", "ArgMax"), ("ARG_MIN", "ArgMin")]:
        m.output(*(m.op(name, [x, m.ints(axis)], options(table, outputType=code), Result(index)) for axis in (0, [-1])))
    check(m)


def test_arg_max_passes_over_nan_unless_it_is_first(m, check):
    x = m.feed(np.array([[np.nan, 1, 2], [1, np.nan, 2], [-np.inf, np.nan, -np.inf]], np.float32))
    m.output(m.op("ARG_MAX", [x, m.ints(1)], options("ArgMax", outputType=2), Result("int32")))
    check(m)


@each(*NUMBERS, "uint32", "bool")
def test_cast(m, check, dtype):
    x = m.feed(np.array([0, 0.4, 1, 2.5, 3.9, 100.7, 127]).astype(dtype))
    m.output(*(m.op("CAST", [x], None, Result(to)) for to in (*NUMBERS, "uint32", "bool")))
    check(m)
