"""A compiled model."""

import json
import os
from collections.abc import Mapping
from typing import Any, Literal

from numpy.typing import ArrayLike

from castnet._description import Function, Tensor, read_function
from castnet._errors import InputError, StreamError
from castnet._inputs import chosen_seed, conform
from castnet._native import Program
from castnet._results import namer
from castnet._session import Session
from castnet._types import Array

Path = str | os.PathLike[str]
MOST_THREADS = 1024


class Model:
    """Native code with its weights, from `compile` or `load`. Any number of threads may run it at once.

    It pickles as its stream. One for another processor can be described, saved and pickled, but raises
    `ProcessorError` when it is run.
    """

    functions: tuple[Function, ...]
    """One for each combination of the sizes that were listed."""
    target: str
    features: str
    """The instruction-set extensions that the code needs at the least."""
    levels: tuple[str, ...]
    """The levels of processor that it has code for, the best last."""
    level: str | None
    """The one that it runs here, or `None` if it cannot run here."""
    code_bytes: int
    weights_bytes: int
    threads: int

    def __init__(self, program: Program, threads: int, limit: str | None = None) -> None:
        self._program = program
        self.threads = threads
        self._limit = limit
        levels, self.level = program.levels()
        self.levels = tuple(levels)
        self.target, self.features, self.code_bytes, texts = program.describe()
        descriptions = [json.loads(text) for text in texts]
        self.functions = tuple(map(read_function, descriptions))
        self.weights_bytes = descriptions[0]["weights_bytes"]
        self._written = [description["outputs"] for description in descriptions]
        self._namers = list(map(namer, self.functions, self._written))

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        """Those of the first function."""
        return self.functions[0].inputs

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        """Those of the first function."""
        return self.functions[0].outputs

    def run(
        self, inputs: Mapping[str, ArrayLike], *, function: str | None = None, seed: int | None = None
    ) -> dict[str, Array]:
        """Run the first function that fits `inputs`, or the one that is named, and return new arrays by name.

        Open sizes follow from the shapes of the inputs, and the results have their real shapes.
        State starts afresh unless it is given, and its next value is among the results. A `session` keeps it instead.
        Random operators give the same numbers for the same `seed`, and without one other numbers in each run.
        A contiguous array is read where it is. The global interpreter lock is released meanwhile.
        """
        chosen = None if function is None else self._number(function)
        done = self._program.run(inputs, chosen) if seed is None else None
        if done is None:
            functions = {number: each for number, each in enumerate(self.functions) if chosen in (None, number)}
            chosen, arrays = conform(inputs, seed, functions, self._program)
            done = self._program.run(arrays, chosen)
            assert done is not None, "conforming inputs fit a function"
        number, written = done
        return self._namers[number](written)

    def session(self, *, function: str | None = None, seed: int | None = None) -> Session:
        """A session of the first function, or of the one that is named, with fresh state of its own.

        Random operators give the same sequence for the same `seed`, and without one another in each session.
        """
        number = 0 if function is None else self._number(function)
        chosen = self.functions[number]
        named = namer(chosen, self._written[number][len(chosen.state) :])
        return Session(self._program.session(number, chosen_seed(seed)), chosen, named)

    def limited_to(self, level: str) -> "Model":
        """The same model, running its best code that is not above `level`, such as `x86-64-v3`.

        Machines that run the same level give the same bits. A pickle keeps the limit, and a saved file does not.
        """
        return Model(self._program.limited_to(level), self.threads, level)

    def save(self, path: Path, *, name: str | None = None, weights: Literal["embed", "file"] = "embed") -> None:
        """Write a stream to `.cnb`, or an object or a library to `.o`, `.a` or `.so`, with a header beside it.

        `name` is what the symbols begin with, by default the file's stem. With `weights="file"` the weights
        go to a `.weights` file. It replaces no file that the model was compiled from, and no header or weights that
        castnet did not write.
        """
        named = [] if name is None else [f"--name={name}"]
        self._program.save([f"--out={os.fspath(path)}", f"--weights={weights}", *named])

    def to_bytes(self) -> bytes:
        """The stream, which `load` takes."""
        return self._program.stream()

    def __reduce__(self) -> tuple[Any, ...]:
        if self._limit is None:
            return load, (self.to_bytes(), self.threads)
        return Model.limited_to, (Model(self._program, self.threads), self._limit)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, tensors)) for tensors in (self.inputs, self.outputs))
        sizes = ", ".join(f"{name} in {values}" for name, values in self.functions[0].sizes.items())
        return f"<castnet.Model ({inputs}) -> ({outputs}){sizes and ' with '}{sizes} for {self.target}>"

    def _number(self, function: str) -> int:
        names = [each.name for each in self.functions]
        if function not in names:
            raise InputError(f"the model has no function {function!r}: it has {names}")
        return names.index(function)


def load(stream: Path | bytes, threads: int = 1) -> Model:
    """Open a `.cnb` file, or the bytes of one. `threads` share each kernel of a run.

    A stream is native code: load only one that you would trust as a shared library. A file is mapped, so while the
    model lives it may be deleted or replaced, but not rewritten in place.
    """
    check_threads(threads)
    if isinstance(stream, bytes | bytearray | memoryview):
        return Model(Program(bytes(stream), threads), threads)
    try:
        return Model(Program.open(stream, threads), threads)
    except (StreamError, OSError) as error:
        raise type(error)(f"{os.fspath(stream)}: {error}") from None


def check_threads(threads: int) -> None:
    if not 1 <= threads <= MOST_THREADS:
        raise ValueError(f"threads must be from 1 to {MOST_THREADS}, not {threads}")
