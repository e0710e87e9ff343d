"""Weights of a few bits, with a scale for each block."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from checks.microsoft.model import with_halves


def packed(g, *shape):
    return g.const(g.integers(0, 255, *shape), np.uint8)


def typed(g, element, low, high, *shape):
    return g.const(g.integers(low, high, *shape), helper.tensor_dtype_to_np_dtype(element))


@with_halves
def test_n_bits(g, check):
    x = g.floats("b", "s", 72)
    for bits, block in [(2, 16), (2, 32), (4, 16), (4, 128), (8, 32)]:
        blocks = -(-72 // block)
        layer = x, packed(g, 5, blocks, block * bits // 8), g.scales(2**-bits, 5, blocks)
        attributes = {"K": 72, "N": 5, "bits": bits, "block_size": block}
        g.test("MatMulNBits", *layer, **attributes, accuracy_level=1)
        g.test("MatMulNBits", *layer, packed(g, 5, -(-blocks * bits // 8)), "", g.stored(5), **attributes)
    check(g)


def test_older_forms_of_n_bits(g, check):
    layer = g.floats("b", "s", 48), packed(g, 5, 3, 8), g.scales(0.1, 15)
    attributes = {"K": 48, "N": 5, "block_size": 16}
    zeros = packed(g, 10)
    g.test("MatMulNBits", *layer, zeros, **attributes)
    g.test("MatMulNBits", *layer, g.scales(7, 15), **attributes)
    g.test("MatMulNBits", *layer, "", g.const(g.integers(0, 2, 48), np.int32), **attributes)
    # Given both, ONNX Runtime's kernel for the CPU leaves out the zero points.
    in_order = g.const(np.arange(48) // 16, np.int32)
    g.test_against([g.outputs[0].name], "MatMulNBits", *layer, zeros, in_order, **attributes)
    check(g)


@with_halves
def test_bitsandbytes(g, check):
    x = g.floats("b", "s", 21)
    for kind, block in [(0, 16), (1, 64), (0, 256), (1, 16)]:
        weights = packed(g, 53), g.scales(1, -(-105 // block))
        attributes = {"K": 21, "N": 5, "block_size": block, "quant_type": kind}
        g.test("MatMulBnb4", x, *weights, **attributes)
    # ONNX Runtime's kernel for the CPU always transposes.
    (matrix,) = g.node("MatMulBnb4", g.const(np.eye(21), g.real), *weights, **attributes)
    y = g.floats("b", 5)
    g.test_against([g.op("Gemm", y, matrix, transB=1)], "MatMulBnb4", y, *weights, **attributes, transB=0)
    check(g)


@with_halves
def test_gather_of_packed_codes(g, check):
    indices = g.whole(-7, 6, "b", "s", dtype=np.int64)
    for bits in (2, 4, 8):
        table = packed(g, 7, 48 * bits // 8), indices, g.scales(0.1, 7, 3)
        g.test("GatherBlockQuantized", *table, bits=bits, block_size=16)
        g.test("GatherBlockQuantized", *table, packed(g, 7, -(-3 * bits // 8)), bits=bits, block_size=16)
    check(g)


@pytest.mark.parametrize(("element", "low"), [(TensorProto.INT4, -8), (TensorProto.UINT4, 0)])
def test_gather_along_any_axis(g, check, element, low):
    """Some of the indices are out of range."""
    data, indices = typed(g, element, low, low + 15, 3, 20, 35), g.whole(-5, 21, "b", "s")
    for gathered, quantized, blocks in [(0, -1, (3, 20, 3)), (1, 1, (3, 2, 35)), (2, 1, (3, 2, 35))]:
        attributes = {"gather_axis": gathered, "quantize_axis": quantized, "block_size": 16}
        g.test("GatherBlockQuantized", data, indices, g.scales(0.1, *blocks), **attributes)
        zeros = typed(g, element, low, low + 15, *blocks)
        g.test("GatherBlockQuantized", data, indices, g.scales(0.1, *blocks), zeros, **attributes)
    check(g)


def test_gather_of_narrow_floats(g, check):
    data, indices = typed(g, TensorProto.FLOAT8E4M3FN, -9, 9, 7, 32), g.whole(0, 6, "b", "s")
    g.test("GatherBlockQuantized", data, indices, g.scales(0.1, 7, 2), block_size=16)
    g.test("GatherBlockQuantized", data, indices, g.scales(0.1, 1, 1), block_size=0)
    check(g)
