"""castnet behind ONNX's standard backend interface. It needs the `onnx` package.

The interface gives no ranges for sizes, so a model is compiled for the inputs that it meets.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend import base

from castnet._adaptive import AdaptiveModel
from castnet._errors import InputError
from castnet._types import Array


class BackendRep(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, model: onnx.ModelProto, options: Mapping[str, Any]) -> None:
        self._model = AdaptiveModel(model.SerializeToString(), options.get("threads", 1), options)
        self._results = base.namedtupledict("Outputs", [output.name for output in self._model.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` are in the model's order, by name, or one array. The outputs can be indexed by position or name."""
        if not isinstance(inputs, Mapping):
            values = [inputs] if isinstance(inputs, np.ndarray | np.generic) else list(inputs)
            needed = [name for name, declared in self._model.inputs.items() if not declared.has_default]
            names = list(self._model.inputs) if len(values) == len(self._model.inputs) else needed
            if len(values) != len(names):
                raise InputError(f"the model has the inputs {needed}, but {len(values)} were given")
            inputs = dict(zip(names, values, strict=True))
        results = self._model.run({name: _array(value) for name, value in inputs.items()})
        return self._results(*(array for _, array in results))


def _array(value: Any) -> Array:
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Keyword arguments go to `castnet.compile`, apart from the tolerances that ONNX's test runner passes."""
        if not cls.supports_device(device):
            raise ValueError(f"castnet runs on the CPU, not on {device}")
        return BackendRep(model, {key: value for key, value in kwargs.items() if key not in ("rtol", "atol")})

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node, by default in the newest opset or else in `opset_version`."""
        names = [name for name in node.input if name]
        values = [inputs[name] for name in names] if isinstance(inputs, Mapping) else inputs
        feeds = {name: _array(value) for name, value in zip(names, values, strict=True)}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in feeds.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid("", kwargs.pop("opset_version", onnx.defs.onnx_opset_version()))
        model = helper.make_model(helper.make_graph([node], "node", declared, results), opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(feeds)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
