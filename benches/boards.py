"""Count the instructions of a run on an emulated microcontroller, and print a Markdown table.

They are instructions under QEMU, and not cycles on a board. RAM is the workspace, the inputs, the outputs and the stack
that the run wrote. Each ratio is to TensorFlow Lite Micro, for a model whose folder has a name in PEER. The benchmark
checks the outputs of every data set, and gives the dearest.
"""

import argparse
import statistics
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benches.race import CASTNET, print_row
from checks import board
from checks.case import Case, find_cases, read_tensors
from checks.command import succeed
from checks.compare import compare


class Cost(NamedTuple):
    """0 stands for a figure that is not known."""

    instructions: int
    code: int = 0
    ram: int = 0


# Recorded figures; docs/performance.md says how they were made.
PEER = {
    "cortex-m4": {
        "tiny-anomaly-int8": Cost(582_890, 27_380, 3_144),
        "tiny-kws-int8": Cost(7_700_695, 52_580, 23_672),
        "tiny-micro-speech-int8": Cost(1_495_325, 43_351, 7_728),
        "tiny-person-detect-int8": Cost(22_928_057, 42_812, 83_200),
        "tiny-resnet8-int8": Cost(29_864_722, 50_382, 55_848),
        "tiny-vww-int8": Cost(24_101_542, 52_586, 101_560),
        "tiny-anomaly-f32": Cost(1_360_000),
        "tiny-resnet8-f32": Cost(99_930_000),
        "tiny-vww-f32": Cost(86_300_000),
    },
    "cortex-m55": {
        "tiny-anomaly-int8": Cost(63_000, 21_599, 9_980),
        "tiny-kws-int8": Cost(1_697_000, 45_515, 28_336),
        "tiny-micro-speech-int8": Cost(837_000, 40_246, 9_116),
        "tiny-person-detect-int8": Cost(5_986_000, 39_459, 83_660),
        "tiny-resnet8-int8": Cost(4_422_000, 42_302, 55_972),
        "tiny-vww-int8": Cost(6_035_000, 45_517, 101_760),
    },
    "rv32imac": {
        "tiny-anomaly-int8": Cost(1_477_000),
        "tiny-kws-int8": Cost(16_290_000),
        "tiny-micro-speech-int8": Cost(1_701_000),
        "tiny-person-detect-int8": Cost(46_300_000),
        "tiny-resnet8-int8": Cost(65_390_000),
        "tiny-vww-int8": Cost(48_720_000),
    },
}


def measure(case: Case, cpu: str, flags: list[str], model: Path) -> Cost:
    succeed(CASTNET, "compile", case.model, *case.compile_flags(), f"--cpu={cpu}", *flags, "-o", model)
    sizes = board.sizes(model)
    costs = []
    for data in case.data_sets:
        inputs, expected = [x for _, x in case.inputs(data)], read_tensors(data, "output")
        run = board.run(cpu, model, inputs, [y for _, y in expected])
        compare(run.outputs, expected, case.settings)
        ram = sizes["WORKSPACE"] + sum(tensor.nbytes for tensor in inputs + run.outputs) + run.stack
        costs.append(Cost(run.instructions, sizes["CODE"], ram))
    return max(costs)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.boards", description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER", help="a model's folder, or a zoo")
    parser.add_argument("--cpu", choices=board.BOARDS, default="cortex-m4")
    parser.add_argument("--max-ram", metavar="SIZE")
    args = parser.parse_args()
    flags = [f"--max-ram={args.max_ram}"] if args.max_ram else []
    print_row(["Model", "Instructions", "Ratio", "Code", "Ratio", "RAM", "Ratio"])
    print_row(["---", *["---:"] * 6])
    ratios: list[list[float]] = [[] for _ in Cost._fields]
    for case in (case for folder in args.folders for case in find_cases(folder)):
        with TemporaryDirectory() as scratch:
            cost = measure(case, args.cpu, flags, Path(scratch, "model.o"))
        cells = [case.name]
        for ours, theirs, column in zip(cost, PEER.get(args.cpu, {}).get(case.name, Cost(0)), ratios, strict=True):
            column.extend([ours / theirs] if ours and theirs else [])
            cells += [f"{ours:,}" if ours else "", f"{ours / theirs:.2f}" if ours and theirs else ""]
        print_row(cells)
    means = (f"{statistics.geometric_mean(column):.2f}" if column else "" for column in ratios)
    print_row(["Geometric mean", *(cell for mean in means for cell in ("", mean))])


if __name__ == "__main__":
    main()
