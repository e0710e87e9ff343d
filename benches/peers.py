"""The engines that castnet's users would pick instead. Each is imported only in the process that times it."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from checks.case import Case, Tensors

Step = Callable[[], object]


def onnxruntime(case: Case, feeds: Tensors, threads: int) -> Step:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    for name, size in case.settings.dims.items():
        options.add_free_dimension_override_by_name(name, size)
    runtime = ort.InferenceSession(case.model, options, providers=["CPUExecutionProvider"])
    return lambda: runtime.run(None, feeds)


def openvino(case: Case, feeds: Tensors, threads: int, precision: str = "f32") -> Step:
    import openvino as ov

    core = ov.Core()
    model = core.read_model(case.model)
    model.reshape({name: list(value.shape) for name, value in feeds.items()})
    # Left alone, it computes a float32 model in bfloat16 where the processor can.
    config = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision}
    request = core.compile_model(model, "CPU", config).create_infer_request()
    return lambda: request.infer(feeds, share_inputs=True, share_outputs=True)


def litert(case: Case, feeds: Tensors, threads: int) -> Step:
    from ai_edge_litert.interpreter import Interpreter

    runtime = Interpreter(str(case.model), num_threads=threads)  # XNNPACK is its default.
    runtime.allocate_tensors()
    for spec in runtime.get_input_details():
        runtime.set_tensor(spec["index"], feeds[spec["name"]])
    return lambda: runtime.invoke()


@dataclass(frozen=True)
class Peer:
    title: str
    suffix: str
    load: Callable[[Case, Tensors, int], Step]

    def median_ms(self, case: Case, data: Path, threads: int, seconds: float) -> float:
        step = self.load(case, {name: value.copy() for name, value in case.inputs(data)}, threads)
        for _ in range(3):
            step()
        times: list[float] = []
        deadline = time.perf_counter() + seconds
        while len(times) < 5 or time.perf_counter() < deadline:
            start = time.perf_counter()
            step()
            times.append(time.perf_counter() - start)
        return statistics.median(times) * 1e3


PEERS = {
    "onnxruntime": Peer("ONNX Runtime", ".onnx", onnxruntime),
    "openvino": Peer("OpenVINO", ".onnx", openvino),
    "openvino-bf16": Peer("OpenVINO in bf16", ".onnx", partial(openvino, precision="bf16")),
    "litert": Peer("LiteRT", ".tflite", litert),
}
