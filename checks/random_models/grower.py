"""A model that grows a node at a time. ONNX Runtime evaluates each as it comes, so every recipe sees real values.

Correct engines round differently, and a comparison or a division would turn that into a different answer. So each value
knows whether it is exact, and only exact values reach an operator that jumps or has a pole.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from checks.case import Array, Tensors
from checks.onnx_runtime import run_onnx_runtime

T = TypeVar("T")
SIZES = (1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 33)
MOST_ELEMENTS = 20_000
GREATEST = 300


class Unfit(Exception):
    """A recipe does not suit the values at hand."""


@dataclass(frozen=True)
class Value:
    name: str
    array: Array
    is_exact: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    @property
    def rank(self) -> int:
        return self.array.ndim


def require(condition: object) -> None:
    if not condition:
        raise Unfit


class Grower:
    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.opset = self.pick((11, 13, 14, 17, 18, 19, 21, 22))
        self.nodes: list[onnx.NodeProto] = []
        self.weights: Tensors = {}
        self.feeds: Tensors = {}
        self.values: list[Value] = []
        self._names = 0

    def pick(self, choices: Sequence[T]) -> T:
        require(choices)
        return choices[self.below(len(choices))]

    def below(self, limit: int) -> int:
        return int(self.rng.integers(max(limit, 1)))

    def flip(self) -> int:
        return self.below(2)

    def size(self) -> int:
        return self.pick(SIZES)

    def axis(self, x: Value) -> int:
        """Counted from either end."""
        require(x.rank)
        return self.below(2 * x.rank) - x.rank

    def const(self, value: ArrayLike, dtype: DTypeLike = np.int64) -> Value:
        return self._source(self.weights, np.asarray(value, dtype))

    def given(self, value: ArrayLike, dtype: DTypeLike = np.int64) -> Value:
        """A constant or an input."""
        return self._source(self.feeds if self.below(3) == 0 else self.weights, np.asarray(value, dtype))

    def floats(self, *shape: int, scale: float = 1) -> Array:
        return np.asarray(self.rng.integers(-64, 65, shape) / 32 * scale, np.float32)

    def weight(self, *shape: int, terms: int = 1) -> Value:
        """For sums of this many terms."""
        return self.given(self.floats(*shape, scale=max(terms, 1) ** -0.5), np.float32)

    def input(self, *shape: int) -> Value:
        return self._source(self.feeds, self.floats(*shape))

    def op(self, kind: str, *inputs: Value | None, exact: bool = False, **attributes: Any) -> Value:
        """With `exact`, the result is as exact as the inputs are."""
        return self.many(kind, inputs, 1, exact, **attributes)[0]

    def many(
        self, kind: str, inputs: Sequence[Value | None], count: int, exact: bool, **attributes: Any
    ) -> list[Value]:
        names, given = [self._name() for _ in range(count)], [value for value in inputs if value]
        node = helper.make_node(kind, [value.name if value else "" for value in inputs], names, **attributes)
        feeds = {value.name: value.array for value in given}
        try:
            results = run_onnx_runtime(self._model([node], feeds, {}, names).SerializeToString(), feeds)
        except Exception as refusal:  # It has no common type for these.
            raise Unfit from refusal
        for array in results.values():
            require(
                0 < array.size <= MOST_ELEMENTS and array.ndim <= 6 and np.all(abs(array.astype(float)) <= GREATEST)
            )
        self.nodes.append(node)
        is_exact = exact and all(value.is_exact for value in given)
        return [Value(name, results[name], is_exact) for name in names]

    def model(self, outputs: Sequence[Value]) -> onnx.ModelProto:
        return self._model(self.nodes, self.feeds, self.weights, [value.name for value in outputs])

    def _model(
        self, nodes: list[onnx.NodeProto], feeds: Tensors, weights: Tensors, outputs: list[str]
    ) -> onnx.ModelProto:
        inputs = [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for n, a in feeds.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        stored = [numpy_helper.from_array(array, name) for name, array in weights.items()]
        graph = helper.make_graph(nodes, "random", inputs, results, stored)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)

    def _source(self, place: Tensors, array: Array) -> Value:
        place[name := self._name()] = array
        return Value(name, array, True)

    def _name(self) -> str:
        self._names += 1
        return f"t{self._names}"
