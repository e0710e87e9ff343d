"""Divisions, powers and sums of many tensors."""

import numpy as np
import pytest

from checks.case import Array
from checks.tflite.elements import QUANTIZATION, data, each
from checks.tflite.model import Quantization, Result, options


def halved(x: Array) -> Array:
    """Keeps the square of a difference within 32 bits."""
    return x // 2 if x.dtype == np.int32 else x


@each("float32", "int8", "int16", "int32")
def test_squared_difference(m, check, dtype):
    second = {"int8": Quantization(0.17, 20), "int16": Quantization(0.007)}.get(dtype)
    result = Result(dtype, {"int8": Quantization(7.3, -128), "int16": Quantization(5.1)}.get(dtype), (4, 30, 9))
    x = m.feed(halved(m.random((4, 30, 9), dtype)), QUANTIZATION.get(dtype))
    for shape in [(4, 30, 9), (4, 1, 9)]:
        y = m.feed(halved(m.random(shape, dtype)), second)
        m.output(m.op("SQUARED_DIFFERENCE", [x, y], None, result))
    check(m)


@pytest.mark.parametrize("name", ["DIV", "FLOOR_DIV", "FLOOR_MOD"])
@each("float32", "int32")
def test_divisions(m, check, name, dtype):
    x = m.feed(np.arange(-20, 21, dtype=dtype)[:, None])
    divisors = np.array([-7.5, -3, -1, 1, 2.25, 5]).astype(dtype)
    m.output(m.op(name, [x, m.feed(divisors)], options("Div") if name == "DIV" else None))
    check(m)


@pytest.mark.parametrize("activation", [0, 3])
@each("int8", "uint8")
def test_quantized_division_of_every_pair(m, check, dtype, activation):
    codes, middle = np.arange(256).astype(dtype), 128 * (dtype == "uint8")
    x = m.feed(codes[:, None], Quantization(0.21, middle + 3))
    y = m.feed(codes[codes != middle - 9], Quantization(0.13, middle - 9))
    table = options("Div", fusedActivationFunction=activation)
    # With a coarser output the reference shifts the least quotients by more than 31 bits, which is undefined.
    m.output(m.op("DIV", [x, y], table, Result(dtype, Quantization(0.02, middle - 20))))
    check(m)


def test_pow(m, check):
    m.output(m.op("POW", [m.feed(np.abs(m.random((5, 7)))), data(m, (7,))]))
    check(m)


@each("float32", "int8", "int32")
def test_add_n(m, check, dtype):
    result = Result(dtype, Quantization(0.6, 4) if dtype == "int8" else None, (6, 50))
    m.output(m.op("ADD_N", [data(m, (6, 50), dtype) for _ in range(4)], None, result))
    check(m)
