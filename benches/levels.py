"""Measure what it costs that one x86-64 object serves every processor, and print a Markdown table.

Each figure is the default object's over that of an object for one level. Weights and compiling are set against the
best level, and a run against its own level. The two take turns: a compile's time is its lowest, and a run's ratio is
the median over pairs of calls in one process. A level that this processor lacks is left blank.
"""

import argparse
import ctypes
import re
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benches.race import CASTNET, print_row
from checks.case import Array, Case, find_cases, read_tensors
from checks.command import succeed

LEVELS = ("x86-64-v4+vnni", "x86-64-v3", "x86-64-v2")
ALIGNMENT = 64


def compile_seconds(case: Case, output: Path, *flags: str) -> float:
    output.unlink(missing_ok=True)
    start = time.perf_counter()
    succeed(CASTNET, "compile", case.model, *case.compile_flags(), *flags, "--name=m", "-o", output)
    return time.perf_counter() - start


class Linked:
    """An object as a shared library in this process, with the case's first inputs."""

    def __init__(self, case: Case, path: Path) -> None:
        succeed("cc", "-shared", path, "-o", path.with_suffix(".so"))
        self.library = ctypes.CDLL(str(path.with_suffix(".so")))
        self.macros = {name: int(value) for name, value in macros(path)}
        data = case.data_sets[0]
        self.tensors: list[Array] = [x.copy() for _, x in [*case.inputs(data), *read_tensors(data, "output")]]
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
        bits = [self.macros["CASTNET_LEVEL_" + re.sub("[-+]", "_", name).upper()] for name in (level, level[:9])]
        return self.library.m_limit_level(bits[0]) in bits

    def run_seconds(self) -> float:
        """The time of a second call, for which the first has filled the caches."""
        self.library.m_run(*self.arguments)
        start = time.perf_counter()
        status = self.library.m_run(*self.arguments)
        seconds = time.perf_counter() - start
        assert status == 0, f"the run gave the status {status}"
        return seconds


def macros(path: Path) -> list[tuple[str, str]]:
    return re.findall(r"^#define (\w+) (\d+)$", path.with_suffix(".h").read_text(), re.MULTILINE)


def run_ratio(one: Linked, other: Linked, seconds: float) -> float:
    end = time.perf_counter() + seconds
    ratios: list[float] = []
    while len(ratios) < 9 or time.perf_counter() < end:
        ratios.append(one.run_seconds() / other.run_seconds())
    return statistics.median(ratios)


def measure(case: Case, scratch: Path, args: argparse.Namespace) -> list[str]:
    portable = scratch / "portable.o"
    best = scratch / "best.o"
    times = [
        (compile_seconds(case, portable), compile_seconds(case, best, f"--cpu={LEVELS[0]}")) for _ in range(args.rounds)
    ]
    longer, shorter = map(min, zip(*times, strict=True))
    shared = Linked(case, portable)
    weights = shared.macros["M_WEIGHTS_SIZE"] / int(dict(macros(best))["M_WEIGHTS_SIZE"])
    cells = [f"{weights:.3f}", f"{longer / shorter:.2f}", f"{longer - shorter:.2f}", *[""] * len(LEVELS)]
    for column, level in enumerate(LEVELS, 3):
        if shared.runs_at(level):
            compile_seconds(case, alone := scratch / f"{level}.o", f"--cpu={level}")
            if (single := Linked(case, alone)).runs_at(level):
                cells[column] = f"{run_ratio(shared, single, args.seconds):.2f}"
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.levels", description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER", help="a model's folder, or a zoo")
    parser.add_argument("--rounds", type=int, default=3, help="how often to compile")
    parser.add_argument("--seconds", type=float, default=2, help="how long to run each level")
    args = parser.parse_args()
    titles = ["Weights", "Compiling", "Compiling, s more", *(f"A run at {level}" for level in LEVELS)]
    print_row(["Model", *titles])
    print_row(["---", *["---:"] * len(titles)])
    for case in (case for folder in args.folders for case in find_cases(folder)):
        with TemporaryDirectory() as scratch:
            print_row([case.name, *measure(case, Path(scratch), args)])


if __name__ == "__main__":
    main()
