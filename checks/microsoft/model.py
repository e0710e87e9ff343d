"""A model of ONNX Runtime's operators, whose inputs can be drawn at any of its sizes."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
import pytest
from numpy.typing import DTypeLike
from onnx import TensorProto, helper, numpy_helper

from checks.case import Array, Tensors
from checks.faults.graph import Graph
from checks.onnx_runtime import run_onnx_runtime

DOMAIN = "com.microsoft"

Sizes = Mapping[str, int]
Draw = Callable[[Sizes], Array]


class Model(Graph):
    """Its floats are of the type `real`. ONNX Runtime lacks most kernels for float16, so it gets them widened."""

    def __init__(self, name: str, real: DTypeLike = np.float32) -> None:
        super().__init__(name)
        self.opset, self.ir_version = 21, 10
        self.real = np.dtype(real)
        self.draws: dict[str, Draw] = {}
        # For an output that ONNX Runtime cannot compute on the CPU, a value that equals it by the specification.
        self.equals: dict[str, str] = {}

    def drawn(self, dtype: DTypeLike, shape: tuple[int | str, ...], draw: Callable[[Sizes], Any]) -> str:
        """Add an input, in whose shape a string names a size."""
        name = f"x{len(self.inputs)}"
        self.draws[name] = lambda sizes: np.asarray(draw(sizes), dtype)
        return self.declare(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)

    def floats(self, *shape: int | str) -> str:
        """Add an input of standard normal values."""
        return self.drawn(self.real, shape, lambda sizes: self.normal(*at(sizes, shape)))

    def whole(self, low: int, high: int, *shape: int | str, dtype: DTypeLike = np.int32) -> str:
        """Add an input of whole numbers from low to high inclusive."""
        return self.drawn(dtype, shape, lambda sizes: self.integers(low, high, *at(sizes, shape)))

    def codes(self, dtype: DTypeLike, *shape: int | str) -> str:
        """Add an input of any bytes."""
        limits = np.iinfo(np.dtype(dtype).name)
        return self.whole(limits.min, limits.max, *shape, dtype=dtype)

    def stored(self, *shape: int, scale: float = 0.5) -> str:
        """Add a random initializer of floats."""
        return self.const(self.normal(*shape) * scale, self.real)

    def stored_codes(self, dtype: DTypeLike, *shape: int) -> str:
        """Add an initializer of 7 bits, which ONNX Runtime multiplies exactly on every processor."""
        low = 64 if np.dtype(dtype) == np.uint8 else -64
        return self.const(self.integers(low, low + 127, *shape), dtype)

    def scales(self, typical: float, *shape: int) -> str:
        """Add an initializer of scales that are no round numbers, so that quantizing meets no ties."""
        return self.const(typical * self.rng.uniform(0.7, 1.4, shape), self.real)

    def zeros(self, dtype: DTypeLike, *shape: int) -> str:
        """Add an initializer of zero points."""
        middle = 128 if np.dtype(dtype) == np.uint8 else 0
        return self.const(self.integers(middle - 9, middle + 9, *shape), dtype)

    def node(self, op_type: str, *inputs: str, outputs: int = 1, **attributes: Any) -> list[str]:
        """Add a node of ONNX Runtime's domain."""
        attributes.setdefault("domain", DOMAIN)
        names = [f"{op_type}{len(self.nodes)}_{n}" for n in range(outputs)]
        return self.multi(op_type, inputs, names, **attributes)

    def test(self, op_type: str, *inputs: str, **attributes: Any) -> None:
        """Add such a node, and make its results outputs."""
        self.output(*self.node(op_type, *inputs, **attributes))

    def test_against(self, equals: list[str], op_type: str, *inputs: str, **attributes: Any) -> None:
        """The same for a form that ONNX Runtime does not run on the CPU."""
        results = self.node(op_type, *inputs, outputs=len(equals), **attributes)
        self.equals.update(zip(results, equals, strict=True))
        self.output(*results)

    def draw(self, sizes: Sizes) -> Tensors:
        """Return values for all the inputs."""
        return {name: draw(sizes) for name, draw in self.draws.items()}

    def expected(self, feeds: Tensors) -> Tensors:
        """Return ONNX Runtime's outputs."""
        names = {output.name: self.equals.get(output.name, output.name) for output in self.outputs}
        values = run_onnx_runtime(self._reference(sorted(set(names.values()))), {n: wide(x) for n, x in feeds.items()})
        return {name: values[source] for name, source in names.items()}

    def _reference(self, outputs: list[str]) -> bytes:
        model = self.model()
        graph = model.graph
        nodes = [node for node in self.nodes if node.output[0] not in self.equals]
        for field in ("node", "output"):
            graph.ClearField(field)
        graph.node.extend(nodes)
        declared = {output.name: output for output in self.outputs}
        graph.output.extend(declared.get(name, helper.make_empty_tensor_value_info(name)) for name in outputs)
        widen(graph)
        return bytes(model.SerializeToString())


def at(sizes: Sizes, shape: tuple[int | str, ...]) -> list[int]:
    return [sizes[extent] if isinstance(extent, str) else extent for extent in shape]


def wide(x: Array) -> Array:
    return x.astype(np.float32) if x.dtype == np.float16 else x


def widen(graph: onnx.GraphProto) -> None:
    for tensor in graph.initializer:
        if tensor.data_type == TensorProto.FLOAT16:
            tensor.CopyFrom(numpy_helper.from_array(wide(numpy_helper.to_array(tensor)), tensor.name))
    for declared in (value.type.tensor_type for value in graph.input):
        if declared.elem_type == TensorProto.FLOAT16:
            declared.elem_type = TensorProto.FLOAT


# Runs a test with both types of floats.
with_halves = pytest.mark.parametrize("g", ["float32", "float16"], indirect=True)
