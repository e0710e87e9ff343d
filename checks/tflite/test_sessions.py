"""A pair of an input and an output as state, in a session."""

import numpy as np
import pytest

import castnet
from checks.tflite.model import Quantization, Result


def accumulator(m, dtype="float32", scales=(None, None)):
    """A model of `total + x`, and the pair that makes the total its state."""
    x, total = m.input((3,), dtype, scales[0]), m.input((3,), dtype, scales[0])
    row = Result(dtype, shape=(3,), quantization=scales[1])
    m.output(m.op("ADD", [total, x], result=row), m.op("MUL", [total, x], result=row))
    return m.serialize(), {m.names("inputs")[1]: m.names("outputs")[0]}


def test_a_session_carries_it(m):
    model, state = accumulator(m)
    session, x = castnet.compile(model, state=state, cpu="native").session(), np.float32([1, 2, 3])
    for _ in range(2):
        found = [session.run({m.names("inputs")[0]: x})[m.names("outputs")[1]] for _ in range(3)]
        np.testing.assert_array_equal(found, [0 * x, x * x, 2 * x * x])
        session.reset()


def test_its_two_scales_must_be_equal(m):
    model, state = accumulator(m, "int8", (Quantization(0.5, 0), Quantization(0.25, 0)))
    with pytest.raises(castnet.CompileError, match="differ in their scales"):
        castnet.compile(model, state=state, cpu="native")
