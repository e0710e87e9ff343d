"""Measure what it costs that one x86-64 object serves every processor, and print a Markdown table.

Each figure is the default object's over that of an object for one level. Weights and compiling are set against the
best level, and a run against its own level. The two take turns: a compile's time is its lowest, and a run's ratio is
the median over pairs of calls in one process. A level that this processor lacks is left blank.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from benches.linked import Linked, compile_seconds, macros, run_ratio
from benches.race import print_row
from checks.case import Case, find_cases

LEVELS = ("x86-64-v4+zen5", "x86-64-v3", "x86-64-v2")


def measure(case: Case, scratch: Path, args: argparse.Namespace) -> list[str]:
    flags, inputs = case.compile_flags(), [x for _, x in case.inputs(case.data_sets[0])]
    portable = scratch / "portable.o"
    best = scratch / "best.o"
    times = [
        (compile_seconds(case, portable, *flags), compile_seconds(case, best, *flags, f"--cpu={LEVELS[0]}"))
        for _ in range(args.rounds)
    ]
    longer, shorter = map(min, zip(*times, strict=True))
    shared = Linked(portable, inputs)
    weights = shared.macros["M_WEIGHTS_SIZE"] / int(dict(macros(best))["M_WEIGHTS_SIZE"])
    cells = [f"{weights:.3f}", f"{longer / shorter:.2f}", f"{longer - shorter:.2f}", *[""] * len(LEVELS)]
    for column, level in enumerate(LEVELS, 3):
        if shared.runs_at(level):
            compile_seconds(case, alone := scratch / f"{level}.o", *flags, f"--cpu={level}")
            if (single := Linked(alone, inputs)).runs_at(level):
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
