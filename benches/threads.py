"""Simulate many threads from the work items of each kernel, and print a Markdown table.

One core runs and times every item, and each then counts for the thread that would be free first. So a speed-up is what
the items allow. It leaves out that cores share memory, and the microsecond that they take to start a kernel.
"""

import argparse
import ctypes
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benches.linked import Linked, compile_seconds
from benches.race import print_row
from checks.case import Array, Case, find_cases


def simulate(linked: Linked, threads: int, rounds: int) -> Array:
    """For each kernel, its lowest seconds on one thread and on so many."""
    times = np.zeros((rounds, 2, linked.macros["M_KERNEL_COUNT"]))
    for alone, shared in times:
        results = (ctypes.c_void_p(x.ctypes.data) for x in (alone, shared))
        status = linked.library.simulate(*linked.arguments[:3], ctypes.c_size_t(threads), *results)
        assert status == 0, f"the run gave the status {status}"
    lowest: Array = times.min(axis=0)
    return lowest


def measure(case: Case, scratch: Path, args: argparse.Namespace) -> list[str]:
    compile_seconds(case, scratch / "m.o", *case.compile_flags(), "--cpu=native", "--instrument")
    inputs = [x for _, x in case.inputs(case.data_sets[0])]
    linked = Linked(scratch / "m.o", inputs, sources=[Path(__file__).with_suffix(".c")])
    linked.library.name_of.restype = ctypes.c_char_p
    cells = []
    idle = defaultdict[str, float](float)
    for threads in args.threads:
        alone, shared = simulate(linked, threads, args.rounds)
        cells.append(f"{alone.sum() / shared.sum():.1f}")
        idle.clear()
        for kernel, share in enumerate((shared - alone / threads) / shared.sum()):
            idle[linked.library.name_of(kernel).decode()] += share
    worst = sorted(idle, key=idle.__getitem__, reverse=True)[: args.kernels]
    return [*cells, ", ".join(f"{name} ({idle[name]:.0%})" for name in worst)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.threads", description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER", help="a model's folder, or a zoo")
    parser.add_argument("--threads", type=int, nargs="+", default=[8, 32])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--kernels", type=int, default=1, help="how many of those that idle most to name")
    args = parser.parse_args()
    print_row(
        ["Model", *(f"Speed-up on {threads}" for threads in args.threads), "Most idle, and for how much of a run"]
    )
    print_row(["---", *["---:"] * len(args.threads), "---"])
    for case in (case for folder in args.folders for case in find_cases(folder)):
        with TemporaryDirectory() as scratch:
            print_row([case.name, *measure(case, Path(scratch), args)])


if __name__ == "__main__":
    main()
