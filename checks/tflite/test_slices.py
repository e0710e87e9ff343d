"""Operators that cut, pad, reverse or rearrange."""

import numpy as np
import pytest

from checks.tflite.elements import NUMBERS, data, each
from checks.tflite.model import Result, options
from checks.tflite.references import litert


@each(*NUMBERS, "bool")
def test_slice(m, check, dtype):
    x = data(m, (3, 4, 5), dtype)
    m.output(m.op("SLICE", [x, m.ints([1, 0, 2]), m.ints([2, -1, -1])]))
    check(m)


def test_slice_from_a_start_that_is_data(m, check):
    m.output(m.op("SLICE", [data(m, (3, 4, 5)), m.feed(np.array([1, 0, 2], np.int32)), m.ints([2, 4, 2])]))
    check(m)


@each(*NUMBERS, "bool")
def test_strided_slice(m, check, dtype):
    x = data(m, (4, 5, 6), dtype)
    for begin, end, strides, masks in [
        ([1, 0, 1], [3, 5, 6], [1, 2, 3], {}),
        ([-1, 9, -9], [-9, 1, 9], [-1, -2, 1], {}),
        ([2, 2, 2], [3, 3, 3], [1, -1, -2], {"beginMask": 3, "endMask": 6}),
        ([-1, 1, 2], [0, 4, 3], [1, 1, 1], {"shrinkAxisMask": 5}),
    ]:
        m.output(m.op("STRIDED_SLICE", [x, *map(m.ints, (begin, end, strides))], options("StridedSlice", **masks)))
    check(m)


@pytest.mark.parametrize(
    ("begin", "end", "masks"),
    [
        ([1], [3], {}),
        ([0, 1], [0, 3], {"ellipsisMask": 1}),
        ([1, 0, 0, 2], [2, 0, 0, 3], {"ellipsisMask": 4, "newAxisMask": 2, "shrinkAxisMask": 8}),
        ([1, 0, 2], [2, 3, 2], {"offset": True}),
        ([2, 0, 0], [1, 5, 6], {}),
    ],
)
def test_strided_slice_as_in_numpy(m, check, begin, end, masks):
    inputs = [data(m, (4, 5, 6)), *map(m.ints, (begin, end, [1] * len(begin)))]
    m.output(m.op("STRIDED_SLICE", inputs, options("StridedSlice", **masks)))
    check(m, litert)


def test_strided_slice_of_an_entry_that_is_data(m, check):
    begin, end = (m.feed(np.array(values, np.int32)) for values in ([-2, 0], [-1, 0]))
    table = options("StridedSlice", shrinkAxisMask=1, beginMask=2, endMask=2)
    m.output(m.op("STRIDED_SLICE", [data(m, (4, 5)), begin, end, m.ints([1, 1])], table))
    check(m)


def test_a_stride_of_zero_is_refused(m, refused):
    inputs = [data(m, (4,)), *map(m.ints, ([0], [4], [0]))]
    m.output(m.op("STRIDED_SLICE", inputs, options("StridedSlice"), Result(shape=(4,))))
    refused(m, "stride")


@each(*NUMBERS)
def test_pad(m, check, dtype):
    x, amounts = data(m, (1, 3, 4, 2), dtype), m.ints([[0, 1], [1, 2], [0, 0], [3, 0]])
    m.output(m.op("PAD", [x, amounts]), m.op("PADV2", [x, amounts, data(m, (1,), dtype)]))
    check(m)


@each(*NUMBERS)
def test_mirror_pad(m, check, dtype):
    x = data(m, (3, 4), dtype)
    for mode, amounts in enumerate(([[2, 1], [0, 3]], [[3, 1], [0, 4]])):
        m.output(m.op("MIRROR_PAD", [x, m.ints(amounts)], options("MirrorPad", mode=mode)))
    check(m)


@each(*NUMBERS, "bool")
def test_reverse(m, check, dtype):
    x = data(m, (2, 3, 4), dtype)
    m.output(*(m.op("REVERSE_V2", [x, m.ints(axes)]) for axes in ([-1], [0, 1])))
    check(m)


@each("float32", "int8", "uint8", "int32", "int64")
def test_depth_and_space(m, check, dtype):
    x = data(m, (2, 4, 6, 8), dtype)
    m.output(m.op("SPACE_TO_DEPTH", [x], options("SpaceToDepth", blockSize=2)))
    m.output(m.op("DEPTH_TO_SPACE", [x], options("DepthToSpace", blockSize=2)))
    check(m)


@each(*NUMBERS)
def test_space_to_batch(m, check, dtype):
    m.output(m.op("SPACE_TO_BATCH_ND", [data(m, (2, 5, 4, 3), dtype), m.ints([2, 3]), m.ints([[1, 0], [3, 2]])]))
    m.output(m.op("SPACE_TO_BATCH_ND", [data(m, (1, 5, 3), dtype), m.ints([4]), m.ints([[1, 2]])]))
    check(m, litert)  # TensorFlow Lite Micro never sets the number that it pads int8 with.


@each(*NUMBERS)
def test_batch_to_space(m, check, dtype):
    m.output(m.op("BATCH_TO_SPACE_ND", [data(m, (12, 3, 2, 3), dtype), m.ints([2, 3]), m.ints([[1, 0], [1, 2]])]))
    m.output(m.op("BATCH_TO_SPACE_ND", [data(m, (4, 2, 3), dtype), m.ints([4]), m.ints([[1, 2]])]))
    check(m)
