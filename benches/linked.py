"""Objects that are compiled, linked into this process, and timed against each other."""

import ctypes
import re
import statistics
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benches.race import CASTNET
from checks.case import Array, Case
from checks.command import succeed

ALIGNMENT = 64


def compile_seconds(case: Case, output: Path, *flags: str) -> float:
    output.unlink(missing_ok=True)
    start = time.perf_counter()
    succeed(CASTNET, "compile", case.model, *flags, "--name=m", "-o", output)
    return time.perf_counter() - start


class Linked:
    """An object as a shared library in this process, with some inputs and their open sizes. State starts as zeros."""

    def __init__(
        self, path: Path, inputs: Sequence[Array], sizes: Sequence[int] = (), sources: Sequence[Path] = ()
    ) -> None:
        succeed("cc", "-shared", "-fPIC", "-O2", "-I", path.parent, *sources, path, "-o", path.with_suffix(".so"))
        self.library = ctypes.CDLL(str(path.with_suffix(".so")))
        self.macros = {name: int(value) for name, value in macros(path)}
        rooms = {
            position: self.macros.get(name.removesuffix("INDEX") + "SIZE", 0)
            for name, position in self.macros.items()
            if re.fullmatch(r"M_\w+_INDEX", name)
        }
        self.tensors: list[Array] = [np.zeros(rooms[position], np.uint8) for position in sorted(rooms)]
        self.tensors[: len(inputs)] = [x.copy() for x in inputs]
        if sizes:
            self.tensors[self.macros["M_SIZES_INDEX"]] = np.array(sizes, np.int64)
        self.workspace = np.zeros(self.macros["M_WORKSPACE_SIZE"] + ALIGNMENT, np.uint8)
        address = self.workspace.ctypes.data
        self.arguments = (
            ctypes.byref(ctypes.c_char.in_dll(self.library, "m_weights")),
            (ctypes.c_void_p * len(self.tensors))(*(x.ctypes.data for x in self.tensors)),
            ctypes.c_void_p(address + -address % ALIGNMENT),
            None,
        )

    def runs_at(self, level: str) -> bool:
        """Limit it to `level`, and say whether it gets the vectors of that level."""
        limit, vectors = (self.macros["CASTNET_LEVEL_" + re.sub("[-+]", "_", n).upper()] for n in (level, level[:9]))
        reached: int = self.library.m_limit_level(limit)
        return reached & vectors == vectors

    def run_seconds(self) -> float:
        """The time of a second call, for which the first has filled the caches."""
        self.library.m_run(*self.arguments)
        start = time.perf_counter()
        status = self.library.m_run(*self.arguments)
        seconds = time.perf_counter() - start
        assert status == 0, f"the run gave the status {status}"
        return seconds


def macros(path: Path) -> list[tuple[str, str]]:
    return re.findall(r"^#define (\w+) (\d+)\b", path.with_suffix(".h").read_text(), re.MULTILINE)


def run_ratio(one: Linked, other: Linked, seconds: float) -> float:
    end = time.perf_counter() + seconds
    ratios: list[float] = []
    while len(ratios) < 9 or time.perf_counter() < end:
        ratios.append(one.run_seconds() / other.run_seconds())
    return statistics.median(ratios)
