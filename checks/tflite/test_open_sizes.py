"""A model whose signature has open sizes, compiled once, gives LiteRT's answers at each of them."""

import re
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.schema_py_generated import Padding

from checks.case import Settings, read_tensors, write_tensors
from checks.command import castnet, execute, succeed
from checks.compare import compare
from checks.tflite.model import Model, Quantization, Result, Tensor, options
from checks.tflite.references import litert
from checks.tflite.test_recurrent import TANH, lstm_inputs

SIZES = [(1, 4, 5), (3, 12, 14), (2, 7, 8)]
INDEX = Result("int32")


def images(m: Model, dtype: str) -> Tensor:
    """An input of four channels, stored as converters store it: with 1 for each open size."""
    x = m.tensor((1, 1, 1, 4), dtype, Quantization(0.05, -3) if dtype == "int8" else None)
    x.table.shapeSignature = [-1, -1, -1, 4]
    m.graph.inputs.append(x.index)
    return x


def compiled(m: Model, folder: Path) -> Path:
    (folder / "model.tflite").write_bytes(m.serialize())
    succeed(castnet(), "compile", folder / "model.tflite", "-o", folder / "model.cnb", "--shape=t0=1..3x1..12x1..14x4")
    return folder / "model.cnb"


def weights(m: Model, x: Tensor, *shape: int) -> Tensor:
    return m.constant(m.random(shape, x.dtype), Quantization(0.002) if x.quantization else None)


def bias(m: Model, x: Tensor, count: int) -> Tensor:
    return m.constant(np.ones(count, "int32" if x.quantization else "float32"), x.quantization and Quantization(1e-4))


def extents(m: Model, x: Tensor) -> list[Tensor]:
    shape = m.op("SHAPE", [x], options("Shape", outType=2), INDEX)
    table = options("StridedSlice", shrinkAxisMask=1)
    return [m.op("STRIDED_SLICE", [shape, m.ints([i]), m.ints([i + 1]), m.ints([1])], table) for i in range(3)]


def pack(m: Model, *sizes: Tensor | int) -> Tensor:
    parts = [size if isinstance(size, Tensor) else m.ints(size) for size in sizes]
    return m.op("PACK", parts, options("Pack", valuesCount=len(parts)))


def times(m: Model, size: Tensor, factor: int) -> Tensor:
    return m.op("MUL", [size, m.ints(factor)], options("Mul"))


def windows(m: Model, x: Tensor) -> list[Tensor]:
    results = []
    for padding in (Padding.SAME, Padding.VALID):
        slide = {"padding": padding, "strideH": 2, "strideW": 3}
        pool = options("Pool2D", filterHeight=3, filterWidth=2, **slide)
        depthwise = options("DepthwiseConv2D", depthMultiplier=1, **slide)
        results += [
            m.op("CONV_2D", [x, weights(m, x, 3, 3, 4, 4), bias(m, x, 3)], options("Conv2D", **slide)),
            m.op("DEPTHWISE_CONV_2D", [x, weights(m, x, 1, 3, 3, 4), bias(m, x, 4)], depthwise),
            m.op("AVERAGE_POOL_2D", [x], pool),
            m.op("MAX_POOL_2D", [x], pool),
        ]
    return results


def transposed(m: Model, x: Tensor) -> list[Tensor]:
    batch, height, width = extents(m, x)
    shape = pack(m, batch, times(m, height, 2), times(m, width, 2), 3)
    table = options("TransposeConv", padding=Padding.SAME, strideH=2, strideW=2)
    return [m.op("TRANSPOSE_CONV", [shape, weights(m, x, 3, 3, 4, 4), x], table, Result(x.dtype, x.quantization))]


