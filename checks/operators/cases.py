"""Turns ONNX's operator tests into cases.

An input whose value decides a shape, such as the bounds of a Slice, is fixed at compile time. All others are given at
run time, so that the constant folder cannot answer in place of the compiled code.
"""

import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

from checks.case import Case, Named, Settings

SHAPE_OPERANDS = {
    "AffineGrid": (1,), "BlackmanWindow": (0,), "CenterCropPad": (1,), "Col2Im": (1, 2),
    "ConstantOfShape": (0,), "CumProd": (1,), "CumSum": (1,), "DFT": (1, 2), "Dropout": (1, 2),
    "Expand": (1,), "HammingWindow": (0,), "HannWindow": (0,), "LogCumSumExp": (1,), "Loop": (0,),
    "MaxUnpool": (2,), "MelWeightMatrix": (0, 1, 2, 3, 4), "NonMaxSuppression": (2,), "OneHot": (1,),
    "Pad": (1, 3), "Range": (0, 1, 2), "Reshape": (1,), "Resize": (1, 2, 3), "STFT": (1, 3),
    "Slice": (1, 2, 3, 4), "Split": (1,), "Squeeze": (1,), "Tile": (1,), "TopK": (1,),
    "Unpack": (1,), "Unsqueeze": (1,), "Upsample": (1,),
}  # fmt: skip


def shape_deciding(graph: onnx.GraphProto) -> set[str]:
    """Names whose values, not just their shapes, reach a shape operand."""
    needed: set[str] = set()
    for node in reversed(graph.node):
        if needed.intersection(node.output) and node.op_type not in ("Shape", "Size"):
            needed.update(node.input[:1] if node.op_type == "CastLike" else node.input)
        operands = (1,) if node.op_type.startswith("Reduce") else SHAPE_OPERANDS.get(node.op_type, ())
        needed.update(node.input[n] for n in operands if n < len(node.input))
    return needed - {""}


def collect() -> list[TestCase]:
    with warnings.catch_warnings(action="ignore"):  # Some tests overflow on purpose.
        return sorted(collect_testcases(), key=lambda test: test.name)


def named(infos: Iterable[onnx.ValueInfoProto], values: Sequence[object]) -> list[Named]:
    arrays = (numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else np.asarray(v) for v in values)
    return [(info.name, array) for info, array in zip(infos, arrays, strict=True)]


def write(test: TestCase, folder: Path) -> Case:
    """A test that takes or gives a sequence or an optional gets no data, so it cannot pass."""
    assert test.model and test.data_sets
    case, graph = Case(folder), test.model.graph
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(test.model, case.model)
    if all(value.type.HasField("tensor_type") for value in (*graph.input, *graph.output)):
        ((given, expected),) = test.data_sets
        inputs, fixed = named(graph.input, given), shape_deciding(graph)
        settings = Settings(
            shapes={name: value.shape for name, value in inputs},
            const={name: f"test_data_set_0/input_{n}.pb" for n, (name, _) in enumerate(inputs) if name in fixed},
            rtol=test.rtol,
            atol=test.atol,
        )
        case.save(settings, inputs, named(graph.output, expected))
    return case
