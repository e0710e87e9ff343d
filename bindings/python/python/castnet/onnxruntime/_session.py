"""`InferenceSession`."""

import random
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from castnet._adaptive import AdaptiveModel, Declaration
from castnet._compile import file_of
from castnet._description import Tensor
from castnet._errors import CompileError, Error, InputError, RunError
from castnet._model import MOST_THREADS, Path
from castnet._types import Array
from castnet.onnxruntime import _errors
from castnet.onnxruntime._options import RunOptions, SessionOptions
from castnet.onnxruntime._profile import Profile
from castnet.onnxruntime._values import IOBinding, OrtValue

CPU = "CPUExecutionProvider"
Providers = Sequence[str | tuple[str, Mapping[str, Any]]]

# What ZipMap gives, with the type of its keys.
_MAPS: dict[str, Callable[[str], object]] = {
    "seq(map(int64,tensor(float)))": int,
    "seq(map(string,tensor(float)))": str,
}

_seed: int | None = None


def set_seed(seed: int) -> None:
    """Makes the random operators of each later session give the same sequence, though not ONNX Runtime's."""
    global _seed
    _seed = seed


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. An open axis is its name, or `None`."""

    name: str
    type: str
    shape: list[int | str | None] = field(hash=False)


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """An ONNX model, from a path or from bytes. Any number of threads may run it at once.

    A model of fixed shapes is compiled at once. Any other is compiled in its first run, with room to grow.
    """

    def __init__(
        self,
        path_or_bytes: Path | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        self._options = options = sess_options or SessionOptions()
        _check_options(options)
        self.set_providers(providers)
        self._model = model = _open(file_of(path_or_bytes), options)
        for name, each in model.inputs.items():
            model.inputs[name] = _with_sizes(each, options._sizes)
        try:
            model.check()
        except CompileError as error:
            raise _errors.NotImplemented(str(error)) from None
        self._outputs = [_with_sizes(each, options._sizes) for each in model.outputs]
        for each in self._outputs:
            if each.type and not each.type.startswith("tensor(") and each.type not in _MAPS:
                raise _errors.NotImplemented(f"the output {each.name!r} is a {each.type}, which castnet cannot give")
        self._positions = {each.name: position for position, each in enumerate(self._outputs)}
        try:
            compiled = model.prepare() or ()
        except Error as error:
            raise _errors.Fail(str(error)) from None
        self._outputs[: len(compiled)] = map(_as_compiled, self._outputs, compiled)
        self._seeds = None if _seed is None else random.Random(_seed)
        self._profile = Profile(options.profile_file_prefix) if options.enable_profiling else None

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """New arrays for the outputs that are named, or else for all. An input of `None` counts as left out."""
        try:
            positions = [self._positions[name] for name in output_names] if output_names else range(len(self._outputs))
        except KeyError as error:
            raise _errors.InvalidArgument(f"the model has no output {error}: it has {list(self._positions)}") from None
        if run_options and run_options.terminate:
            raise _errors.Fail("the run was not begun, because its options say to terminate")
        given = (pair for pair in input_feed.items() if pair[1] is not None)
        feeds = {name: value.numpy() if type(value) is OrtValue else value for name, value in given}
        start = time.perf_counter()
        try:
            results = self._model.run(feeds, self._seeds.getrandbits(64) if self._seeds else None)
        except Error as error:
            # A plain one is an index that is out of range.
            is_of_input = isinstance(error, InputError) or type(error) is RunError
            raise (_errors.InvalidArgument if is_of_input else _errors.Fail)(str(error)) from None
        if profile := self._profile:
            profile.record(start)
        return [_value(self._outputs[position], *results[position]) for position in positions]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on another thread, which then calls `callback(outputs, user_data, error)`."""
        # The caller may go on to fill these for its next run.
        names, feeds = list(output_names or ()), dict(input_feed)

        def work() -> None:
            try:
                outputs, message = self.run(names, feeds, run_options), ""
            except Exception as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not iobinding._buffers:
            raise _errors.InvalidArgument("no output is bound")
        iobinding._deliver(self.run(list(iobinding._buffers), iobinding._inputs, run_options))

    def get_inputs(self) -> list[NodeArg]:
        """Those that need a value."""
        return [_argument(each) for each in self._model.inputs.values() if not each.has_default]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default. Until version 4 of the format, all weights had to be listed as such."""
        inputs = self._model.inputs.values() if self._model.ir_version >= 4 else ()
        return [_argument(each) for each in inputs if each.has_default]

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_argument, self._outputs))

    def get_modelmeta(self) -> ModelMetadata:
        said = self._model.metadata
        return ModelMetadata(
            producer_name=said["producer"],
            graph_name=said["graph_name"],
            graph_description=said["graph_description"],
            domain=said["domain"],
            description=said["description"],
            version=2**63 - 1 if said["version"] is None else said["version"],
            custom_metadata_map=dict(said["properties"]),
        )

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        """The CPU must be among them. Others get a warning."""
        listed = [providers] if isinstance(providers, str) else providers or [CPU]
        names = [each if isinstance(each, str) else each[0] for each in listed]
        if CPU not in names:
            raise _errors.NotImplemented(f"castnet has only {CPU}, which is not among {names}")
        for name in names[: names.index(CPU)]:
            warnings.warn(f"castnet has no {name}, and uses {CPU}", stacklevel=3)

    def disable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    def enable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    def end_profiling(self) -> str:
        """Writes the time of each run so far, if the options have asked for that, and returns the file's path."""
        profile, self._profile = self._profile, None
        return profile.write() if profile else ""

    @property
    def compilations(self) -> int:
        """How often the model has been compiled so far. ONNX Runtime has no such member."""
        return self._model.compilations


