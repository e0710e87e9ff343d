"""Measure what a model costs besides one run, and print a Markdown table.

Times are the lowest over the rounds, on one thread. Memory is the compiler's peak resident size, with the files that it
maps. The last column is the time for a sample in a batch of 8 over the time for one alone, for the models that have a
dimension whose name begins with `batch`.
"""

import argparse
import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benches.peers import onnxruntime
from benches.race import CASTNET, print_row
from checks.case import Case, find_cases, write_tensors
from checks.command import succeed

BATCH = 8
TITLES = ("File, MB", "Compile, s", "Memory, MB", "Workspace / peak", "Load, ms", "ONNX Runtime's, ms", "Batch of 8")


def compile_cost(case: Case, stream: Path) -> tuple[float, float]:
    """Seconds and megabytes. GNU time measures the memory, as a child of this process would inherit its peak."""
    peak = stream.with_suffix(".peak")
    start = time.perf_counter()
    succeed("time", "-f", "%M", "-o", peak, CASTNET, "compile", case.model, *case.compile_flags(), "-o", stream)
    return time.perf_counter() - start, int(peak.read_text()) * 1024 / 1e6


def peer_load_ms(case: Case, rounds: int) -> float:
    def once() -> float:
        start = time.perf_counter()
        _session = onnxruntime(case, {}, 1)
        return time.perf_counter() - start

    once()  # This one imports the library.
    return 1e3 * min(once() for _ in range(rounds))


def bench(stream: Path, data: Path) -> dict[str, float]:
    report: dict[str, float] = json.loads(succeed(CASTNET, "bench", stream, "--inputs", data, "--json"))
    return report


def batched(case: Case, scratch: Path) -> tuple[Path, Path] | None:
    """A stream and its inputs, for copies of the case's sample."""
    dims = {name: BATCH if name.startswith("batch") else size for name, size in case.settings.dims.items()}
    if dims == case.settings.dims:
        return None
    stream, data = scratch / "batch.cnb", scratch / "batch"
    succeed(CASTNET, "compile", case.model, *(f"--dim={name}={size}" for name, size in dims.items()), "-o", stream)
    write_tensors(data, "input", ((name, np.repeat(x, BATCH, 0)) for name, x in case.inputs(case.data_sets[0])))
    return stream, data


def measure(case: Case, scratch: Path, rounds: int) -> list[str]:
    stream = scratch / "model.cnb"
    seconds, megabytes = min(compile_cost(case, stream) for _ in range(rounds))
    sizes = json.loads(succeed(CASTNET, "inspect", stream, "--json"))
    peer_ms = peer_load_ms(case, rounds)

    batch, alone, together = batched(case, scratch), [], []
    for _ in range(rounds):
        alone.append(bench(stream, case.data_sets[0]))
        together += [bench(*batch)["median_us"] / BATCH] if batch else []
    return [
        f"{sum(file.stat().st_size for file in case.folder.glob('model.*')) / 1e6:.0f}",
        f"{seconds:.2f}",
        f"{megabytes:.0f}",
        f"{sizes['workspace_bytes'] / sizes['peak_live_bytes']:.2f}",
        f"{min(report['load_us'] for report in alone) / 1e3:.1f}",
        f"{peer_ms:.1f}",
        f"{min(together) / min(report['median_us'] for report in alone):.2f}" if together else "",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.costs", description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER", help="an ONNX model's folder, or a zoo")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print_row(["Model", *TITLES])
    print_row(["---", *["---:"] * len(TITLES)])
    for case in (case for folder in args.folders for case in find_cases(folder) if case.model.suffix == ".onnx"):
        with TemporaryDirectory() as scratch:
            print_row([case.name, *measure(case, Path(scratch), args.rounds)])


if __name__ == "__main__":
    main()