def resizes(m: Model, x: Tensor) -> list[Tensor]:
    _, height, width = extents(m, x)
    sizes = [pack(m, times(m, height, 2), times(m, width, 3)), pack(m, width, height), m.ints([6, 6])]
    return [
        m.op(name, [x, size], options(table, **{alignment: True}))
        for name, table in [("RESIZE_BILINEAR", "ResizeBilinear"), ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor")]
        for alignment in ("halfPixelCenters", "alignCorners")
        for size in sizes
    ]


def shapes(m: Model, x: Tensor) -> list[Tensor]:
    batch, height, width = extents(m, x)
    rows = m.op("RESHAPE", [x, pack(m, batch, -1, 4)])
    mean = m.op("MEAN", [x, m.ints([1, 2])], options("Reducer", keepDims=True))
    backward = options("StridedSlice", beginMask=0b1001, endMask=0b1101)
    return [
        m.op("BATCH_MATMUL", [rows, rows], options("BatchMatMul", adjY=True)),
        m.op("FULLY_CONNECTED", [m.op("RESHAPE", [x, m.ints([-1, 4])]), weights(m, x, 3, 4), None]),
        m.op("BROADCAST_TO", [mean, pack(m, batch, width, height, 4)]),
        m.op("TILE", [mean, pack(m, 1, height, 2, 1)]),
        m.op("FILL", [pack(m, height, 2), m.ints(7)]),
        m.op("RANGE", [height, m.ints(0), m.ints(-2)]),
        m.op("SLICE", [x, m.ints([0, 1, 2, 0]), pack(m, batch, -1, 2, 3)]),
        m.op("STRIDED_SLICE", [x, m.ints([0, -3, -1, 0]), m.ints([0, 6, 0, 0]), m.ints([1, 1, -2, 1])], backward),
        m.op("MIRROR_PAD", [x, m.ints([[0, 0], [1, 2], [3, 0], [0, 0]])], options("MirrorPad")),
    ]


def lstm(m: Model, x: Tensor) -> list[Tensor]:
    """The pixels of all images are one sequence."""
    steps = m.op("RESHAPE", [m.op("PAD", [x, m.ints([[0, 0], [0, 0], [0, 0], [0, 1]])]), m.ints([1, -1, 5])])
    table = options("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH)
    return [m.op("UNIDIRECTIONAL_SEQUENCE_LSTM", [steps, *lstm_inputs(m, "float32", 1, 0)], table)]


def loop(m: Model, x: Tensor) -> list[Tensor]:
    """Converters keep a list of tensors in one, and replace an item by joining it with the slices around it."""
    batch, height, width = extents(m, x)
    rows = m.op("TRANSPOSE", [x, m.ints([1, 0, 2, 3])])
    test, body = Model(m), Model(m)
    for graph in (test, body):
        graph.graph.inputs = [graph.tensor((), dtype).index for dtype in ["int32"] * 2]
        graph.graph.inputs += [graph.tensor((1, 1, 1, 4), x.dtype, x.quantization).index for _ in range(2)]
    step, count, source, items = (Tensor(i, np.dtype("int32"), None, None) for i in range(4))
    test.output(test.op("LESS", [step, count], None, Result("bool", shape=())))
    like = Result(x.dtype, x.quantization)
    following = body.op("ADD", [step, body.ints(1)], options("Add"))
    before = body.op("SLICE", [items, body.ints([0] * 4), pack(body, step, -1, -1, -1)], None, like)
    after = body.op("SLICE", [items, pack(body, following, 0, 0, 0), body.ints([-1] * 4)], None, like)
    item = body.op(
        "GATHER", [source, pack(body, body.op("SUB", [count, following], options("Sub")))], options("Gather"), like
    )
    body.output(following, count, source, body.op("CONCATENATION", [before, item, after], options("Concatenation")))
    empty = m.op("ZEROS_LIKE", [rows])
    table = options("While", condSubgraphIndex=test.index, bodySubgraphIndex=body.index)
    filled = m.op_many("WHILE", [m.ints(0), height, rows, empty], table, [INDEX, INDEX, like, like])[3]
    return [m.op("RESHAPE", [filled, pack(m, height, batch, width, 4)])]


@pytest.mark.parametrize(
    ("build", "dtype"),
    [
        (loop, "float32"),
        (lstm, "float32"),
        *((build, dtype) for build in (windows, transposed, resizes, shapes) for dtype in ("float32", "int8")),
    ],
)
def test_one_function_serves_every_size(m, references, tmp_path, build, dtype):
    m.output(*build(m, images(m, dtype)))
    stream = compiled(m, tmp_path)
    for number, sizes in enumerate(SIZES):
        m.feeds = [m.random((*sizes, 4), dtype)]
        inputs, outputs = tmp_path / f"in{number}", tmp_path / f"out{number}"
        write_tensors(inputs, "input", [("t0", m.feeds[0]), *m.initial_state()])
        succeed(castnet(), "run", stream, "--inputs", inputs, "-o", outputs)
        expected = zip(m.names("outputs"), references.outputs(m, litert), strict=True)
        compare([value for _, value in read_tensors(outputs, "output")], list(expected), Settings(rtol=1e-4, atol=1e-4))


def test_a_loop_writes_one_item_of_its_list_in_a_pass(m, tmp_path):
    m.output(*loop(m, images(m, "float32")))
    (tmp_path / "model.tflite").write_bytes(m.serialize())
    graph = execute(castnet(), "inspect", tmp_path / "model.tflite", "--shape=t0=1x1..12x5x4", "--dump=import").stderr
    assert "scatter" in graph
    assert not re.search(r"concat .*: f32", graph)


def test_a_constant_shape_does_not_stand_for_other_sizes(m, tmp_path):
    m.output(m.op("RESHAPE", [images(m, "float32"), m.ints([1, 4])]))
    write_tensors(tmp_path / "in", "input", [("t0", m.random((2, 1, 1, 4)))])
    done = execute(castnet(), "run", compiled(m, tmp_path), "--inputs", tmp_path / "in", "-o", tmp_path / "out")
    assert done.returncode == 1
    assert "sizes" in done.stderr