def _check_options(options: SessionOptions) -> None:
    if not isinstance(options, SessionOptions):
        raise TypeError(f"sess_options must be castnet's SessionOptions, not {type(options)}")
    if options.intra_op_num_threads > MOST_THREADS:
        raise _errors.InvalidArgument(f"intra_op_num_threads must be at most {MOST_THREADS}")
    if options.optimized_model_filepath:
        raise _errors.NotImplemented(
            "castnet makes no optimized ONNX model for optimized_model_filepath. castnet.compile can save native code"
        )


def _open(file: str | bytes, options: SessionOptions) -> AdaptiveModel:
    params = {name: array.copy() for name, array in options._initializers.items()}
    try:
        return AdaptiveModel(file, max(options.intra_op_num_threads, 0) or None, {"params": params})
    except FileNotFoundError as error:
        raise _errors.NoSuchFile(str(error)) from None
    except CompileError as error:
        raise _errors.InvalidProtobuf(str(error)) from None


def _with_sizes(declared: Declaration, sizes: Mapping[str, int]) -> Declaration:
    shape = declared.shape and [sizes.get(axis, axis) if isinstance(axis, str) else axis for axis in declared.shape]
    return replace(declared, shape=shape)


def _as_compiled(declared: Declaration, tensor: Tensor) -> Declaration:
    """With the shape that it turns out to have, which a model may leave open or out."""
    return declared if tensor.bounded_axes or declared.type in _MAPS else replace(declared, shape=list(tensor.shape))


def _argument(declared: Declaration) -> NodeArg:
    return NodeArg(declared.name, declared.type, list(declared.shape or ()))


def _value(declared: Declaration, tensor: Tensor, array: Array) -> Any:
    if key := _MAPS.get(declared.type):
        keys = list(map(key, tensor.classes))
        return [dict(zip(keys, row, strict=True)) for row in array.reshape(-1, len(keys)).tolist()]
    if declared.type == "tensor(string)":
        return np.array(tensor.classes, object)[array.ravel()].reshape(array.shape)
    return array
