"""Operators on tensors that are quantized to 8 bits."""

import numpy as np
import pytest

from checks.microsoft.model import with_halves

IMAGES = [{"b": 2, "s": 5}, {"b": 1, "s": 3}, {"b": 3, "s": 9}]

both_signs = pytest.mark.parametrize("dtype", [np.uint8, np.int8])


def parameters(g, dtype, scale=0.03):
    return g.scales(scale), g.zeros(dtype)


def tensor(g, dtype, *shape):
    return g.codes(dtype, *shape), *parameters(g, dtype)


def weights(g, dtype, shape, *each):
    return g.stored_codes(dtype, *shape), g.scales(0.01, *each), g.zeros(dtype, *each)


@both_signs
def test_elementwise(g, check, dtype):
    x, y, row = tensor(g, dtype, "b", "s", 6), tensor(g, dtype, "b", "s", 6), tensor(g, dtype, 6)
    result = parameters(g, dtype)
    for name in ("QLinearAdd", "QLinearMul"):
        g.test(name, *x, *y, *result)
        g.test(name, *row, *x, *result)
    g.test("QLinearLeakyRelu", *x, *result, alpha=0.2)
    g.test("QLinearLeakyRelu", *x[:2], "", result[0], "")
    g.test("QLinearSigmoid", *x, *parameters(g, dtype, 0.004))
    g.test("QLinearWhere", g.whole(0, 1, "b", "s", 1, dtype=bool), *x, *row, *result)
    g.test("QLinearConcat", *result, *x, *y, axis=-1)
    g.test("QLinearConcat", *x[1:], *x, *y, *x, axis=1)
    probabilities = g.const(1 / 256), g.const(np.iinfo(dtype).min, dtype)
    for opset, axis in [(13, -1), (13, 1), (11, 1)]:
        g.test("QLinearSoftmax", *x, *probabilities, opset=opset, axis=axis)
    check(g)


@both_signs
def test_pools(g, check, dtype):
    x, result = tensor(g, dtype, "b", 4, "s", 6), parameters(g, dtype, 0.02)
    padded = {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}
    for last in (0, 1):
        g.test("QLinearGlobalAveragePool", *x, *result, channels_last=last)
        g.test("QLinearAveragePool", *x, *result, **padded, count_include_pad=last, channels_last=last)
    g.test("QLinearAveragePool", *x, *result, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1)
    g.test("NhwcMaxPool", x[0], **padded, strides=[2, 2])
    for keep in (0, 1):
        mean = g.op("ReduceMean", g.op("DequantizeLinear", *x), g.ints(1, -1), keepdims=keep)
        expected = g.op("QuantizeLinear", mean, *result)
        g.test_against([expected], "QLinearReduceMean", *x, *result, axes=[1, -1], keepdims=keep)
    check(g, *IMAGES)


def add_static_products(g, dtype):
    result, bias = parameters(g, dtype), g.const(g.integers(-900, 900, 6), np.int32)
    rows, columns = tensor(g, dtype, "s", 9), tensor(g, dtype, 9, "s")
    g.test("QGemm", *rows, *weights(g, dtype, (9, 6)), bias, *result)
    g.test("QGemm", *columns, *weights(g, np.int8, (6, 9), 6), bias, transA=1, transB=1, alpha=0.5)
    g.test("QGemm", *rows, *weights(g, np.int8, (6, 9)), "", *result, transB=1)
    x, scale, zero = tensor(g, dtype, "b", "s", 9)
    for each in [(), (6,)]:
        w, w_scale, w_zero = weights(g, dtype, (9, 6), *each)
        g.test("MatMulIntegerToFloat", x, w, scale, w_scale, *([zero, w_zero, g.stored(6)] if each else []))
    image, filters = tensor(g, dtype, "b", 4, "s", 4), (g.stored_codes(np.int8, 6, 4, 3, 3), g.scales(0.003, 6))
    for last in (0, 1):
        inputs = *image, *filters, g.const(0, np.int8), *result, bias
        g.test("QLinearConv", *inputs, pads=[1, 1, 1, 1], channels_last=last)


@both_signs
def test_static_products(g, check, dtype):
    add_static_products(g, dtype)
    check(g, *IMAGES)


def add_dynamic_products(g):
    x = g.floats("b", "s", 9)
    g.test("DynamicQuantizeMatMul", x, *weights(g, np.int8, (9, 6))[:2])
    g.test("DynamicQuantizeMatMul", x, *weights(g, np.uint8, (9, 6), 6), g.stored(6))


@with_halves
def test_dynamic_products(g, check):
    add_dynamic_products(g)
    check(g)


def test_products_of_two_activations(g, check):
    (x, scale, zero), (y, y_scale, y_zero) = tensor(g, np.uint8, "b", "s", 9), tensor(g, np.uint8, "b", 9, "s")
    g.test("MatMulIntegerToFloat", x, y, scale, y_scale, zero, y_zero)
    g.test("MatMulInteger16", g.whole(-999, 999, "s", 9, dtype=np.int16), g.whole(-999, 999, 9, 4, dtype=np.int16))
    check(g)


def add_lstms(g):
    x = g.floats("s", "b", 6)
    for direction, count, dtype, each in [("forward", 1, np.uint8, ()), ("bidirectional", 2, np.int8, (20,))]:
        w, r = (g.stored_codes(dtype, count, depth, 20) for depth in (6, 5))
        zero = g.zeros(dtype, count) if dtype == np.uint8 else g.const(np.zeros((count, *each)), dtype)
        state = [g.floats(count, "b", 5), g.floats(count, "b", 5), g.stored(count, 15)] if each else [""] * 3
        scales = g.scales(0.01, count, *each), zero, g.scales(0.01, count, *each), zero
        inputs = x, w, r, g.stored(count, 40), "", *state, *scales
        g.test("DynamicQuantizeLSTM", *inputs, hidden_size=5, direction=direction, outputs=3)


def test_dynamic_lstm(g, check):
    add_lstms(g)
    check(g, *IMAGES)


def test_quantized_embeddings(g, check):
    words, segments, mask = (g.whole(0, most, "b", "s") for most in (10, 1, 1))
    for dtype in (np.uint8, np.int8):
        tensors = [list(weights(g, dtype, shape)) for shape in [(11, 6), (20, 6), (2, 6), (6,), (6,)]]
        if dtype == np.int8:
            segments, tensors[2] = "", ["", "", ""]
        codes, scales, zeros = zip(*tensors, strict=True)
        g.test("QEmbedLayerNormalization", words, segments, *codes, mask, *scales, *zeros, outputs=2)
    check(g)


def test_products_reach_the_byte_kernels(g, check):
    add_static_products(g, np.uint8)
    add_dynamic_products(g)
    add_lstms(g)
    products = [kernel for kernel in check.kernels(g) if kernel.startswith(("matmul", "conv"))]
    assert set(products) == {"matmul_int8", "conv_int8"}
