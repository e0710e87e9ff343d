"""Resizing of images."""

import pytest

from checks.tflite.elements import data, each
from checks.tflite.model import options

SIZES = ([10, 14], [3, 4], [1, 1], [13, 7], [15, 33], [5, 7])
ALIGNMENTS = [{}, {"alignCorners": True}, {"halfPixelCenters": True}]


@pytest.mark.parametrize("alignment", ALIGNMENTS, ids=str)
@each("float32", "int8", "uint8", "int16")
def test_resize_bilinear(m, check, dtype, alignment):
    x = data(m, (2, 5, 7, 3), dtype)
    m.output(*(m.op("RESIZE_BILINEAR", [x, m.ints(size)], options("ResizeBilinear", **alignment)) for size in SIZES))
    check(m)


@pytest.mark.parametrize("alignment", [*ALIGNMENTS, ALIGNMENTS[1] | ALIGNMENTS[2]], ids=str)
@each("float32", "int8", "uint8", "int16")
def test_resize_nearest_neighbor(m, check, dtype, alignment):
    x, table = data(m, (2, 5, 7, 3), dtype), options("ResizeNearestNeighbor", **alignment)
    m.output(*(m.op("RESIZE_NEAREST_NEIGHBOR", [x, m.ints(size)], table) for size in SIZES))
    check(m)
