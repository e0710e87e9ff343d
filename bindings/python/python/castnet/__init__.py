"""An ahead-of-time compiler from neural networks to native code that needs no runtime.

>>> model = castnet.compile("model.onnx", dims={"batch": 1})
>>> scores = model.run({"image": image})["scores"]
>>> model.save("model.o")
"""

from castnet._compile import compile
from castnet._description import Function, Tensor
from castnet._errors import (
    CompileError,
    Error,
    InputError,
    InputTypeError,
    ProcessorError,
    RunError,
    StateFullError,
    StreamError,
)
from castnet._model import Model, load
from castnet._native import VERSION
from castnet._session import Session

__version__ = VERSION
__all__ = [
    "CompileError",
    "Error",
    "Function",
    "InputError",
    "InputTypeError",
    "Model",
    "ProcessorError",
    "RunError",
    "Session",
    "StateFullError",
    "StreamError",
    "Tensor",
    "compile",
    "load",
]
