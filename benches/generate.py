"""Time the generation of text beside castnet's peers, and print Markdown tables. The Python package must be installed.

Each engine runs in a process of its own, they take turns, and a figure is the best over the rounds. A ratio is
castnet's time over the fastest peer's. castnet's logits are first compared with ONNX Runtime's, on the same tokens.
"""

import argparse
import json
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benches.generators import CHUNK, ENGINES, PAST, PRESENT, ROOM, dims
from benches.race import print_row
from checks.case import Array, Case, find_cases
from checks.command import succeed

SHORT, LONG, STEPS = 32, 1536, 32
TEXT = [100 + n % 900 for n in range(ROOM)]
PHASES = (f"Prompt of {CHUNK}, ms", f"Token after {SHORT}, ms", f"Token after {LONG:,}, ms")
COSTS = ("File, MB", "Weights, MB", "Workspace, MB", "Compile, s", "Memory, MB", "Error of the logits")
COMMAND = (sys.executable, "-m", "castnet")


def milliseconds(engine: str, case: Case, threads: int) -> list[float]:
    """The time of each phase."""
    step = ENGINES[engine](case, threads)

    def timed(start: int, count: int) -> float:
        began = time.perf_counter()
        step(TEXT[start : start + count], start)
        return 1e3 * (time.perf_counter() - began)

    def token_after(length: int) -> float:
        for start in range(0, length, CHUNK):
            timed(start, min(CHUNK, length - start))
        return statistics.median(timed(length + n, 1) for n in range(STEPS))

    return [min(timed(0, CHUNK) for _ in range(2)), token_after(SHORT), token_after(LONG)]


def logits(engine: str, case: Case) -> Array:
    """Those of a short prompt, and of some tokens after it."""
    step = ENGINES[engine](case, 1)
    parts = [step(TEXT[:SHORT], 0), *(step([TEXT[past]], past) for past in range(SHORT, SHORT + STEPS))]
    return np.concatenate([np.asarray(part) for part in parts], axis=1)


def apart(function: Callable[..., object], *arguments: object) -> Array:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return np.asarray(process.submit(function, *arguments).result())


def checked_error(case: Case) -> float:
    found, expected = (apart(logits, engine, case) for engine in ("castnet", "onnxruntime"))
    error = float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
    if not error <= (case.settings.rms or 1e-4):
        sys.exit(f"{case.name}: the logits differ from ONNX Runtime's by {error:.2g}")
    return error


def compile_cost(case: Case, stream: Path) -> tuple[float, float]:
    """Seconds and megabytes, by GNU time."""
    sizes = {name: f"{size[0]}..{size[-1]}" if isinstance(size, range) else size for name, size in dims(case).items()}
    flags = [*(f"--dim={name}={size}" for name, size in sizes.items()), f"--state={PAST}*={PRESENT}*"]
    report = stream.with_suffix(".time")
    succeed("time", "-f", "%e %M", "-o", report, *COMMAND, "compile", case.model, *flags, "-o", stream)
    seconds, kibibytes = map(float, report.read_text().split())
    return seconds, kibibytes * 1024 / 1e6


def costs(case: Case, rounds: int) -> list[str]:
    with TemporaryDirectory() as scratch:
        stream = Path(scratch, "model.cnb")
        seconds, megabytes = min(compile_cost(case, stream) for _ in range(rounds))
        report = json.loads(succeed(*COMMAND, "inspect", stream, "--json"))
    file = sum(path.stat().st_size for path in case.folder.glob("model.*"))
    sizes = [f"{size / 1e6:.0f}" for size in (file, report["weights_bytes"], report["workspace_bytes"])]
    return [*sizes, f"{seconds:.1f}", f"{megabytes:.0f}", f"{checked_error(case):.2g}"]


def race(case: Case, threads: int, peers: list[str], rounds: int) -> None:
    has_config = (case.folder / "genai_config.json").exists()
    best = {engine: np.full(len(PHASES), np.inf) for engine in ["castnet", *peers] if engine != "genai" or has_config}
    for engine in [*best] * rounds:
        best[engine] = np.minimum(best[engine], apart(milliseconds, engine, case, threads))
    for engine, times in best.items():
        print_row([case.name, str(threads), engine, *(f"{ms:,.{0 if ms >= 100 else 1}f}" for ms in times)])
    ours = best.pop("castnet")
    if best:
        print_row([case.name, str(threads), "Ratio", *(f"{ratio:.2f}" for ratio in ours / np.min([*best.values()], 0))])


def main() -> None:
    peers = [engine for engine in ENGINES if engine != "castnet"]
    parser = argparse.ArgumentParser(prog="python -m benches.generate", description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER", help="a decoder's folder, or a zoo of them")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers)
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    cases = [case for folder in args.folders for case in find_cases(folder)]
    print_row(["Model", *COSTS])
    print_row(["---", *["---:"] * len(COSTS)])
    for case in cases:
        print_row([case.name, *costs(case, args.rounds)])
    print()
    print_row(["Model", "Threads", "Engine", *PHASES])
    print_row(["---", "---:", "---", *["---:"] * len(PHASES)])
    for case in cases:
        for threads in args.threads:
            race(case, threads, args.peers, args.rounds)


if __name__ == "__main__":
    main()
