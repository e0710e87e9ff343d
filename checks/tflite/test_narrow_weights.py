"""Narrow weights of operators that compute with floats."""

import json
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from checks.case import Array, Settings
from checks.command import castnet, succeed
from checks.tflite.model import Model, Quantization, Result, Shape, Tensor, options
from checks.tflite.references import litert, optimized

REAL = Result("float32")


def packed(m: Model, shape: Shape, bits: int, quantization: Quantization | None = None) -> Tensor:
    tensor = m.constant(m.random((int(np.prod(shape)) * bits // 8,), "int8"), quantization)
    tensor.table.shape, tensor.table.type = list(shape), getattr(schema.TensorType, f"INT{bits}")
    return tensor


def blockwise(m: Model, rows: int, bits: int, size: int) -> Tensor:
    """A matrix of 64 columns."""
    scales = m.constant(m.rng.uniform(0.01, 0.1, (rows, 64 // size)).astype("float16"))
    tensor = packed(m, (rows, 64), bits)
    tensor.table.quantization = schema.QuantizationParametersT(
        detailsType=schema.QuantizationDetails.BlockwiseQuantization,
        details=schema.BlockwiseQuantizationT(scales=scales.index, zeroPoints=-1, blockSize=size),
    )
    return tensor


def whole_numbers(m: Model, *extents: int | range) -> Tensor:
    """LiteRT quantizes each row as it runs, which changes nothing in whole numbers that reach 127."""

    def values(shape: Shape) -> Array:
        x = m.random(shape, "int8").clip(-127)
        x[..., 0] = 127
        return x

    return m.open(extents, values=values)


def test_embeddings_with_a_scale_for_each_row_or_block(m, check):
    numbers = m.open((range(1, 9),), "int32", values=lambda shape: m.rng.integers(0, 5, shape))
    by_row = Quantization(m.rng.uniform(0.1, 1, 5))
    tables = [packed(m, (5, 2, 4), bits, by_row) for bits in (8, 4, 2)] + [
        blockwise(m, 5, 4, 32),
        blockwise(m, 5, 2, 16),
    ]
    m.output(*(m.op("EMBEDDING_LOOKUP", [numbers, table], None, REAL) for table in tables))
    check(m, litert)


def test_blockwise_layers(m, check):
    """LiteRT spreads each row over all 256 codes, which changes nothing in zeros and ones."""
    x = m.open((range(1, 5), 64), values=lambda shape: m.random(shape, "bool"))
    for size, bias in [(32, m.constant(m.random((6,)))), (64, None)]:
        m.output(
            m.op(
                "FULLY_CONNECTED", [x, blockwise(m, 6, 4, size), bias], options("FullyConnected"), Result(shape=(3, 6))
            )
        )
    check(m, optimized, Settings(rtol=1e-4, atol=1e-4))


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [("blockSize", 24, "blocks of 24"), ("scales", 99, "missing tensor 99"), ("zeroPoints", 1, "with zero points")],
)
def test_blocks_that_do_not_fit_are_refused(m, refused, field, value, cause):
    weights = blockwise(m, 6, 4, 32)
    setattr(weights.table.quantization.details, field, value)
    m.output(m.op("FULLY_CONNECTED", [m.input((1, 64)), weights, None], options("FullyConnected")))
    refused(m, cause)


def test_hybrid_batch_matmul(m, check):
    x = whole_numbers(m, 2, range(1, 6), 12)
    for shape, transposed in [((12, 5), False), ((2, 7, 12), True)]:
        weights = m.constant(m.random(shape, "int8").clip(-127), Quantization(0.004))
        m.output(m.op("BATCH_MATMUL", [x, weights], options("BatchMatMul", adjY=transposed)))
    check(m, litert)


def assert_stays_narrow(m: Model, folder: Path) -> None:
    model, stream = folder / "narrow.tflite", folder / "narrow.cnb"
    model.write_bytes(m.serialize())
    succeed(castnet(), "compile", model, "-o", stream)
    (function,) = json.loads(succeed(castnet(), "inspect", stream, "--json"))["functions"]
    assert function["weights_bytes"] <= 1.1 * model.stat().st_size


def halves(m: Model, *shape: int) -> Tensor:
    return m.op(
        "DEQUANTIZE", [m.constant((m.random(shape) / 16).astype("float16"))], None, Result("float32", None, shape)
    )


@pytest.mark.parametrize("is_hybrid", [False, True])
def test_the_gates_of_an_lstm_stay_narrow(m, check, tmp_path, is_hybrid):
    def gate(number: int) -> Tensor:
        scale = Quantization(2e-4 * (1 + number))
        return m.constant(m.random((64, 64), "int8").clip(-127), scale) if is_hybrid else halves(m, 64, 64)

    inputs = [*map(gate, range(8)), *[None] * 3, *(m.constant(m.random((64,))) for _ in range(4)), None, None]
    states = [m.variable((1, 64), "float32") for _ in range(2)]
    table = options("UnidirectionalSequenceLSTM", fusedActivationFunction=schema.ActivationFunctionType.TANH)
    operands = [m.input((1, 3, 64)), *inputs, *states, *[None] * 4]
    m.output(m.op("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, table, Result(shape=(1, 3, 64))))
    check(m, litert, Settings(rms=0.02) if is_hybrid else None)
    assert_stays_narrow(m, tmp_path)


def test_the_filters_of_a_transposed_convolution_stay_narrow(m, check, tmp_path):
    inputs = [m.ints([1, 8, 8, 32]), halves(m, 32, 4, 4, 32), m.input((1, 4, 4, 32))]
    m.output(
        m.op(
            "TRANSPOSE_CONV",
            inputs,
            options("TransposeConv", strideW=2, strideH=2),
            Result("float32", None, (1, 8, 8, 32)),
        )
    )
    check(m, litert)
    assert_stays_narrow(m, tmp_path)
