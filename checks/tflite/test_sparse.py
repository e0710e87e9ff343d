"""Constants that are stored without their zeros."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from checks.tflite.elements import each
from checks.tflite.model import Result


def dense(size):
    return schema.DimensionMetadataT(format=0, denseSize=size)


def compressed(starts, entries, width="Int32"):
    vector, tag = getattr(schema, f"{width}VectorT"), getattr(schema.SparseIndexVector, f"{width}Vector")
    return schema.DimensionMetadataT(1, 0, tag, vector(starts), tag, vector(entries))


def densify(m, values, levels, order, blocked=None):
    """Makes a tensor of 4 by 6 the model's output."""
    stored = m.constant(values)
    stored.table.shape, stored.table.sparsity = [4, 6], schema.SparsityParametersT(order, blocked, levels)
    y = m.op("DENSIFY", [stored], None, Result(shape=(4, 6)))
    m.output(m.op("DEQUANTIZE", [y], None, Result("float32", shape=(4, 6))) if values.dtype == np.float16 else y)


@pytest.mark.parametrize("width", ["Int32", "Uint16", "Uint8"])
@each("float32", "float16", "int8")
def test_compressed_rows(m, check, dtype, width):
    densify(m, m.random((5,), dtype), [dense(4), compressed([0, 2, 2, 3, 5], [1, 5, 0, 2, 3], width)], [0, 1])
    check(m)


def test_blocks_in_compressed_columns(m, check):
    densify(m, m.random((12,)), [dense(2), compressed([0, 1, 2], [1, 0]), dense(2), dense(3)], [1, 0, 2, 3], [0, 1])
    check(m)


@pytest.mark.parametrize(
    ("starts", "entries", "order"),
    [
        ([0, 1, 1, 1, 2], [0, 6], [0, 1]),
        ([0, 1, 1], [0, 1], [0, 1]),
        ([0, 2, 1, 2, 2], [0, 1], [0, 1]),
        ([0, 1, 2, 3, 3], [0, 1, 2], [0, 1]),
        ([0, 1, 1, 1, 2], [0, 1], [0, 0]),
    ],
)
def test_a_malformed_sparse_tensor_is_refused(m, refused, starts, entries, order):
    densify(m, m.random((2,)), [dense(4), compressed(starts, entries)], order)
    refused(m, "malformed")
