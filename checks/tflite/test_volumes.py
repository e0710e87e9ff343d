"""Convolutions over three axes."""

import pytest
from ai_edge_litert.schema_py_generated import Padding

from checks.case import Settings
from checks.tflite.model import Result, options
from checks.tflite.references import litert

STEPS = {"strideD": 2, "strideH": 1, "strideW": 3, "fusedActivationFunction": 1}
GAPS = {"strideD": 1, "strideH": 2, "strideW": 1, "dilationDFactor": 2, "dilationWFactor": 3}


@pytest.mark.parametrize("padding", [Padding.SAME, Padding.VALID])
def test_a_convolution_and_its_transpose(m, check, padding):
    x = m.open((range(1, 3), range(5, 9), 6, range(4, 10), 2))
    shape = m.op("SHAPE", [x], options("Shape", outType=2), Result("int32"))
    weights = m.constant(m.random((3, 4, 2, 2, 3)))
    for fields, biases in [(STEPS, [m.constant(m.random((n,))) for n in (3, 2)]), (GAPS, [None, None])]:
        table = options("Conv3D", padding=padding, **fields)
        y = m.op("CONV_3D", [x, weights, biases[0]], table)
        m.output(y, m.op("CONV_3D_TRANSPOSE", [shape, weights, y, biases[1]], table, Result("float32")))
    check(m, litert, Settings(rtol=1e-4, atol=1e-4))
