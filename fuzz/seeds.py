"""Write seeds for the ONNX target: the operator tests, with a few of their numbers made extreme, and some axes open.

A mutation of bytes seldom does that, because a longer number changes the length of every message around it.

python -m fuzz.seeds FOLDER [COPIES] [--also FOLDER]
"""

import argparse
import random
from collections.abc import Iterator, MutableSequence
from itertools import chain
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from checks.operators.cases import collect, named, shape_deciding

EXTREMES = (0, 0, 1, -1, -1, 2, 3, -7, 33, 255, 1 << 16, (1 << 31) - 1, 1 << 32, 1 << 40, (1 << 63) - 1, -(1 << 63))
FLOATS = (0.0, -1.0, 1e-30, 1e9, 3e38, np.inf, np.nan)
FORMULAS = ("{} + 1", "2*{0} - {0}", "floor({}/2 - 1/2) + 1", "Max(1, {} % 3)")
LARGEST = 8000


def models() -> Iterator[onnx.ModelProto]:
    """With the inputs that decide shapes as constants."""
    for test in collect():
        assert test.model and test.data_sets
        graph = test.model.graph
        if all(value.type.HasField("tensor_type") for value in graph.input):
            given = named(graph.input, test.data_sets[0][0])
            graph.initializer.extend(
                numpy_helper.from_array(x, name) for name, x in given if name in shape_deciding(graph)
            )
            if test.model.ByteSize() < LARGEST:
                yield test.model


def found(folder: Path) -> Iterator[onnx.ModelProto]:
    """Each output of the models there, in a model of its own with what it needs."""
    for path in sorted(folder.rglob("*.onnx")):
        try:
            whole = onnx.load(path)
        except DecodeError:  # A test of a refusal left it.
            continue
        for output in whole.graph.output:
            model = needed_for(output, whole)
            if model.ByteSize() < LARGEST:
                yield model


def needed_for(output: onnx.ValueInfoProto, whole: onnx.ModelProto) -> onnx.ModelProto:
    names, nodes = {output.name}, []
    for node in reversed(whole.graph.node):
        if names.intersection(node.output):
            names.update(node.input)
            nodes.append(node)
    inputs = [value for value in whole.graph.input if value.name in names]
    constants = [tensor for tensor in whole.graph.initializer if tensor.name in names]
    graph = helper.make_graph(nodes[::-1], "seed", inputs, [output], constants)
    return helper.make_model(graph, opset_imports=whole.opset_import)


def mutate(graph: onnx.GraphProto, rng: random.Random) -> None:
    def change(numbers: MutableSequence[int]) -> None:
        if numbers and rng.random() < 0.8:
            numbers[rng.randrange(len(numbers))] = rng.choice(EXTREMES)
        else:
            numbers.append(1) if rng.random() < 0.5 or not numbers else numbers.pop()

    axes = [axis for value in graph.input for axis in value.type.tensor_type.shape.dim]
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    numbers = [tensor for tensor in graph.initializer if tensor.data_type != tensor.STRING]
    part = rng.choice([*axes, *attributes * 2, *numbers * 3, *graph.input, None])
    if isinstance(part, onnx.TensorShapeProto.Dimension):
        old, new = part.dim_value, abs(rng.choice(EXTREMES[:-1]))
        for axis in axes if rng.random() < 0.5 else [part]:
            axis.dim_value = new if axis.dim_value == old else axis.dim_value
    elif isinstance(part, onnx.AttributeProto):
        part.i, part.f = rng.choice(EXTREMES), rng.choice(FLOATS)
        change(part.ints)
        if part.floats:
            part.floats[-1:] = rng.choices(FLOATS, k=rng.randrange(3))
    elif isinstance(part, onnx.TensorProto) and (array := numpy_helper.to_array(part).copy()).size:
        with np.errstate(all="ignore"):
            array.flat[rng.randrange(array.size)] = np.array(
                rng.choice(FLOATS if array.dtype.kind == "f" else EXTREMES)
            ).astype(array.dtype)
        part.CopyFrom(numpy_helper.from_array(array, part.name))
    elif isinstance(part, onnx.ValueInfoProto) and rng.random() < 0.5:
        part.type.tensor_type.elem_type = rng.randrange(1, 24)
    elif isinstance(part, onnx.ValueInfoProto):
        del part.type.tensor_type.shape.dim[:1]


def open_axes(graph: onnx.GraphProto, rng: random.Random) -> None:
    """Names most axes of the inputs after their extents, a few of them with a formula."""
    for value in graph.input:
        for axis in value.type.tensor_type.shape.dim:
            if rng.random() < 0.8:
                axis.dim_param = (rng.choice(FORMULAS) if rng.random() < 0.2 else "{}").format(f"n{axis.dim_value}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m fuzz.seeds", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("copies", type=int, nargs="?", default=10)
    parser.add_argument("--also", type=Path, help="a folder of further models, such as those that pytest leaves")
    args, rng = parser.parse_args(), random.Random(0)
    args.folder.mkdir(parents=True, exist_ok=True)
    for number, model in enumerate(chain(models(), found(args.also) if args.also else ())):
        for copy in range(args.copies):
            seed = onnx.ModelProto.FromString(model.SerializeToString())
            for _ in range(min(copy, rng.randint(1, 3))):
                mutate(seed.graph, rng)
            if copy % 2:
                open_axes(seed.graph, rng)
            (args.folder / f"{number}-{copy}.onnx").write_bytes(seed.SerializeToString())


if __name__ == "__main__":
    main()
