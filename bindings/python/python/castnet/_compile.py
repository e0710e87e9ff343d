"""`compile`. Its options become the command line's flags, so that they mean the same in both."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from castnet import _native
from castnet._errors import CompileError
from castnet._model import Model, Path, check_threads
from castnet._types import name_of, native

# The flags that a message may advise, as keyword arguments.
_KEYWORDS = {
    "--dim": "dims={NAME: N} or dims={NAME: range(LOW, HIGH + 1)}",
    "--shape": "shapes={INPUT: (N, range(LOW, HIGH + 1), ...)}",
    "--bound": "bound=N or bound={NODE: N}",
    "--const": "constants={INPUT: array}",
    "--state": "state={INPUT: OUTPUT}",
    "--output": "outputs=[NAME, ...]",
}


class Message(Protocol):
    """An `onnx.ModelProto`."""

    def SerializeToString(self) -> bytes: ...


class Redeclared(NamedTuple):
    """A model that is in memory, with the axes of each input that it is to take."""

    held: _native.Held
    shapes: dict[str, tuple[int | str, ...]]


def compile(
    model: Path | bytes | Message | Redeclared,
    dims: Mapping[str, int | Iterable[int]] | None = None,
    *,
    shapes: Mapping[str, Sequence[int | range]] | None = None,
    bound: int | Mapping[str, int] | None = None,
    state: Mapping[str, str] | None = None,
    outputs: str | Iterable[str] = (),
    constants: Mapping[str, ArrayLike] | None = None,
    params: Path | Mapping[str, ArrayLike] | None = None,
    signatures: str | Iterable[str] = (),
    quantize: Path | None = None,
    scheme: Literal["asymmetric", "symmetric", "power-of-two"] | None = None,
    ranges: Literal["min-max", "percentile", "kl"] | None = None,
    percentile: float | None = None,
    keep_float: str | Iterable[str] = (),
    target: str | None = None,
    cpu: str | None = None,
    optimize: Literal["speed", "size"] | bool = True,
    precision: Literal["f32", "bf16"] = "f32",
    winograd: bool = True,
    max_ram: int | str | None = None,
    instrument: bool = False,
    dump_dir: Path | None = None,
    threads: int = 1,
) -> Model:
    """Compile an ONNX or TFLite model: a path, the bytes of a file, or an `onnx.ModelProto`.

    Args:
        dims: The size of each symbolic dimension. A `range` leaves it open, so that one function takes any size in it.
            A list of sizes, or a range with another step than 1, gives a function for each.
        shapes: The shapes of inputs. A `range` leaves an axis open.
        bound: The room for a length that the data decides, where nothing else limits it: for all nodes, or by name.
        state: Inputs that become state, each with the output that is its next value. A `*` in both names stands for any
            text, as in `{"past_key_values.*": "present.*"}`.
        outputs: The tensors to compute in place of the model's outputs, in order. They may be inner ones. What they do
            not need is cut off, inputs too, and need not be supported.
        constants: The values of inputs, which then stop being inputs. It also replaces the default of one that has one.
        params: Replacements for the model's weights, by name or as a `.safetensors` or `.npz` file.
        signatures: The signatures of a TFLite file to compile, each as a function. By default its first subgraph is.
        quantize: A profile from `castnet calibrate`, to compile to int8 with. `scheme`, `ranges`, `percentile` and
            `keep_float` say how.
        target: The triple of the machine to compile for, by default this one.
        cpu: One level, such as `x86-64-v3` or `native`. By default the code has several, and runs the best it can.
        optimize: What to choose kernels for, or `False` to skip the graph passes.
        precision: With `"bf16"`, products may round their operands to it, which halves the weights. Sums stay `f32`.
        winograd: Whether products may use Winograd's methods, which are faster but enlarge a convolution's weights.
        max_ram: Fail if a run would need more bytes than this, such as `"64K"`.
        instrument: Add an entry point that reports each kernel, for `castnet bench --profile`.
        dump_dir: A folder to write each stage of the compiler to.
        threads: The threads that share each kernel of a run.
    """
    check_threads(threads)
    tensors, file = (params, None) if isinstance(params, Mapping) else ({}, params)
    flags = _flags(
        dim=[f"{name}={_sizes(name, sizes)}" for name, sizes in (dims or {}).items()],
        shape=[f"{name}={_shape(name, shape)}" for name, shape in (shapes or {}).items()],
        bound=[f"{node}={room}" for node, room in bound.items()] if isinstance(bound, Mapping) else bound,
        state=[f"{name}={output}" for name, output in (state or {}).items()],
        output=outputs if isinstance(outputs, str) else list(outputs),
        params=file,
        signature=signatures if isinstance(signatures, str) else list(signatures),
        quantize=quantize,
        scheme=scheme,
        ranges=ranges,
        percentile=percentile,
        keep_float=keep_float if isinstance(keep_float, str) else list(keep_float),
        target=target,
        cpu=cpu,
        optimize=None if isinstance(optimize, bool) else optimize,
        no_optimize=optimize is False,
        precision=precision,
        no_winograd=not winograd,
        max_ram=max_ram,
        instrument=bool(instrument),
        dump_dir=dump_dir,
    )
    source = model if isinstance(model, Redeclared) else file_of(model)
    try:
        program = _native.compile(source, list(flags), _packed(constants or {}), _packed(tensors), threads)
    except CompileError as error:
        advice = [f"{flag} is {form}" for flag, form in _KEYWORDS.items() if re.search(rf"{flag}\b", str(error))]
        raise CompileError(f"{error}\nIn Python, {' and '.join(advice)}." if advice else str(error)) from None
    return Model(program, threads)


def file_of(model: Path | bytes | Message) -> str | bytes:
    """Its path, or its bytes."""
    if isinstance(model, str | os.PathLike):
        return os.fsdecode(model)
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if not hasattr(model, "SerializeToString"):
        raise TypeError(
            f"the model must be a path, bytes or an onnx.ModelProto, not {type(model).__name__}: export it to ONNX"
        )
    return model.SerializeToString()


def _sizes(name: str, sizes: int | Iterable[int]) -> str:
    if not isinstance(sizes, Iterable) or (isinstance(sizes, range) and (sizes.step == 1 or not sizes)):
        return _extent(name, sizes)
    return ",".join(map(str, sizes))


def _shape(name: str, shape: Sequence[int | range]) -> str:
    if isinstance(shape, range):
        raise CompileError(f"the shape of {name!r} must be a tuple with an entry for each axis, such as ({shape},)")
    return "x".join(_extent(name, extent) for extent in shape) if isinstance(shape, Iterable) else str(shape)


def _extent(name: str, extent: int | range) -> str:
    if not isinstance(extent, range):
        return str(extent)
    if not extent:
        raise CompileError(f"{extent}, for {name!r}, is empty: a range leaves out its end")
    if extent.step != 1:
        raise CompileError(f"{extent}, for {name!r}, must have a step of 1: only dims= takes a list of sizes")
    return f"{extent[0]}..{extent[-1]}"


def _flags(**options: object) -> Iterator[str]:
    for keyword, given in options.items():
        flag = "--" + keyword.replace("_", "-")
        for value in given if isinstance(given, list) else [given]:
            if value is True:
                yield flag
            elif value is not None and value is not False:
                yield f"{flag}={os.fspath(value) if isinstance(value, os.PathLike) else value}"


def _packed(tensors: Mapping[str, ArrayLike]) -> dict[str, tuple[str, tuple[int, ...], bytes]]:
    packed = {}
    for name, value in tensors.items():
        array = native(np.asarray(value))
        if (element := name_of(array.dtype)) is None:
            raise CompileError(f"{name!r} is of {array.dtype}, which castnet has no element type for")
        packed[name] = (element, array.shape, array.tobytes())
    return packed
