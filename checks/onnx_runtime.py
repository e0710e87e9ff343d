"""ONNX Runtime as a reference."""

from pathlib import Path

import onnxruntime as ort

from checks.case import Tensors


def run_onnx_runtime(model: Path | bytes, feeds: Tensors) -> Tensors:
    """Evaluate the graph as it is written: fused kernels round differently, and by processor."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return {output.name: value for output, value in zip(session.get_outputs(), session.run(None, feeds), strict=True)}
