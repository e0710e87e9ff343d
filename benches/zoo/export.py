"""PyTorch's two exporters."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from checks.case import Tensors
from checks.onnx_runtime import run_onnx_runtime


def export(
    net: torch.nn.Module, feeds: Tensors, axes: dict[int, str], outputs: list[str], folder: Path,
    *, dynamo: bool, opset: int | None = None, external_data: bool = False,
) -> str:  # fmt: skip
    """Export with `axes` of every input left symbolic, check against PyTorch, name the exporter."""
    path = folder / "model.onnx"
    args = tuple(torch.from_numpy(value) for value in feeds.values())
    with torch.no_grad():
        expected = net.eval()(*args)
    options: dict[str, Any] = {"dynamic_axes": dict.fromkeys(feeds, axes)}
    if dynamo:
        args = tuple(torch.cat([arg, arg]) for arg in args)  # A batch of one would be frozen.
        shapes = torch.export.ShapesCollection()
        for arg in args:
            shapes[arg] = {axis: torch.export.Dim(name) for axis, name in axes.items()}
        options = {"dynamic_shapes": shapes.dynamic_shapes(net, args), "external_data": external_data}
    torch.onnx.export(net, args, path, input_names=list(feeds), output_names=outputs,
                      dynamo=dynamo, opset_version=opset, verbose=False, **options)  # fmt: skip
    expected = expected if isinstance(expected, tuple) else (expected,)
    for got, want in zip(run_onnx_runtime(path, feeds).values(), expected, strict=True):
        np.testing.assert_allclose(got, want.numpy(), rtol=0, atol=1e-3 * np.abs(got).max())
    return f"torch {torch.__version__}, {'dynamo' if dynamo else 'TorchScript'} exporter"


def export_transformer(
    net: torch.nn.Module, feeds: Tensors, axes: dict[int, str], outputs: list[str], folder: Path, **options: Any
) -> str:
    """export() for a transformers model, which takes keywords and returns a record."""

    class Positional(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = net

        def forward(self, *args: torch.Tensor) -> tuple[torch.Tensor, ...]:
            result = self.model(**dict(zip(feeds, args, strict=True)))
            return tuple(result[name] for name in outputs)

    return export(Positional(), feeds, axes, outputs, folder, **options)
