"""Makes a user's inputs into arrays that compiled code can read, or says what is wrong with them."""

import difflib
import operator
import secrets
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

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
    refusals: list[InputError] = []
    for number, function in functions.items():
        try:
            given = _arrays(feeds, function, function.inputs, function.state)
            shapes = [given[tensor.name].shape if tensor.name in given else None for tensor in function.inputs]
            missing = _missing_state(given, function, program.input_shapes(number, shapes))
            return number, missing | given | _random_state(given, seed, function)
        except InputError as refusal:
            refusals.append(refusal)
    reasons = list(dict.fromkeys(map(str, refusals)))
    if len(reasons) == 1 or not isinstance(feeds, Mapping):
        raise refusals[0]
    raise InputError("no function fits the inputs:\n  " + "\n  ".join(reasons))


def conform_step(feeds: Mapping[str, ArrayLike], function: Function) -> dict[str, Array]:
    """The inputs of a session's run, which has the state already."""
    if isinstance(feeds, Mapping) and (state := [name for name in feeds if name in function.state]):
        raise InputError(f"the session holds the state {state[0]!r}: leave it out, or set it with restore()")
    return _arrays(feeds, function, [tensor for tensor in function.inputs if tensor.name not in function.state])


def conform_state(state: Mapping[str, ArrayLike], function: Function) -> dict[str, Array]:
    """All the state of `function`."""
    if isinstance(state, Mapping) and (others := [name for name in state if name not in function.state]):
        raise InputError(f"the model has no state {others[0]!r}: it has {list(function.state)}")
    return _arrays(state, function, [tensor for tensor in function.inputs if tensor.name in function.state])


def chosen_seed(seed: int | None) -> int:
    """The system's entropy, unlike a generator of the model's own, differs between its copies in other processes."""
    if seed is not None and not 0 <= operator.index(seed) < 1 << 64:
        raise InputError(f"the seed must be from 0 to 2**64 - 1, not {seed}")
    return secrets.randbits(64) if seed is None else seed


def _arrays(
    feeds: Mapping[str, ArrayLike], function: Function, tensors: Sequence[Tensor], optional: Sequence[str] = ()
) -> dict[str, Array]:
    _check_names(feeds, function, [tensor.name for tensor in tensors], optional)
    return {tensor.name: _array(feeds[tensor.name], tensor) for tensor in tensors if tensor.name in feeds}


def _check_names(feeds: Mapping[str, ArrayLike], function: Function, names: list[str], optional: Sequence[str]) -> None:
    if not isinstance(feeds, Mapping):
        raise InputTypeError(f"the inputs must be a dict with the keys {names}, not {type(feeds).__name__}")
    if fixed := [name for name in feeds if name in function.fixed_inputs]:
        raise InputError(f"the input {fixed[0]!r} was fixed when the model was compiled: give its value in constants=")
    check_given(feeds, names, optional)


def check_given(feeds: Collection[str], names: list[str], optional: Collection[str]) -> None:
    """Fails unless `feeds` are all of `names`, or all but some that are `optional`."""
    missing = [name for name in names if name not in feeds and name not in optional]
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
    name = function.random_state
    if name in given and seed is not None:
        raise InputError(f"both a seed and {name!r} were given: give one of them")
    if name is None or name in given:
        return {}
    return {name: np.array(chosen_seed(seed), np.uint64)}


def _array(value: ArrayLike, tensor: Tensor) -> Array:
    array = typed(value, tensor.name, tensor.dtype)
    if not tensor.lengths and array.shape != tensor.shape:
        raise InputError(f"the input {tensor.name!r} must have the shape {tensor.shape}, but has {array.shape}")
    return array


def typed(value: ArrayLike, name: str, dtype: np.dtype[Any]) -> Array:
    """The value of the input `name`, as an array of its type."""
    try:
        array = native(np.asarray(value))
    except ValueError as error:
        raise InputError(f"the input {name!r} is not an array: {error}") from error
    # Python's own numbers have no width, so they take the model's.
    if type(value) in (list, tuple, int, float):
        array = _converted(array, dtype)
    if array.dtype != dtype:
        raise InputTypeError(f"the input {name!r} must be {dtype}, but is {array.dtype}")
    return array


def _converted(array: Array, dtype: np.dtype[Any]) -> Array:
    """`array` in that type, or as it is if that would do more than round a float."""
    if array.dtype.kind not in "iuf":
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    is_rounded = dtype.kind == "f" and np.array_equal(np.isfinite(converted), np.isfinite(array))
    return converted if is_rounded or np.array_equal(converted, array) else array
