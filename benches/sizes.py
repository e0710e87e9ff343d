"""Measure what it costs to leave sizes open until run time, and print a Markdown table.

Each figure is that of the open object over that of an object for one size: for a run the size of its inputs, and for
compiling and the workspace the largest in range. The two take turns, as in `benches.levels`.
"""

import argparse
import statistics
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx

from benches.linked import Linked, compile_seconds, macros, run_ratio
from benches.race import print_row
from checks.case import Case, Named, find_cases


def sizes_of(case: Case, inputs: list[Named]) -> dict[str, int]:
    """The value of each range, in the order in which the inputs first have them."""
    graph = onnx.load(case.model, load_external_data=False).graph
    axes = {entry.name: entry.type.tensor_type.shape.dim for entry in graph.input}
    named = ((dim.dim_param, size) for name, x in inputs for dim, size in zip(axes[name], x.shape, strict=True))
    return {name: size for name, size in named if name in case.ranges()}


def fixed_flags(case: Case, sizes: dict[str, int]) -> list[str]:
    others = [flag for flag in case.compile_flags() if flag not in case.ranges().values()]
    return others + [f"--dim={name}={size}" for name, size in sizes.items()]


def costs(case: Case, scratch: Path, args: argparse.Namespace) -> list[float]:
    """The ratios of compiling and of the workspace. It leaves the open object in `scratch`."""
    largest = {name: int(flag.split("..")[1]) for name, flag in case.ranges().items()}
    objects = {scratch / "open.o": case.compile_flags(), scratch / "largest.o": fixed_flags(case, largest)}
    times = [
        [compile_seconds(case, path, *flags, *args.flag) for path, flags in objects.items()] for _ in range(args.rounds)
    ]
    seconds = [min(each) for each in zip(*times, strict=True)]
    workspaces = [int(dict(macros(path))["M_WORKSPACE_SIZE"]) for path in objects]
    return [seconds[0] / seconds[1], workspaces[0] / workspaces[1]]


def time_ratio(case: Case, inputs: list[Named], fixed: Path, args: argparse.Namespace) -> float:
    sizes, tensors = sizes_of(case, inputs), [x for _, x in inputs]
    compile_seconds(case, fixed, *fixed_flags(case, sizes), *args.flag)
    opened = Linked(fixed.with_name("open.o"), tensors, list(sizes.values()))
    return run_ratio(opened, Linked(fixed, tensors), args.seconds)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.sizes", description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER", help="an open model's folder, or a zoo")
    parser.add_argument("--rounds", type=int, default=3, help="how often to compile")
    parser.add_argument("--seconds", type=float, default=2, help="how long to run each size")
    parser.add_argument("--flag", action="append", default=[], help="for castnet, as in --flag=--cpu=native")
    args = parser.parse_args()
    titles = ["Compiling", "Workspace", "A run at each size"]
    print_row(["Model", *titles])
    print_row(["---", "---:", "---:", "---"])
    ratios = []
    for case in (case for folder in args.folders for case in find_cases(folder) if case.ranges()):
        with TemporaryDirectory() as scratch:
            cells = [f"{ratio:.2f}" for ratio in costs(case, Path(scratch), args)]
            runs = []
            for data in case.data_sets:
                inputs = case.inputs(data)
                ratios.append(time_ratio(case, inputs, Path(scratch, f"{data.name}.o"), args))
                runs.append(f"{' by '.join(map(str, sizes_of(case, inputs).values()))}: {ratios[-1]:.2f}")
            print_row([case.name, *cells, "; ".join(runs)])
    print(f"\nThe geometric mean of {len(ratios)} runs is {statistics.geometric_mean(ratios):.3f}.")


if __name__ == "__main__":
    main()
