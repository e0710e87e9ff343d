"""Operators that combine the elements along axes."""

import numpy as np
import pytest

from checks.tflite.elements import data, each
from checks.tflite.model import Quantization, Result, options
from checks.tflite.references import optimized

AXES = ([1, 2], [-1], [0, 3, 0], [0, 1, 2, 3])
OTHER = {"int8": Quantization(0.11, 5), "uint8": Quantization(0.11, 131), "int16": Quantization(0.007)}


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("name", ["MEAN", "SUM"])
@each("float32", "int8", "uint8", "int16")
def test_mean_and_sum(m, check, dtype, name, keep):
    x, table = data(m, (2, 5, 7, 19), dtype), options("Reducer", keepDims=keep)
    for result in (Result(), Result(dtype, OTHER.get(dtype))):
        m.output(*(m.op(name, [x, m.ints(axes)], table, result) for axes in AXES))
    check(m)


@pytest.mark.parametrize("name", ["REDUCE_MAX", "REDUCE_MIN"])
@each("float32", "int8", "uint8", "int16", "int32")
def test_extremes(m, check, dtype, name):
    x = data(m, (2, 5, 7, 3), dtype)
    m.output(*(m.op(name, [x, m.ints(axes)], options("Reducer", keepDims=len(axes) > 1)) for axes in AXES))
    check(m)


@pytest.mark.parametrize("name", ["SUM", "REDUCE_PROD"])
@each("float32", "int32")
def test_plain_sums_and_products(m, check, dtype, name):
    m.output(m.op(name, [data(m, (6, 2), dtype), m.ints([1])], options("Reducer")))
    check(m)


@pytest.mark.parametrize("name", ["REDUCE_ALL", "REDUCE_ANY"])
def test_logical_reductions(m, check, name):
    m.output(m.op(name, [data(m, (40, 3), "bool"), m.ints([1])], options("Reducer")))
    check(m)


@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
@each("float32", "int8", "int32")
def test_cumsum(m, check, dtype, exclusive, reverse):
    x, table = data(m, (3, 6, 5), dtype), options("Cumsum", exclusive=exclusive, reverse=reverse)
    result = Result(dtype, Quantization(0.9, 3) if dtype == "int8" else None, (3, 6, 5))
    m.output(*(m.op("CUMSUM", [x, m.ints(axis)], table, result) for axis in (1, -1)))
    check(m)


@each("float32", "int8", "uint8")
def test_l2_normalization(m, check, dtype):
    result = Result(dtype, None if dtype == "float32" else Quantization(1 / 128, 128 * (dtype == "uint8")))
    x = data(m, (1,), dtype)
    zero = x.quantization.zero if x.quantization else 0
    small = m.feed((m.rng.integers(-1, 2, (60, 3)) + zero).astype(dtype), x.quantization)
    for rows in (x, small, data(m, (200, 2), dtype), data(m, (2, 30, 70), dtype)):
        m.output(m.op("L2_NORMALIZATION", [rows], options("L2Norm"), result))
    check(m)


@each("float32", "int8")
def test_log_softmax(m, check, dtype):
    result = Result(dtype, Quantization(1 / 16, 127) if dtype == "int8" else None)
    for scale, depth in [(0.01, 300), (0.06, 10), (0.11, 2), (0.3, 33), (1.7, 5)]:
        x = m.input((200, depth), dtype, Quantization(scale, 9) if dtype == "int8" else None)
        m.output(m.op("LOG_SOFTMAX", [x], options("LogSoftmax"), result))
    check(m)


def test_an_axis_out_of_range_is_refused(m, refused):
    m.output(m.op("SUM", [m.feed(np.ones(3, "float32")), m.ints([1])], options("Reducer"), Result(shape=())))
    refused(m, "axis")


def test_a_mean_of_large_integers_does_not_wrap(m, check):
    m.output(m.op("MEAN", [m.feed(np.full((2, 4), 1 << 30, np.int32)), m.ints([1])], options("Reducer")))
    check(m)


def test_local_response_normalization(m, check):
    x = m.open((range(1, 3), 2, range(1, 5), 7))
    for radius, beta in [(0, 0.5), (2, 0.75), (40, 1)]:
        table = options("LocalResponseNormalization", radius=radius, bias=1.5, alpha=0.3, beta=beta)
        m.output(m.op("LOCAL_RESPONSE_NORMALIZATION", [x], table))
    check(m, optimized)
