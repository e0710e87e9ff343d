"""Functions of one tensor, element by element. A quantized input takes every value of its type."""

import numpy as np
import pytest

from checks.tflite.elements import each
from checks.tflite.model import Model, Quantization, Result, Tensor, options
from checks.tflite.references import litert

RANGES = (0.7, 5.3, 16.0, 47.1, 300.0)


def spanning(dtype: str, width: float, zero: int = 0) -> Quantization | None:
    """The quantization whose codes cover `width`, with a zero point this far from the middle."""
    if dtype == "int16":
        return Quantization(width / 65536)
    return None if dtype == "float32" else Quantization(width / 256, zero + 128 * (dtype == "uint8"))


def sweep(m: Model, dtype: str, width: float, zero: int = 0) -> Tensor:
    if dtype == "float32":
        return m.feed(np.linspace(-width / 2, width / 2, 257, dtype=dtype))
    return m.feed(np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).astype(dtype), spanning(dtype, width, zero))


def apply(m: Model, name: str, dtype: str, table: object = None) -> None:
    for width in RANGES:
        x = sweep(m, dtype, width, 11)
        m.output(*(m.op(name, [x], table, Result(dtype, spanning(dtype, width * k, -40))) for k in (0.61, 1.3)))


@pytest.mark.parametrize("name", ["RELU", "RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH"])
@each("float32", "int8", "uint8")
def test_rectifiers(m, check, name, dtype):
    apply(m, name, dtype)
    check(m)


@pytest.mark.parametrize("name", ["RELU", "ABS"])
def test_int16_rectifiers(m, check, name):
    apply(m, name, "int16")
    check(m)


@each("float32", "int8", "uint8", "int16")
def test_relu6(m, check, dtype):
    m.output(*(m.op("RELU6", [sweep(m, dtype, width, -9)]) for width in RANGES))
    check(m)


@each("int8", "uint8", "int16")
def test_relu6_to_another_scale(m, check, dtype):
    apply(m, "RELU6", dtype)
    check(m, litert)


@pytest.mark.parametrize("alpha", [0.2, 1.7])
@each("float32", "int8", "uint8", "int16")
def test_leaky_relu(m, check, dtype, alpha):
    apply(m, "LEAKY_RELU", dtype, options("LeakyRelu", alpha=alpha))
    check(m)


@each("float32", "int8", "uint8")
def test_prelu(m, check, dtype):
    x = m.input((2, 9, 7, 5), dtype, spanning(dtype, 9, 13))
    for shape in [(1, 1, 5), (9, 7, 5), (1,)]:
        slope = m.constant(m.random(shape, dtype), spanning(dtype, 2.3, -20))
        m.output(m.op("PRELU", [x, slope], None, Result(dtype, spanning(dtype, 7, -5))))
    check(m)


@pytest.mark.parametrize(("name", "width", "zero"), [("LOGISTIC", 1, -128), ("TANH", 2, 0)])
@each("float32", "int8", "uint8", "int16")
def test_sigmoids(m, check, dtype, name, width, zero):
    result = Result(dtype, spanning(dtype, 2 if dtype == "int16" else width, zero))
    widths = [*RANGES, 32, *m.rng.uniform(1, 40, 3 if dtype == "int16" else 30)]
    m.output(*(m.op(name, [sweep(m, dtype, width, 21)], None, result) for width in widths))
    check(m)


@pytest.mark.parametrize("name", ["ELU", "ABS"])
@each("float32", "int8")
def test_elu_and_abs(m, check, name, dtype):
    apply(m, name, dtype)
    check(m)


@pytest.mark.parametrize("approximate", [False, True])
@each("float32", "int8", "uint8")
def test_gelu(m, check, dtype, approximate):
    apply(m, "GELU", dtype, options("Gelu", approximate=approximate))
    check(m)


@pytest.mark.parametrize("name", ["NEG", "SQUARE", "EXP", "SIN", "COS", "FLOOR", "CEIL", "ROUND"])
def test_float_functions(m, check, name):
    m.output(m.op(name, [sweep(m, "float32", 32)]))
    check(m)


def test_sign(m, check):
    for values in (np.float32([np.nan, -np.inf, -2, 0, 1e-30]), np.float64([-3, 0, 2]), np.int32([-7, 0, 9])):
        m.output(m.op("SIGN", [m.feed(values)]))
    check(m, litert)


def test_int8_exp(m, check):
    m.output(m.op("EXP", [sweep(m, "int8", 7, 30)], None, Result("int8", spanning("int8", 12, -128))))
    check(m)


@pytest.mark.parametrize("name", ["SQRT", "RSQRT", "LOG"])
@each("float32", "int8")
def test_functions_of_positive_numbers(m, check, name, dtype):
    for width in RANGES:
        x = m.feed(np.geomspace(1e-3, width, dtype=dtype)) if dtype == "float32" else sweep(m, dtype, width, -128)
        m.output(m.op(name, [x], None, Result(dtype, spanning(dtype, 5.1, -100))))
    check(m)


def test_a_type_without_a_reference_is_refused(m, refused):
    m.output(m.op("SIN", [sweep(m, "int8", 4)], None, Result(shape=(256,))))
    refused(m, "SIN.*i8")
