"""Functions of 16-bit activations, bit for bit."""

import numpy as np
import pytest

from checks.tflite.elements import each
from checks.tflite.model import Model, Quantization, Result, Tensor, options
from checks.tflite.references import litert, micro


def words(m: Model, scale: float, first: int = -32768) -> Tensor:
    """Every seventh integer reaches each place within a segment, and all segments."""
    return m.feed(np.r_[first : first + 200, first:32768:7, 32767].astype("int16"), Quantization(scale))


def result(scale: float) -> Result:
    return Result("int16", Quantization(scale))


def test_interpolated_functions(m, check):
    forms = [("EXP", None), ("LOG", None), ("GELU", options("Gelu")), ("GELU", options("Gelu", approximate=True))]
    for scale in (2e-5, 1.3e-4, 9e-4):
        x = words(m, scale)
        m.output(*(m.op(name, [x], table, result(to)) for name, table in forms for to in (1e-4, 7e-4)))
    check(m, litert)


@pytest.mark.parametrize(("name", "reference"), [("SQRT", litert), ("RSQRT", micro)])
def test_roots(m, check, name, reference):
    for scale in (2e-5, 2**-13, 0.03):
        x = words(m, scale, 0)
        m.output(*(m.op(name, [x], None, result(to)) for to in (1e-4, 2**-11, 7e-3)))
    check(m, reference)


def test_divisions(m, check):
    """The reference shifts the quotient of a dividend near 0 by more than 31 bits, which is undefined."""
    x = m.open((range(1, 60), 1), "int16", Quantization(3e-4), lambda shape: m.random(shape, "int16") & ~32 | 16)
    y = m.feed(np.r_[1, -1, 2, 32767, -32768, m.random((60,), "int16") | 1].astype("int16"), Quantization(1e-3))
    m.output(*(m.op("DIV", [x, y], options("Div", fusedActivationFunction=relu), result(2e-4)) for relu in (0, 1)))
    m.output(m.op("FLOOR_DIV", [x, y]), m.op("FLOOR_MOD", [x, y]), m.op("NEG", [x]))
    check(m, litert)


def test_comparisons(m, check):
    names = ["EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"]
    codes = np.r_[-32768, -40:40, 32767].astype("int16")
    for scales in [(3e-4, 3e-4), (0.02, 0.05)]:
        x, y = m.feed(codes, Quantization(scales[0])), m.feed(codes[:, None], Quantization(scales[1]))
        m.output(*(m.op(name, [x, y], None, Result("bool")) for name in names))
    check(m, litert)


@each("int8", "int16")
def test_products(m, check, dtype):
    scale, zero = (0.01, 9) if dtype == "int8" else (4e-5, 0)
    x = m.open((2, range(1, 9), 3), dtype, Quantization(scale, zero))
    for axes, keep in [([0], False), ([-1], True), ([2, 0], False)]:
        table = options("Reducer", keepDims=keep)
        m.output(m.op("REDUCE_PROD", [x, m.ints(axes)], table, Result(dtype, Quantization(scale / 2, -zero))))
    check(m, litert)
