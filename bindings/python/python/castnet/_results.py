"""Gives the arrays that a run has written their names, and their real lengths."""

from collections.abc import Callable
from typing import Any

from castnet._description import Function
from castnet._types import Array

Namer = Callable[[list[Array]], dict[str, Array]]


def namer(function: Function, outputs: list[dict[str, Any]]) -> Namer:
    """`outputs` describe the arrays, as `castnet inspect` does."""
    names = [output["name"] for output in outputs]
    if function.random_state not in names and not any("bounds" in output for output in outputs):
        return lambda written: dict(zip(names, written))  # noqa: B905 (the keyword takes longer than the rest)

    def named(written: list[Array]) -> dict[str, Array]:
        results = _trimmed(outputs, written)
        return {tensor.name: results[tensor.name] for tensor in function.outputs if tensor.name in results}

    return named


def _trimmed(outputs: list[dict[str, Any]], written: list[Array]) -> dict[str, Array]:
    """The model's own outputs, each cut to the entries that its counts say are meaningful."""
    by_index = {output["index"]: array for output, array in zip(outputs, written, strict=True)}
    counts = {bound["count"] for output in outputs for bound in output.get("bounds", [])}
    results = {}
    for output in (output for output in outputs if output["index"] not in counts):
        lengths = {bound["axis"]: by_index[bound["count"]].item() for bound in output.get("bounds", [])}
        array = by_index[output["index"]]
        kept = tuple(slice(lengths.get(axis)) for axis in range(array.ndim))
        results[output["name"]] = array[kept] if lengths else array
    return results
