"""What a compiled function takes, gives and needs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from castnet._types import dtype_of

# The state of a model's random operators. Underscores keep its name from those of the model's own tensors.
_RANDOM = re.compile("random_state_*")


@dataclass(frozen=True)
class Tensor:
    """An input or an output."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    """With the most that each open axis can have."""
    bounded_axes: tuple[int, ...] = ()
    """The axes of an output whose length depends on the data. `shape` gives the most that they can have."""
    quantization: tuple[float, int] | None = None
    """The scale and the zero point, if its integers stand for real numbers."""
    lengths: tuple[int | str, ...] = ()
    """If it has an open axis, its real shape: a number for a fixed axis, and else an expression of the sizes."""
    classes: tuple[str, ...] = ()
    """The names of the classes whose positions its integers are, or whose scores lie along its last axis."""
    next_lengths: tuple[int | str, ...] = ()
    """If it is state that grows, its real shape after a run."""

    def __str__(self) -> str:
        return f"{self.name!r}: {self.dtype}[{', '.join(map(str, self.lengths or self.shape))}]"


@dataclass(frozen=True)
class Function:
    """One entry point. State, which a run updates, is among both its inputs and its outputs."""

    name: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    workspace_bytes: int
    state: tuple[str, ...] = ()
    """The names of the inputs that are state. A run that is not given them starts afresh."""
    fixed_inputs: tuple[str, ...] = ()
    """The names of the model's inputs whose values are part of the code: constants, and those with a default."""
    sizes: Mapping[str, range] = field(default_factory=dict, hash=False)
    """The sizes that each run chooses, by the shapes of its inputs."""
    random_state: str | None = None
    """The name of the state that seeds its random operators, if it has any. It is the last of its outputs."""


def read_function(description: dict[str, Any]) -> Function:
    """From the JSON of `castnet inspect`. The outputs that only count the entries of others are left out."""
    counts = {bound["count"] for output in description["outputs"] for bound in output.get("bounds", [])}
    written = {output["index"] for output in description["outputs"]}
    state = [tensor for tensor in description["inputs"] if tensor["index"] in written]
    random_state = next((tensor["name"] for tensor in reversed(state) if _is_random(tensor)), None)
    outputs = [_read_tensor(output) for output in description["outputs"] if output["index"] not in counts]
    return Function(
        name=description["name"],
        inputs=tuple(map(_read_tensor, description["inputs"])),
        outputs=tuple(sorted(outputs, key=lambda output: output.name == random_state)),
        workspace_bytes=description["workspace_bytes"],
        state=tuple(tensor["name"] for tensor in state),
        fixed_inputs=tuple(description["fixed_inputs"]),
        sizes={size["name"]: range(size["low"], size["high"] + 1) for size in description["sizes"]},
        random_state=random_state,
    )


def _is_random(state: dict[str, Any]) -> bool:
    return state["type"] == "u64" and not state["shape"] and bool(_RANDOM.fullmatch(state["name"]))


def _read_tensor(description: dict[str, Any]) -> Tensor:
    codes = description.get("quantization")
    return Tensor(
        name=description["name"],
        dtype=dtype_of(description["type"]),
        shape=tuple(description["shape"]),
        bounded_axes=tuple(bound["axis"] for bound in description.get("bounds", [])),
        quantization=codes and (codes["scale"], codes["zero_point"]),
        lengths=tuple(description.get("lengths", ())),
        classes=tuple(description.get("classes", ())),
        next_lengths=tuple(description.get("next_lengths", ())),
    )
