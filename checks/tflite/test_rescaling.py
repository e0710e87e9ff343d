"""Sums, products, softmax, and conversions between scales."""

import numpy as np
import pytest

from checks.tflite.model import Check, Model, Quantization, Result, Shape, options
from checks.tflite.references import litert


def quantization(dtype: str, scale: float, zero: int) -> Quantization | None:
    """The same range of real numbers in each type, given as for int8."""
    by_type = {"int8": (scale, zero), "uint8": (scale, zero + 128), "int16": (scale / 256, 0)}
    return Quantization(*by_type[dtype]) if dtype in by_type else None


@pytest.mark.parametrize(("shape", "activation"), [((2, 9, 7, 20), 0), ((20,), 1), ((2, 1, 7, 1), 2), ((), 3)])
@pytest.mark.parametrize("dtype", ["float32", "int32", "int8", "uint8", "int16"])
@pytest.mark.parametrize("name", ["ADD", "SUB", "MUL"])
def test_arithmetic(m: Model, check: Check, name: str, dtype: str, shape: Shape, activation: int) -> None:
    x = m.input((2, 9, 7, 20), dtype, quantization(dtype, 0.031, 5))
    y = m.input(shape, dtype, quantization(dtype, 0.017, -20))
    table = options(name.title(), fusedActivationFunction=activation)
    result = Result(dtype, quantization(dtype, 0.043, -11))
    m.output(m.op(name, [x, y], table, result), m.op(name, [y, x], table, result))
    # TensorFlow Lite Micro's ADD of int32 forgets the activation.
    check(m, litert if (name, dtype) == ("ADD", "int32") else None)


@pytest.mark.parametrize("beta", [1, 0.3])
def test_softmax_of_floats(m: Model, check: Check, beta: float) -> None:
    m.output(m.op("SOFTMAX", [m.input((2, 3, 21))], options("Softmax", beta=beta)))
    check(m)


@pytest.mark.parametrize(("scale", "beta"), [(0.002, 1), (0.0625, 1), (0.17, 0.6), (1.3, 1), (9, 1), (40, 1)])
@pytest.mark.parametrize(
    ("dtype", "result"),
    [
        ("int8", Result("int8", Quantization(2**-8, -128))),
        ("int8", Result("int16", Quantization(2**-16, -32768))),
        ("uint8", Result("uint8", Quantization(2**-8))),
        ("int16", Result("int16", Quantization(2**-15))),
    ],
)
def test_softmax_of_integers(m: Model, check: Check, dtype: str, result: Result, scale: float, beta: float) -> None:
    for shape in (3, 1), (500, 2), (2, 100, 12), (8, 300):
        x = m.input(shape, dtype, quantization(dtype, scale, 14))
        m.output(m.op("SOFTMAX", [x], options("Softmax", beta=beta), result))
    check(m)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_quantize_and_dequantize(m: Model, check: Check, dtype: str) -> None:
    ties = np.arange(-300, 300, dtype=np.float32) / 2
    x = m.feed(np.concatenate([ties, np.nextafter(ties, np.float32(0)), m.random((99,)) * 1e5]))
    for scale in 1, 0.37:
        codes = m.op("QUANTIZE", [x], result=Result(dtype, quantization(dtype, scale, -3)))
        m.output(codes, m.op("DEQUANTIZE", [codes], result=Result("float32")))
    check(m)


@pytest.mark.parametrize("scale", [0.013, 0.1, 0.4, 0.77])
@pytest.mark.parametrize(
    "types", ["int8 int8", "int8 uint8", "uint8 int8", "uint8 uint8", "int8 int16", "int16 int8", "int16 int16"]
)
def test_requantize(m: Model, check: Check, types: str, scale: float) -> None:
    source, target = types.split()
    x = m.input((2000,), source, quantization(source, 0.1, 9))
    m.output(m.op("QUANTIZE", [x], result=Result(target, quantization(target, scale, -4))))
    check(m)


def test_reshape(m: Model, check: Check) -> None:
    x = m.input((2, 3, 4), "int8", Quantization(0.5))
    m.output(m.op("RESHAPE", [x, m.ints([4, -1])]), m.op("RESHAPE", [x], options("Reshape", newShape=[-1, 2, 2])))
    check(m)


def test_reshape_to_another_size_is_refused(m: Model, refused: Check) -> None:
    m.output(m.op("RESHAPE", [m.input((2, 3)), m.ints([4, -1])]))
    refused(m, "cannot reshape")
