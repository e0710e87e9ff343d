"""Activations, normalizations, embeddings and fused layers."""

import numpy as np

from checks.microsoft.model import with_halves

IMAGES = [{"b": 2, "s": 5}, {"b": 1, "s": 3}, {"b": 3, "s": 9}]


def channels_last(g, x):
    return g.op("Transpose", x, perm=[0, 2, 3, 1])


@with_halves
def test_activations(g, check):
    x, skip, bias = g.floats("b", "s", 6), g.floats("b", "s", 6), g.stored(6)
    biased = g.op("Add", x, bias)
    g.test("Gelu", x)
    g.test("BiasGelu", x, bias)
    g.test("FastGelu", x)
    g.test("FastGelu", x, bias)
    g.test("QuickGelu", x)
    g.test("QuickGelu", x, alpha=1.0)
    g.test_against([g.op("Add", biased, skip)], "BiasAdd", x, bias, skip)
    gated = g.op("Mul", g.slice(biased, 2, 0, 3), g.op("Gelu", g.slice(biased, 2, 3, 6)))
    g.test_against([gated], "BiasSplitGelu", x, bias)
    g.test_against([g.op("Softmax", biased)], "BiasSoftmax", x, bias, axis=2, is_inner_broadcast=0)
    flat = g.op("Reshape", g.op("Softmax", g.op("Flatten", g.op("Add", x, skip))), g.op("Shape", x))
    g.test_against([flat], "BiasSoftmax", x, skip, is_inner_broadcast=1)
    check(g)


@with_halves
def test_skip_normalizations(g, check):
    x, scale, shift, bias = g.floats("b", "s", 6), g.stored(6), g.stored(6), g.stored(6)
    for skip in (g.floats("b", "s", 6), g.floats(1, "s", 6), g.floats("s", 6)):
        g.test("SkipLayerNormalization", x, skip, scale)
        g.output(*g.node("SkipLayerNormalization", x, skip, scale, shift, bias, epsilon=0.1, outputs=4)[::3])
        g.output(*g.node("SkipSimplifiedLayerNormalization", x, skip, scale, bias, outputs=4)[::3])
    g.test("SkipSimplifiedLayerNormalization", skip, skip, scale, epsilon=0.1)
    check(g)


def test_statistics_and_normalizations_of_the_default_domain(g, check):
    g.opset = 12
    x, scale = g.floats("b", "s", 6), g.stored(6)
    g.test("SkipLayerNormalization", x, g.floats("b", "s", 6), scale, outputs=3)
    g.test("SkipSimplifiedLayerNormalization", x, x, scale, outputs=3)
    g.test("LayerNormalization", x, scale, g.stored(6), domain="", outputs=3)
    g.test("SimplifiedLayerNormalization", x, scale, domain="", epsilon=0.1, stash_type=1, outputs=2)
    g.test("SimplifiedLayerNormalization", x, g.floats("s", 6), domain="", axis=1)
    check(g)


@with_halves
def test_group_normalizations(g, check):
    x, skip, bias, affine = g.floats("b", "s", 3, 6), g.floats("b", 6), g.stored(6), (g.stored(6), g.stored(6))

    def channels_first(x):
        return g.op("Transpose", x, perm=[0, 3, 1, 2])

    plain = g.op("GroupNormalization", channels_first(x), *affine, num_groups=2, epsilon=0.1)
    attributes = {"groups": 2, "epsilon": 0.1, "activation": 0}
    g.test_against([plain], "GroupNorm", channels_first(x), *affine, **attributes, channels_last=0)
    g.test_against([channels_last(g, plain)], "GroupNorm", x, *affine, **attributes)
    total = g.op("Sum", x, bias, g.op("Unsqueeze", skip, g.ints(1, 2)))
    y = channels_last(g, g.op("GroupNormalization", channels_first(total), *affine, num_groups=3))
    silu = g.op("Mul", y, g.op("Sigmoid", y))
    g.test_against([silu, total], "SkipGroupNorm", x, *affine, skip, bias, groups=3, activation=1)
    check(g)


@with_halves
def test_embeddings(g, check):
    words, segments, mask = (g.whole(0, most, "b", "s") for most in (10, 1, 1))
    tables, affine = (g.stored(11, 6), g.stored(20, 6)), (g.stored(6), g.stored(6))
    g.test("EmbedLayerNormalization", words, segments, *tables, g.stored(2, 6), *affine, mask, outputs=3)
    g.test("EmbedLayerNormalization", words, "", *tables, "", *affine, epsilon=0.1, mask_index_type=1, outputs=2)
    for positions in (g.whole(0, 19, "b", "s"), g.whole(0, 19, 1, "s")):
        g.test("EmbedLayerNormalization", words, "", *tables, "", *affine, "", positions, mask_index_type=0)
    check(g)


