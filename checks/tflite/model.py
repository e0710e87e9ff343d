"""Builds a TFLite model in a few lines:

x = m.input((1, 4, 4, 2), "int8", Quantization(0.5, -3))
m.output(m.op("MAXIMUM", [x, m.constant(m.random((2,), "int8"), x.quantization)]))
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from numpy.typing import DTypeLike

from checks.case import Array

Shape = Sequence[int]
Check = Callable[..., None]


@dataclass(frozen=True)
class Quantization:
    """One scale, or one for each index of `axis`."""

    scale: float | Sequence[float] | Array
    zero: int | Sequence[int] | Array = 0
    axis: int = 0

    def table(self) -> Any:
        scales = np.atleast_1d(np.asarray(self.scale, np.float32))
        zeros = np.broadcast_to(np.asarray(self.zero, np.int64), scales.shape).copy()
        return schema.QuantizationParametersT(scale=scales, zeroPoint=zeros, quantizedDimension=self.axis)


@dataclass(frozen=True)
class Tensor:
    index: int
    dtype: np.dtype[Any]
    quantization: Quantization | None
    table: Any  # The schema's `TensorT`, for fields that have no argument here.


@dataclass(frozen=True)
class Result:
    """An operator's output. By default it has the type of the first input, and the shape that LiteRT gives it."""

    dtype: DTypeLike | None = None
    quantization: Quantization | None = None  # That of the first input, unless `dtype` is given.
    shape: Shape | None = None


@dataclass(frozen=True)
class OpenInput:
    extents: Sequence[int | range]
    values: Callable[[Shape], Array]

    def sample(self, fraction: float) -> Array:
        """Values whose open extents are so far along their ranges."""
        ranges = [extent if isinstance(extent, range) else [extent] for extent in self.extents]
        return self.values([choices[round(fraction * (len(choices) - 1))] for choices in ranges])

    def pattern(self) -> str:
        return "x".join(f"{e[0]}..{e[-1]}" if isinstance(e, range) else str(e) for e in self.extents)


def options(name: str, **fields: object) -> Any:
    """The schema's table `<name>Options`, as in `options("Conv2D", strideW=1, strideH=1)`."""
    return getattr(schema, f"{name}OptionsT")(**fields)


def type_code(dtype: DTypeLike) -> int:
    return int(getattr(schema.TensorType, np.dtype(dtype).name.upper()))


