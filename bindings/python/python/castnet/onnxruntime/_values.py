"""`OrtValue` and `IOBinding`. All memory is the CPU's, so they only hold arrays."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from castnet._types import Array
from castnet.onnxruntime import _errors

# NumPy's types, by ONNX's numbers.
_TYPES = {number: np.dtype(code) for number, code in enumerate("f4 u1 i1 u2 i2 i4 i8 O ? f2 f8 u4 u8".split(), 1)}  # noqa: SIM905
ElementType = DTypeLike | int


class OrtValue:
    """A tensor, which shares the memory of the array that it is made from."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0) -> "OrtValue":
        _check_device(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: ElementType, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        return cls.ortvalue_from_numpy(np.zeros(shape, _dtype(element_type)), device_type)

    def numpy(self) -> Array:
        return self._array

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return self._array.astype(self._array.dtype if dtype is None else dtype, copy=bool(copy))

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def data_type(self) -> str:
        name = self._array.dtype.name
        return f"tensor({dict(float32='float', float64='double', object='string').get(name, name)})"  # noqa: C408

    def element_type(self) -> int:
        """ONNX's number for it."""
        return next((number for number, dtype in _TYPES.items() if dtype == self._array.dtype), 0)

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def has_value(self) -> bool:
        return True

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def update_inplace(self, array: "Array | OrtValue") -> None:
        array = np.asarray(array)
        if (array.dtype, array.shape) != (self._array.dtype, self._array.shape):
            mine, given = (f"{each.dtype}{list(each.shape)}" for each in (self._array, array))
            raise _errors.InvalidArgument(f"a value of {mine} cannot hold {given}")
        self._array[...] = array


class IOBinding:
    """The inputs of `run_with_iobinding`, and where its outputs go. A result is copied into a buffer that is bound."""

    def __init__(self, session: object = None) -> None:
        self._inputs: dict[str, Array] = {}
        self._buffers: dict[str, OrtValue | None] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue.numpy()

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _check_device(device_type)
        self._inputs[name] = _at(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._buffers[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _check_device(device_type)
        if buffer_ptr is None:
            self._buffers[name] = None
        elif element_type is None or shape is None:
            raise _errors.InvalidArgument(f"the buffer for {name!r} needs an element_type and a shape")
        else:
            self._buffers[name] = OrtValue(_at(buffer_ptr, element_type, shape))

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value.numpy().copy() for value in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """There is nothing to wait for."""

    def synchronize_outputs(self) -> None:
        """There is nothing to wait for."""

    def _deliver(self, arrays: Sequence[Array]) -> None:
        pairs = list(zip(self._buffers.values(), arrays, strict=True))
        for buffer, array in pairs:
            if buffer:
                buffer.update_inplace(array)
        self._results = [buffer or OrtValue(array) for buffer, array in pairs]


def _at(address: int, element_type: ElementType, shape: Sequence[int]) -> Array:
    dtype = _dtype(element_type)
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


def _dtype(element_type: ElementType) -> np.dtype[Any]:
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    if element_type not in _TYPES:
        raise _errors.NotImplemented(f"NumPy has no type for ONNX's element type {element_type}")
    return _TYPES[element_type]


def _check_device(device_type: str) -> None:
    if device_type != "cpu":
        raise _errors.NotImplemented(f"castnet runs on the CPU, not on {device_type!r}")
