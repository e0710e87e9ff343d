"""Measure what the Python package adds to a run, and what a second Python thread gains. It must be installed.

The two sides of each comparison take turns, and each figure is the best over the rounds.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import castnet
from checks.command import succeed

DIGITS = Path(__file__).parents[1] / "examples" / "digits" / "digits.onnx"
ROUNDS = 5
LARGE_BATCH = 1024


def call(batch: int) -> Callable[[], object]:
    model, feeds = castnet.compile(DIGITS, dims={"batch": batch}), {"image": np.ones((batch, 1, 8, 8), np.float32)}
    return lambda: model.run(feeds)


def median_us(step: Callable[[], object], calls: int) -> float:
    times = []
    for _ in range(calls):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def rust_us() -> float:
    report = succeed(sys.executable, "-m", "castnet", "bench", DIGITS, "--dim=batch=1", "--seconds=0.3", "--json")
    return float(json.loads(report)["median_us"])


def calls_per_second(step: Callable[[], object], threads: int, calls: int = 100) -> float:
    with ThreadPoolExecutor(threads) as pool:
        start = time.perf_counter()
        list(pool.map(median_us, [step] * threads, [calls] * threads))
        return threads * calls / (time.perf_counter() - start)


def main() -> None:
    small, large = call(1), call(LARGE_BATCH)
    python, rust = map(min, zip(*((median_us(small, 50_000), rust_us()) for _ in range(ROUNDS)), strict=True))
    print(f"a call takes {python:.2f} us from Python and {rust:.2f} us from Rust: {python - rust:.2f} us more")
    rates = ((calls_per_second(large, 1), calls_per_second(large, 2)) for _ in range(ROUNDS))
    one, two = map(max, zip(*rates, strict=True))
    print(f"two threads that share a model make {two / one:.2f} times the calls of one, on batches of {LARGE_BATCH}")


if __name__ == "__main__":
    main()
