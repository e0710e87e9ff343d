"""castnet behind ONNX Runtime's Python interface.

>>> import castnet.onnxruntime as ort
>>> session = ort.InferenceSession("model.onnx")
>>> scores, = session.run(None, {"image": image})
"""

import sys
import warnings

from castnet.onnxruntime._errors import (
    EPFail,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    NoSuchFile,
    NotImplemented,
    RuntimeException,
)
from castnet.onnxruntime._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from castnet.onnxruntime._session import CPU, InferenceSession, ModelMetadata, NodeArg, set_seed
from castnet.onnxruntime._values import IOBinding, OrtValue

# That of the interface which it follows, since programs compare it with ONNX Runtime's releases.
__version__ = "1.32.0"
__all__ = [
    "EPFail",
    "ExecutionMode",
    "ExecutionOrder",
    "Fail",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelMetadata",
    "NoSuchFile",
    "NodeArg",
    "NotImplemented",
    "OrtValue",
    "RunOptions",
    "RuntimeException",
    "SessionOptions",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]

# Programs also import these names from ONNX Runtime's inner modules. Here all of those are this one.
capi = onnxruntime_pybind11_state = _pybind_state = onnxruntime_inference_collection = sys.modules[__name__]
_INNER = (".capi", ".capi.onnxruntime_pybind11_state", ".capi._pybind_state", ".capi.onnxruntime_inference_collection")
sys.modules.update({__name__ + inner: capi for inner in _INNER})


def install() -> None:
    """Makes `import onnxruntime` give this module, in this process. Call it before importing a package that does so."""
    if sys.modules.get("onnxruntime") not in (None, capi):
        warnings.warn("onnxruntime has been imported before install(), and whatever imported it keeps it", stacklevel=2)
    sys.modules.update({"onnxruntime" + inner: capi for inner in ("", *_INNER)})


def get_available_providers() -> list[str]:
    return [CPU]


def get_all_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return __version__


def set_default_logger_severity(severity: int) -> None:
    """castnet keeps no log."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """castnet keeps no log."""


def disable_telemetry_events() -> None:
    """castnet sends none."""


def preload_dlls(*args: object, **kwargs: object) -> None:
    """castnet needs no other library."""
