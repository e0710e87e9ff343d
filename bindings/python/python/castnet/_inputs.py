"""Makes a user's inputs into arrays that compiled code can read, or says what is wrong with them."""

import difflib
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from castnet._description import Function, Tensor
from castnet._errors import InputError, InputTypeError
from castnet._types import Array, native


def conform(feeds: Mapping[str, ArrayLike], functions: Sequence[Function]) -> dict[str, Array]:
    """The inputs for the first of `functions` that takes them."""
    if not isinstance(feeds, Mapping):
        names = [tensor.name for tensor in functions[0].inputs]
        raise InputTypeError(f"the inputs must be a dict with the keys {names}, not {type(feeds).__name__}")
    refusals: list[InputError] = []
    for function in functions:
        try:
            _check_names(feeds, function)
            return {tensor.name: _array(feeds[tensor.name], tensor) for tensor in function.inputs}
        except InputError as refusal:
            refusals.append(refusal)
    reasons = list(dict.fromkeys(map(str, refusals)))
    if len(reasons) == 1:
        raise refusals[0]
    raise InputError("no function fits the inputs:\n  " + "\n  ".join(reasons))


def _check_names(feeds: Mapping[str, ArrayLike], function: Function) -> None:
    names = [tensor.name for tensor in function.inputs]
    missing = [name for name in names if name not in feeds]
    if unknown := [name for name in feeds if name not in names]:
        hint = "".join(f"; did you mean {name!r}?" for name in difflib.get_close_matches(str(unknown[0]), missing, 1))
        raise InputError(f"the model has no input {unknown[0]!r}: it has {names}{hint}")
    if missing:
        raise InputError(f"no value was given for {missing}")


def _array(value: ArrayLike, tensor: Tensor) -> Array:
    try:
        array = native(np.asarray(value))
    except ValueError as error:
        raise InputError(f"the input {tensor.name!r} is not an array: {error}") from error
    # Python's own numbers have no width, so they take the model's.
    if type(value) in (list, tuple, int, float):
        array = _converted(array, tensor)
    if array.dtype != tensor.dtype:
        raise InputTypeError(f"the input {tensor.name!r} must be {tensor.dtype}, but is {array.dtype}")
    if array.shape != tensor.shape:
        raise InputError(f"the input {tensor.name!r} must have the shape {tensor.shape}, but has {array.shape}")
    return array


def _converted(array: Array, tensor: Tensor) -> Array:
    """`array` in the tensor's type, or as it is if that would do more than round a float."""
    if array.dtype.kind not in "iuf":
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(tensor.dtype)
    is_rounded = tensor.dtype.kind == "f" and np.array_equal(np.isfinite(converted), np.isfinite(array))
    return converted if is_rounded or np.array_equal(converted, array) else array
