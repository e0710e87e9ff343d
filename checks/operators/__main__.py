"""Run ONNX's operator tests as compiled code, and hold the outcomes against the list of expected failures."""

import argparse
import os
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from onnx.backend.test.case.test_case import TestCase

from checks.command import castnet
from checks.failure import Failure, Kind
from checks.operators import cases, expected
from checks.routes import ROUTES, Route, check


def attempt(test: TestCase, route: Route, keep: Path | None) -> Failure | None:
    with TemporaryDirectory() as scratch:
        try:
            check(cases.write(test, (keep or Path(scratch)) / test.name), route)
        except Failure as failure:
            return failure
    return None


def run(tests: list[TestCase], listed: dict[str, expected.Entry], args: argparse.Namespace) -> tuple[int, int]:
    """Print each surprise, and count the tests that passed and failed."""
    passed = failed = 0
    foreseen: Counter[Kind] = Counter()
    with ThreadPoolExecutor(args.jobs) as pool:
        failures = pool.map(partial(attempt, route=ROUTES[args.via], keep=args.keep), tests)
        for test, failure in zip(tests, failures, strict=True):
            if surprise := expected.surprise(failure, listed.get(test.name)):
                print(f"FAIL {test.name}: {surprise[:400]}", flush=True)
                failed += 1
            elif failure:
                foreseen[failure.kind] += 1
            else:
                passed += 1
    print("expected failures:", ", ".join(f"{foreseen[kind]} {kind}" for kind in Kind))
    return passed, failed


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m checks.operators", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="PATTERN", help="such as 'test_conv*'")
    parser.add_argument("--via", choices=ROUTES, default="stream", help="default: %(default)s")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="default: %(default)s")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave each test's model and data here")
    args = parser.parse_args()
    if not castnet().is_file():
        parser.error(f"{castnet()} is missing: run `cargo build`, or set CASTNET")

    tests = cases.collect()
    names = [test.name for test in tests]
    if unknown := [pattern for pattern in args.patterns if not any(fnmatchcase(name, pattern) for name in names)]:
        parser.error(f"no test matches {' '.join(unknown)}")
    listed, faults = expected.assign(expected.read(expected.LIST.read_text()), names)
    for fault in faults:
        print(f"FAIL {expected.LIST.name}: {fault}")

    chosen = [test for test in tests if any(fnmatchcase(test.name, pattern) for pattern in args.patterns)]
    passed, failed = run(chosen, listed, args)
    print(f"{passed} passed, {failed + len(faults)} failed")
    sys.exit(1 if failed or faults else 0)


if __name__ == "__main__":
    main()
