"""A terse builder of ONNX models."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import TensorProto, helper, numpy_helper

from checks.case import Array, Tensors

FLOAT, FLOAT16, BOOL = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BOOL
INT32, INT64 = TensorProto.INT32, TensorProto.INT64
INT64_MAX, INT64_MIN = 2**63 - 1, -(2**63)
LOCAL = "example.local"

Shape = Sequence[int | str | None]


class Graph:
    """A model under construction, with seeded input values."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.rng = np.random.default_rng(zlib.crc32(name.encode()))
        self.opset = 17
        self.ir_version = 8
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []
        self.initializers: list[TensorProto] = []
        self.functions: list[onnx.FunctionProto] = []
        self.feeds: Tensors = {}
        self.dims: dict[str, int] = {}
        # Output name -> the value the specification requires.
        self.by_spec: Tensors = {}
        # Changes how the checked model is stored, never what it computes.
        self.before_saving: Callable[[onnx.ModelProto, Path], None] | None = None
        self._serial = itertools.count()

    def normal(self, *shape: int) -> Array:
        """Return standard normal float32 values."""
        return np.asarray(self.rng.standard_normal(shape), np.float32)

    def integers(self, low: int, high: int, *shape: int, dtype: DTypeLike = np.float32) -> Array:
        """Return whole numbers from low to high inclusive."""
        return np.asarray(self.rng.integers(low, high + 1, shape), dtype)

    def input(self, name: str, value: Array, declared: Shape | None = None) -> str:
        """Add an input; in `declared`, a string is a symbolic size and None an unnamed one."""
        declared = value.shape if declared is None else declared
        self.declare(name, helper.np_dtype_to_tensor_dtype(value.dtype), declared)
        self.feeds[name] = value
        self.dims.update({d: n for d, n in zip(declared, value.shape, strict=True) if isinstance(d, str)})
        return name

    def declare(self, name: str, elem_type: int, shape: Shape) -> str:
        """Add an input that gets no test value."""
        self.inputs.append(helper.make_tensor_value_info(name, elem_type, shape))
        return name

    def const(self, value: ArrayLike, dtype: DTypeLike = np.float32, name: str = "") -> str:
        """Add an initializer."""
        name = name or f"c{next(self._serial)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def ints(self, *values: int) -> str:
        """Add a one-dimensional int64 initializer."""
        return self.const(values, np.int64)

    def weight(self, *shape: int, name: str = "") -> str:
        """Add a random initializer, scaled so that sums over it stay near one."""
        return self.const(self.normal(*shape) / np.sqrt(np.prod(shape[1:])), name=name)

    def op(self, op_type: str, *inputs: str, out: str = "", **attributes: Any) -> str:
        """Add a node with one output."""
        out = out or f"{op_type.lower()}{next(self._serial)}"
        return self.multi(op_type, inputs, [out], **attributes)[0]

    def multi(self, op_type: str, inputs: Sequence[str], outputs: list[str], **attributes: Any) -> list[str]:
        """Add a node with named outputs."""
        attributes.setdefault("name", f"node{next(self._serial)}")
        self.nodes.append(helper.make_node(op_type, inputs, outputs, **attributes))
        return outputs

    def batchnorm(self, x: str, channels: int, epsilon: float = 1e-3) -> str:
        """Add a BatchNormalization with random statistics and scales of both signs."""
        scale, bias, mean = (self.weight(channels) for _ in range(3))
        variance = self.const(self.rng.uniform(0.3, 2.0, channels))
        return self.op("BatchNormalization", x, scale, bias, mean, variance, epsilon=epsilon)

    def slice(self, x: str, axis: int, start: int, end: int, step: int = 1) -> str:
        """Add a Slice along one axis."""
        return self.op("Slice", x, *(self.ints(v) for v in (start, end, axis, step)))

    def requantize(self, x: str, scale: float, zero: int, dtype: DTypeLike) -> str:
        """Add a QuantizeLinear and DequantizeLinear pair."""
        parameters = self.const(scale), self.const(zero, dtype)
        return self.op("DequantizeLinear", self.op("QuantizeLinear", x, *parameters), *parameters)

    def output(self, *names: str) -> None:
        """Add outputs, whose types are filled in once their values are known."""
        self.outputs += [helper.make_empty_tensor_value_info(name) for name in names]

    def typed_output(self, name: str, elem_type: int, shape: Shape) -> Graph:
        """Add an output with a stated type."""
        self.outputs.append(helper.make_tensor_value_info(name, elem_type, shape))
        return self

    def scope(self) -> Graph:
        """Start a subgraph or function body whose generated names are unique in the model."""
        inner = Graph(f"{self.name}_{next(self._serial)}")
        inner._serial = self._serial
        return inner

    def attribute_from_caller(self, name: str, caller_name: str, kind: int) -> None:
        """Make an attribute of the latest node refer to one of the enclosing function's."""
        self.nodes[-1].attribute.add(name=name, ref_attr_name=caller_name, type=kind)

    def function(self, name: str, body: Graph, inputs: list[str], outputs: list[str], attributes: list[str]) -> None:
        """Add a model-local function."""
        imports = [helper.make_opsetid("", self.opset), helper.make_opsetid(LOCAL, 1)]
        self.functions.append(helper.make_function(LOCAL, name, inputs, outputs, body.nodes, imports, attributes))

    def proto(self) -> onnx.GraphProto:
        """Return the graph."""
        return helper.make_graph(self.nodes, self.name, self.inputs, self.outputs, self.initializers)

    def model(self) -> onnx.ModelProto:
        """Return the model."""
        domains = sorted({n.domain for n in self.nodes if n.domain})
        imports = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(d, 1) for d in domains)]
        return helper.make_model(
            self.proto(), opset_imports=imports, ir_version=self.ir_version, functions=self.functions
        )

    def save(self, path: Path) -> None:
        """Write the model, valid or not."""
        path.write_bytes(self.model().SerializeToString())


Check = Callable[[Graph], None]


def detach(tensor: TensorProto, location: str, **entries: int) -> bytes:
    """Point a tensor at an external file and return the bytes that belong there."""
    data = tensor.raw_data
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return data
