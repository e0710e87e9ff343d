"""A decoder of two layers, whose four query heads share two key heads."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from checks.faults.graph import BOOL, FLOAT, INT32, INT64, Graph, Shape

VOCABULARY, LAYERS, HEADS, KEY_HEADS, DEPTH = 50, 2, 4, 2, 16
WIDTH = HEADS * DEPTH
POSITIONS = 1 << 13


@dataclass(frozen=True)
class Form:
    """How a decoder is written. All forms without cross-attention compute the same function."""

    # With GroupQueryAttention, as onnxruntime-genai's builder writes it. Otherwise it is spelled out, as Optimum does.
    is_fused: bool = False
    # With an If on `use_cache_branch`, one side of which reads no past.
    is_merged: bool = False
    has_encoder: bool = False
    # The name of the mask's second axis.
    total: str = "past + new"
    # The type that it computes in, and that of its inputs and outputs.
    inner: int = FLOAT
    outer: int = FLOAT


def inside(form: Form, name: str) -> str:
    """The name of an input or an output in the type that the decoder computes in."""
    return name if form.inner == form.outer else f"inner.{name}"


def decoder(form: Form) -> Graph:
    g = Graph("decoder")
    g.declare("input_ids", INT64, ["batch", "new"])
    g.declare("attention_mask", INT64, ["batch", form.total])
    if not form.is_fused:
        g.declare("position_ids", INT64, ["batch", "new"])
    if form.has_encoder:
        declare_floats(g, form, "encoded", ["batch", "frames", WIDTH])
    kinds = {"decoder": "past", "encoder": "frames"} if form.has_encoder else {"decoder": "past"}
    caches = {f"{n}.{kind}.{part}": kinds[kind] for n in range(LAYERS) for kind in kinds for part in ("key", "value")}
    for name, length in caches.items():
        declare_floats(g, form, f"past_key_values.{name}", ["batch", KEY_HEADS, length, DEPTH])
    outputs = ["logits", *(f"present.{name}" for name in caches)]
    results = [inside(form, name) for name in outputs]
    if form.is_merged:
        sides = {"then_branch": side(g, form, has_past=True), "else_branch": side(g, form, has_past=False)}
        condition = g.declare("use_cache_branch", BOOL, [1])
        g.multi("If", [condition], results, **{name: graph.proto() for name, graph in sides.items()})
    else:
        for name, result in zip(results, Pass(g, form, has_past=True).results(), strict=True):
            g.op("Identity", result, out=name)
    for name, result in zip(outputs, results, strict=True):
        if result != name:
            g.op("Cast", result, to=form.outer, out=name)
    g.outputs += [helper.make_tensor_value_info(name, form.outer, None) for name in outputs]
    return g


def declare_floats(g: Graph, form: Form, name: str, shape: Shape) -> None:
    g.declare(name, form.outer, shape)
    if form.inner != form.outer:
        g.op("Cast", name, to=form.inner, out=inside(form, name))


def side(outer: Graph, form: Form, *, has_past: bool) -> Graph:
    g = outer.scope()
    results = Pass(g, form, has_past).results()
    g.outputs += [helper.make_tensor_value_info(name, form.inner, None) for name in results]
    return g


class Pass:
    """The nodes of one run. A weight's values follow from its number, so that all forms and sides have the same."""

    def __init__(self, g: Graph, form: Form, has_past: bool) -> None:
        self.g, self.form, self.has_past = g, form, has_past
        self.present: list[str] = []
        self.dtype = helper.tensor_dtype_to_np_dtype(form.inner)
        angles = np.arange(POSITIONS)[:, None] * 0.01 ** (np.arange(DEPTH // 2) / DEPTH)
        self.rotation = [self.const(np.cos(angles)), self.const(np.sin(angles))]

    def results(self) -> list[str]:
        g = self.g
        x = g.op("Gather", self.weight(0, VOCABULARY, WIDTH), "input_ids")
        for layer in range(LAYERS):
            x = g.op("Add", x, self.project(self.attend_to_self(layer, x), 10 * layer + 4, WIDTH))
            if self.form.has_encoder:
                x = g.op("Add", x, self.attend_to_encoder(layer, x))
        return [self.project(x, 9, VOCABULARY), *self.present]

    def const(self, value: ArrayLike) -> str:
        return self.g.const(value, self.dtype)

    def weight(self, number: int, rows: int, columns: int) -> str:
        return self.const(np.random.default_rng(number).standard_normal((rows, columns)) / (6 if number else 1))

    def project(self, x: str, number: int, width: int) -> str:
        return self.g.op("MatMul", x, self.weight(number, WIDTH, width))

    def attend_to_self(self, layer: int, x: str) -> str:
        g = self.g
        query, key, value = (
            self.project(x, 10 * layer + number, heads * DEPTH)
            for number, heads in ((1, HEADS), (2, KEY_HEADS), (3, KEY_HEADS))
        )
        past = [inside(self.form, f"past_key_values.{layer}.decoder.{part}") for part in ("key", "value")]
        if self.form.is_fused:
            return self.fused(layer, [query, key, value, *past])
        query, key, value = self.rotated(self.in_heads(query)), self.rotated(self.in_heads(key)), self.in_heads(value)
        if self.has_past:
            key, value = (g.op("Concat", old, new, axis=2) for old, new in zip(past, (key, value), strict=True))
        self.present += [key, value]
        return self.attend(query, key, value, self.causal_bias())

    def fused(self, layer: int, operands: list[str]) -> str:
        g = self.g
        last = g.op("Sub", g.op("ReduceSum", "attention_mask", g.ints(1), keepdims=0), g.ints(1))
        lengths = [g.op("Cast", length, to=INT32) for length in (last, self.extent("attention_mask", 1))]
        y, *present = g.multi(
            "GroupQueryAttention",
            [*operands, *lengths, *self.rotation],
            [f"{name}{layer}" for name in ("mixed", "keys", "values")],
            domain="com.microsoft",
            num_heads=HEADS,
            kv_num_heads=KEY_HEADS,
            do_rotary=1,
        )
        self.present += present
        return y

    def attend_to_encoder(self, layer: int, x: str) -> str:
        g = self.g
        if self.has_past:
            cache = [inside(self.form, f"past_key_values.{layer}.encoder.{part}") for part in ("key", "value")]
            empty = numpy_helper.from_array(np.zeros((0, KEY_HEADS, 1, DEPTH), self.dtype))
            self.present += [g.op("Constant", value=empty) for _ in cache]
        else:
            encoded = inside(self.form, "encoded")
            cache = [self.in_heads(self.project(encoded, 10 * layer + n, KEY_HEADS * DEPTH)) for n in (6, 7)]
            self.present += cache
        return self.attend(self.in_heads(self.project(x, 10 * layer + 5, WIDTH)), cache[0], cache[1], self.const(0))

    def attend(self, query: str, key: str, value: str, bias: str) -> str:
        g = self.g
        columns = g.op("Transpose", self.repeated(key), perm=[0, 1, 3, 2])
        scores = g.op("Add", g.op("Mul", g.op("MatMul", query, columns), self.const(DEPTH**-0.5)), bias)
        weights = g.op("Softmax", g.op("Cast", scores, to=self.form.inner))
        mixed = g.op("MatMul", g.op("Cast", weights, to=self.form.inner), self.repeated(value))
        return g.op("Reshape", g.op("Transpose", mixed, perm=[0, 2, 1, 3]), g.ints(0, 0, WIDTH))

    def causal_bias(self) -> str:
        g = self.g
        total, one = self.extent("attention_mask", 1), g.const(1, np.int64)
        columns = g.op("Range", g.const(0, np.int64), total, one)
        rows = g.op("Range", g.op("Sub", total, self.extent("input_ids", 1)), total, one)
        is_earlier = g.op("LessOrEqual", columns, g.op("Unsqueeze", rows, g.ints(1)))
        is_real = g.op("Unsqueeze", g.op("Cast", "attention_mask", to=BOOL), g.ints(1, 2))
        return g.op("Where", g.op("And", is_earlier, is_real), self.const(0), self.const(np.finfo(self.dtype).min))

    def rotated(self, x: str) -> str:
        g = self.g
        cos, sin = (g.op("Unsqueeze", g.op("Gather", table, "position_ids"), g.ints(1)) for table in self.rotation)
        low, high = g.slice(x, 3, 0, DEPTH // 2), g.slice(x, 3, DEPTH // 2, DEPTH)
        first = g.op("Sub", g.op("Mul", low, cos), g.op("Mul", high, sin))
        return g.op("Concat", first, g.op("Add", g.op("Mul", high, cos), g.op("Mul", low, sin)), axis=3)

    def in_heads(self, x: str) -> str:
        return self.g.op("Transpose", self.g.op("Reshape", x, self.g.ints(0, 0, -1, DEPTH)), perm=[0, 2, 1, 3])

    def repeated(self, x: str) -> str:
        g = self.g
        grouped = g.op("Expand", g.op("Unsqueeze", x, g.ints(2)), g.ints(1, 1, HEADS // KEY_HEADS, 1, 1))
        return g.op("Reshape", grouped, g.ints(0, HEADS, -1, DEPTH))

    def extent(self, x: str, axis: int) -> str:
        return self.g.op("Gather", self.g.op("Shape", x), self.g.const(axis, np.int64))
