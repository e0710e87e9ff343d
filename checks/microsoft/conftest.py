"""A test builds a model in `g` and hands it to `check`, with the sizes to run it at."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from checks import routes
from checks.case import Case, Settings, Tensors
from checks.command import castnet, execute, output_of
from checks.microsoft.model import Model, Sizes

USUAL: list[Sizes] = [{"b": 2, "s": 5}, {"b": 1, "s": 1}, {"b": 3, "s": 18}]


@dataclass
class Checker:
    folder: Path

    def __call__(self, g: Model, *sizes: Sizes) -> None:
        """Compile once for the first sizes alone, and once for ranges that hold them all."""
        self.fixed(g, *sizes[:1])
        self.open(g, *sizes)

    def fixed(self, g: Model, sizes: Sizes = USUAL[0]) -> None:
        routes.check(self.write(g, [sizes]), routes.via_stream)

    def open(self, g: Model, *sizes: Sizes) -> None:
        routes.check(self.write(g, list(sizes) or USUAL), routes.via_stream)

    def dump(self, g: Model, stage: str, sizes: Sizes = USUAL[0]) -> str:
        case = self.case(g)
        flags = "--cpu=x86-64-v3", "--target=x86_64-unknown-linux-gnu", f"--dump={stage}", *dim_flags(g, [sizes])
        done = execute(castnet(), "compile", case.model, "-o", case.folder / "model.cnb", *flags)
        output_of(done)
        return done.stderr

    def kernels(self, g: Model, sizes: Sizes = USUAL[0]) -> list[str]:
        """The kind of kernel of each launch in the model's program."""
        return re.findall(r" = k\d+ (\w+)", self.dump(g, "program", sizes))

    def case(self, g: Model) -> Case:
        case = Case(self.folder / str(len(list(self.folder.iterdir()))))
        case.folder.mkdir()
        g.save(case.model)
        return case

    def write(self, g: Model, runs: list[Sizes]) -> Case:
        case = self.case(g)
        # These tests are of the importer, so one processor level will do.
        settings = Settings(flags=["--cpu=native", *dim_flags(g, runs)], atol=1e-4)
        for number, sizes in enumerate(runs):
            feeds = g.draw(sizes)
            case.save(settings, feeds.items(), narrowed(g, g.expected(feeds)).items(), number)
        return case


def dim_flags(g: Model, runs: list[Sizes]) -> list[str]:
    names = {dim.dim_param for value in g.inputs for dim in value.type.tensor_type.shape.dim} - {""}
    ranges = {name: sorted({sizes[name] for sizes in runs}) for name in sorted(names)}
    return [f"--dim={name}={low}" + (f"..{rest[-1]}" if rest else "") for name, (low, *rest) in ranges.items()]


def narrowed(g: Model, values: Tensors) -> Tensors:
    return {name: value.astype(g.real) if value.dtype == np.float32 else value for name, value in values.items()}


@pytest.fixture
def g(request: pytest.FixtureRequest) -> Model:
    return Model(request.node.name, getattr(request, "param", "float32"))


@pytest.fixture
def check(tmp_path: Path) -> Checker:
    return Checker(tmp_path)
