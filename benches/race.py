"""Time castnet beside other engines, and print a Markdown table.

The engines take turns, each in a process of its own, and an engine's figure is its lowest median over the rounds. The
ratio is castnet's time over the fastest peer's, so below 1 is a win. Peers are called from Python, which adds a
microsecond or two to each of their runs. A model whose outputs castnet gets wrong is not timed. One with open
sizes has a row for each of its data sets.
"""

import argparse
import json
import math
import multiprocessing
import statistics
import sys
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benches.peers import PEERS, Peer
from checks.case import Case, find_cases, read_tensors
from checks.command import castnet, succeed
from checks.compare import compare
from checks.failure import Failure

CASTNET = castnet("release")
BF16_ERROR = 0.03


@dataclass
class Result:
    run_ms: float = math.inf
    peers_ms: dict[Peer, float] = field(default_factory=dict)

    @property
    def ratio(self) -> float | None:
        return self.run_ms / min(self.peers_ms.values()) if self.peers_ms else None


def compile_and_check(case: Case, data: Path, stream: Path, precision: str) -> None:
    succeed(CASTNET, "compile", case.model, *case.compile_flags(), "--precision", precision, "-o", stream)
    outputs = stream.with_name("outputs")
    succeed(CASTNET, "run", stream, "--inputs", data, "-o", outputs)
    settings = case.settings if precision == "f32" else replace(case.settings, rms=case.settings.rms or BF16_ERROR)
    compare([value for _, value in read_tensors(outputs, "output")], read_tensors(data, "output"), settings)


def time_peer(peer: Peer, case: Case, data: Path, args: argparse.Namespace) -> float | None:
    """A process of its own takes the peer's spinning threads with it when it ends."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        try:
            return process.submit(peer.median_ms, case, data, args.threads, args.seconds).result()
        except Exception as error:  # Each engine has error types of its own.
            print(f"{case.name}: {peer.title}: {' '.join(str(error).split())[:200]}", file=sys.stderr)
            return None


def race(case: Case, data: Path, peers: list[Peer], args: argparse.Namespace) -> Result:
    flags = ("--inputs", data, "--threads", args.threads, "--seconds", args.seconds, "--json")
    with TemporaryDirectory() as scratch:
        stream, result = Path(scratch, "model.cnb"), Result()
        compile_and_check(case, data, stream, args.precision)
        for _ in range(args.rounds):
            report = json.loads(succeed(CASTNET, "bench", stream, *flags))
            result.run_ms = min(result.run_ms, report["median_us"] / 1e3)
            for peer in peers:
                if peer.suffix == case.model.suffix and (ms := time_peer(peer, case, data, args)):
                    result.peers_ms[peer] = min(ms, result.peers_ms.get(peer, ms))
    return result


def entries(case: Case) -> list[tuple[str, Case, Path]]:
    """The name of each of a model's rows, with its data set."""
    if not case.ranges():
        return [(case.name, case, case.data_sets[0])]
    shapes = (" by ".join(map(str, case.inputs(data)[0][1].shape)) for data in case.data_sets)
    return [(f"{case.name}, {shape}", case, data) for shape, data in zip(shapes, case.data_sets, strict=True)]


def print_row(cells: Iterable[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_header(peers: list[Peer]) -> None:
    engines = [f"{title}, ms" for title in ("castnet", *(peer.title for peer in peers))]
    titles = [*engines, "Ratio"]
    print_row(["Model", *titles])
    print_row(["---", *["---:"] * len(titles)])


def print_result(name: str, result: Result, peers: list[Peer]) -> None:
    def cell(value: float | None, style: str) -> str:
        return "" if value is None else format(value, style)

    times = [result.run_ms, *map(result.peers_ms.get, peers)]
    print_row([name, *(cell(ms, ".4g") for ms in times), cell(result.ratio, ".2f")])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benches.race", description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER", help="a model's folder, or a zoo")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=["onnxruntime", "openvino", "litert"])
    parser.add_argument("--precision", choices=["f32", "bf16"], default="f32", help="for castnet")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each engine in each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--max-ratio", type=float, default=math.inf, help="fail if the geometric mean is higher")
    parser.add_argument("--max-each", type=float, default=math.inf, help="fail if any ratio is higher")
    args = parser.parse_args()
    if not CASTNET.is_file():
        parser.error(f"{CASTNET} is missing: run `cargo build --release`, or set CASTNET")
    for folder in args.folders:
        if not (cases := find_cases(folder)) or not all(case.data_sets for case in cases):
            parser.error(f"{folder} needs models, each with a test_data_set_0")
    return args


def main() -> None:
    args = parse_arguments()
    cases = [case for folder in args.folders for case in find_cases(folder)]
    suffixes = {case.model.suffix for case in cases}
    peers = [PEERS[name] for name in args.peers if PEERS[name].suffix in suffixes]
    ratios = []
    print_header(peers)
    rows = [entry for case in cases for entry in entries(case)]
    for name, case, data in rows:
        try:
            result = race(case, data, peers, args)
        except Failure as failure:
            print(f"{name}: castnet: {failure.detail[:200]}", file=sys.stderr)
            continue
        print_result(name, result, peers)
        if result.ratio is not None:
            ratios.append(result.ratio)
    if not ratios:
        sys.exit("nothing was compared")
    mean, worst = statistics.geometric_mean(ratios), max(ratios)
    compared = f"{len(ratios)} of {len(rows)} runs compared with --threads {args.threads}"
    print(f"\n{compared}: geometric mean {mean:.2f}, worst {worst:.2f}.")
    sys.exit(1 if len(ratios) < len(rows) or mean > args.max_ratio or worst > args.max_each else 0)


if __name__ == "__main__":
    main()