@with_halves
def test_fused_convolutions(g, check):
    x, layer = g.floats("b", 4, "s", 5), (g.stored(6, 2, 3, 3), g.stored(6))
    window = {"group": 2, "pads": [1, 1, 1, 1]}
    activations = {
        "Relu": [],
        "Tanh": [],
        "Sigmoid": [],
        "LeakyRelu": [0.1],
        "Clip": [-1.0, 0.5],
        "HardSigmoid": [0.3, 0.4],
    }
    for name, parameters in activations.items():
        g.test("FusedConv", x, *layer, **window, activation=name, activation_params=parameters or None)
    g.test("FusedConv", x, *layer, g.floats("b", 6, "s", 5), **window, activation="Relu")
    g.test("FusedConv", x, layer[0], group=2, strides=[2, 1])
    expected = channels_last(g, g.op("Conv", x, *layer, **window))
    g.test_against([expected], "NhwcConv", channels_last(g, x), channels_last(g, layer[0]), layer[1], **window)
    check(g, *IMAGES)


@with_halves
def test_fused_gemm(g, check):
    x, weights, bias = g.floats("s", 6), g.stored(6, 6), g.stored(6)
    for name in ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"):
        g.test("FusedGemm", x, weights, bias, activation=name)
    for name in ("Elu", "LeakyRelu", "ThresholdedRelu"):
        g.test("FusedGemm", x, weights, activation=name, activation_alpha=0.3, transB=1, alpha=0.5)
    for name in ("HardSigmoid", "ScaledTanh", "ParametricSoftplus"):
        g.test("FusedGemm", x, weights, bias, activation=name, activation_alpha=0.3, activation_beta=0.6, beta=2.0)
    g.test("FusedGemm", x, x, activation="Selu", activation_alpha=1.5, activation_gamma=1.2, transA=1)
    g.test_against(g.node("FastGelu", g.op("MatMul", x, weights), bias), "GemmFastGelu", x, weights, bias)
    check(g)


@with_halves
def test_fused_matmul(g, check):
    x, y, vector = g.floats("b", 2, "s", 4), g.floats("s", "b", 2, 4), g.stored(4)
    g.test("FusedMatMul", x, g.stored(4, 3), alpha=0.25)
    g.test("FusedMatMul", x, x, transB=1)
    g.test("FusedMatMul", x, vector, transB=1)
    g.test("FusedMatMul", y, x, transBatchA=1, transB=1)
    g.test("FusedMatMul", y, y, transBatchA=1, transBatchB=1, transA=1, alpha=-2.0)
    g.test("TransposeMatMul", x, x, transA=1)
    check(g)


def test_aliases(g, check):
    x = g.floats("b", 2, "s", 4)
    g.test("Trilu", x, g.const(1, np.int64), upper=0)
    g.test("GatherND", x, g.const([[0, 1], [0, 0]], np.int32))
    g.test("GridSample", x, g.floats("b", 3, "s", 2), mode="bilinear", padding_mode="border")
    g.test("ExpandDims", x, g.const(-2, np.int32))
    g.test("Range", *(g.const(number, np.int32) for number in (2, 11, 3)))
    for dtype in (np.uint8, np.int16):
        for parameters in [(g.scales(0.02), g.zeros(dtype)), (g.scales(0.02, 2), g.zeros(dtype, 2))]:
            (codes,) = g.node("QuantizeLinear", x, *parameters, axis=1)
            g.output(codes, *g.node("DequantizeLinear", codes, *parameters, axis=1))
    check(g)


def test_operators_that_onnx_dropped(g, check):
    g.opset = 8
    x = g.floats("b", 3, "s", 6)
    for name in ("Affine", "ParametricSoftplus", "ScaledTanh"):
        g.test(name, x, alpha=0.7, beta=1.5, domain="")
    g.test("Scale", x, scale=3.0, domain="")
    g.test("ImageScaler", x, scale=0.5, bias=[1.0, 2.0, 3.0], domain="")
    g.test("Crop", x, border=[2, 1, 1, 0], domain="")
    g.test("Crop", x, border=[2, 1, 0, 0], scale=[2, 3], domain="")
    check(g, *IMAGES)
