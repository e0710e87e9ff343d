"""Simulate the products of models on two Arm cores with llvm-mca, and print a Markdown table.

Nothing is timed. Each block of each tile is simulated by itself, with all of its data in the first-level cache, and
counts as often as a run passes through it. A share is the cycles that the multiplications would take at the core's
peak, over the cycles of the products' inner loops, or of their whole tiles. The peak is what the simulator gives for
bare multiply-adds. The last column of a core is the cycles of all tiles, products or not.
"""

import argparse
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benches.blocks import Block, count_blocks
from benches.race import CASTNET, print_row
from checks.case import Case, find_cases
from checks.command import succeed

# How often the simulator repeats a product's loop, and any other block, which can be long.
LOOP_PASSES = 100
OTHER_PASSES = 10
TITLES = ("Loops", "Tiles", "Mcycles")


class Multiply(NamedTuple):
    """Instructions that add so many products to a sum. `{0}` is that sum, and `{1}` a register of its own."""

    code: str
    products: int


FMLA = Multiply("fmla v{0}.4s, v30.4s, v31.4s", 4)
SDOT = Multiply("sdot v{0}.4s, v30.16b, v31.16b", 16)
SMULL = Multiply("smull v{1}.8h, v30.8b, v31.8b\nsadalp v{0}.4s, v{1}.8h", 8)
SMLAL = Multiply("smlal v{0}.4s, v30.4h, v31.4h", 4)


class Core(NamedTuple):
    name: str
    level: str
    # Its fastest exact way to multiply bytes.
    bytes: Multiply


CORES = {"A72": Core("cortex-a72", "armv8-a", SMULL), "N1": Core("neoverse-n1", "armv8-a+dotprod", SDOT)}


def simulate(mca: str, core: Core, texts: Iterable[str], passes: int, scratch: Path) -> dict[str, float]:
    """The cycles of a pass through each of some pieces of assembly."""
    distinct, source = list(dict.fromkeys(texts)), scratch / "blocks.s"
    source.write_text("".join(f"# LLVM-MCA-BEGIN\n{text}\n# LLVM-MCA-END\n" for text in distinct))
    flags = (f"-mcpu={core.name}", f"-iterations={passes}", "-all-views=false", "-summary-view")
    totals = re.findall(r"Total Cycles: +(\d+)", succeed(mca, "-mtriple=aarch64", *flags, source))
    return {text: int(total) / passes for text, total in zip(distinct, totals, strict=True)}


def peak(mca: str, core: Core, multiply: Multiply, scratch: Path) -> float:
    """The products in a cycle, with enough sums that none waits for itself."""
    sums = [n % 24 for n in range(240)]
    text = "\n".join(multiply.code.format(n, 24 + n % 6) for n in sums)
    return len(sums) * multiply.products / simulate(mca, core, [text], LOOP_PASSES, scratch)[text]


def assembly(block: Block) -> str:
    return "\n".join(instruction.text for instruction in block.code)


def measure(case: Case, core: Core, mca: str, scratch: Path) -> list[str]:
    model = scratch / "model.o"
    target = ("--target=aarch64-unknown-linux-gnu", f"--cpu={core.level}")
    succeed(CASTNET, "compile", case.model, *case.compile_flags(), *target, "-o", model)
    counts = count_blocks(case, model)
    cycles = simulate(mca, core, (assembly(block) for block in counts if not block.is_hot), OTHER_PASSES, scratch)
    cycles |= simulate(mca, core, (assembly(block) for block in counts if block.is_hot), LOOP_PASSES, scratch)
    peaks = {multiply: peak(mca, core, multiply, scratch) for multiply in (FMLA, SMLAL, core.bytes)}

    def at_peak(block: Block) -> float:
        # Winograd's method turns bytes into numbers of 16 bits.
        integers = SMLAL if block.tile.startswith("winograd") else core.bytes
        return sum(it.products / peaks[FMLA if it.text.startswith("fmla") else integers] for it in block.code)

    def simulated(blocks: Iterable[Block]) -> float:
        return sum(counts[block] * cycles[assembly(block)] for block in blocks)

    def share(blocks: Sequence[Block]) -> str:
        return f"{sum(counts[block] * at_peak(block) for block in blocks) / simulated(blocks):.1%}" if blocks else ""

    loops = [block for block in counts if block.is_hot]
    products = {block.tile for block in loops}
    tiles = [block for block in counts if block.tile in products]
    return [share(loops), share(tiles), f"{simulated(counts) / 1e6:,.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.arm", description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER", help="an ONNX model's folder, or a zoo")
    parser.add_argument("--mca", default="llvm-mca-22", metavar="COMMAND", help="an old one has no model of the N1")
    args = parser.parse_args()
    print_row(["Model", *(f"{core}: {title}" for core in CORES for title in TITLES)])
    print_row(["---", *["---:"] * len(CORES) * len(TITLES)])
    for case in (case for folder in args.folders for case in find_cases(folder) if case.model.suffix == ".onnx"):
        cells = [case.name]
        for core in CORES.values():
            with TemporaryDirectory() as scratch:
                cells += measure(case, core, args.mca, Path(scratch))
        print_row(cells)


if __name__ == "__main__":
    main()
