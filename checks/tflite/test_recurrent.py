"""Layers that keep state. Each is applied several times, so that later ones start from what earlier ones left."""

import pytest

from checks.tflite.elements import each
from checks.tflite.model import Model, Quantization, Result, Shape, Tensor, options

TANH = 4


def weights(m: Model, shape: Shape, dtype: str, scale: float) -> Tensor:
    if dtype == "float32":
        return m.constant(m.random(shape) / 2)
    return m.constant(m.random(shape, dtype) // (8 if dtype == "int32" else 1), Quantization(scale))


@pytest.mark.parametrize("rank", [1, 2])
@each("float32", "int8", "int16")
def test_svdf(m, check, dtype, rank):
    real = dtype == "float32"
    byte, steps = ("float32" if real else "int8"), (256 if dtype == "int16" else 1)
    feature, time = weights(m, (6, 9), byte, 0.01), weights(m, (6, 3), dtype, 0.01 / steps)
    bias = weights(m, (6 // rank,), "float32" if real else "int32", 0.004 / steps**2)
    state = m.variable((2, 18), dtype, None if real else Quantization(0.4 / steps, -6 * (dtype == "int8")))
    result = Result(byte, None if real else Quantization(0.21, 7), (2, 6 // rank))
    for _ in range(4):
        x = m.input((2, 9), byte, None if real else Quantization(0.05, -11))
        table = options("SVDF", rank=rank, fusedActivationFunction=1)
        m.output(m.op("SVDF", [x, feature, time, bias, state], table, result))
    check(m)


def lstm_inputs(m: Model, dtype: str, batch: int, cell_scale: float) -> list[Tensor | None]:
    """All but the sequence, for 5 features and 7 cells."""
    real = dtype == "float32"
    inputs: list[Tensor | None] = [weights(m, (7, n), dtype, m.rng.uniform(0.004, 0.01)) for n in [5] * 4 + [7] * 4]
    inputs += [None] * 3 + [weights(m, (7,), dtype if real else "int32", 2e-4) for _ in range(4)] + [None] * 2
    hidden = m.variable((batch, 7), dtype, None if real else Quantization(0.0071, 5))
    cell = m.variable((batch, 7), dtype if real else "int16", None if real else Quantization(cell_scale))
    return [*inputs, hidden, cell, *[None] * 4]


@pytest.mark.parametrize(("time_major", "clip", "power"), [(False, 0, -11), (True, 0.8, -12), (False, 10, -14)])
@each("float32", "int8")
def test_lstm(m, check, dtype, time_major, clip, power):
    inputs = lstm_inputs(m, dtype, 6 if time_major else 3, 2.0**power)
    table = options("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH, cellClip=clip, timeMajor=time_major)
    real = dtype == "float32"
    for _ in range(2):
        x = m.input((3, 6, 5), dtype, None if real else Quantization(0.02, -9))
        result = Result(dtype, None if real else Quantization(0.0071, 5), (3, 6, 7))
        m.output(m.op("UNIDIRECTIONAL_SEQUENCE_LSTM", [x, *inputs], table, result))
    check(m)


def test_an_lstm_with_peepholes_is_refused(m, refused):
    inputs = lstm_inputs(m, "float32", 3, 0)
    inputs[8:11] = [m.constant(m.random((7,)))] * 3
    table = options("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH)
    m.output(m.op("UNIDIRECTIONAL_SEQUENCE_LSTM", [m.input((3, 6, 5)), *inputs], table, Result(shape=(3, 6, 7))))
    refused(m, "peephole")
