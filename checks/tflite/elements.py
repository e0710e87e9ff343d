"""Runs a test once for each element type."""

import pytest

from checks.tflite.model import Model, Quantization, Shape, Tensor

QUANTIZATION = {"int8": Quantization(0.25, -7), "uint8": Quantization(0.25, 119), "int16": Quantization(0.01)}
NUMBERS = ("float32", "int8", "uint8", "int16", "int32", "int64")


def each(*types: str) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("dtype", types)


def data(m: Model, shape: Shape, dtype: str = "float32") -> Tensor:
    """A random input, which is quantized if its type can be."""
    return m.input(shape, dtype, QUANTIZATION.get(dtype))
