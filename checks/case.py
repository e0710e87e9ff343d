"""A model with its inputs and expected outputs, as a folder:

model.onnx or model.tflite      and any external data
test_data_set_K/input_N.pb      named tensors, in the model's order
test_data_set_K/output_N.pb
case.json                       the fields of `Settings`
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

Array = NDArray[Any]
Tensors = dict[str, Array]
Named = tuple[str, Array]
Role = Literal["input", "output"]


@dataclass(frozen=True)
class Settings:
    """How to compile a case, and how far its outputs may be from the expected ones."""

    dims: Mapping[str, int] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    const: Mapping[str, str] = field(default_factory=dict)  # The file of each input that is fixed at compile time.
    flags: Sequence[str] = field(default_factory=list)  # Further ones, such as the ranges of open sizes.
    rtol: float = 1e-3
    atol: float | None = None  # None stands for 1e-4 of the largest expected value.
    rms: float | None = None  # A relative error of the whole tensor, which replaces `rtol` and `atol`.
    steps: int = 0  # How far an integer may be off.
    source: str = ""


@dataclass(frozen=True)
class Case:
    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def model(self) -> Path:
        tflite = self.folder / "model.tflite"
        return tflite if tflite.exists() else self.folder / "model.onnx"

    @property
    def data_sets(self) -> list[Path]:
        return sorted(self.folder.glob("test_data_set_*"))

    @cached_property
    def settings(self) -> Settings:
        path = self.folder / "case.json"
        return Settings(**json.loads(path.read_text())) if path.exists() else Settings()

    def save(self, settings: Settings, inputs: Iterable[Named], outputs: Iterable[Named], number: int = 0) -> None:
        """Write the settings, and the data set with this number."""
        fields = {name: value for name, value in asdict(settings).items() if value != getattr(Settings(), name)}
        (self.folder / "case.json").write_text(json.dumps(fields) + "\n")
        write_tensors(self.folder / f"test_data_set_{number}", "input", inputs)
        write_tensors(self.folder / f"test_data_set_{number}", "output", outputs)

    def ranges(self) -> dict[str, str]:
        """The flag of each open dimension."""
        return {flag.split("=")[1]: flag for flag in self.settings.flags if ".." in flag}

    def compile_flags(self) -> list[str]:
        """Flags that fix or bound every open dimension, and fix every input whose value decides a shape."""
        settings = self.settings
        shapes = {name: shape for name, shape in settings.shapes.items() if shape and name not in settings.const}
        return [
            *settings.flags,
            *(f"--dim={name}={size}" for name, size in settings.dims.items()),
            *(f"--const={name}={self.folder / file}" for name, file in settings.const.items()),
            *(f"--shape={name}={'x'.join(map(str, shape))}" for name, shape in shapes.items()),
        ]

    def inputs(self, data: Path) -> list[Named]:
        """The inputs that are left to give at run time."""
        return [(name, value) for name, value in read_tensors(data, "input") if name not in self.settings.const]


def find_cases(folder: Path) -> list[Case]:
    """The case that `folder` is, or those that it holds."""
    found = {model.parent for pattern in ("model.*", "*/model.*") for model in folder.glob(pattern)}
    return [Case(path) for path in sorted(found)]


def read_tensors(folder: Path, role: Role) -> list[Named]:
    count = len(list(folder.glob(f"{role}_*.pb")))
    tensors = (onnx.load_tensor(folder / f"{role}_{n}.pb") for n in range(count))
    return [(tensor.name, numpy_helper.to_array(tensor)) for tensor in tensors]


def write_tensors(folder: Path, role: Role, tensors: Iterable[Named]) -> None:
    folder.mkdir(exist_ok=True)
    for n, (name, value) in enumerate(tensors):
        onnx.save_tensor(numpy_helper.from_array(value, name), folder / f"{role}_{n}.pb")