class Model:
    """One subgraph of a model. Without `main` it is the main subgraph of a new model."""

    def __init__(self, main: "Model | None" = None) -> None:
        self.file: Any = (
            main.file if main else schema.ModelT(version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()])
        )
        self.rng: np.random.Generator = main.rng if main else np.random.default_rng(0)
        self.index = len(self.file.subgraphs)
        self.graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        self.file.subgraphs.append(self.graph)
        self.feeds: list[Array] = []
        self.open_inputs: dict[int, OpenInput] = {}  # By their positions among the inputs.

    def random(self, shape: Shape, dtype: DTypeLike = "float32") -> Array:
        """Normal floats, or integers from the whole range of 8 or 16 bits."""
        dtype = np.dtype(dtype)
        if dtype.kind == "f":
            return np.asarray(self.rng.standard_normal(shape), dtype)
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype.name).min, np.iinfo(dtype.name).max)
        return np.asarray(self.rng.integers(max(low, -(1 << 15)), min(high, 1 << 15), shape, endpoint=True), dtype)

    def tensor(self, shape: Shape | None, dtype: DTypeLike, quantization: Quantization | None = None) -> Tensor:
        index = len(self.graph.tensors)
        table = schema.TensorT(name=f"t{index}", shape=None if shape is None else list(shape), type=type_code(dtype))
        table.quantization = quantization.table() if quantization else None
        self.graph.tensors.append(table)
        return Tensor(index, np.dtype(dtype), quantization, table)

    def input(self, shape: Shape, dtype: DTypeLike = "float32", quantization: Quantization | None = None) -> Tensor:
        """An input that is given random values."""
        return self.feed(self.random(shape, dtype), quantization)

    def open(
        self,
        extents: Sequence[int | range],
        dtype: DTypeLike = "float32",
        quantization: Quantization | None = None,
        values: Callable[[Shape], Array] | None = None,
    ) -> Tensor:
        """An input with open sizes. `check` tries the model with those fixed, and then at both ends of the ranges."""
        source = OpenInput(extents, values or (lambda shape: self.random(shape, dtype)))
        self.open_inputs[len(self.feeds)] = source
        tensor = self.feed(source.sample(0.5).astype(dtype), quantization)
        tensor.table.shapeSignature = [-1 if isinstance(extent, range) else extent for extent in extents]
        return tensor

    def feed(self, value: Array, quantization: Quantization | None = None) -> Tensor:
        """An input that is given `value`."""
        tensor = self.tensor(value.shape, value.dtype, quantization)
        self.graph.inputs.append(tensor.index)
        self.feeds.append(value)
        return tensor

    def constant(self, value: Array, quantization: Quantization | None = None) -> Tensor:
        tensor = self.tensor(value.shape, value.dtype, quantization)
        tensor.table.buffer = len(self.file.buffers)
        self.file.buffers.append(schema.BufferT(data=np.frombuffer(value.tobytes(), np.uint8)))
        return tensor

    def ints(self, values: object) -> Tensor:
        """An int32 constant."""
        return self.constant(np.array(values, np.int32))

    def variable(self, shape: Shape, dtype: DTypeLike, quantization: Quantization | None = None) -> Tensor:
        """A tensor that an operator updates in place, such as the state of an LSTM."""
        tensor = self.tensor(shape, dtype, quantization)
        tensor.table.isVariable = True
        return tensor

    def op(self, name: str, inputs: Sequence[Tensor | None], table: Any = None, result: Result | None = None) -> Tensor:
        """The operator `name`, with one output. `table` comes from `options`, or for a custom one is a `dict`."""
        return self.op_many(name, inputs, table, [result or Result()])[0]

    def op_many(
        self, name: str, inputs: Sequence[Tensor | None], table: Any, results: Sequence[Result]
    ) -> list[Tensor]:
        outputs = [self.result(result, inputs) for result in results]
        operator = schema.OperatorT(
            opcodeIndex=self.opcode(name),
            inputs=[tensor.index if tensor else -1 for tensor in inputs],
            outputs=[tensor.index for tensor in outputs],
        )
        if isinstance(table, dict):
            operator.customOptions = list(flexbuffers.Dumps(table))
        elif table is not None:
            kind = type(table).__name__.removesuffix("T")
            if hasattr(schema.BuiltinOptions, kind):
                operator.builtinOptionsType, operator.builtinOptions = getattr(schema.BuiltinOptions, kind), table
            else:
                operator.builtinOptions2Type, operator.builtinOptions2 = getattr(schema.BuiltinOptions2, kind), table
        self.graph.operators.append(operator)
        return outputs

    def result(self, result: Result, inputs: Sequence[Tensor | None]) -> Tensor:
        if result.dtype is not None:
            return self.tensor(result.shape, result.dtype, result.quantization)
        first = next(filter(None, inputs))
        return self.tensor(result.shape, first.dtype, result.quantization or first.quantization)

    def opcode(self, name: str) -> int:
        code, known = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM), self.file.operatorCodes
        if all(entry.builtinCode != code for entry in known):
            version = 2 if name == "BROADCAST_TO" else 1  # LiteRT has no first version of it.
            known.append(schema.OperatorCodeT(deprecatedBuiltinCode=min(code, 127), builtinCode=code, version=version))
            known[-1].customCode = None if name.isupper() else name
        return [entry.builtinCode for entry in known].index(code)

    def output(self, *tensors: Tensor) -> None:
        self.graph.outputs.extend(tensor.index for tensor in tensors)

    def sign(self, name: str, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]) -> None:
        """Gives the subgraph these outputs, and offers it as a signature."""
        self.output(*outputs.values())
        maps = [[schema.TensorMapT(key, tensor.index) for key, tensor in named.items()] for named in (inputs, outputs)]
        self.file.signatureDefs = [*(self.file.signatureDefs or []), schema.SignatureDefT(*maps, name, self.index)]

    def names(self, role: Literal["inputs", "outputs"]) -> list[str]:
        return [self.graph.tensors[index].name for index in getattr(self.graph, role)]

    def initial_state(self) -> list[tuple[str, Array]]:
        dtypes = {type_code(dtype): dtype for dtype in ("float32", "int8", "int16")}
        return [(t.name, np.zeros(t.shape, dtypes[t.type])) for t in self.graph.tensors if t.isVariable]

    def serialize(self) -> bytes:
        builder = flatbuffers.Builder()
        builder.Finish(self.file.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())
