"""The expected outputs of a TFLite model."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from ai_edge_litert.interpreter import Interpreter, OpResolverType
from tflite_micro.python.tflite_micro import runtime

from checks.case import Array
from checks.tflite.model import Model

Reference = Callable[[bytes, list[Array], int], list[Array]]


def micro(file: bytes, feeds: list[Array], outputs: int) -> list[Array]:
    """TensorFlow Lite Micro, which decides for every model that it runs."""
    interpreter = runtime.Interpreter.from_bytes(file, arena_size=1 << 24)
    for n, value in enumerate(feeds):
        interpreter.set_input(value, n)
    interpreter.invoke()
    return [interpreter.get_output(n).copy() for n in range(outputs)]


def litert(file: bytes, feeds: list[Array], outputs: int, kernels: Any = OpResolverType.BUILTIN_REF) -> list[Array]:
    """LiteRT's reference kernels, for the operators and types that TensorFlow Lite Micro lacks."""
    interpreter = run_litert(file, feeds, kernels)
    return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()[:outputs]]


def optimized(file: bytes, feeds: list[Array], outputs: int) -> list[Array]:
    """LiteRT's usual kernels, for what has no reference kernel."""
    return litert(file, feeds, outputs, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)


def run_litert(file: bytes, feeds: list[Array], kernels: Any = OpResolverType.BUILTIN_REF) -> Any:
    interpreter = Interpreter(model_content=file, experimental_op_resolver_type=kernels)
    for details, value in zip(interpreter.get_input_details(), feeds, strict=True):
        if -1 in details["shape_signature"]:
            interpreter.resize_tensor_input(details["index"], value.shape)
    interpreter.allocate_tensors()
    for details, value in zip(interpreter.get_input_details(), feeds, strict=True):
        interpreter.set_tensor(details["index"], value)
    interpreter.invoke()
    return interpreter


def shapes(file: bytes, feeds: list[Array]) -> dict[int, list[int]]:
    return {details["index"]: details["shape"].tolist() for details in run_litert(file, feeds).get_tensor_details()}


class References:
    """Both references abort on some models, so they run in a process of their own."""

    def __init__(self) -> None:
        self.worker: ProcessPoolExecutor | None = None

    def close(self) -> None:
        if self.worker:
            self.worker.shutdown()
        self.worker = None

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        self.worker = self.worker or ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        try:
            return self.worker.submit(function, *arguments).result()
        except RuntimeError:
            self.close()
            raise

    def state_shapes(self, m: Model) -> None:
        """Fill in the shapes that a test left open: TensorFlow Lite Micro infers none."""
        if open_shapes := {n: table for n, table in enumerate(m.graph.tensors) if table.shape is None}:
            found = self.call(shapes, m.serialize(), m.feeds)
            for n, table in open_shapes.items():
                table.shape = found[n]
                table.shapeSignature = [-1] * len(found[n]) if m.open_inputs else None

    def outputs(self, m: Model, reference: Reference | None) -> list[Array]:
        if reference:
            return list(self.call(reference, m.serialize(), m.feeds, len(m.graph.outputs)))
        try:
            return self.outputs(m, micro)
        except RuntimeError:
            return self.outputs(m, litert)
