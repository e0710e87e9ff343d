"""A model's state, kept from one run to the next."""

import operator
from collections.abc import Mapping

from numpy.typing import ArrayLike

from castnet import _native
from castnet._description import Function
from castnet._errors import InputError
from castnet._inputs import conform_state, conform_step
from castnet._results import Namer
from castnet._types import Array


class Session:
    """One function of a model with state of its own, from `Model.session`.

    Sessions share their model's code, weights and threads. Threads that share one session take turns.
    """

    function: Function

    def __init__(self, native: _native.Session, function: Function, named: Namer) -> None:
        self._native = native
        self.function = function
        self._named = named

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Run on the inputs that are not state, update the state in place, and return the other outputs by name.

        A run that fails leaves the state as it was. One that the state has no room for raises `StateFullError`.
        """
        written = self._native.run(inputs)
        if written is None:
            written = self._native.run(conform_step(inputs, self.function))
            assert written is not None, "conforming inputs can be used in place"
        return self._named(written)

    @property
    def length(self) -> int:
        """The length of the axis that grows, such as the number of tokens in a cache. It is 0 if none does."""
        return self._native.length()

    def reset(self) -> None:
        """Start afresh. Random operators go on with their sequence."""
        self._native.reset()

    def rewind(self, length: int) -> None:
        """Go back to an earlier `length`, as if the later runs had not been.

        It raises `InputError` if the state is not that long, or if a run overwrites any of it.
        """
        if not 0 <= operator.index(length) < 1 << 64:
            raise InputError(f"cannot go back: the length must be from 0 to {self.length}, not {length}")
        self._native.rewind(length)

    def state(self) -> dict[str, Array]:
        """A copy of the state, by name, at its real shapes."""
        return dict(zip(self.function.state, self._native.state(), strict=True))

    def restore(self, state: Mapping[str, ArrayLike]) -> None:
        """Replace all the state by a copy of `state`, such as this or another session gave."""
        self._native.restore(conform_state(state, self.function))

    def __repr__(self) -> str:
        return f"<castnet.Session of {self.function.name!r} at length {self.length}>"
