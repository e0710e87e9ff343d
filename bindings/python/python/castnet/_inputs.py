"""Makes a user's inputs into arrays that compiled code can read, or says what is wrong with them."""

import difflib
import operator
import secrets
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from castnet._description import Function, Tensor
from castnet._errors import InputError, InputTypeError
from castnet._native import Program
from castnet._types import Array, native

# The state that says whether a TFLite model has run.
_STARTED = "started"


def conform(
    feeds: Mapping[str, ArrayLike], seed: int | None, functions: Mapping[int, Function], program: Program
) -> tuple[int, dict[str, Array]]:
    """The number of the first of `program`'s `functions` that takes the inputs, and all that it takes."""
    if not isinstance(feeds, Mapping):
        names = [tensor.name for tensor in next(iter(functions.values())).inputs]
        raise InputTypeError(f"the inputs must be a dict with the keys {names}, not {type(feeds).__name__}")
    refusals: list[InputError] = []
    for number, function in functions.items():
        try:
            _check_names(feeds, function)
            given = {
                tensor.name: _array(feeds[tensor.name], tensor) for tensor in function.inputs if tensor.name in feeds
            }
            shapes = [given[tensor.name].shape if tensor.name in given else None for tensor in function.inputs]
            missing = _missing_state(given, function, program.input_shapes(number, shapes))
            return number, missing | given | _random_state(given, seed, function)
        except InputError as refusal:
            refusals.append(refusal)
    reasons = list(dict.fromkeys(map(str, refusals)))
    if len(reasons) == 1:
        raise refusals[0]
    raise InputError("no function fits the inputs:\n  " + "\n  ".join(reasons))


def _check_names(feeds: Mapping[str, ArrayLike], function: Function) -> None:
    names = [tensor.name for tensor in function.inputs]
    missing = [name for name in names if name not in feeds and name not in function.state]
    if fixed := [name for name in feeds if name in function.fixed_inputs]:
        raise InputError(f"the input {fixed[0]!r} was fixed when the model was compiled: give its value in constants=")
    if unknown := [name for name in feeds if name not in names]:
        hint = "".join(f"; did you mean {name!r}?" for name in difflib.get_close_matches(str(unknown[0]), missing, 1))
        raise InputError(f"the model has no input {unknown[0]!r}: it has {names}{hint}")
    if missing:
        raise InputError(f"no value was given for {missing}")


def _missing_state(given: dict[str, Array], function: Function, shapes: Iterable[Sequence[int]]) -> dict[str, Array]:
    """Zeros are a fresh start. But until a model has started it resets all its variables, even those that are given."""
    missing = {
        tensor.name: np.zeros(shape, tensor.dtype)
        for tensor, shape in zip(function.inputs, shapes, strict=True)
        if tensor.name not in given
    }
    if _STARTED not in function.state or not any(given[name].any() for name in function.state if name in given):
        return missing
    if lacking := [name for name in missing if name != _STARTED]:
        raise InputError(f"the state lacks {lacking}: give all of it, or none for a fresh start")
    return {name: np.ones_like(zeros) for name, zeros in missing.items()}


def _random_state(given: dict[str, Array], seed: int | None, function: Function) -> dict[str, Array]:
    """The system's entropy, unlike a generator of the model's own, differs between its copies in other processes."""
    name = function.random_state
    if name in given and seed is not None:
        raise InputError(f"both a seed and {name!r} were given: give one of them")
    if name is None or name in given:
        return {}
    if seed is not None and not 0 <= operator.index(seed) < 1 << 64:
        raise InputError(f"the seed must be from 0 to 2**64 - 1, not {seed}")
    return {name: np.array(secrets.randbits(64) if seed is None else seed, np.uint64)}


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
    if not tensor.lengths and array.shape != tensor.shape:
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
