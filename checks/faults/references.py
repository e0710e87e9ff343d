"""Expected outputs, each of which two independent sources agree on.

The sources are ONNX Runtime and ONNX's reference evaluator. Where one of them departs from the specification, the test
states the specification's answer in `Graph.by_spec`, and the other must confirm it.
"""

import warnings
from collections.abc import Callable

import numpy as np
import onnx
from onnx import inliner
from onnx.reference import ReferenceEvaluator

from checks.case import Array, Settings, Tensors
from checks.compare import mismatch
from checks.faults.graph import Graph
from checks.onnx_runtime import run_onnx_runtime

AGREEMENT = Settings(rtol=1e-4, atol=1e-5)


def run_reference(content: bytes, feeds: Tensors) -> Tensors:
    model = onnx.load_from_string(content)
    if model.functions:  # The evaluator cannot call one function from another.
        model = inliner.inline_local_functions(model)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        values = ReferenceEvaluator(model).run(None, feeds)
    return {output.name: np.asarray(value) for output, value in zip(model.graph.output, values, strict=True)}


SOURCES: list[Callable[[bytes, Tensors], Tensors]] = [run_onnx_runtime, run_reference]


def expected_outputs(g: Graph) -> Tensors:
    content, names = g.model().SerializeToString(), [output.name for output in g.outputs]
    answers = []
    for run in SOURCES:
        try:
            answers.append(run(content, g.feeds))
        except Exception:  # A source may refuse a model whose every output is stated.
            if set(names) - set(g.by_spec):
                raise
    return {name: agreed(name, [answer[name] for answer in answers], g.by_spec.get(name)) for name in names}


def agreed(name: str, values: list[Array], stated: Array | None) -> Array:
    first, *others = values if stated is None else [stated, *values]
    for other in others:
        if not mismatch(first, other, AGREEMENT):
            return first
    raise ValueError(f"no two sources agree on {name!r}: {[first, *others]}")
