"""The Fourier transform, and what takes its complex numbers."""

import numpy as np

from checks.case import Settings
from checks.tflite.model import Model, Result, Tensor, options
from checks.tflite.references import litert

COMPLEX, REAL = Result("complex64"), Result("float32")


def parts(m: Model, z: Tensor) -> list[Tensor]:
    return [m.op(name, [z], None, REAL) for name in ("REAL", "IMAG", "COMPLEX_ABS")]


def test_transforms_cut_or_pad_their_input(m, check):
    frames, images = m.open((range(1, 6), 1, 200)), m.open((2, range(1, 7), range(3, 12)))
    for x, lengths in [(frames, (1, 256)), (frames, (1, 32)), (images, (4, 8)), (images, (1, 2))]:
        m.output(*parts(m, m.op("RFFT2D", [x, m.ints(lengths)], None, COMPLEX)))
    check(m, litert, Settings(rtol=1e-4, atol=1e-4))


def test_complex_numbers_are_moved_multiplied_and_cast(m, check):
    x = m.open((range(1, 4), 1, 8))
    z = m.op("RFFT2D", [x, m.ints([1, 8])], None, COMPLEX)
    z = m.op("SQUEEZE", [z], options("Squeeze", squeezeDims=[1]))
    z = m.op("RESHAPE", [z, m.op("SHAPE", [z], options("Shape", outType=2), Result("int32"))])
    z = m.op("MUL", [z, m.constant((m.random((5,)) + 1j * m.random((5,))).astype("complex64"))], options("Mul"))
    z = m.op("EXPAND_DIMS", [z, m.ints(0)])
    z = m.op("TRANSPOSE", [z, m.ints([2, 0, 1])])
    z = m.op("SLICE", [z, m.ints([1, 0, 0]), m.ints([-1, 1, -1])])
    z = m.op("STRIDED_SLICE", [z, m.ints([3]), m.ints([0]), m.ints([-2])], options("StridedSlice"))
    m.output(*parts(m, z), m.op("CAST", [z], None, REAL), *parts(m, m.op("CAST", [x], None, COMPLEX)))
    check(m, litert)


def test_a_magnitude_does_not_overflow_or_vanish(m, check):
    z = m.op("RFFT2D", [m.feed(np.float32([[[3e30, 4e30]], [[3e-30, 4e-30]]])), m.ints([1, 4])], None, COMPLEX)
    m.output(m.op("COMPLEX_ABS", [z], None, REAL))
    check(m, litert, Settings(rtol=1e-5, atol=0))


def test_a_complex_output_is_refused(m, refused):
    m.output(m.op("RFFT2D", [m.input((1, 8)), m.ints([1, 8])], None, COMPLEX))
    refused(m, "complex numbers, which cannot enter or leave")


def test_other_operators_refuse_complex_numbers(m, refused):
    z = m.op("RFFT2D", [m.input((1, 8)), m.ints([1, 8])], None, COMPLEX)
    m.output(m.op("REAL", [m.op("EXP", [z])], None, REAL))
    refused(m, "does not support the complex numbers")
