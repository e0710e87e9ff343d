"""castnet behind ONNX's standard backend interface. It needs the `onnx` package.

The interface gives no ranges for sizes, so a model is compiled when it first runs, and again for each new set of
shapes. An input whose value decides a shape counts as part of them, as does one that is given in place of its
initializer.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend import base

from castnet._compile import compile
from castnet._errors import CompileError, InputError
from castnet._model import Model
from castnet._types import Array

# The oldest compiled forms of a model are dropped when there are more.
MOST_KEPT = 16


class BackendRep(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, model: onnx.ModelProto, options: Mapping[str, Any]) -> None:
        weights = [*model.graph.initializer, *(sparse.values for sparse in model.graph.sparse_initializer)]
        self._all_inputs = [value.name for value in model.graph.input]
        self._optional = frozenset(tensor.name for tensor in weights).intersection(self._all_inputs)
        self._inputs = [name for name in self._all_inputs if name not in self._optional]
        self._outputs = [value.name for value in model.graph.output]
        self._results = base.namedtupledict("Outputs", self._outputs)
        self._model = model.SerializeToString()
        self._options = {"cpu": "native", **options}
        self._fixed: frozenset[str] = frozenset()
        self._compiled: dict[object, Model] = {}

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` are in the model's order, by name, or one array. The outputs can be indexed by position or name."""
        if not isinstance(inputs, Mapping):
            values = [inputs] if isinstance(inputs, np.ndarray | np.generic) else list(inputs)
            names = self._all_inputs if len(values) == len(self._all_inputs) else self._inputs
            if len(values) != len(names):
                raise InputError(f"the model has the inputs {self._inputs}, but {len(values)} were given")
            inputs = dict(zip(names, values, strict=True))
        feeds = {name: _array(value) for name, value in inputs.items()}
        model, fixed = self._model_for(feeds)
        outputs = model.run({name: array for name, array in feeds.items() if name not in fixed})
        return self._results(*(outputs[name] for name in self._outputs))

    def _model_for(self, feeds: dict[str, Array]) -> tuple[Model, frozenset[str]]:
        """The compiled form for these inputs, and those of them whose values are part of it."""
        fixed = self._fixed | self._optional
        shapes = {name: array.shape for name, array in feeds.items()}
        constants = {name: array for name, array in feeds.items() if name in fixed}
        key = (*shapes.items(), *((name, array.dtype, array.tobytes()) for name, array in constants.items()))
        if (model := self._compiled.get(key)) is None:
            try:
                model = compile(self._model, shapes=shapes, constants=constants, **self._options)
            except CompileError as error:
                if not (more := _needed(str(error), {name: feeds[name] for name in feeds.keys() - fixed})):
                    raise
                self._fixed = fixed | more
                return self._model_for(feeds)
            self._compiled = {**dict(list(self._compiled.items())[1 - MOST_KEPT :]), key: model}
        return model, fixed


def _array(value: Any) -> Array:
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def _needed(message: str, feeds: dict[str, Array]) -> set[str]:
    """The inputs whose values a refusal asks for, or that would make a bound needless.

    If it names none, single numbers are the likeliest, as behind a loop or a branch. After them come lists of integers.
    """
    named = {name for name in feeds if f"--const {name}=FILE" in message or f'data of the input "{name}"' in message}
    controls = {name for name, array in feeds.items() if array.size == 1}
    if "--bound" in message:
        lists = {name for name, array in feeds.items() if array.ndim == 1 and array.dtype.kind in "iu"}
        return named or controls or lists or set(feeds)
    return named or (controls if "with --const" in message else set())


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
