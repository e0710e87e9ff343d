"""Layers that keep state. Each is applied several times, so that later ones start from what earlier ones left."""

import pytest

from checks.case import Settings
from checks.tflite.elements import each
from checks.tflite.model import Model, Quantization, Result, Shape, Tensor, options
from checks.tflite.references import litert, micro

TANH = 4

# LiteRT rounds the inputs of a hybrid layer to 8 bits in every step.
HYBRID = Settings(rms=0.02)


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


def test_int16_lstm(m, check):
    inputs, codes = lstm_inputs(m, "int8", 3, 2**-11), Quantization(2**-15)
    inputs[11:15] = [m.constant(m.random((7,), "int32").astype("int64") * 16, Quantization(1e-6)) for _ in range(4)]
    inputs[17] = m.variable((3, 7), "int16", codes)
    table = options("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH, cellClip=10)
    for _ in range(2):
        x = m.input((3, 6, 5), "int16", Quantization(1e-4))
        m.output(m.op("UNIDIRECTIONAL_SEQUENCE_LSTM", [x, *inputs], table, Result("int16", codes, (3, 6, 7))))
    check(m, micro)


def test_an_int8_lstm_with_peepholes_is_refused(m, refused):
    inputs = lstm_inputs(m, "int8", 3, 2**-11)
    inputs[8:11] = [weights(m, (7,), "int16", 1e-4)] * 3
    table = options("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH)
    m.output(m.op("UNIDIRECTIONAL_SEQUENCE_LSTM", [m.input((3, 6, 5), "int8", Quantization(0.02)), *inputs], table))
    refused(m, "peephole")


def direction(m: Model, dtype: str, features: str) -> tuple[list[Tensor | None], list[Tensor]]:
    """The 17 weights and the two states of an LSTM of 7 cells, over a batch of 3 with 5 features."""
    outputs = 4 if "projection" in features else 7
    inputs: list[Tensor | None] = [weights(m, (7, n), dtype, 0.004) for n in [5] * 4 + [outputs] * 4]
    inputs += [weights(m, (7,), dtype, 0.004) if "peepholes" in features else None for _ in range(3)]
    inputs += [weights(m, (7,), "float32", 0) for _ in range(4)]
    inputs += [weights(m, (4, 7), dtype, 0.01), weights(m, (4,), "float32", 0)] if outputs == 4 else [None] * 2
    if "coupled" in features:
        inputs[0] = inputs[4] = inputs[8] = inputs[11] = None
    return inputs, [m.variable((3, width), "float32") for width in (outputs, 7)]


@each("float32", "int8")
def test_the_forms_of_an_lstm_on_floats(m, check, dtype):
    x = m.open((3, range(1, 7), 5))
    for features, activation in [("", TANH), ("coupled peepholes", 3), ("peepholes projection normalized", TANH)]:
        inputs, states = direction(m, dtype, features)
        norms = [weights(m, (7,), "float32", 0) if "normalized" in features else None for _ in range(4)]
        table = options("UnidirectionalSequenceLSTM", fusedActivationFunction=activation, cellClip=2, projClip=0.9)
        m.output(m.op("UNIDIRECTIONAL_SEQUENCE_LSTM", [x, *inputs, *states, *norms], table))
    check(m, litert, HYBRID if dtype == "int8" else None)


@each("float32", "int8")
def test_bidirectional_lstm(m, check, dtype):
    forms = [(True, "", 0), (False, "coupled projection", 0), (True, "peepholes", 1), (True, "", 9)]
    for time_major, features, extras in forms:
        shape = (range(1, 7), 3, 5) if time_major else (3, range(1, 7), 5)
        (forward, early), (backward, late) = direction(m, dtype, features), direction(m, dtype, features)
        second = [m.open(shape) if n == 0 else weights(m, (7, 5), dtype, 0.004) for n in range(extras)]
        inputs = [m.open(shape), *forward, *backward, *early, *late, *second, *[None] * (9 - extras)]
        merged = not features
        fields = {"fusedActivationFunction": TANH, "cellClip": 1.5, "timeMajor": time_major, "mergeOutputs": merged}
        table = options("BidirectionalSequenceLSTM", **fields)
        m.output(*m.op_many("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, table, [Result()] * (2 - merged)))
    check(m, litert, HYBRID if dtype == "int8" else None)


def test_hybrid_svdf(m, check):
    inputs = [weights(m, (6, 9), "int8", 0.01), weights(m, (6, 3), "int8", 0.01), None, m.variable((2, 18), "float32")]
    m.output(*(m.op("SVDF", [m.input((2, 9)), *inputs], options("SVDF", rank=2)) for _ in range(3)))
    check(m, litert, HYBRID)
